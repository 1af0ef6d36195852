"""The `Flow` of a PyTorch module, from watching the functions that it calls. Importing this imports PyTorch."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from skipjax.diagnosis.flow import Flow, Kind, Step

_CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
_PRODUCTS = {"linear", "bilinear", "addmm", "mm", "matmul", "rmatmul", "bmm", "baddbmm", "einsum", "lstm", "gru"}
_PRODUCTS |= {"rnn_tanh", "rnn_relu", "multi_head_attention_forward", *_CONVOLUTIONS}
_BENDS = {"relu", "relu6", "leaky_relu", "gelu", "silu", "elu", "selu", "mish", "hardswish", "hardtanh", "clamp"}
_BENDS |= {"tanh", "sigmoid", "softplus", "erf", "threshold"}
_REORDERINGS = {"transpose", "permute", "swapaxes", "movedim", "t", "get"}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
_KINDS: dict[str, Kind] = {"embedding": "source", "embedding_bag": "source", "expand": "repeat", "expand_as": "repeat"}


class Call(NamedTuple):
    """The call number `nth` of a `function`, in the call number `entry` of the module of this name."""

    module: str
    entry: int
    function: str
    nth: int

    @property
    def operation(self) -> str:
        """The same for `add`, `add_` and `__radd__`."""
        return self.function.strip("_").replace("radd", "add").replace("iadd", "add").replace("imul", "mul")

    @property
    def is_in_place(self) -> bool:
        is_method = self.function.endswith("_") and not self.function.endswith("__")
        return is_method or self.function in ("__iadd__", "__imul__", "__setitem__")


class Watcher(TorchFunctionMode):
    """Sees every function that a module calls. A call has the same `Call` in every pass, whatever other modules do."""

    def __init__(self) -> None:
        super().__init__()
        self._inside: list[tuple[str, int]] = [("", 0)]
        self._counts = Counter[Any]()

    @contextlib.contextmanager
    def watching(self, model: torch.nn.Module) -> Iterator[None]:
        names = {module: name for name, module in model.named_modules()}

        def enter(module: torch.nn.Module, _: Any) -> None:
            self._counts[names[module]] += 1
            self._inside.append((names[module], self._counts[names[module]]))

        def leave(*_: Any) -> None:
            self._inside.pop()

        with contextlib.ExitStack() as hooks:
            for module in names:
                hooks.enter_context(module.register_forward_pre_hook(enter))
                hooks.enter_context(module.register_forward_hook(leave))
            with self:
                yield

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        key = (*self._inside[-1], getattr(func, "__name__", ""))
        self._counts[key] += 1
        call = Call(*key, self._counts[key])
        operands, structure = jax.tree.flatten((args, kwargs or {}))
        given, named = jax.tree.unflatten(structure, self.before(call, operands))
        returned = func(*given, **named)
        results = [args[0]] if call.is_in_place else returned if isinstance(returned, tuple | list) else [returned]
        for position, result in enumerate(results):
            if isinstance(result, torch.Tensor):
                self.after(call, operands, position, result)
        return returned

    def before(self, call: Call, operands: list[Any]) -> list[Any]:
        """The operands to call the function with."""
        return operands

    def after(self, call: Call, operands: list[Any], position: int, result: torch.Tensor) -> None:
        """Hear of one result."""


def _kind(operation: str, inputs: int) -> Kind:
    if operation in ("add", "sub"):
        return "sum" if inputs > 1 else "shift"
    if operation in ("cat", "concat", "concatenate", "stack") and inputs > 1:
        return "join"
    if operation in ("mul", "rmul", "div", "truediv", "neg", "to", "float", "clone", "contiguous") and inputs == 1:
        return "scale"
    return "bend" if operation in _BENDS else _KINDS.get(operation, "other")


def _kept_axis(operation: str, before: Step, shape: tuple[int, ...]) -> int | None:
    """Where the units of `before` lie in a result of this shape."""
    axis = before.unit_axis
    if axis is None or not shape or operation in _REORDERINGS | _PRODUCTS:
        return None
    if len(shape) != len(before.shape):
        stays_last = operation in _RESHAPES and axis == len(before.shape) - 1 and shape[-1] == before.shape[-1]
        return len(shape) - 1 if stays_last else None
    return axis if shape[axis] == before.shape[axis] else None


class Recorder(Watcher):
    """Lists the calls that depend on `inputs`."""

    def __init__(self, model: torch.nn.Module, inputs: Any) -> None:
        super().__init__()
        self._parameters = dict(model.named_parameters())
        self._made_of = WeakIdKeyDictionary({tensor: {name} for name, tensor in self._parameters.items()})
        self._numbers = WeakIdKeyDictionary()
        self._steps: list[Step] = []
        self._tables: set[str] = set()
        self._units: dict[str, int] = {}
        # The names of the parameters that each layer's kernel is made of.
        self.kernels: dict[str, set[str]] = {}
        tensors = jax.tree.leaves(inputs)
        self._examples = len(tensors[0])
        for tensor in tensors:
            self._add(tensor, Step(None, "source", (), tuple(tensor.shape), tensor.is_floating_point()))

    def _add(self, tensor: torch.Tensor, step: Step) -> None:
        self._numbers[tensor] = len(self._steps)
        self._steps.append(step)

    def _layers(self, call: Call, weights: list[torch.Tensor], units: int) -> tuple[str, ...]:
        """Note the kernels of a product. A head that is tied to an embedding counts as that embedding."""
        found = []
        for weight in weights:
            names = self._made_of[weight]
            if weight.ndim > 1 and not names & self._tables:
                found.append(min(names).removesuffix(".weight") if len(names) == 1 else call.module)
                self.kernels[found[-1]], self._units[found[-1]] = names, units
        return tuple(found)

    def after(self, call: Call, operands: list[Any], position: int, result: torch.Tensor) -> None:
        tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
        inputs = [tensor for tensor in tensors if tensor in self._numbers]
        weights = [tensor for tensor in tensors if tensor in self._made_of and tensor not in self._numbers]
        names = set[str]().union(*(self._made_of[weight] for weight in weights))
        operation, shape = call.operation, tuple(result.shape)
        if operation == "embedding":
            self._tables |= names
        if not inputs:
            if names:
                self._made_of[result] = names
            return
        if result is inputs[0] and not call.is_in_place and operation not in _BENDS:
            return
        axes = (_kept_axis(operation, self._steps[self._numbers[tensor]], shape) for tensor in inputs)
        unit_axis, operations = next((axis for axis in axes if axis is not None), None), 0
        layers: tuple[str, ...] = ()
        if operation in _PRODUCTS and shape and not position:
            unit_axis = 1 if operation in _CONVOLUTIONS else len(shape) - 1
            layers = self._layers(call, weights, shape[unit_axis])
            terms = sum(weight.numel() for weight in weights if weight.ndim > 1) // shape[unit_axis]
            operations = 2 * result.numel() * (terms or inputs[0].shape[-1])
        elif operation == "scaled_dot_product_attention":
            operations = 4 * result.numel() * tensors[1].shape[-2]
        step = Step(
            site=(call, position),
            kind="layer" if layers else _kind(operation, len(inputs)),
            operands=tuple(self._numbers.get(a) if isinstance(a, torch.Tensor) else None for a in operands),
            shape=shape,
            is_real=result.is_floating_point(),
            unit_axis=unit_axis,
            example_axis=shape.index(self._examples) if self._examples in shape else None,
            layers=layers,
            weights=tuple((name, self._parameters[name].numel()) for name in names),
            operations=operations,
        )
        self._add(result, step)

    def flow(self, outputs: torch.Tensor) -> Flow:
        return Flow(self._steps, [self._numbers[outputs]] if outputs in self._numbers else [], self._units)
