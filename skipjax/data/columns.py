"""What was made of a table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skipjax._common.wording import counted, some

Kind = Literal["number", "category", "target", "group", "time", "left out"]
_HEADINGS = {
    "number": "Numbers",
    "category": "Categories",
    "target": "Predicted",
    "group": "Groups, each kept on one side",
    "time": "Time, with the latest rows held out",
    "left out": "Left out",
}
_MOST_NAMED = 60


@dataclass(frozen=True)
class Column:
    """One column of a table, and what was made of it.

    Attributes:
        name: the column's name.
        kind: "number" and "category" are inputs.
        detail: a number's unit, or why the column was left out.
        values: a category's values, in the order of their features. The empty one stands for a missing value.
        missing: how many rows have no value.
        fill: what takes the place of a missing number: the median of the training rows.
    """

    name: str
    kind: Kind
    detail: str = ""
    values: tuple[str, ...] = ()
    missing: int = 0
    fill: float | None = None

    @property
    def is_input(self) -> bool:
        return self.kind in ("number", "category")

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The features that it becomes, in order."""
        if self.kind == "category":
            return tuple(f"{self.name} = {value}" if value else f"{self.name} is missing" for value in self.values)
        if self.kind == "number":
            return (self.name, f"{self.name} is missing") if self.missing else (self.name,)
        return ()


# An input column, and for each row its number or the position of its category.
Input = tuple[Column, np.ndarray]


def _described(column: Column) -> str:
    facts = [column.detail] if column.detail else []
    if column.values:
        facts.append(counted(len(column.values), "value"))
    if column.missing and column.kind == "target":
        facts.append(f"{counted(column.missing, 'row')} without it left out")
    elif column.missing:
        facts.append(
            f"{column.missing:,} missing" + ("" if column.fill is None else f", filled with {column.fill:.6g}")
        )
    return f"{column.name} ({'; '.join(facts)})" if facts else column.name


def describe_columns(columns: Sequence[Column]) -> list[str]:
    """A line for each kind of column."""
    named = {kind: [_described(column) for column in columns if column.kind == kind] for kind in _HEADINGS}
    return [f"{_HEADINGS[kind]}: {some(names, _MOST_NAMED)}" for kind, names in named.items() if names]
