"""What the trace of a JAX model says of each of its arrays."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from skipjax.errors import SkipjaxError, blaming
from skipjax.layers.core.formulas import ArrayRef, Formula, sources_of
from skipjax.layers.core.leaves import Leaf, Parts
from skipjax.layers.core.records import FACTOR_OF
from skipjax.layers.core.values import TRACE, Statement, is_a
from skipjax.layers.evidence.dataflow import Dataflow, Use, Value
from skipjax.layers.evidence.flattening import flatten
from skipjax.layers.evidence.modules import with_module_types
from skipjax.layers.evidence.roles import UNUSED, Neighbourhood


def _abstract(array: Any) -> jax.ShapeDtypeStruct:
    dtype = array.dtype if not isinstance(array.dtype, str) else jnp.dtype(array.dtype)
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))


class Tracing:
    """The `program` of `apply(variables, x)`, whose `arguments` are the arrays of `family` and then those of `x`.

    `flow` knows what the program does with them once it has been followed.
    """

    def __init__(self, apply: Callable[[Any, Any], Any], variables: Any, x: Any) -> None:
        values, structure = jax.tree.flatten(variables)
        if any(is_a(value, "torch") for value in values):
            raise SkipjaxError("trace reads JAX models; a PyTorch module needs none, so pass it to a measure as it is")
        self.family = Neighbourhood([with_module_types(leaf) for leaf in flatten(variables)])
        leaves = self.family.leaves

        def call(arrays: list[Any], x: Any) -> Any:
            given = dict(zip((leaf.position for leaf in leaves), arrays, strict=True))
            return apply(jax.tree.unflatten(structure, [given.get(at, value) for at, value in enumerate(values)]), x)

        with blaming("apply(variables, x) cannot be traced", "make it run under jax.jit, in evaluation mode"):
            shapes = [_abstract(leaf.value) for leaf in leaves]
            self.program = jax.make_jaxpr(call)(shapes, x)
        self.flow = Dataflow(leaf.name for leaf in leaves if not self.family.untrained(leaf))
        weights = [self.flow.weight(ArrayRef(a.name, a.shape), s.dtype) for a, s in zip(leaves, shapes, strict=True)]
        self.arguments = weights + [self.flow.input() for _ in jax.tree.leaves(x)]

    def follow(self, run: Callable[[Any, Sequence[Value]], list[Value]] | None = None) -> Dataflow:
        """Step through the program, once. `run` stands in for `flow.run`."""
        outputs = (run or self.flow.run)(self.program, self.arguments)
        self.flow.touched.update(*(value.arrays for value in outputs))
        return self.flow


def _as_kernel(leaf: Leaf, uses: Sequence[Use]) -> tuple[str, Formula | None] | None:
    """The axes of an array in its first use and, if it was changed on the way there, the formula of that change.

    None if the axes could not be followed, or if the changed values cover only a part of the array.
    """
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


def _as_other(leaf: Leaf, family: Neighbourhood, flow: Dataflow) -> Statement:
    """What an array is, if no product uses it as a kernel."""
    if leaf.name not in flow.touched:
        return Statement(TRACE, role=UNUSED)
    if leaf.name in flow.looked_up:
        return Statement(TRACE, role="embedding")
    if leaf.stated and leaf.stated.role:
        return dataclasses.replace(leaf.stated, basis=TRACE)
    if role := family.as_vector(dataclasses.replace(leaf, stated=Statement(TRACE))) or family.as_table(leaf):
        return Statement(TRACE, role=role.reason)
    is_named_as_kernel = leaf.last in ("kernel", "weight", "w")
    return Statement(TRACE, role="in no matrix product", others=("io",) if is_named_as_kernel else ())


def _kernels(family: Neighbourhood, flow: Dataflow) -> dict[str, Leaf]:
    """The leaves that the network uses as kernels, by name, each with its axes and any formula."""
    uses = defaultdict(list)
    for use in flow.uses:
        uses[use.name].append(use)
    batch_norms: dict[str, Parts] = {}
    for leaf in family.leaves:
        if "var" in leaf.last and family.untrained(leaf) and leaf.name in flow.follows:
            batch_norms.setdefault(flow.follows[leaf.name], leaf.module_path)
    kernels = {}
    for leaf in family.leaves:
        # A head that is tied to an embedding counts as that embedding.
        is_table = leaf.name in flow.looked_up and len(leaf.shape) == 2
        if is_table or leaf.name not in uses or family.set_apart(leaf):
            continue
        if found := _as_kernel(leaf, uses[leaf.name]):
            axes, formula = found
            said = Statement(TRACE, axes, groups=uses[leaf.name][0].groups, normed_by=batch_norms.get(leaf.name))
            kernels[leaf.name] = dataclasses.replace(leaf, stated=said, formula=formula)
    return kernels


def with_trace(family: Neighbourhood, flow: Dataflow) -> tuple[list[Leaf], list[str]]:
    """The leaves with what the trace says of each, and the names of the trained arrays that kernels are made of."""
    kernels = _kernels(family, flow)
    kernel_of = {source.name: name for name, kernel in kernels.items() for source in sources_of(kernel.term)}

    def stated(leaf: Leaf) -> Leaf:
        if leaf.name in kernels:
            return kernels[leaf.name]
        if leaf.name in kernel_of:
            said = Statement(TRACE, role=FACTOR_OF + kernel_of[leaf.name], trainable=False)
            return dataclasses.replace(leaf, stated=said)
        # An array that reached a product in a way that cannot be followed is left to the rest of the evidence.
        is_unclear = leaf.is_matrix and leaf.name in flow.multiplied and leaf.name not in flow.looked_up
        if apart := family.set_apart(leaf):
            said = Statement(TRACE, role=apart.reason, trainable=False, epsilon=flow.offsets.get(leaf.name))
            return dataclasses.replace(leaf, stated=said) if leaf.name in flow.offsets else leaf
        if is_unclear:
            return leaf
        return dataclasses.replace(leaf, stated=_as_other(leaf, family, flow))

    trained = [leaf.name for leaf in family.leaves if leaf.name in kernel_of and not family.untrained(leaf)]
    return [stated(leaf) for leaf in family.leaves], trained
