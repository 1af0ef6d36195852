"""New rows of a table, with their columns in any order."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skipjax._common.tables import (
    DECIMAL_MARKS,
    Cells,
    MissingColumnError,
    RawTable,
    decimal_mark,
    from_frame,
    read_table,
    refuse_summaries,
)
from skipjax._common.wording import counted, some
from skipjax.data.columns import Column
from skipjax.data.encoding import Encoding
from skipjax.data.new_inputs.encoded import Encoded
from skipjax.data.one_hot import OneHot
from skipjax.data.quantities import DAYS, HOURS, as_times, without_unit
from skipjax.data.tabular import MAX_ROWS
from skipjax.data.values import UNKNOWN, finite_numbers, positions_among, without_markers
from skipjax.errors import SkipjaxError, blaming

_FAR = 30


def holds_rows(inputs: Any) -> bool:
    is_records = isinstance(inputs, list) and bool(inputs) and isinstance(inputs[0], Mapping)
    return is_records or isinstance(inputs, Path | Mapping) or hasattr(inputs, "columns")


def _from_file(file: Path, names: list[str]) -> RawTable:
    """The header is known by the first of the columns, or if that is missing by the last."""
    try:
        return read_table(file, names[0], MAX_ROWS, is_alone=len(names) == 1)
    except MissingColumnError as error:
        try:
            return read_table(file, names[-1], MAX_ROWS)
        except MissingColumnError:
            raise error from None


def _table(inputs: Any, names: list[str]) -> RawTable:
    """With each of these columns under its own name, though the table may have it in another case."""
    import pandas as pd

    if isinstance(inputs, Path):
        table = _from_file(inputs, names)
        refuse_summaries(table, of_examples=True)
    else:
        with blaming("the inputs are no table", "give a pandas table, or a list with a dict for each row"):
            frame = inputs.to_pandas() if hasattr(inputs, "to_pandas") else pd.DataFrame(inputs)
        table = from_frame(frame)
    wanted = {name.casefold(): name for name in names if name not in table.columns}
    columns = {
        name if name in names else wanted.get(name.strip().casefold(), name): own for name, own in table.columns.items()
    }
    if lacking := [name for name in names if name not in columns]:
        unused = [name for name in columns if name not in names]
        rename = f", or rename one of {some(map(repr, unused))}" if unused else ""
        raise SkipjaxError(
            f"the inputs lack the column {some(map(repr, lacking))}, which the network needs; add it{rename}"
        )
    return dataclasses.replace(table, columns=columns)


def _bare(cells: Cells, column: Column) -> Cells:
    """A column of numbers without its unit, which must be the one that it had in training."""
    quantity = None if cells.is_plain or column.detail in (DAYS, HOURS) else without_unit(cells)
    if quantity and quantity.unit and quantity.unit != column.detail:
        trained = f"in {column.detail}" if column.detail else "without one"
        raise SkipjaxError(
            f"the column {column.name!r} has the unit {quantity.unit}, and the network learnt it {trained}; convert it"
        )
    return quantity.cells if quantity else cells


def _numbers(cells: Cells, column: Column, encoding: Encoding, mark: str) -> np.ndarray:
    """With NaN where a value is missing."""
    if column.detail not in (DAYS, HOURS) or cells.absent.all():
        return finite_numbers(cells, mark, "correct it, or leave the cell empty")
    times = as_times(cells, encoding.notation.dates.get(column.name), "write it with the year first")
    if times is None or times.unit != column.detail:
        first = cells.quoted(int(cells.absent.argmin()))
        raise SkipjaxError(
            f"{first} is not {column.detail.partition(',')[0]}, as that column was in training; correct it"
        )
    return times.values


class _Features:
    """Builds the features column by column, and notes what it had to make up."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._first = encoding, 0
        self.packed: list[np.ndarray] = []
        self.widths: list[int] = []
        self.notes: list[str] = []

    def _append(self, values: np.ndarray, width: int = 0) -> None:
        with np.errstate(over="ignore"):
            self.packed.append(values.astype(np.float32))
        self.widths.append(width)
        self._first += max(width, 1)

    def add_category(self, cells: Cells, column: Column, mark: str) -> None:
        positions = positions_among(cells, column.values, mark)
        if (unknown := positions == UNKNOWN).any():
            self.notes.append(
                f"In {counted(int(unknown.sum()), 'row')}, {column.name!r} has a value that training lacked, such as "
                f"{cells[int(unknown.argmax())][:40]!r}. It counts as the average of the known ones."
            )
        self._append(positions, len(column.values))

    def add_number(self, cells: Cells, column: Column, mark: str) -> None:
        encoding, values = self._encoding, _numbers(cells, column, self._encoding, mark)
        offset = encoding.offset[self._first] if encoding.offset else 0.0
        mean, std, is_missing = offset + encoding.mean[self._first], encoding.std[self._first], np.isnan(values)
        if (far := np.abs(values - mean) > _FAR * std).any():
            self.notes.append(
                f"In {counted(int(far.sum()), 'row')}, {column.name!r} lies over {_FAR} standard deviations from its "
                f"mean in training, as {cells.quoted(int(far.argmax()))} does. Check it, and its unit."
            )
        if column.fill is None and is_missing.any():
            self.notes.append(
                f"In {counted(int(is_missing.sum()), 'row')}, {column.name!r} is missing, which it never was in "
                f"training. It counts as its mean there, {mean:.6g}."
            )
        self._append(np.where(is_missing, mean if column.fill is None else column.fill, values) - offset)
        if column.missing:
            self._append(is_missing)


def read_rows(inputs: Any, encoding: Encoding, decimal: str | None) -> Encoded:
    if decimal not in (None, *DECIMAL_MARKS):
        raise SkipjaxError(f"unknown decimal mark {decimal!r}; choose point or comma")
    notation, columns = encoding.notation, [column for column in encoding.columns if column.is_input]
    table, mark = _table(inputs, [column.name for column in columns]), DECIMAL_MARKS.get(decimal or "")

    def marked(cells: Cells, name: str) -> Cells:
        return without_markers(cells, notation.missing.get(name, []), mark or notation.decimal_mark)

    cells = {column.name: marked(table[column.name], column.name) for column in columns}
    numbers = {column.name: _bare(cells[column.name], column) for column in columns if column.kind == "number"}
    if len(cells) > 2 and (is_empty := np.all([own.absent for own in cells.values()], axis=0)).any():
        raise SkipjaxError(f"{table.place(int(is_empty.argmax()))} has none of the network's inputs; remove it")
    stated = notation.decimal_mark if notation.is_mark_stated else None
    mark, features = mark or decimal_mark(numbers.values(), "--decimal", stated), _Features(encoding)
    for column in columns:
        add = features.add_number if column.kind == "number" else features.add_category
        add(marked((cells | numbers)[column.name], column.name), column, mark)
    packed, targets = np.stack(features.packed, axis=1), [one.name for one in encoding.columns if one.kind == "target"]
    unknown = (packed == UNKNOWN) & (np.array(features.widths) > 0)
    shown = {name: own for name, own in table.columns.items() if name not in targets}
    return Encoded(
        OneHot(np.where(unknown, np.float32(0), packed), tuple(features.widths)),
        shown,
        identifying=tuple(name for name in shown if name not in cells),
        labels=marked(table[targets[0]], targets[0]) if targets[0] in table.columns else None,
        unknown=unknown if unknown.any() else None,
        notes=tuple(features.notes),
    )
