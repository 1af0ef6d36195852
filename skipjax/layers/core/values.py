"""The kinds of array that a tree may hold, and their values."""

import abc
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# The `basis` of a statement that a trace made.
TRACE = "trace"


@dataclass(frozen=True)
class Statement:
    """What one source of evidence says of one array.

    Attributes:
        basis: the source of evidence.
        axes: a letter for each axis, if the array is a kernel.
        role: what the array is, if it is no kernel.
        trainable: whether training changes the array.
        groups: the number of groups of a convolution.
        others: the readings that the source leaves open.
        place: a number that sorts kernels from input to output.
        scale: the number that multiplies a LoRA update.
        start: how a LoRA adapter was started, if that took a part out of its weight: "pissa" or "olora".
        epsilon: what a batch norm adds to this variance. NaN if that is known not to be stored.
        normed_by: the module of the batch norm that follows a kernel.
    """

    basis: str
    axes: str | None = None
    role: str | None = None
    trainable: bool = True
    groups: int = 1
    others: tuple[str, ...] = ()
    place: int | None = None
    scale: float | None = None
    start: str | None = None
    epsilon: float | None = None
    normed_by: tuple[str, ...] | None = None


class Stored(abc.ABC):
    """An array that is read only when it is needed. `stated` and `config` are what its file and folder say of it."""

    shape: tuple[int, ...]
    dtype: Any
    stated: Statement | None = None
    config: Mapping[str, Any] | None = None

    @abc.abstractmethod
    def read(self) -> Any:
        """Load the values."""


def is_a(value: Any, library: str, *classes: str) -> bool:
    """Whether `value` is of one of these classes of a library, or of any if none is named. It imports no library."""
    return any(
        kind.__module__.partition(".")[0] == library and (not classes or kind.__name__ in classes)
        for kind in type(value).__mro__
    )


def load(value: Any) -> Any:
    """A leaf's values as a NumPy or JAX array."""
    if isinstance(value, Stored):
        return value.read()
    if is_a(value, "torch"):
        tensor = value.detach().cpu()
        return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    return value


def has_values(value: Any) -> bool:
    return not isinstance(value, jax.core.Tracer | jax.ShapeDtypeStruct)


def widen(array: Any) -> jax.Array:
    """The array in float32, unless it is in float64."""
    array = jnp.asarray(array)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def memory(value: Any) -> Hashable:
    """A key that two arrays share if they are views of the same memory, as tied weights are."""
    if is_a(value, "torch") and value.data_ptr():
        return value.data_ptr(), value.numel()
    if isinstance(value, np.ndarray) and value.flags.forc:
        return value.ctypes.data, value.size
    return id(value)
