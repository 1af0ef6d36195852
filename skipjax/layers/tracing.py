"""The layers of a JAX model, their order and their graph, from what the model computes."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from skipjax._common.wording import some
from skipjax.layers.core.layout import Layout
from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.records import FACTOR_OF, Inventory, Layer, settled, stack_index
from skipjax.layers.core.values import TRACE, Statement
from skipjax.layers.derived import adapters
from skipjax.layers.evidence.dataflow import Activation, Dataflow, Use
from skipjax.layers.evidence.traces import Tracing, with_trace
from skipjax.layers.inventory import logged, read_leaves

Pairs = tuple[tuple[str, str], ...]


def layers_used(inventory: Inventory, uses: Sequence[Use]) -> list[list[Layer]]:
    """For each use, the layers that it applies. A tied array or an adapter's factor stands for its layer."""
    aliases = {
        entry.name: entry.tied_to or entry.reason.removeprefix(FACTOR_OF)
        for entry in inventory.skipped
        if entry.tied_to or adapters.FACTOR.fullmatch(entry.name)
    }
    by_array = defaultdict(list)
    for layer in inventory.layers:
        by_array[layer.array].append(layer)

    def layers(use: Use) -> Iterator[Layer]:
        # A use of one slice of a stack applies one layer. The slice is taken before an elementwise change, or after.
        outer = use.view.base.picks if use.view else ()
        picks = dict(use.view.picks) if use.view else {}
        wanted = [index for _, index in outer[:1]] + [picks.get(k) for k, a in enumerate(use.axes or "") if a == "s"]
        for layer in by_array[aliases.get(use.name, use.name)]:
            if all(index in (None, own) for index, own in zip(wanted, stack_index(layer), strict=False)):
                yield layer

    return [list(layers(use)) for use in uses]


def _edges(flow: Dataflow, used: list[list[Layer]]) -> set[tuple[str, str]]:
    """The pairs of layers of which the first feeds the second, through no other layer."""
    writers: list[frozenset[str]] = []
    for activation in flow.activations:
        own = frozenset(layer.name for use in activation.uses for layer in used[use])
        writers.append(own.union(*(writers[parent] for parent in activation.parents)))
    reads = {(use.reads, layer.name) for use, layers in zip(flow.uses, used, strict=True) for layer in layers}
    return {
        (source, target) for activation, target in reads if activation is not None for source in writers[activation]
    }


def _skips(flow: Dataflow, used: list[list[Layer]]) -> set[tuple[str, str]]:
    """The pairs of layers of which the first's input is carried into the second's input."""
    readers = {use.reads: layers[0].name for use, layers in zip(flow.uses[::-1], used[::-1], strict=True) if layers}

    def carried(activation: Activation) -> Iterator[int]:
        """The nearest activations that some layer reads, and that are joined into this one."""
        seen = set()
        waiting = list(activation.parents)
        while waiting:
            if (parent := waiting.pop()) not in seen:
                seen.add(parent)
                if parent in readers:
                    yield parent
                else:
                    waiting += flow.activations[parent].parents

    targets = (activation for activation in readers if activation is not None)
    return {(readers[source], readers[target]) for target in targets for source in carried(flow.activations[target])}


def _with_graph(inventory: Inventory, flow: Dataflow, layout: Layout) -> Inventory:
    """The inventory with its layers in the order of their calls, and with its edges and skips."""
    used = layers_used(inventory, flow.uses)
    called = dict.fromkeys(itertools.chain.from_iterable(used))
    uncalled = [layer for layer in inventory.layers if layer not in called]
    layers = inventory.layers if layout.order else (*called, *uncalled)
    places = {layer.name: place for place, layer in enumerate(layers)}

    def listed(pairs: set[tuple[str, str]]) -> Pairs:
        return tuple(sorted((pair for pair in pairs if pair[0] != pair[1]), key=lambda pair: [*map(places.get, pair)]))

    trainable = inventory.trainable
    axes: dict[str, set[str]] = {use.name: set() for use in flow.uses}
    for use in flow.uses:
        if use.axes and use.name in trainable:
            axes[use.name].add(use.axes)
    warnings = list(inventory.warnings)
    if uncalled:
        names = some([layer.name for layer in uncalled])
        warnings.append(f"the trace does not show when {names} run, so they are listed last")
    if ambiguous := [name for name, readings in axes.items() if len(readings) > 1]:
        warnings.append(f"{some(ambiguous)} are used in more than one way, and are read as in the first")
    return dataclasses.replace(
        inventory,
        layers=layers,
        ordered=True,
        warnings=tuple(warnings),
        edges=listed(_edges(flow, used)),
        skips=listed(_skips(flow, used)),
    )


def inventory_of(tracing: Tracing, layout: Layout) -> Inventory:
    """The layers of a program that has been followed."""
    leaves, factors = with_trace(tracing.family, tracing.flow)
    return _with_graph(read_leaves(leaves, layout, trained=factors), tracing.flow, layout)


def traced(apply: Callable[[Any, Any], Any] | None, variables: Any, x: Any, layout: Layout) -> Inventory:
    """`trace`, without logging its warnings."""
    tracing = Tracing(apply or (lambda model, x: model(x)), variables, x)
    tracing.follow()
    return inventory_of(tracing, layout)


def traced_as_stored(apply: Callable[[Any, Any], Any], params: Any, x: Any, layout: Layout) -> Inventory:
    """`stored_layers`, by a trace. A kernel that is changed on its way counts as the array that it starts from."""
    tracing = Tracing(apply, params, x)
    flow = tracing.follow()

    def as_stored(traced: Leaf, stored: Leaf) -> Leaf:
        said = traced.stated
        if traced.shape != stored.shape or (said and (said.role or "").startswith(FACTOR_OF)):
            said = Statement(TRACE, role="in no matrix product as it is stored")
        return dataclasses.replace(stored, stated=said)

    leaves = list(map(as_stored, with_trace(tracing.family, flow)[0], tracing.family.leaves))
    return settled(_with_graph(read_leaves(leaves, layout, as_stored=True), flow, layout))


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
