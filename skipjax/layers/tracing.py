"""Reading a JAX model from what it computes."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError, first_line
from skipjax.layers import adapters
from skipjax.layers.dataflow import Dataflow, State, Use
from skipjax.layers.folding import module_of
from skipjax.layers.formulas import Formula, Source, sources_of
from skipjax.layers.inventory import FACTOR, logged, read_leaves
from skipjax.layers.layout import Layout
from skipjax.layers.leaves import Leaf, flatten
from skipjax.layers.modules import with_module_types
from skipjax.layers.records import Inventory, Layer, stack_index
from skipjax.layers.roles import UNUSED, Family
from skipjax.layers.values import Statement, is_a

BASIS = "trace"
Pairs = tuple[tuple[str, str], ...]


def _abstract(array: Any) -> jax.ShapeDtypeStruct:
    dtype = array.dtype if not isinstance(array.dtype, str) else jnp.dtype(array.dtype)
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))


def _followed(apply: Callable[[Any, Any], Any], variables: Any, x: Any, family: Family) -> Dataflow:
    values, structure = jax.tree.flatten(variables)
    if any(is_a(value, "torch") for value in values):
        raise SkipjaxError("trace reads JAX models; a PyTorch module needs none, so pass it to a measure as it is")

    def call(arrays: list[Any], x: Any) -> Any:
        given = dict(zip((leaf.position for leaf in family.leaves), arrays, strict=True))
        return apply(
            jax.tree.unflatten(structure, [given.get(position, value) for position, value in enumerate(values)]), x
        )

    try:
        shapes = [_abstract(leaf.value) for leaf in family.leaves]
        program = jax.make_jaxpr(call)(shapes, x)
    except Exception as error:
        # The user's code can raise anything.
        raise SkipjaxError(
            f"apply(variables, x) cannot be traced ({first_line(error)}); make it run under jax.jit, in evaluation mode"
        ) from error
    flow = Dataflow(leaf.name for leaf in family.leaves if not family.untrained(leaf))
    weights = [flow.weight(Source(a.name, a.shape), s.dtype) for a, s in zip(family.leaves, shapes, strict=True)]
    outputs = flow.run(program, weights + [flow.input() for _ in jax.tree.leaves(x)])
    flow.touched.update(*(value.arrays for value in outputs))
    return flow


def _as_kernel(leaf: Leaf, uses: Sequence[Use]) -> tuple[str, Formula | None] | None:
    """The axes of an array's first use, and the formula of what was used. None if that is only a part of it."""
    first = uses[0]
    if first.view is None or first.axes is None:
        return None
    if first.view.base.formula is None:
        return first.axes, None
    # Inside a scan, each slice is changed by itself.
    slices = {
        use.view.base.picks: use.view.base.formula for use in reversed(uses) if use.view and use.axes == first.axes
    }
    parts = [slices[picks] for picks in sorted(slices, key=lambda picks: [index or 0 for _, index in picks])]
    formulas = tuple(part for part in parts if part is not None and part.shape == first.view.base.shape)
    if sum(math.prod(formula.shape) for formula in formulas) != leaf.size:
        return None
    shape = first.view.base.shape
    if not first.view.base.picks:
        return first.axes, Formula(lambda array: array, formulas, shape, leaf.name)
    return "s" + first.axes, Formula(lambda *arrays: jnp.stack(arrays), formulas, (len(formulas), *shape), leaf.name)


def _as_other(leaf: Leaf, family: Family, flow: Dataflow) -> Statement:
    """What an array is that no product has for its kernel."""
    if leaf.name not in flow.touched:
        return Statement(BASIS, role=UNUSED)
    if leaf.name in flow.looked_up:
        return Statement(BASIS, role="embedding")
    if leaf.stated and leaf.stated.role:
        return dataclasses.replace(leaf.stated, basis=BASIS)
    if role := family.plain(leaf) or family.table(leaf):
        return Statement(BASIS, role=role.reason)
    return Statement(BASIS, role="in no matrix product", others=("io",) * (leaf.last in ("kernel", "weight", "w")))


def _stated(family: Family, flow: Dataflow) -> tuple[list[Leaf], list[str]]:
    """The leaves with what the trace says of each, and the trained ones that are factors of another's kernel."""
    uses, norms = defaultdict(list), defaultdict(list)
    for use in flow.uses:
        uses[use.name].append(use)
    for leaf in family.leaves:
        if "var" in leaf.last and family.untrained(leaf) and leaf.name in flow.follows:
            norms[flow.follows[leaf.name]].append(module_of(leaf))
    changed, factors = dict[str, Leaf](), dict[str, str]()
    for leaf in family.leaves:
        # A head that is tied to an embedding counts as that embedding.
        is_table = leaf.name in flow.looked_up and len(leaf.shape) == 2
        found = None if is_table or leaf.name not in uses else _as_kernel(leaf, uses[leaf.name])
        if found and not family.set_apart(leaf):
            normed_by = next(iter(norms[leaf.name]), None)
            said = Statement(BASIS, found[0], groups=uses[leaf.name][0].groups, normed_by=normed_by)
            changed[leaf.name] = dataclasses.replace(leaf, stated=said, formula=found[1])
            factors |= {source.name: leaf.name for source in sources_of(changed[leaf.name].term)}

    def stated(leaf: Leaf) -> Leaf:
        if leaf.name in changed:
            return changed[leaf.name]
        if leaf.name in factors:
            return dataclasses.replace(leaf, stated=Statement(BASIS, role=FACTOR + factors[leaf.name], trainable=False))
        # An array that reached a product in a way that cannot be followed is left to the rest of the evidence.
        is_unclear = leaf.is_matrix and leaf.name in flow.multiplied and leaf.name not in flow.looked_up
        if is_unclear or family.set_apart(leaf):
            return leaf
        return dataclasses.replace(leaf, stated=_as_other(leaf, family, flow))

    trained = [leaf.name for leaf in family.leaves if leaf.name in factors and not family.untrained(leaf)]
    return list(map(stated, family.leaves)), trained


