"""The kinds of array that a tree may hold, and their values."""

import abc
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Statement:
    """What a source of evidence, the `basis`, says of one array: a kernel's `axes`, or else the `role` that it has.

    `others` are readings that the source leaves open. `place` sorts kernels from input to output. `scale` multiplies
    a LoRA update, and `normed_by` is the module of the batch norm that follows a kernel.
    """

    basis: str
    axes: str | None = None
    role: str | None = None
    trainable: bool = True
    groups: int = 1
    others: tuple[str, ...] = ()
    place: int | None = None
    scale: float | None = None
    normed_by: tuple[str, ...] | None = None


class Stored(abc.ABC):
    """An array that is made only when it is needed. A file may say more of it, and name its model's `config`."""

    shape: tuple[int, ...]
    dtype: Any
    stated: Statement | None = None
    config: Mapping[str, Any] | None = None

    @abc.abstractmethod
    def read(self) -> Any:
        """Load the values."""


def is_a(value: Any, library: str, *classes: str) -> bool:
    """Whether `value` is one of a library's classes, or any of them if none is named. Nothing is imported."""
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
    """At least float32."""
    array = jnp.asarray(array)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def memory(value: Any) -> Hashable:
    """Equal for two leaves that are views of the same values, as tied weights are."""
    if is_a(value, "torch") and value.data_ptr():
        return value.data_ptr(), value.numel()
    if isinstance(value, np.ndarray) and value.flags.forc:
        return value.ctypes.data, value.size
    return id(value)
