"""Stepping through a jaxpr without computing it, to see which weights meet the input in a matrix product."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from skipjax._common.jaxprs import walk
from skipjax.layers.core.formulas import ArrayRef, Formula, Term, evaluate
from skipjax.layers.evidence.views import View, ViewedArray

# skipjax's own convolutions are matrix products on CPU. They mark themselves with this `jax.named_scope`.
CONVOLUTION_SCOPE = "skipjax_convolution"
# `connect` gives its states and its blocks' updates these names in a trace. They change nothing that is computed.
STATE_MARK, UPDATE_MARK = "skipjax state", "skipjax update"
_PRODUCTS = ("dot_general", "conv_general_dilated", "ragged_dot_general")
_LOOPS = ("scan", "while", "cond")
_UNCHANGED = (
    *("convert_element_type", "copy", "stop_gradient", "sharding_constraint", "reshard", "name"),
    *("optimization_barrier", "device_put", "pvary", "reduce_precision", "rev", "concatenate"),
)
_ELEMENTWISE = (
    *("add", "add_any", "sub", "mul", "div", "neg", "abs", "sign", "exp", "tanh", "logistic"),
    *("max", "min", "select_n", "round", "clamp", "square", "integer_pow", "log1p"),
)
_AFFINE = ("add", "sub", "mul", "div", "convert_element_type", "reshape", "transpose", "squeeze", "broadcast_in_dim")
# After this many rounds of a loop, every carried value has met every layer.
_ROUNDS = 3


class Use(NamedTuple):
    """One use of the array `name` as the kernel of a product, whose input is the activation `reads`.

    `view` and `axes` are None if the array's axes could not be followed to the product.
    """

    name: str
    view: View | None
    axes: str | None
    groups: int
    reads: int | None


@dataclass(frozen=True)
class Value:
    """What is known of one variable of the jaxpr.

    Attributes:
        activation: its place in `Dataflow.activations`, if it depends on the input.
        term: how to compute it, if it does not.
        arrays: the names of the stored arrays that `term` is made of.
        views: the arrays that it is a rearrangement of.
        after: the places in `Dataflow.uses` whose output it is, apart from shifts and scales.
        pinned: inside one of skipjax's own convolutions, the kernel as it was before being rearranged.
    """

    activation: int | None = None
    term: Term | None = None
    arrays: frozenset[str] = frozenset()
    views: tuple[View, ...] = ()
    after: tuple[int, ...] = ()
    pinned: View | None = None


class Activation(NamedTuple):
    """A value that depends on the input: the output of some `uses`, or a join of `parents`. An input has neither."""

    uses: tuple[int, ...] = ()
    parents: tuple[int, ...] = ()


def constant(value: Any) -> Value:
    return Value(term=Formula(lambda: value, (), jnp.shape(value)))


def _bind(primitive: Any, params: Mapping[str, Any], position: int, *arrays: Any) -> Any:
    result = primitive.bind(*arrays, **params)
    return result[position] if primitive.multiple_results else result


def _roles(equation: Any, side: int) -> dict[int, str]:
    """A letter for each axis of one operand of a product."""
    numbers = equation.params.get("dimension_numbers")
    rank = equation.invars[side].aval.ndim
    if equation.primitive.name == "conv_general_dilated":
        return dict.fromkeys(range(rank), "t") | {numbers.rhs_spec[0]: "o", numbers.rhs_spec[1]: "i"}
    ragged = equation.params.get("ragged_dot_dimension_numbers")
    summed, batched = ragged.dot_dimension_numbers if ragged else numbers
    stacks = list(batched[side])
    if ragged and side:
        stacks += ragged.rhs_group_dimensions
    return dict.fromkeys(range(rank), "o") | dict.fromkeys(summed[side], "i") | dict.fromkeys(stacks, "s")


def _with_window(axes: str | None, view: View) -> str | None:
    """Read a kernel as a convolution's if a square window is flattened with its channels, as for patches of images."""
    shape = view.base.shape
    if max(map(len, view.axes), default=0) < 3:
        return axes
    if axes == "iiio" and shape[0] == shape[1]:
        return "ttio"
    if axes == "oiii" and shape[2] == shape[3]:
        return "oitt"
    return axes


