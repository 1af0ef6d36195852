"""From a file, or a pandas table, to columns of text."""

import csv
import datetime
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from skipjax._common.tables import delimited
from skipjax._common.tables.cells import Cells
from skipjax._common.tables.header import HeaderLine, headers
from skipjax._common.tables.table import RawTable
from skipjax.errors import SkipjaxError, first_line, suggest

MAX_BYTES = 200_000_000
MAX_CELLS = 30_000_000
_PARQUET, _EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_PARQUET, *_EXCEL)


def _refuse_too_long(rows: int, most_rows: int) -> None:
    if rows > most_rows:
        raise SkipjaxError(f"the table has over {most_rows:,} rows, the limit; keep a sample of them")


def _refuse_too_large(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise SkipjaxError(f"{path} holds over {MAX_BYTES:,} bytes, the limit; keep fewer rows or columns")


def _below_header(
    text: dict[str, pa.ChunkedArray],
    header: HeaderLine,
    lines: np.ndarray,
    most_rows: int,
    stored_as_numbers: set[str] | None,
) -> RawTable:
    """The rows that hold anything and do not repeat the header. `stored_as_numbers` is None for delimited text."""
    is_blank, is_header = np.ones(len(lines), bool), np.ones(len(lines), bool)
    word = "line" if stored_as_numbers is None else "row"

    def place(row: int) -> str:
        return f"{word} {lines[row]}"

    columns = {}
    for (name, cells), title in zip(text.items(), header.cells, strict=True):
        empty = pc.equal(cells, "").to_numpy()
        is_blank &= empty
        is_header &= pc.equal(cells, title).to_numpy()
        if title or not empty.all():
            own_mark = "." if name in (stored_as_numbers or ()) else None
            columns[name] = Cells(name, cells, place, own_mark, word == "row" or header.reading == ",")
    kept = np.flatnonzero(~is_blank & ~is_header)
    _refuse_too_long(len(kept), most_rows)
    if not len(kept):
        raise SkipjaxError(f"the table has no rows under its header on {word} {header.line}; add some")
    table = RawTable(columns, place)
    return table.take(kept) if len(kept) < len(lines) else table


def _content(path: Path) -> bytes:
    """The file's bytes, unpacked if its name ends in .gz."""
    _refuse_too_large(path, path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with pa.input_stream(path, compression="gzip") as stream:
        content = stream.read(MAX_BYTES + 1)
    _refuse_too_large(path, len(content))
    return content


def _read_delimited(path: Path, key: str, most_rows: int, is_alone: bool) -> RawTable:
    try:
        content = _content(path)
        if b"\0" in content:
            raise UnicodeError
        is_tight = content.isascii() and not any(space in content for space in (b" ", b"\t", b'"'))
        if not is_tight:
            content.decode()
        header = delimited.find_header(content, key, is_alone)
        rows, lines = delimited.read_rows(content, header)
    except UnicodeError:
        raise SkipjaxError(f"{path} is not UTF-8 text; save the table as CSV UTF-8") from None
    except FileNotFoundError:
        raise
    except (pa.ArrowException, csv.Error, OSError) as error:
        if "Empty CSV file" in str(error) or "Could not skip" in str(error):
            raise SkipjaxError(f"{path} has no rows under its header; add some") from None
        raise SkipjaxError(f"{path} is not a table ({first_line(error)}); check its quotes, or save it again") from None
    # Each column is let go once it is trimmed, so that the table is never held twice.
    untrimmed = dict(zip(header.names, rows.columns, strict=True))
    del content, rows
    text = untrimmed if is_tight else {name: pc.utf8_trim_whitespace(untrimmed.pop(name)) for name in header.names}
    pa.default_memory_pool().release_unused()
    return _below_header(text, header, lines, most_rows, None)


def _spelt(value: Any) -> str:
    """A spreadsheet's or a program's value as text. Python prints a float with every digit, so none is lost."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return "" if value is None else str(value).strip()


def _read_excel(path: Path, key: str, most_rows: int, sheet: str | None, is_alone: bool) -> RawTable:
    import pandas as pd

    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_too_large(path, sum(member.file_size for member in archive.infolist()))
        frames = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except SkipjaxError:
        raise
    except Exception as error:
        # The readers of zip files and of XML each raise their own kinds.
        raise SkipjaxError(f"{path} is damaged or is no Excel file ({first_line(error)}); save it again") from None
    if sheet is not None and sheet not in frames:
        raise SkipjaxError(f"{path} has no sheet {sheet!r}; {suggest(sheet, frames)}")
    sheets = {name: frame.to_numpy() for name, frame in frames.items() if sheet in (None, name)}
    rows = {name: enumerate((list(map(_spelt, row)) for row in values), 1) for name, values in sheets.items()}
    header, *others = headers(rows, key, is_alone)
    if others:
        raise SkipjaxError(
            f"the sheets {header.reading!r} and {others[0].reading!r} of {path} both have a column {key!r}; "
            "keep one, or in a study name it in data.sheet"
        )
    body = dict(zip(header.names, sheets[header.reading][header.line :].T, strict=True))
    numeric = {name for name, values in body.items() if any(type(value) in (int, float) for value in values)}
    text = {name: pa.chunked_array([list(map(_spelt, values))], pa.string()) for name, values in body.items()}
    return _below_header(text, header, np.arange(header.line, len(sheets[header.reading])) + 1, most_rows, numeric)


def _stored_cells(name: str, column: pa.ChunkedArray) -> Cells:
    """A column that has a type, as the text that a CSV file would hold."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if pa.types.is_boolean(kind):
        text = pc.if_else(column.cast(kind), "True", "False")
    elif pa.types.is_duration(kind):
        # In seconds.
        text = pc.divide(column.cast(pa.duration("ns")).cast(pa.int64()), 1e9).cast(pa.string())
    elif is_number or pa.types.is_temporal(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind):
        text = column.cast(pa.float64() if pa.types.is_floating(kind) else kind).cast(pa.string())
    else:
        text = pa.chunked_array([list(map(_spelt, column.to_pylist()))], pa.string())
    own_mark = "." if is_number or pa.types.is_duration(kind) else None
    return Cells(name, pc.utf8_trim_whitespace(text.fill_null("")), _row_from_1, own_mark)


def _row_from_1(row: int) -> str:
    return f"row {row + 1}"


def _from_arrow(names: list[str], columns: list[pa.ChunkedArray], index: list[str]) -> RawTable:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SkipjaxError(f"the table names two columns {repeated[0]!r}; rename one")
    if not columns or not len(columns[0]):
        raise SkipjaxError("the table has no rows; add some")
    cells = {name: _stored_cells(name, column) for name, column in zip(names, columns, strict=True)}
    return RawTable(cells, _row_from_1, tuple(index))


def _read_parquet(path: Path, most_rows: int) -> RawTable:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            _refuse_too_long(file.metadata.num_rows, min(most_rows, MAX_CELLS // (file.metadata.num_columns or 1)))
            table = file.read()
        # An index that only counts the rows is described there, and not stored.
        index = [name for name in (table.schema.pandas_metadata or {}).get("index_columns", ()) if type(name) is str]
    except SkipjaxError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise SkipjaxError(f"{path} is damaged or is not Parquet ({first_line(error)}); save it again") from None
    return _from_arrow(table.column_names, table.columns, index)


def from_frame(frame: Any) -> RawTable:
    """A pandas table. The levels of its index that have names become columns."""
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index) if index else frame
    columns = []
    for _, series in frame.items():
        # Python objects in one column may be of any types.
        values = series.map(_spelt, na_action="ignore").astype("string") if series.dtype == object else series
        try:
            columns.append(pa.chunked_array([pa.array(values, from_pandas=True)]))
        except pa.ArrowException as error:
            raise SkipjaxError(f"the column {series.name!r} cannot be read ({first_line(error)}); convert it") from None
    return _from_arrow([str(name) for name in frame.columns], columns, [str(name) for name in index])


def read_table(path: Path, key: str, most_rows: int, sheet: str | None = None, is_alone: bool = False) -> RawTable:
    """Read Parquet, Excel or delimited UTF-8 text. In the last two, the header is the first row that names `key`.

    It must name another column too, unless `key` `is_alone`.
    """
    if path.suffix.lower() in _EXCEL:
        return _read_excel(path, key, most_rows, sheet, is_alone)
    if sheet is not None:
        raise SkipjaxError(f"{path} is no Excel file, so it has no sheets; remove data.sheet")
    if path.suffix.lower() in _PARQUET:
        _refuse_too_large(path, path.stat().st_size)
        return _read_parquet(path, most_rows)
    return _read_delimited(path, key, most_rows, is_alone)
