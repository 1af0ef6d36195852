"""How to call a user's network: an NNX or PyTorch module, a JAX function, or any other function."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from skipjax.layers import evaluating, is_a, load

logger = logging.getLogger("skipjax")
Apply = Callable[[Any, Any], Any]
_IN_TRAINING = "the model is in training mode, with dropout or batch statistics; it is measured in evaluation mode"


def call_module(module: Any, x: Any) -> Any:
    """The `apply` of a module. A Hugging Face model returns a record, of which this takes the logits."""
    outputs = module(x)
    return getattr(outputs, "logits", outputs)


def is_module(variables: Any) -> bool:
    return is_a(variables, "torch", "Module") or (is_a(variables, "flax", "Module") and callable(variables))


def in_evaluation_mode(variables: Any) -> Any:
    """Warn of a module in training mode, and give an NNX module's copy in evaluation mode.

    A PyTorch module is returned as it is: `ForeignCaller` switches its mode for each call.
    """
    if is_a(variables, "torch", "Module"):
        if any(part.training and is_a(part, "torch", "_DropoutNd", "_BatchNorm") for part in variables.modules()):
            logger.warning(_IN_TRAINING)
    elif is_module(variables):
        from flax import nnx

        parts = [part for _, part in nnx.iter_graph(variables) if isinstance(part, nnx.Module)]
        is_dropping = any(getattr(part, "deterministic", None) is False and getattr(part, "rate", 1) for part in parts)
        if is_dropping or any(getattr(part, "use_running_average", None) is False for part in parts):
            logger.warning(_IN_TRAINING)
            variables = nnx.clone(variables)
            variables.eval()
    return variables


@dataclass(frozen=True)
class ForeignCaller:
    """Calls a network that JAX cannot trace, with NumPy arrays or, if it `takes_tensors`, with PyTorch's."""

    takes_tensors: bool

    def __call__(self, call: Apply, variables: Any, x: Any) -> Any:
        arrays = jax.tree.map(np.array, x)
        if not self.takes_tensors:
            return on_device(call(variables, arrays))
        import torch

        module = variables if is_a(variables, "torch", "Module") else torch.nn.Module()
        # The inputs get the type and the device of the module's weights.
        like = next((weight for weight in module.parameters() if weight.is_floating_point()), torch.zeros(()))

        def tensor(array: np.ndarray) -> Any:
            dtype = {"f": like.dtype, "i": torch.int64}.get(array.dtype.kind)
            return torch.as_tensor(array, dtype=dtype, device=like.device)

        with evaluating(module):
            return on_device(call(variables, jax.tree.map(tensor, arrays)))


def on_device(arrays: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(load(array)), arrays)


def as_pytree(call: Callable[..., Any]) -> Partial:
    return call if isinstance(call, Partial) else Partial(call)


@functools.partial(jax.jit, static_argnames=("others", "structure"))
def _apply_to_leaves(apply: Partial, arrays: list[Any], others: tuple[Any, ...], structure: Any) -> Any:
    """Each leaf is in `arrays` or, if it is no array and so cannot be traced, in `others`."""
    values = [other if array is None else array for array, other in zip(arrays, others, strict=True)]
    return apply(*jax.tree.unflatten(structure, values))


def foreign_caller(apply: Apply, variables: Any, x: Any) -> ForeignCaller | None:
    """The way to call `apply` outside JAX, or None if JAX can trace it.

    An `apply` with a bug counts as foreign too, and raises its error again at the first real call.
    """
    values, structure = jax.tree.flatten((variables, x))
    if any(is_a(value, "torch", "Module") for value in values):
        return ForeignCaller(takes_tensors=True)
    arrays = [load(value) if hasattr(value, "shape") and hasattr(value, "dtype") else None for value in values]
    others = tuple(value if array is None else None for array, value in zip(arrays, values, strict=True))
    try:
        _apply_to_leaves.eval_shape(as_pytree(apply), arrays, others, structure)
    except (TypeError, AttributeError, IndexError):
        return ForeignCaller(takes_tensors=any(is_a(value, "torch") for value in values))
    return None
