"""A pytree or a PyTorch module as a flat list of named arrays, each with the modules that own it."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from skipjax.errors import SkipjaxError
from skipjax.layers import pytorch
from skipjax.layers.formulas import Formula, Source, Term
from skipjax.layers.values import Statement, Stored, is_a

Parts = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array. `position` is its place in `jax.tree.leaves`, and `owners` the objects around it, outermost first.

    A weight that a `formula` gives has the position and the value of its main factor.
    """

    position: int | None
    name: str
    parts: Parts
    value: Any
    owners: tuple[Any, ...]
    stated: Statement | None = None
    config: Mapping[str, Any] | None = None
    formula: Formula | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.formula.shape if self.formula else tuple(self.value.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_matrix(self) -> bool:
        """Whether it has two axes or more that are longer than 1."""
        return sum(size > 1 for size in self.shape) > 1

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

    @property
    def term(self) -> Term:
        return self.formula or Source(self.name, self.shape)

    def owner(self, library: str, *classes: str) -> Any:
        """The innermost object around the array that is one of `library`'s `classes`, or None."""
        return next((node for node in reversed(self.owners) if is_a(node, library, *classes)), None)

    def renamed(self, name: str) -> "Leaf":
        """The same array under another name."""
        before = self.parts[: len(self.parts) - len(parts_of(self.name))]
        formula = self.formula or Formula(lambda array: array, (self.term,), self.shape, name)
        return dataclasses.replace(self, name=name, parts=before + parts_of(name), formula=formula)


def parts_of(name: str) -> Parts:
    return tuple(re.split(r"[./]", name)) if name else ()


def natural_key(name: str) -> list[tuple[int, int, str]]:
    """Sorts Dense_2 before Dense_10."""
    pieces = re.findall(r"[0-9]+|[^0-9./]+", name)
    return [(0, int(piece), "") if piece[0] in "0123456789" else (1, 0, piece) for piece in pieces]


def _walk(node: Any, path: Parts, owners: tuple[Any, ...]) -> Iterator[tuple[Parts, Any, tuple]]:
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


def _leaf(position: int | None, path: Parts, value: Any, owners: tuple[Any, ...], *said: Any) -> Leaf:
    name = "/".join(path)
    return Leaf(position, re.sub(r"^(params[./])+", "", name), parts_of(name), value, owners, *said)


def flatten(tree: Any) -> list[Leaf]:
    """The arrays of `tree` in natural order. A leading `params` is no part of their names."""
    leaves = []
    for position, (path, value, owners) in enumerate(_walk(tree, (), ())):
        if is_a(value, "torch", "Module"):
            config = pytorch.config_of(value)
            leaves += [
                _leaf(None, (*path, name), array, (), said, config) for name, array, said in pytorch.arrays(value)
            ]
        elif hasattr(value, "shape") and hasattr(value, "dtype"):
            said = (value.stated, value.config) if isinstance(value, Stored) else ()
            leaves.append(_leaf(position, path, value, owners, *said))
        elif isinstance(value, Mapping):
            raise SkipjaxError(f"a {type(value).__name__} is not a pytree; convert it with dict(...)")
    return sorted(leaves, key=lambda leaf: natural_key(leaf.name))


def by_name(tree: Any) -> dict[str, Any]:
    return {leaf.name: leaf.value for leaf in flatten(tree)}
