"""A table, read as a program or a spreadsheet saved it: delimited text, or Parquet."""

import csv
import functools
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skipjax.errors import SkipjaxError, first_line, suggest

__all__: list[str] = []

MAX_BYTES = 200_000_000
MAX_PARQUET_CELLS = 30_000_000
HEADER_WITHIN = 50
DECIMAL_MARKS = {"point": ".", "comma": ","}
_MISSING = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "nan", "-nan", "none", "null", "<na>", "nat"}
_MISSING |= {"#n/a", "#div/0!", "#num!", "#value!", "#ref!"}
# These words can also be a setting's value, such as a kind of pooling.
_AVERAGE = re.compile(r"sum|means?|averages?|avg|medians?|std", re.I)
_SUMMARY = re.compile(
    rf"(grand |sub|overall )?(totals?|{_AVERAGE.pattern})( (of|over|across|for|all)\b.*| ?\(.*\))?:?"
    r"|(kendall|spearman).*|dcor:?",
    re.I,
)
INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|index|level_0|\.\.\.1|__index_level_\d+__")
_LEADING_ZERO = re.compile(r"0\d")
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?", re.I
    )
    for mark, group in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(mark, ".", group + _SPACES) for mark, group in (".,", ",.")}
Row = tuple[int, list[str]]


def _number(cell: str, mark: str) -> float | None:
    """The cell's value with this decimal mark: NaN if it is missing, None if it is no number."""
    text = cell.replace("\N{MINUS SIGN}", "-").lower()
    if text in _MISSING:
        return math.nan
    if text in ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"):
        return float(text)
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER[mark].fullmatch(digits):
        return None
    value = float(digits.translate(_PLAIN[mark])) / (100 if text.endswith("%") else 1)
    return value if math.isfinite(value) else None


@dataclass(frozen=True)
class Table:
    """Columns of text by name, and the line of the file that each row is on. Parquet has no `delimiter`."""

    columns: dict[str, list[str]]
    lines: list[int]
    delimiter: str

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]}"

    def cells(self, name: str) -> list[str]:
        """One column; an unknown name is refused."""
        if name not in self.columns:
            raise SkipjaxError(f"the table has no column {name!r}; {suggest(name, self.columns)}")
        return self.columns[name]

    def decimal_mark(self, names: Iterable[str], setting: str = "--decimal") -> str:
        """The one decimal mark that the named columns' numbers allow. `setting` is how the user can name it."""
        if not self.delimiter:
            return "."
        proof: dict[str, str] = {}
        doubtful: dict[str, str] = {}
        for name in names:
            marked = [(line, c) for line, c in zip(self.lines, self.cells(name), strict=True) if "." in c or "," in c]
            readings = [(_number(cell, "."), _number(cell, ",")) for _, cell in marked]
            if 2 * readings.count((None, None)) > len(readings):
                continue  # Labels, such as a topology's name.
            for (line, cell), (point, comma) in zip(marked, readings, strict=True):
                if (point is None) != (comma is None):
                    proof.setdefault("," if point is None else ".", f"{cell!r} on line {line}")
                elif point is not None:
                    doubtful.setdefault("," if "," in cell else ".", f"{cell!r} on line {line}")
        fix = f"say which the table uses with {setting} point or comma"
        if len(proof) == 2:
            raise SkipjaxError(f"{proof['.']} has a decimal point but {proof[',']} a decimal comma; {fix}")
        if not proof and (cell := doubtful.get(",", doubtful.get(".", "") if self.delimiter != "," else "")):
            raise SkipjaxError(f"the mark in {cell} may set off decimals or thousands; {fix}")
        return next(iter(proof), ".")

    def numbers(self, name: str, mark: str) -> np.ndarray:
        """A column's values, with NaN where missing. The first cell that is no number is refused."""
        cells = self.cells(name)
        values = [_number(cell, mark) for cell in cells]
        if None in values:
            row = values.index(None)
            raise SkipjaxError(
                f"{cells[row][:40]!r} in column {name!r} on {self.place(row)} is not a float64 number; correct it"
            )
        return np.array(values, dtype=float)

    def is_text(self, name: str, mark: str) -> bool:
        """Whether most filled cells are not numbers."""
        values = [_number(cell, mark) for cell in self.cells(name) if cell.lower() not in _MISSING]
        return 2 * values.count(None) > len(values)

    def first_blank(self, name: str) -> int | None:
        """The first row in which a column of text has no value. "none" is one, as a kind of pooling or of garage."""
        return next((row for row, cell in enumerate(self.cells(name)) if cell.lower() in _MISSING - {"none"}), None)

    def refuse_summaries(self, last: int | None = None) -> None:
        """Refuse a row that opens with a word such as Total, unless that is one of a few recurring values.

        With `last`, only so many rows at the end are looked at, and any word that recurs is a value.
        """
        columns, counts = list(self.columns.items()), functools.cache(lambda name: Counter(self.columns[name]))
        for row in range(len(self.lines))[-(last or 0) :]:
            first = next((at for at, (_, cells) in enumerate(columns) if cells[row]), 0)
            in_seed = "seed" in self.columns and _SUMMARY.fullmatch(self.columns["seed"][row])
            name = "seed" if in_seed else columns[first][0]
            if _SUMMARY.fullmatch(word := self.columns[name][row]):
                recurs = counts(name)[word] > 1 and 2 * len(counts(name)) <= len(self.lines) and not in_seed
                filled = all(cells[row] for _, cells in columns[first : first + 2])
                if not (recurs and filled and (last or _AVERAGE.fullmatch(word))):
                    raise SkipjaxError(
                        f"{self.place(row)} ({word!r}) looks like a summary of other rows; remove or rename it"
                    )

    def labels(self, name: str, mark: str) -> list[str | float]:
        """A column of settings, in which 0.1 and 0.10 are the same, 1 and 01 are not, and no digit is lost."""
        labels: list[str | float] = []
        for cell in self.cells(name):
            value = _number(cell, mark)
            is_name = cell.lower() == "none" or _LEADING_ZERO.match(cell)
            is_long = value is not None and abs(value) > 2**53 and cell.lstrip("-").isdigit()
            labels.append(cell if value is None or is_name or is_long else value)
        return labels