def _is_batch(value: Value, rank: int) -> bool:
    """Whether a value that is made of weights has the axes (examples, tokens, features), and is no stack of factors."""
    return rank > 2 and not any(view.base.formula is None and all(view.axes) for view in value.views)


def _pinned(value: Value) -> Value:
    """Remember a kernel as it enters one of skipjax's convolutions, since no view can follow it through those."""
    if not value.pinned and value.views and len(value.views[0].axes) == 4:
        return dataclasses.replace(value, pinned=value.views[0])
    return value


def called_program(equation: Any) -> Any:
    """The program that an equation of jit, remat, shard_map or a custom derivative calls. None for any other."""
    if equation.primitive.name in (*_LOOPS, "reduce"):
        return None
    for key in ("jaxpr", "call_jaxpr", "call"):
        if key in equation.params:
            program = equation.params[key]
            jaxpr = getattr(program, "jaxpr", program)
            if len(jaxpr.invars) == len(equation.invars) and len(jaxpr.outvars) == len(equation.outvars):
                return program
    return None


class ScanParts(NamedTuple):
    """A scan's operands are so many `fixed` ones, then so many `carried` ones, and then those that it goes along."""

    fixed: int
    carried: int

    @classmethod
    def of(cls, equation: Any) -> "ScanParts":
        inner = getattr(equation.params["jaxpr"], "jaxpr", equation.params["jaxpr"])
        # An operand that is scanned over has one axis more outside the body than inside.
        whole = sum(a.aval.ndim == b.aval.ndim for a, b in zip(equation.invars, inner.invars, strict=True))
        carried = sum(a.aval.ndim == b.aval.ndim for a, b in zip(equation.outvars, inner.outvars, strict=True))
        return cls(whole - carried, carried)