def _layers_used(inventory: Inventory, uses: Sequence[Use]) -> list[list[Layer]]:
    """For each use, the layers that it applies. A tied array or an adapter's factor stands for its layer."""
    aliases = {
        entry.name: entry.tied_to or entry.reason.removeprefix(FACTOR)
        for entry in inventory.skipped
        if entry.tied_to or adapters.FACTOR.fullmatch(entry.name)
    }
    by_array = defaultdict(list)
    for layer in inventory.layers:
        by_array[layer.array].append(layer)

    def layers(use: Use) -> Iterator[Layer]:
        picks, outer = (dict(use.view.picks), use.view.base.picks) if use.view else ({}, ())
        wanted = [index for _, index in outer[:1]] + [picks.get(k) for k, a in enumerate(use.axes or "") if a == "s"]
        for layer in by_array[aliases.get(use.name, use.name)]:
            if all(index in (None, own) for index, own in zip(wanted, stack_index(layer), strict=False)):
                yield layer

    return [list(layers(use)) for use in uses]


def _edges(flow: Dataflow, used: list[list[Layer]]) -> set[tuple[str, str]]:
    writers: list[frozenset[str]] = []
    for state in flow.states:
        own = frozenset(layer.name for use in state.uses for layer in used[use])
        writers.append(own.union(*(writers[parent] for parent in state.parents)))
    reads = {(use.reads, layer.name) for use, layers in zip(flow.uses, used, strict=True) for layer in layers}
    return {(source, target) for state, target in reads if state is not None for source in writers[state]}


def _skips(flow: Dataflow, used: list[list[Layer]]) -> set[tuple[str, str]]:
    readers = {use.reads: layers[0].name for use, layers in zip(flow.uses[::-1], used[::-1], strict=True) if layers}

    def carried(state: State) -> Iterator[int]:
        seen, waiting = set(), list(state.parents)
        while waiting:
            if (parent := waiting.pop()) not in seen:
                seen.add(parent)
                if parent in readers:
                    yield parent
                else:
                    waiting += flow.states[parent].parents

    targets = (state for state in readers if state is not None)
    return {(readers[source], readers[target]) for target in targets for source in carried(flow.states[target])}


def _with_graph(inventory: Inventory, flow: Dataflow, layout: Layout) -> Inventory:
    used = _layers_used(inventory, flow.uses)
    called = dict.fromkeys(itertools.chain.from_iterable(used))
    layers = inventory.layers if layout.order else (*called, *(a for a in inventory.layers if a not in called))
    places = {layer.name: place for place, layer in enumerate(layers)}

    def listed(pairs: set[tuple[str, str]]) -> Pairs:
        return tuple(sorted((pair for pair in pairs if pair[0] != pair[1]), key=lambda pair: [*map(places.get, pair)]))

    axes: dict[str, set[str]] = defaultdict(set)
    for use in flow.uses:
        axes[use.name] |= {use.axes} if use.axes and use.name in inventory.trainable else set()
    doubts = {
        "the trace does not show when {} run, so they are listed last": [a.name for a in layers if a not in called],
        "{} are used in more than one way, and are read as in the first": [a for a in axes if len(axes[a]) > 1],
    }
    return dataclasses.replace(
        inventory,
        layers=layers,
        ordered=True,
        warnings=(*inventory.warnings, *(text.format(some(names)) for text, names in doubts.items() if names)),
        edges=listed(_edges(flow, used)),
        skips=listed(_skips(flow, used)),
    )


def traced(apply: Callable[[Any, Any], Any] | None, variables: Any, x: Any, layout: Layout) -> Inventory:
    """`trace`, without logging its warnings."""
    family = Family([with_module_types(leaf) for leaf in flatten(variables)])
    flow = _followed(apply or (lambda model, x: model(x)), variables, x, family)
    leaves, factors = _stated(family, flow)
    return _with_graph(read_leaves(leaves, layout, trained=factors), flow, layout)


def trace(
    apply: Callable[[Any, Any], Any] | None, variables: Any, x: Any, *, layout: Layout | None = None
) -> Inventory:
    """Read a JAX model from what it computes: its kernels and their axes, their order, and which feeds which.

    An array is a kernel if it meets the input in a matrix product or a convolution, whatever its name. If it is
    changed on the way, as by a mask or a weight norm, the changed one is measured. Nothing is computed or compiled.

    Args:
        apply: `apply(variables, x)` runs the network in evaluation mode. None calls `variables(x)`, as for NNX.
        variables: any pytree of weights, or of their shapes.
        x: a batch of inputs, or of their shapes.
        layout: selects, cuts or folds the layers that are found.

    Returns:
        What `find_layers` does, with `edges` and `skips`. Pass it to any measure as its `layout`.

    Examples:
        >>> import numpy as np
        >>> weights = {"last": np.ones((8, 3)), "first": np.ones((5, 8))}
        >>> trace(lambda w, x: x @ w["first"] @ w["last"], weights, np.ones((1, 5))).edges
        (('first', 'last'),)
    """
    return logged(traced(apply, variables, x, layout or Layout()))
