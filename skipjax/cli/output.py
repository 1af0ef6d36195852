"""Terminal output on which users' text is never read as markup."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from skipjax.strict_json import plain

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)
# What was printed: for each piece, the name of its function here and that function's arguments.
Transcript = list[tuple[str, list[Any]]]
_recordings: list[Transcript] = []


@contextlib.contextmanager
def recording(transcript: Transcript) -> Iterator[None]:
    """Add all that is printed meanwhile to `transcript`."""
    _recordings.append(transcript)
    try:
        yield
    finally:
        _recordings.pop()


def _record(function: str, *arguments: Any) -> None:
    for transcript in _recordings:
        transcript.append((function, list(arguments)))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(line: str) -> None:
    """Print one line on standard output."""
    _record("say", line)
    out.print(_printable(line), soft_wrap=True)


def warn(line: str) -> None:
    """Print one line on standard error."""
    _record("warn", line)
    err.print(_printable(line), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[str] = ()) -> None:
    """Print a table with its first column, and any named in `left`, to the left. No cell is cut short."""
    rows = list(rows)
    _record("print_table", header, rows, left)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(Text(_printable(name)), justify="right" if position and name not in left else "left")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    table.width = out.measure(table, options=out.options.update_width(10_000)).maximum
    out.print(table, crop=False)


def replay(transcript: Transcript) -> None:
    for function, arguments in transcript:
        if function == "print_table":
            print_table(*arguments)
        else:
            (say if function == "say" else warn)(*arguments)


def print_json(value: Any) -> None:
    """Print strict JSON: a number that is not finite becomes null."""
    print(json.dumps(plain(value), indent=2))
