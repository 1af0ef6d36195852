"""Tables and figures as files of their own. Users' text stays text in each format."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from skipjax.report.page import Plot, Section, Widget
from skipjax.report.tables import Table
from skipjax.store.files import write_bytes

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not re.fullmatch(r"[+-][\d.]+(e[+-]?\d+)?%?", cell) else cell


def to_csv(table: pd.DataFrame) -> str:
    text = [name for name in table.columns.unique() if not pd.api.types.is_numeric_dtype(table[name])]
    table = table.copy()
    table[text] = table[text].map(_inert)
    return table.rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        escaped = (re.sub(r"([\\`*_<>|&$~!]|\](?=[(\[]))", r"\\\1", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    return line(table.header) + "|---" + "|--:" * (len(table.header) - 1) + "|\n" + "".join(map(line, table.rows))


def to_latex(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells) + " \\\\\n"

    opening = f"\\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}\n\\hline\n"
    return f"{opening}{line(table.header)}\\hline\n{''.join(map(line, table.rows))}\\hline\n\\end{{tabular}}\n"


def export(sections: Iterable[Section], folder: Path) -> None:
    """Write each table as CSV, Markdown and LaTeX, and each figure as SVG, PDF and PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    for block in (block for section in sections for block in section.blocks):
        block = block.table if isinstance(block, Widget) else block
        if isinstance(block, Plot):
            for format in ("svg", "pdf", "png"):
                write_bytes(folder / f"{block.name}.{format}", block.content(format))
        elif isinstance(block, Table):
            csv = to_csv(pd.DataFrame([block.header, *block.rows], columns=range(len(block.header)))).partition("\n")[2]
            for suffix, text in (("csv", csv), ("md", to_markdown(block)), ("tex", to_latex(block))):
                write_bytes(folder / f"{block.name}.{suffix}", text.encode())
