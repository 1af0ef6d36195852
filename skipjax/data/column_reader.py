"""What each column of a table holds: numbers, categories or labels."""

import logging
from collections.abc import Mapping

import numpy as np

from skipjax._common.defaults import FIRST_EDITION
from skipjax._common.tables import DECIMAL_MARKS, MISSING, Cells, RawTable, decimal_mark
from skipjax.data import identifiers
from skipjax.data.columns import Column, Input
from skipjax.data.keys import TableKeys
from skipjax.data.labels import class_numbers
from skipjax.data.notation import DateOrder, Notation
from skipjax.data.quantities import as_times, without_unit
from skipjax.data.values import (
    categories,
    finite_numbers,
    look_alikes,
    missing_labels,
    refuse_sentinel,
    without_markers,
)
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
_FEW_VALUES = 20
_CODE = r"0\d+"

_FIX = "correct it, or add it to data.missing"


class ColumnReader:
    """Reads the columns of one table as a study says, or else as their values suggest."""

    def __init__(self, table: RawTable, spec: TableKeys, names: list[str]) -> None:
        self._spec, self.mark = spec, DECIMAL_MARKS.get(spec.decimal or "", ".")
        self._units: dict[str, str] = {}
        self._dates: dict[str, DateOrder] = {}
        self.cells = {name: self._bare(without_markers(table[name], self._markers(name), self.mark)) for name in names}
        if not spec.decimal:
            as_numbers = [cells for name, cells in self.cells.items() if name != spec.group]
            self.mark = decimal_mark(as_numbers, "data.decimal")
        # A marker such as -999,0 can be matched only now.
        self.cells = {
            name: without_markers(cells, self._markers(name), self.mark) for name, cells in self.cells.items()
        }

    def _markers(self, name: str) -> list[str | int | float]:
        missing = self._spec.missing
        return missing.get(name, []) if isinstance(missing, dict) else missing or []

    @property
    def notation(self) -> Notation:
        """Of the columns that have been read."""
        missing = {name: markers for name in self.cells if (markers := self._markers(name))}
        return Notation(self.mark, bool(self._spec.decimal), missing, dict(self._dates))

    def _is_category(self, cells: Cells) -> bool:
        """Whether that is settled without a look at its units or dates."""
        spec = self._spec
        is_label = spec.task == "classification" and cells.name in (spec.target or ())
        if is_label or cells.name in (*(spec.categories or ()), spec.group):
            return True
        if spec.edition != FIRST_EDITION or cells.name in (*(spec.numbers or ()), *(spec.target or ()), spec.time):
            return False
        # The first edition made categories of all text, which was sound where there were few.
        return (
            not cells.is_plain and len(cells.distinct()[0]) <= _FEW_VALUES and cells.is_text(".") & cells.is_text(",")
        )

    def _bare(self, cells: Cells) -> Cells:
        quantity = None if cells.is_plain or self._is_category(cells) else without_unit(cells)
        if quantity:
            self._units[cells.name] = quantity.unit
        return quantity.cells if quantity else cells

    def keep(self, rows: np.ndarray) -> None:
        first = next(iter(self.cells.values()))
        self.cells = RawTable(self.cells, first.place).take(rows).columns

    def numbers(self, name: str, is_input: bool = False) -> tuple[np.ndarray, str]:
        """A column of numbers, prices, measurements or dates, and its unit."""
        cells = self.cells[name]
        if not cells.is_plain and (times := as_times(cells, self._spec.dates)):
            self._dates |= {name: times.order} if times.order else {}
            return times.values, times.unit
        values = finite_numbers(cells, self.mark, _FIX + (", or the column to data.categories" if is_input else ""))
        if name not in (self._spec.numbers or ()) and self._spec.missing != []:
            refuse_sentinel(cells, values)
        return values, self._units.get(name, "")

    def _holds_words(self, cells: Cells) -> bool:
        if cells.is_plain:
            # Nothing but words such as NA and None, or codes such as 007.
            may_be_codes = self._spec.edition != FIRST_EDITION and identifiers.is_whole(cells.parsed("."))
            return bool(cells.absent.all() or (may_be_codes and cells.matches(_CODE).any()))
        values = cells.distinct()[0]
        # One word may fill most rows of a column of numbers.
        is_text = (values if len(values) > _FEW_VALUES else cells).is_text(self.mark)
        return is_text and as_times(values, self._spec.dates) is None

    def input(self, name: str) -> Input:
        cells = self.cells[name]
        if cells.absent.all() and cells.among(MISSING).all():
            return Column(name, "left out", "empty"), np.zeros(len(cells))
        if self._is_category(cells) or (name not in (self._spec.numbers or ()) and self._holds_words(cells)):
            missing = MISSING - {"?"} if self._spec.edition == FIRST_EDITION else MISSING
            codes, values = categories(cells, self.mark, missing)
            if pair := look_alikes(values):
                logger.warning(
                    f"{pair[0]!r} and {pair[1]!r} in column {name!r} count as different; if not, spell them alike"
                )
            return Column(name, "category", values=values, missing=0 if values[0] else int((codes == 0).sum())), codes
        numbers, unit = self.numbers(name, is_input=True)
        return Column(name, "number", unit, missing=int(np.isnan(numbers).sum())), numbers

    def unlabelled(self) -> np.ndarray:
        """Which rows lack a target."""
        spec = self._spec
        if spec.task != "classification":
            return np.any([self.cells[name].absent for name in spec.target or ()], axis=0)
        (name,) = spec.target or []
        return missing_labels(self.cells[name], self.mark, name in (spec.categories or ()) or spec.missing == [])

    def classes(self, name: str, sizes: Mapping[str, int], origin: str) -> tuple[np.ndarray, tuple[str, ...]]:
        cells = self.cells[name]
        codes, names = categories(cells, self.mark, frozenset())
        values = cells.distinct()[0]
        if name not in (self._spec.categories or ()):
            # Letters may be classes in both cases, but a word in two spellings is one class.
            if self._spec.edition != FIRST_EDITION and (pair := look_alikes([one for one in names if len(one) > 1])):
                raise SkipjaxError(
                    f"the labels {pair[0]!r} and {pair[1]!r} in column {name!r} may be one class; spell them alike, or "
                    "if they are two, list the column in data.categories"
                )
            numbers = (without_unit(values) or (values, ""))[0]
            if len(names) > _FEW_VALUES and not numbers.is_text(self.mark):
                # This names a stray word among quantities, which would otherwise turn them all into classes.
                if not identifiers.is_whole(finite_numbers(numbers, self.mark, _FIX)):
                    raise SkipjaxError(
                        f"the column {name!r} of {origin} has {len(names):,} different values, which look like "
                        'quantities and not classes; group them into classes, or set data.task = "regression"'
                    )
                logger.warning(
                    f'{name!r} is taken as {len(names):,} classes; if it is a quantity, set data.task = "regression"'
                )
            if self._spec.missing != []:
                refuse_sentinel(values, values.parsed(self.mark))
        return class_numbers(codes, sizes, f"the column {name!r} of {origin}", names)

    def complete(self, name: str, lacking: np.ndarray, role: str) -> None:
        if lacking.any():
            raise SkipjaxError(
                f"the column {name!r} has no value on {self.cells[name].place(int(lacking.argmax()))}, and every row "
                f"needs its {role}; fill it in, or remove the row"
            )
