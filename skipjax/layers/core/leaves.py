"""One array of a tree, with its name and the modules around it."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skipjax.layers.core.formulas import ArrayRef, Formula, Term
from skipjax.layers.core.values import TRACE, Statement, is_a

Parts = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array. `position` is its place in `jax.tree.leaves`, and `owners` the objects around it, outermost first.

    For a weight that is computed by a `formula`, `position` and `value` are those of its main factor.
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
    def module_path(self) -> Parts:
        """The path of the array's module without the collection, since linen spreads one module over two."""
        return tuple(part for part in self.parts[:-1] if part not in ("params", "batch_stats"))

    @property
    def scopes(self) -> list[Parts]:
        """The paths of the modules around the array, from its own to the whole tree."""
        return [self.parts[:depth] for depth in range(max(len(self.parts) - 1, 0), -1, -1)]

    @property
    def is_traced(self) -> bool:
        """Whether a trace has said what the array is."""
        return self.stated is not None and self.stated.basis == TRACE

    @property
    def term(self) -> Term:
        return self.formula or ArrayRef(self.name, self.shape)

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


def is_numbered_family(names: Sequence[str]) -> bool:
    """Whether the names differ in one number alone, as Dense_0 to Dense_11 do."""
    # Haiku leaves the first of a family without a number: linear, linear_1, linear_2.
    names = [f"{name}_0" if f"{name}_1" in names else name for name in names]
    pieces = [re.split(r"([0-9]+)", name) for name in names]
    if len({tuple(piece[::2]) for piece in pieces}) > 1:
        return False
    return sum(len(set(numbers)) > 1 for numbers in zip(*(piece[1::2] for piece in pieces), strict=True)) <= 1