class Dataflow:
    """What a network does with its arrays.

    Attributes:
        uses: the kernels of its layers, in the order of their calls.
        activations: where each value that depends on the input comes from.
        looked_up: the arrays that the input indexes.
        touched: those that affect the input or the output at all.
        multiplied: those that reach some product, other than as its input.
        factors: those that are multiplied with other weights, as an adapter's two matrices are.
        follows: for an array that only shifts or scales a layer's output, that layer's kernel.
        offsets: the small number that is added to an array, as a batch norm's epsilon is to its variance.
    """

    def __init__(self, trained: Iterable[str]) -> None:
        self.uses: list[Use] = []
        self.activations: list[Activation] = []
        self.looked_up: set[str] = set()
        self.touched: set[str] = set()
        self.multiplied: set[str] = set()
        self.factors: set[str] = set()
        self.follows: dict[str, str] = {}
        self.offsets: dict[str, float] = {}
        self._trained = set(trained)
        self._constants: dict[Term, Any] = {}

    def _numbered(self, activation: Activation) -> int:
        self.activations.append(activation)
        return len(self.activations) - 1

    def input(self) -> Value:
        return Value(self._numbered(Activation()))

    @staticmethod
    def weight(source: ArrayRef, dtype: Any) -> Value:
        term = Formula(functools.partial(jnp.asarray, dtype=dtype), (source,), source.shape)
        return Value(None, term, frozenset([source.name]), (View.of(ViewedArray(*source)),))

    def run(self, program: Any, arguments: Sequence[Value]) -> list[Value]:
        return walk(program, arguments, constant, lambda _, equation, operands: self.results(equation, operands))

    def results(self, equation: Any, operands: list[Value]) -> list[Value]:
        """Follow one equation."""
        name = equation.primitive.name
        params = equation.params
        if CONVOLUTION_SCOPE in str(equation.source_info.name_stack):
            operands = [_pinned(value) for value in operands]
        has_input = any(value.activation is not None for value in operands)
        if has_input and name == "scan":
            return self._scan(equation, operands)
        if has_input and name == "cond":
            branches = [self.run(branch, operands[1:]) for branch in params["branches"]]
            return [self.joined(results) for results in zip(*branches, strict=True)]
        if has_input and name == "while":
            fixed = operands[params["cond_nconsts"] :][: params["body_nconsts"]]
            carried = operands[-len(equation.outvars) :]
            for _ in range(_ROUNDS):
                carried = self.run(params["body_jaxpr"], fixed + carried)
            return carried
        if (program := called_program(equation)) is not None:
            return self.run(program, operands)
        if name in _PRODUCTS and (output := self._product(equation, operands)):
            return [output]
        return [self._result(equation, operands, position) for position in range(len(equation.outvars))]

    def joined(self, operands: Sequence[Value]) -> Value:
        """The value that comes of combining these, outside any layer."""
        activations = tuple(dict.fromkeys(value.activation for value in operands if value.activation is not None))
        self.touched.update(*(value.arrays for value in operands))
        return Value(activations[0] if len(activations) == 1 else self._numbered(Activation(parents=activations)))

    def _product(self, equation: Any, operands: list[Value]) -> Value | None:
        """Record the kernels of a product and give its output, or None if the product is no layer."""
        kernel_sides = (1, 0) if equation.primitive.name == "dot_general" else (1,)
        for side in kernel_sides:
            kernel, x = operands[side], operands[1 - side]
            # A constant, such as a recurrent layer's first state, counts as an input, and so do learnt tokens. A pinned
            # kernel meets constants only to be rearranged.
            is_input = not x.arrays or _is_batch(x, equation.invars[1 - side].aval.ndim)
            if x.activation is None and (not is_input or kernel.pinned or not kernel.views):
                continue
            groups = equation.params.get("feature_group_count", 1)
            first = len(self.uses)
            followed = [(view, _with_window(view.letters(_roles(equation, side)), view)) for view in kernel.views]
            if kernel.pinned:
                followed = [(kernel.pinned, "ttio")]
            for view, axes in followed:
                # The rows of an embedding that the input picks are no kernel, but the experts that it picks are.
                if axes or kernel.activation is None:
                    self.uses.append(Use(view.base.name, view, axes, groups, x.activation))
            if not kernel.views and not kernel.pinned:
                self.uses += [Use(name, None, None, 1, x.activation) for name in sorted(kernel.arrays)]
            if uses := tuple(range(first, len(self.uses))):
                self.touched |= kernel.arrays | x.arrays
                self.multiplied |= kernel.arrays
                return Value(self._numbered(Activation(uses)), after=uses)
        self.multiplied.update(*(value.arrays for value in operands))
        self.factors.update(view.base.name for value in operands if value.activation is None for view in value.views)
        return None

    def _index(self, value: Value) -> int | None:
        """The value as a whole number, if it is a constant."""
        if value.term is None or value.arrays:
            return None
        with jax.ensure_compile_time_eval():
            index = evaluate(value.term, {}, self._constants)
        return None if isinstance(index, jax.core.Tracer) else int(index)

    def _moved(self, view: View, equation: Any, operands: Sequence[Value], position: int) -> View | None:
        """The view after an operation that only rearranges, or None."""
        name = equation.primitive.name
        params = equation.params
        before = equation.invars[0].aval.shape
        after = equation.outvars[position].aval.shape
        if name == "transpose":
            return view.arranged(params["permutation"])
        if name == "squeeze":
            return view.arranged([axis for axis in range(len(before)) if axis not in params["dimensions"]])
        if name == "broadcast_in_dim":
            places = list(params["broadcast_dimensions"])
            return view.arranged([places.index(axis) if axis in places else None for axis in range(len(after))])
        if name == "reshape" and params["dimensions"] is None:
            return view.reshaped(after)
        if name == "slice":
            return view.sliced(before, after, params["start_indices"])
        if name == "dynamic_slice":
            return view.sliced(before, after, [self._index(start) for start in operands[1:]])
        if name == "split":
            return view.sliced(before, after, [sum(params["sizes"][:position])] * len(before))
        if name == "unstack":
            taken = view.sliced(
                before, [1 if k == params["axis"] else n for k, n in enumerate(before)], [position] * len(before)
            )
            return taken and taken.arranged([axis for axis in range(len(before)) if axis != params["axis"]])
        if name == "gather" and (taken := view.sliced(before, params["slice_sizes"], [None] * len(before))):
            numbers = params["dimension_numbers"]
            dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
            kept = dict(zip(numbers.offset_dims, (k for k in range(len(before)) if k not in dropped), strict=True))
            return taken.arranged([kept.get(axis) for axis in range(len(after))])
        return None

    def _views(self, equation: Any, operands: Sequence[Value], position: int) -> tuple[View, ...]:
        name = equation.primitive.name
        if name == "concatenate":
            return tuple(view for value in operands for view in value.views)
        if name in _UNCHANGED:
            return operands[position].views
        if not operands:
            return ()
        moved = [self._moved(view, equation, operands, position) for view in operands[0].views]
        return tuple(view for view in moved if view) if all(moved) else ()

    def _changed(self, operands: Sequence[Value], term: Formula) -> tuple[View, ...]:
        """The view of a kernel after an elementwise change, such as by a mask or a norm. It stays that kernel."""
        views = [value.views[0] for value in operands if len(value.views) == 1]
        whole = [view for view in views if view.size == math.prod(term.shape)]
        if not whole:
            return ()
        main = max(whole, key=lambda view: view.base.name in self._trained)
        return (View.of(ViewedArray(main.base.name, term.shape, term, main.base.picks + main.picks)),)

    def _result(self, equation: Any, operands: Sequence[Value], position: int) -> Value:
        """One output of an equation that is no layer and calls no other program."""
        name = equation.primitive.name
        views = self._views(equation, operands, position)
        if name in _UNCHANGED and name != "concatenate" and operands[position].activation is not None:
            return operands[position]
        inputs = [value for value in operands if value.activation is not None]
        arrays = frozenset().union(*(value.arrays for value in operands))
        if not inputs:
            literals = [variable.val for variable in equation.invars if hasattr(variable, "val")]
            if name == "add" and len(arrays) == len(literals) == 1:
                self.offsets.setdefault(min(arrays), float(literals[0]))
            compute = functools.partial(_bind, equation.primitive, equation.params, position)
            shape = getattr(equation.outvars[position].aval, "shape", ())
            term = Formula(compute, tuple(value.term for value in operands if value.term), shape)
            views = self._changed(operands, term) if name in _ELEMENTWISE else views
            return Value(None, term, arrays, views, pinned=next((a.pinned for a in operands if a.pinned), None))
        if name in ("gather", "dynamic_slice") and operands[0].activation is None and operands[0].arrays:
            self.looked_up |= {view.base.name for view in operands[0].views}
            self.touched |= arrays
            return Value(self._numbered(Activation()), views=views)
        if name == "select_n":
            # jnp.take ends in a select_n that fills in what is out of range. The rows that it took keep their view.
            views = next((value.views for value in inputs if value.views), ())
        after = inputs[0].after if name in _AFFINE and len(inputs) == 1 else ()
        if len(after) == 1:
            self.follows |= {array: self.uses[after[0]].name for array in arrays if array not in self.follows}
        return dataclasses.replace(self.joined(operands), views=views, after=after)

    def slice_of(self, value: Value, shape: tuple[int, ...], index: int) -> Value:
        """What one turn of a scan gets of a value of this shape."""
        if value.term is None:
            return Value(value.activation)
        views = (view.sliced(shape, (1, *shape[1:]), [index] * len(shape)) for view in value.views)
        term = Formula(lambda array: array[index], (value.term,), shape[1:])
        return Value(None, term, value.arrays, tuple(view.arranged(range(1, len(shape))) for view in views if view))

    def _scan(self, equation: Any, operands: list[Value]) -> list[Value]:
        """Run a scan's body once for each layer of the longest stack of kernels, and at least `_ROUNDS` times."""
        body = equation.params["jaxpr"]
        shapes = [variable.aval.shape for variable in equation.invars]
        parts = ScanParts.of(equation)
        kept, first_sliced = parts.carried, sum(parts)
        fixed, carried = operands[: parts.fixed], operands[parts.fixed : first_sliced]
        stacks = [shape[0] for value, shape in zip(operands, shapes, strict=True) if value.views and len(shape) > 2]
        indices = range(equation.params["length"])
        if equation.params["reverse"]:
            indices = indices[::-1]
        outputs = []
        for index in indices[: max([_ROUNDS, *stacks])]:
            slices = [self.slice_of(operands[k], shapes[k], index) for k in range(first_sliced, len(operands))]
            results = self.run(body, [*fixed, *carried, *slices])
            carried = results[:kept]
            outputs.append(results[kept:])
        stacked = [self.joined([row[k] for row in outputs]) for k in range(len(equation.outvars) - kept)]
        return carried + stacked
