"""A pytree as a flat list of named arrays, each with the module that owns it."""

import abc
import math
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError


class Stored(abc.ABC):
    """An array that stays in its file until it is needed."""

    shape: tuple[int, ...]
    dtype: Any

    @abc.abstractmethod
    def read(self) -> np.ndarray:
        """Load the values."""


@dataclass(frozen=True)
class Leaf:
    """One array. `position` is its place in `jax.tree.leaves`, and `owners` the objects around it, outermost first."""

    position: int
    name: str
    parts: tuple[str, ...]
    value: Any
    owners: tuple[Any, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> str:
        return str(self.value.dtype).removeprefix("torch.")

    @property
    def last(self) -> str:
        return self.parts[-1].lower() if self.parts else ""

    @property
    def module(self) -> str:
        """The innermost name around the array that is not a bare number."""
        return next((part.lower() for part in reversed(self.parts[:-1]) if not part.isdigit()), "")

    def owner(self, library: str, *classes: str) -> Any:
        """The innermost object around the array that is one of `library`'s `classes`, or None."""
        for node in reversed(self.owners):
            if any(kind.__name__ in classes and kind.__module__.startswith(library) for kind in type(node).__mro__):
                return node
        return None


def _is_torch(value: Any) -> bool:
    return any(kind.__module__.startswith("torch") for kind in type(value).__mro__)


def load(value: Any) -> Any:
    """A leaf's values as a NumPy or JAX array."""
    if isinstance(value, Stored):
        return value.read()
    if _is_torch(value):
        tensor = value.detach().cpu()
        return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    return value


def widen(array: Any) -> jax.Array:
    """At least float32."""
    array = jnp.asarray(array)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def memory(value: Any) -> Hashable:
    """Equal for two leaves that are views of the same values, as tied weights are."""
    if _is_torch(value):
        return value.data_ptr(), value.numel()
    if isinstance(value, np.ndarray) and value.flags.forc:
        return value.ctypes.data, value.size
    return id(value)


def natural_key(name: str) -> list[tuple[int, int, str]]:
    """Sorts Dense_2 before Dense_10."""
    pieces = re.findall(r"[0-9]+|[^0-9./]+", name)
    return [(0, int(piece), "") if piece[0] in "0123456789" else (1, 0, piece) for piece in pieces]


def _walk(node: Any, path: tuple[str, ...], owners: tuple[Any, ...]) -> Iterator[tuple[tuple[str, ...], Any, tuple]]:
    seen: list[Any] = []  # the first node asked about is the root, and every later one a child

    def is_child(item: Any) -> bool:
        seen.append(item)
        return len(seen) > 1

    children, structure = jax.tree.flatten_with_path(node, is_leaf=is_child)
    if jax.tree_util.treedef_is_leaf(structure) and children:
        yield path, node, owners
        return
    # Flax wraps arrays in boxes, whose one field is no part of the name.
    box = any(kind.__name__ in ("Variable", "AxisMetadata") for kind in type(node).__mro__)
    for keys, child in children:
        step = () if box else (jax.tree_util.keystr(keys, simple=True),)
        yield from _walk(child, path + step, (*owners, node))


def flatten(tree: Any) -> list[Leaf]:
    """The arrays of `tree` in natural order. A leading `params` is no part of their names."""
    leaves = []
    for position, (path, value, owners) in enumerate(_walk(tree, (), ())):
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            name = "/".join(path)
            parts = tuple(re.split(r"[./]", name)) if name else ()
            leaves.append(Leaf(position, re.sub(r"^(params[./])+", "", name), parts, value, owners))
        elif _is_torch(value) and hasattr(value, "parameters"):
            raise SkipjaxError("a PyTorch module is not a pytree; pass its state_dict()")
        elif isinstance(value, Mapping):
            raise SkipjaxError(f"a {type(value).__name__} is not a pytree; convert it with dict(...)")
    return sorted(leaves, key=lambda leaf: natural_key(leaf.name))
