"""Terminal output on which users' text is never read as markup."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from skipjax.strict_json import plain

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(line: str) -> None:
    """Print one line on standard output."""
    out.print(_printable(line), soft_wrap=True)


def warn(line: str) -> None:
    """Print one line on standard error."""
    err.print(_printable(line), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[str] = ()) -> None:
    """Print a table with its first column, and any named in `left`, to the left. No cell is cut short."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(Text(_printable(name)), justify="right" if position and name not in left else "left")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    table.width = out.measure(table, options=out.options.update_width(10_000)).maximum
    out.print(table, crop=False)


def print_json(value: Any) -> None:
    """Print strict JSON: a number that is not finite becomes null."""
    print(json.dumps(plain(value), indent=2))
