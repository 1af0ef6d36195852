"""Text split by commas, semicolons, tabs or bars, parsed by Arrow."""

import csv
import io
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skipjax._common.tables.cells import number_pattern
from skipjax._common.tables.header import HeaderLine, Row, headers
from skipjax.errors import SkipjaxError

_DELIMITERS = ",;\t|"
_LONGEST_ROW = 2**22
_NUMBER = re.compile(rf"\s*{number_pattern('.')}\s*")


def _first_rows(content: bytes, delimiter: str) -> Iterator[Row]:
    """Arrow must be told the delimiter and the header's line, so the first rows are read without it."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error:
        return  # The quotes do not pair up under this delimiter.


def find_header(content: bytes, key: str, is_alone: bool) -> HeaderLine:
    return headers({delimiter: _first_rows(content, delimiter) for delimiter in _DELIMITERS}, key, is_alone)[0]


def _parsed(content: bytes, header: HeaderLine) -> tuple[pa.Table, dict[int, list[str]]]:
    """The rows that are as wide as the header, and by their position the others."""
    names, others = header.names, {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others[row.number - header.line - 1] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=header.line, use_threads=False, block_size=_LONGEST_ROW),
        pyarrow.csv.ParseOptions(
            delimiter=header.reading, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    readers = {at: csv.reader([text], delimiter=header.reading, skipinitialspace=True) for at, text in others.items()}
    return table, {at: next(reader, []) for at, reader in readers.items()}


def _holds_rows(cell: str, position: int, usual: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines is the end of its own row and the start of the next, joined by a stray quote.

    `usual` is a row in which no cell has several lines.
    """
    end, start = (line.split(delimiter) for line in [*cell.splitlines(), "", ""][:2])
    if len(end) != len(usual) - position or len(start) not in (position + 1, len(usual)):
        return False
    neighbours = [*zip(end[1:], usual[position + 1 :], strict=True), *zip(start, usual[:position], strict=False)]
    return all(_NUMBER.fullmatch(piece) or not piece for piece, other in neighbours if _NUMBER.fullmatch(other))


def _line_numbers(table: pa.Table, header: HeaderLine, is_quoted: bool) -> np.ndarray:
    """The line on which each row starts."""
    breaks = np.zeros(len(table), np.int32)
    if is_quoted:
        for column in table.columns:
            breaks += pc.count_substring(column, "\n").to_numpy()
    lines = header.line + 1 + np.arange(len(table)) + np.cumsum(breaks) - breaks
    if breaks.any():
        usual = list(table.slice(breaks.argmin(), 1).to_pylist()[0].values())
        for position, column in enumerate(table.columns):
            rows = np.flatnonzero(pc.match_substring(column, "\n").to_numpy())
            for row, cell in zip(rows, column.take(rows).to_pylist(), strict=True):
                if _holds_rows(cell, position, usual, header.reading):
                    raise SkipjaxError(f"a quoted cell on line {lines[row]} holds whole rows; close its quote")
    return lines


def read_rows(content: bytes, header: HeaderLine) -> tuple[pa.Table, np.ndarray]:
    """Every row below the header as text, and the line that it is on."""
    table, others = _parsed(content, header)
    width, is_quoted = len(header.cells), b'"' in content
    if others:
        # A row may have lost or gained empty cells at its end, or have a space before a quote.
        mended = [dict(zip(table.column_names, [*cells, *[""] * width], strict=False)) for cells in others.values()]
        is_other = np.zeros(len(table) + len(others), bool)
        is_other[list(others)] = True
        positions = np.where(is_other, len(table) + np.cumsum(is_other), np.cumsum(~is_other)) - 1
        table = pa.concat_tables([table, pa.Table.from_pylist(mended, table.schema)]).take(positions)
    lines = _line_numbers(table, header, is_quoted)
    named = max(position for position, name in enumerate(header.cells) if name) + 1
    for row, cells in others.items():
        if "".join(cells).strip() and (len(cells) < named or "".join(cells[named:]).strip()):
            raise SkipjaxError(
                f"line {lines[row]} has {len(cells)} cells where the header names {named}; "
                f"remove or complete it, and quote any cell that holds {header.reading!r}"
            )
    if f'{header.reading} "'.encode() in content:
        # Arrow takes a quote after a space for part of the cell.
        unquoted = [pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1") for column in table.columns]
        table = pa.table(unquoted, table.column_names)
    return table, lines
