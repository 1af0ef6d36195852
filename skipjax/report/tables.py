"""A table of text, for the terminal, a page or an export."""

from collections.abc import Sequence
from dataclasses import dataclass

_LONG = 44


@dataclass(frozen=True)
class Table:
    """`name` is the stem of its exported files."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    @property
    def prose(self) -> list[str]:
        """The columns that hold sentences, which read best from the left."""
        return [name for place, name in enumerate(self.header) if any(len(row[place]) > _LONG for row in self.rows)]