def _rows(text: str, delimiter: str) -> Iterable[Row]:
    """The rows that hold anything."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _find_header(text: str, key: str) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the first row that names `key` among other columns."""
    widest: list[str] = []
    for delimiter in ",;\t|":
        for _, (line, cells) in zip(range(HEADER_WITHIN), _rows(text, delimiter), strict=False):
            names = [cell for cell in cells if cell]
            if key not in names:
                cells = [key if cell.casefold() == key.casefold() else cell for cell in cells]
            if key in cells and len(names) > 1:
                return delimiter, line, cells
            if len(names) > len(widest) and _number(names[-1], ".") is None and _number(names[-1], ",") is None:
                widest = names
    if len(widest) < 2:
        raise SkipjaxError(f"no row names {key!r} and another column; give a table split by commas, semicolons or tabs")
    raise SkipjaxError(f"the table has no column {key!r}; {suggest(key, widest)}")


def _refuse_too_long(rows: int, most_rows: int) -> None:
    if rows > most_rows:
        raise SkipjaxError(f"the table has over {most_rows:,} rows, the limit; keep a sample of them")


def _body(text: str, delimiter: str, start: int, header: list[str], most_rows: int) -> list[Row]:
    named = max(position for position, name in enumerate(header) if name) + 1
    body = []
    for line, cells in _rows(text, delimiter):
        if line <= start or cells == header:
            continue
        if len(cells) < named or any(cells[named:]):
            raise SkipjaxError(
                f"line {line} has {len(cells)} cells where the header names {named}; "
                f"remove or complete it, and quote any cell that holds {delimiter!r}"
            )
        body.append((line, cells))
        _refuse_too_long(len(body), most_rows)
    if not body:
        raise SkipjaxError(f"the table has no rows under its header on line {start}; add some")
    return body


def from_columns(columns: Mapping[str, Iterable[Any]]) -> Table:
    """A table of values that a program holds. Python prints a float with every digit, so none is lost."""
    text = {
        str(name): ["" if value is None else str(value).strip() for value in values] for name, values in columns.items()
    }
    rows = len(next(iter(text.values()), ()))
    if not rows:
        raise SkipjaxError("the table has no rows; add some")
    return Table(text, list(range(1, rows + 1)), "")


def _read_parquet(path: Path, most_rows: int) -> Table:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise SkipjaxError(f"reading {path} needs pyarrow; install skipjax with its parquet extra") from None
    try:
        with parquet.ParquetFile(path) as file:
            _refuse_too_long(
                file.metadata.num_rows, min(most_rows, MAX_PARQUET_CELLS // (file.metadata.num_columns or 1))
            )
            if repeated := [name for name, count in Counter(file.schema_arrow.names).items() if count > 1]:
                raise SkipjaxError(f"{path} names two columns {repeated[0]!r}; rename one")
            return from_columns(file.read().to_pydict())
    except (ArrowException, OSError) as error:
        raise SkipjaxError(f"{path} is damaged or is not Parquet ({first_line(error)}); save it again") from None


def read_table(path: Path, key: str, most_rows: int) -> Table:
    """Read Parquet, or delimited UTF-8 text whose header is the first row that names the column `key`."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise SkipjaxError(f"{path} has {size:,} bytes, over the limit of {MAX_BYTES:,}; keep fewer rows or columns")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path, most_rows)
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        delimiter, start, header = _find_header(text, key)
        body = _body(text, delimiter, start, header, most_rows)
    except UnicodeError:
        raise SkipjaxError(f"{path} is not UTF-8 text; save the table as CSV UTF-8") from None
    except csv.Error as error:
        raise SkipjaxError(f"{path} is not a table ({error}); check its quotes, or save it as CSV") from None
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(header):
        if name in columns:
            raise SkipjaxError(f"line {start} names two columns {name!r}; rename one")
        if name:
            columns[name] = [cells[position] for _, cells in body]
    for line, cells in body:
        if any(cell.count("\n") and cell.count(delimiter) >= len(columns) - 1 for cell in cells):
            raise SkipjaxError(f"a quoted cell that ends on line {line} holds whole rows; close its quote")
    return Table(columns, [line for line, _ in body], delimiter)
