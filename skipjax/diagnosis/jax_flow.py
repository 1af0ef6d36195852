"""The `Flow` of a JAX program. A scan over layers is followed through every turn, though it still runs as a scan."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from skipjax._common.jaxprs import walk
from skipjax._common.operations import operations_in_equation
from skipjax.diagnosis.flow import Flow, Kind, Step
from skipjax.layers import (
    CONVOLUTION_SCOPE,
    STATE_MARK,
    UPDATE_MARK,
    Inventory,
    Layout,
    ScanParts,
    Tracing,
    Value,
    called_program,
    constant,
    inventory_of,
    layers_used,
    trained_in_store,
)

_SUMS = ("add", "add_any", "sub")
_SCALES = ("mul", "div", "neg", "convert_element_type", "copy", "sharding_constraint", "optimization_barrier")
_BENDS = ("max", "min", "clamp", "select_n", "tanh", "logistic", "erf", "erfc", "exp", "expm1", "custom_jvp_call")
# These have rules of their own for derivatives or devices, which running their insides one by one would lose.
_KEPT_WHOLE = ("custom_jvp_call", "custom_vjp_call", "shard_map")


class Site(NamedTuple):
    """Result number `position` of an equation, or with no `path` that argument of the program.

    `path` has the equation's number in each program around it, and `turns` and `lengths` those of each scan.
    """

    path: tuple[int, ...]
    position: int
    turns: tuple[int, ...] = ()
    lengths: tuple[int, ...] = ()


class _Known(NamedTuple):
    """A variable, with its step if it depends on the input."""

    value: Value
    step: int | None = None


def _product_axis(equation: Any, slot: int, axis: int) -> int | None:
    summed, batched = equation.params["dimension_numbers"]
    ranks = [variable.aval.ndim for variable in equation.invars]
    free = [(side, at) for side in (0, 1) for at in range(ranks[side]) if at not in (*summed[side], *batched[side])]
    order = [(slot, at) for at in batched[slot]] + free
    return order.index((slot, axis)) if (slot, axis) in order else None


def _moved_axis(equation: Any, slot: int, axis: int | None, after: tuple[int, ...]) -> int | None:
    """Where an axis of one operand lies in a result of this shape, or None if it is gone."""
    name, params, before = equation.primitive.name, equation.params, equation.invars[slot].aval.shape
    if axis is None:
        return None
    if name == "dot_general":
        return _product_axis(equation, slot, axis)
    if name == "transpose":
        return params["permutation"].index(axis)
    if name == "broadcast_in_dim":
        return params["broadcast_dimensions"][axis]
    if name == "squeeze" or name.startswith(("reduce_", "arg")):
        gone = params["dimensions"] if name == "squeeze" else params.get("axes", ())
        return None if axis in gone else axis - sum(other < axis for other in gone)
    if len(before) != len(after):
        axis = 0 if axis == 0 else len(after) - 1 if axis == len(before) - 1 else -1
        return axis if after and axis >= 0 and after[axis] == before[0 if axis == 0 else -1] else None
    return axis if before[axis] == after[axis] else None


def _unit_axis(equation: Any, operands: Sequence[_Known], rank: int) -> int | None:
    """Where a layer's units lie in its output."""
    name = equation.primitive.name
    if name == "conv_general_dilated":
        return equation.params["dimension_numbers"].out_spec[1]
    if name == "dot_general" and operands[0].step is None:
        axes = (_product_axis(equation, 0, axis) for axis in reversed(range(equation.invars[0].aval.ndim)))
        return next((axis for axis in axes if axis is not None), None)
    return rank - 1 if rank else None


def _kind(equation: Any, operands: Sequence[_Known]) -> Kind:
    name, inputs = equation.primitive.name, [known for known in operands if known.step is not None]
    if name in ("gather", "dynamic_slice") and operands[0].step is None and operands[0].value.arrays:
        return "source"
    if name in _SUMS:
        return "sum" if len(inputs) > 1 else "shift"
    if name in ("concatenate", "stack") and len(inputs) > 1:
        return "join"
    if name in _SCALES and len(inputs) == 1:
        return "scale"
    if name == "broadcast_in_dim" and equation.outvars[0].aval.size > equation.invars[0].aval.size:
        return "repeat"
    return "bend" if name in _BENDS else "other"


