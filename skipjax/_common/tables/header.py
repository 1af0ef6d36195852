"""Finding a table's header among titles and blank rows, and naming its columns."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from skipjax._common.tables.cells import number_pattern
from skipjax._common.tables.table import MissingColumnError
from skipjax.errors import SkipjaxError, suggest

HEADER_WITHIN = 50
_NUMBER = re.compile(rf"({number_pattern('.')}|{number_pattern(',')})%?")
# A row's number, counted from 1, and its cells.
Row = tuple[int, list[str]]


class HeaderLine(NamedTuple):
    """`reading` is the delimiter or the sheet in which the header was found, and `line` its last line there."""

    reading: str
    line: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        """A column without a name gets the one that pandas gives it."""
        names = [cell or f"Unnamed: {position}" for position, cell in enumerate(self.cells)]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise SkipjaxError(f"line {self.line} names two columns {repeated!r}; rename one")
        return names


def headers(readings: Mapping[str, Iterable[Row]], key: str, is_alone: bool) -> list[HeaderLine]:
    """For each reading that has one, the first row that names `key` among other columns. Refuses if none has.

    If `key` `is_alone`, it is the only column that the table must have.
    """
    found, widest = [], list[str]()
    for reading, rows in readings.items():
        trimmed = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
        for line, cells in itertools.islice((row for row in trimmed if any(row[1])), HEADER_WITHIN):
            names = [cell for cell in cells if cell]
            if key not in names:
                cells = [key if cell.casefold() == key.casefold() else cell for cell in cells]
            if key in cells and (len(names) > 1 or is_alone):
                found.append(HeaderLine(reading, line, cells))
                break
            if len(names) > len(widest) and not _NUMBER.fullmatch(names[-1]):
                widest = names
    if found:
        return found
    if len(widest) < 2:
        raise SkipjaxError(f"no row names {key!r} and another column; give a table split by commas, semicolons or tabs")
    raise MissingColumnError(f"the table has no column {key!r}; {suggest(key, widest)}")
