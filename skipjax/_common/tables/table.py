"""Named columns of equal length."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from skipjax._common.tables.cells import Cells
from skipjax.errors import SkipjaxError, suggest

# What pandas and R call a column that has no name, which is how both save their row numbers.
UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|level_0|\.\.\.1|__index_level_\d+__")


class MissingColumnError(SkipjaxError):
    """The table has no column of that name."""


@dataclass(frozen=True, eq=False)
class RawTable:
    """`place` says where the user finds a row. `index` names the columns that were a pandas table's index."""

    columns: dict[str, Cells]
    place: Callable[[int], str]
    index: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> Cells:
        """One column. An unknown name is refused."""
        if name not in self.columns:
            raise MissingColumnError(f"the table has no column {name!r}; {suggest(name, self.columns)}")
        return self.columns[name]

    def take(self, rows: np.ndarray) -> "RawTable":
        whole = self.place

        def place(row: int) -> str:
            return whole(int(rows[row]))

        columns = {
            name: dataclasses.replace(cells, text=cells.text.take(rows), place=place)
            for name, cells in self.columns.items()
        }
        return RawTable(columns, place, self.index)


def stacked(tables: Sequence[tuple[str, RawTable]], names: list[str]) -> RawTable:
    """These columns of several files' tables, one below the other. Each comes after its file's name."""
    files, places = [file for file, _ in tables], [table.place for _, table in tables]
    starts = np.cumsum([0, *(len(table) for _, table in tables)])

    def place(row: int) -> str:
        file = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{places[file](row - starts[file])} of {files[file]}"

    columns = {}
    for name in names:
        if lacking := [file for file, table in tables if name not in table.columns]:
            raise SkipjaxError(f"{lacking[0]} has no column {name!r}; add it, or list it in data.ignore")
        parts = [table[name] for _, table in tables]
        text = pa.concat_tables([pa.table([cells.text], [name]) for cells in parts])[name]
        own_mark = parts[0].own_mark if all(cells.own_mark for cells in parts) else None
        columns[name] = Cells(name, text, place, own_mark, all(cells.splits_at_commas for cells in parts))
    return RawTable(columns, place, tables[0][1].index)