class _Follower:
    def __init__(self, tracing: Tracing) -> None:
        self._dataflow = tracing.flow
        self._sizes = {leaf.name: leaf.size for leaf in tracing.family.leaves}
        self.steps: list[Step] = []
        self.outputs: list[int] = []
        self.uses: dict[int, range] = {}
        self.marks: dict[str, list[int]] = {STATE_MARK: [], UPDATE_MARK: []}

    def _added(self, value: Value, step: Step) -> _Known:
        self.steps.append(step)
        return _Known(value, len(self.steps) - 1)

    def follow(self, program: Any, arguments: Sequence[Value]) -> list[Value]:
        def known(position: int, value: Value, shape: Any) -> _Known:
            if value.activation is None:
                return _Known(value)
            is_real = jnp.issubdtype(shape.dtype, jnp.floating)
            return self._added(value, Step(Site((), position), "source", (), shape.shape, is_real, None, 0))

        given = [known(at, *pair) for at, pair in enumerate(zip(arguments, program.in_avals, strict=True))]
        outputs = self._run(program, given, Site((), 0))
        self.outputs = [output.step for output in outputs if output.step is not None]
        return [output.value for output in outputs]

    def _run(self, program: Any, arguments: Sequence[_Known], around: Site) -> list[_Known]:
        def step(number: int, equation: Any, operands: list[_Known]) -> list[_Known]:
            return self._equation(equation, operands, around._replace(path=(*around.path, number)))

        return walk(program, arguments, lambda value: _Known(constant(value)), step)

    def _equation(self, equation: Any, operands: list[_Known], site: Site) -> list[_Known]:
        name, values = equation.primitive.name, [known.value for known in operands]
        if all(known.step is None for known in operands):
            return list(map(_Known, self._dataflow.results(equation, values)))
        if name == "name":
            if operands[0].step is not None and equation.params["name"] in self.marks:
                self.marks[equation.params["name"]].append(operands[0].step)
            return operands
        is_convolving = CONVOLUTION_SCOPE in str(equation.source_info.name_stack)
        if not is_convolving and name not in _KEPT_WHOLE and (program := called_program(equation)) is not None:
            return self._run(program, operands, site)
        if not is_convolving and name == "scan":
            sliced = operands[sum(ScanParts.of(equation)) :]
            # A scan along the input alone goes through time or through examples, and not through layers.
            if all(known.step is None for known in sliced) or any(known.value.arrays for known in sliced):
                return self._scan(equation, operands, site)
        first_use = len(self._dataflow.uses)
        results = self._dataflow.results(equation, values)
        uses = range(first_use, len(self._dataflow.uses))
        found = []
        for position, value in enumerate(results):
            step = self._step(equation, operands, site._replace(position=position), bool(uses), is_convolving)
            self.uses[len(self.steps)] = uses
            found.append(self._added(value, step))
        return found

    def _weights(self, value: Value) -> list[tuple[Hashable, int]]:
        picks = {view.base.name: view.base.picks + view.picks for view in value.views}
        if len(value.views) == 1 and (view := value.views[0]) and picks[view.base.name]:
            # What is computed from one slice of a stack uses the same share of any other array in it.
            share = view.size / self._sizes[view.base.name]
            return [((name, picks[view.base.name]), round(share * self._sizes[name])) for name in value.arrays]
        return [((name, ()), self._sizes[name]) for name in value.arrays]

    def _step(self, equation: Any, operands: list[_Known], site: Site, has_kernel: bool, is_convolving: bool) -> Step:
        result = equation.outvars[site.position].aval
        shape = getattr(result, "shape", ())
        inputs = [(slot, self.steps[known.step]) for slot, known in enumerate(operands) if known.step is not None]
        units = (_moved_axis(equation, slot, step.unit_axis, shape) for slot, step in inputs)
        examples = (_moved_axis(equation, slot, step.example_axis, shape) for slot, step in inputs)
        unit_axis = next((axis for axis in units if axis is not None), None)
        example_axis = next((axis for axis in examples if axis is not None), None)
        if is_convolving:
            unit_axis, example_axis = len(shape) - 1, 0
        elif has_kernel:
            unit_axis = _unit_axis(equation, operands, len(shape))
        return Step(
            site=site,
            kind="other" if is_convolving else _kind(equation, operands),
            operands=tuple(known.step for known in operands),
            shape=shape,
            is_real=hasattr(result, "dtype") and jnp.issubdtype(result.dtype, jnp.floating),
            unit_axis=unit_axis,
            example_axis=example_axis,
            weights=tuple(weight for known in operands if known.step is None for weight in self._weights(known.value)),
            operations=0 if site.position else operations_in_equation(equation),
        )

    def _regrouped(self, value: Value, parts: Sequence[_Known], shape: Any) -> _Known:
        """A slice that a scan takes, or a stack that it makes. Neither is an equation of the program."""
        if all(part.step is None for part in parts):
            return _Known(value)
        is_real = jnp.issubdtype(shape.dtype, jnp.floating)
        return self._added(value, Step(None, "other", tuple(part.step for part in parts), shape.shape, is_real))

    def _scan(self, equation: Any, operands: list[_Known], site: Site) -> list[_Known]:
        body, length, parts = equation.params["jaxpr"], equation.params["length"], ScanParts.of(equation)
        fixed, carried = operands[: parts.fixed], operands[parts.fixed : sum(parts)]
        sliced = list(zip(operands, equation.invars, getattr(body, "jaxpr", body).invars, strict=True))[sum(parts) :]
        outputs = []
        for turn in range(length)[:: -1 if equation.params["reverse"] else 1]:
            slices = [
                self._regrouped(self._dataflow.slice_of(known.value, outer.aval.shape, turn), [known], inner.aval)
                for known, outer, inner in sliced
            ]
            here = site._replace(turns=(*site.turns, turn), lengths=(*site.lengths, length))
            results = self._run(body, [*fixed, *carried, *slices], here)
            carried = results[: parts.carried]
            outputs.append(results[parts.carried :])
        for place, variable in enumerate(equation.outvars[parts.carried :]):
            rows = [row[place] for row in outputs]
            carried.append(self._regrouped(self._dataflow.joined([row.value for row in rows]), rows, variable.aval))
        return carried


def flow_of(tracing: Tracing, layout: Layout) -> tuple[Flow, Inventory]:
    """Follow a program that has been traced."""
    follower = _Follower(tracing)
    tracing.follow(follower.follow)
    inventory = inventory_of(tracing, layout)
    used, trained = layers_used(inventory, tracing.flow.uses), trained_in_store(inventory)

    def with_layers(number: int, step: Step) -> Step:
        layers = tuple(dict.fromkeys(layer.name for use in follower.uses.get(number, ()) for layer in used[use]))
        weights = tuple((key, size) for key, size in step.weights if isinstance(key, tuple) and key[0] in trained)
        return dataclasses.replace(step, kind="layer" if layers else step.kind, layers=layers, weights=weights)

    steps = [with_layers(number, step) for number, step in enumerate(follower.steps)]
    units = {layer.name: layer.units for layer in inventory.layers}
    return Flow(steps, follower.outputs, units, follower.marks[STATE_MARK], follower.marks[UPDATE_MARK]), inventory
