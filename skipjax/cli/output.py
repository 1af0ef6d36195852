"""Terminal output that fits 100 columns, and on which users' text is never read as markup."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from skipjax._common.shown_tables import Table
from skipjax._common.strict_json import plain

WIDTH = 100
_WIDEST_NAME, _LEAST_PROSE, _BETWEEN_COLUMNS = 48, 36, 2
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _width(console: Console) -> int:
    return min(WIDTH, console.width) if console.is_terminal else WIDTH


def _print_paragraph(console: Console, text: str, indent: int = 0) -> None:
    """A path or a name is never broken."""
    margins: dict[str, Any] = {"initial_indent": " " * indent, "subsequent_indent": " " * indent}
    filled = textwrap.fill(_printable(text), _width(console), break_long_words=False, break_on_hyphens=False, **margins)
    console.print(filled, soft_wrap=True)


def say(text: str = "", indent: int = 0) -> None:
    """Print a paragraph on standard output."""
    _print_paragraph(out, text, indent)


def say_verbatim(line: str) -> None:
    """Print a line that is meant to be copied, and so stays whole."""
    out.print(_printable(line), soft_wrap=True)


def warn(text: str) -> None:
    """Print a paragraph on standard error. In a log it stays one line, so that a search finds all of it."""
    if err.is_terminal:
        _print_paragraph(err, text)
    else:
        err.print(_printable(text), soft_wrap=True)


def say_next(purpose: str, *command: object) -> None:
    """Say what to do next: a skipjax command with these arguments."""
    say(f"{purpose}:")
    say_verbatim(f"  {shlex.join(['skipjax', *map(str, command)])}")


def _column_groups(least: list[int]) -> Iterator[list[int]]:
    """The columns in as few parts as fit, each led by the first column. `least` has the width that each needs."""
    group = [0]
    for place in range(1, len(least)):
        needed = sum(least[column] + _BETWEEN_COLUMNS for column in group) + least[place]
        if len(group) > 1 and needed > _width(out):
            yield group
            group = [0]
        group.append(place)
    yield group


def print_table(table: Table) -> None:
    """Print a table and its caption. Sentences and long names wrap, and columns that do not fit go below."""
    header, *rows = [list(map(_printable, row)) for row in (table.header, *table.rows)]
    widths, prose = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)], table.prose
    least = [min(width, _LEAST_PROSE) if place in prose else width for place, width in enumerate(widths)]
    least[0] = min(widths[0], _WIDEST_NAME)
    for group in _column_groups(least):
        spare = max(0, _width(out) - sum(least[place] for place in group) - _BETWEEN_COLUMNS * (len(group) - 1))
        part = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        part.width = _BETWEEN_COLUMNS * (len(group) - 1)
        for place in group:
            width = min(widths[place], least[place] + spare)
            spare, part.width = spare - (width - least[place]), part.width + width
            is_left = place == 0 or place in prose
            part.add_column(Text(header[place]), justify="left" if is_left else "right", width=width, overflow="fold")
        for row in rows:
            part.add_row(*(Text(row[place]) for place in group))
        out.print()
        out.print(part, crop=False)
    if table.caption:
        _print_paragraph(out, table.caption)


def print_answers(answers: Iterable[tuple[str, Sequence[str]]]) -> None:
    """Print each question, and the paragraphs of its answer under it."""
    for question, paragraphs in answers:
        say()
        say(question)
        for place, paragraph in enumerate(paragraphs):
            if place:
                say()
            say(paragraph, indent=2)


def print_json(value: Any) -> None:
    """Print strict JSON: a number that is not finite becomes null."""
    print(json.dumps(plain(value), indent=2))
