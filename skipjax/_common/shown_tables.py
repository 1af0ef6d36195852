"""A table of text, and its forms as a file. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skipjax._common.shown_numbers import as_numbers

if TYPE_CHECKING:
    import pandas as pd

_LONG = 44
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
}


@dataclass(frozen=True)
class Table:
    """`name` is the stem of its exported files. With a blank `header`, it is a list of facts and their names.

    One that `is_for_paper` becomes a whole LaTeX table, with its caption and the rules of the package booktabs.
    """

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    is_for_paper: bool = False

    @property
    def prose(self) -> list[int]:
        """The columns that hold sentences, which read best from the left and may wrap."""
        places = range(len(self.header))
        return [place for place in places if not any(self.header) or any(len(row[place]) > _LONG for row in self.rows)]


def facts(name: str, described: Mapping[str, Iterable[str]]) -> Table:
    """A row for each fact that is known, with a line for each of its different values."""
    lines = {fact: "\n".join(filter(None, dict.fromkeys(values))) for fact, values in described.items()}
    return Table(name, ["", ""], [[fact, text] for fact, text in lines.items() if text])


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    # A lone carriage return would be left unquoted, and start a new row.
    cell = cell.replace("\r", "\n")
    formula = re.match(r"\t|\s*[=+@-]", cell)
    return f"'{cell}" if formula and not re.fullmatch(r"[+-][\d.]+(e[+-]?\d+)?%?", cell) else cell


def rows_to_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def frame_to_csv(frame: "pd.DataFrame") -> str:
    return rows_to_csv([frame.columns, *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()])


def to_csv(table: Table) -> str:
    """With numbers as a program reads them. The first column holds names, even if they look like numbers."""
    names, *others = zip(table.header, *table.rows, strict=True)
    columns = [column for heading, *cells in others for column in as_numbers(heading, cells)]
    return rows_to_csv(zip(names, *columns, strict=True))


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        escaped = (re.sub(r"([\\`*_<>|&$~!]|\](?=[(\[]))", r"\\\1", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    return line(table.header) + "|---" + "|--:" * (len(table.header) - 1) + "|\n" + "".join(map(line, table.rows))


def _in_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def to_latex(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(map(_in_latex, cells)) + r" \\"

    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if table.is_for_paper else [r"\hline"] * 3
    places = range(len(table.header))
    columns = "".join(r"p{0.45\linewidth}" if at in table.prose else "r" if at else "l" for at in places)
    lines = [
        r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\small\setlength{\tabcolsep}{4pt}%",
        *(rf"\begin{{tabular}}{{{columns}}}", top, line(table.header), middle, *map(line, table.rows), bottom),
        r"\end{tabular}}%",
    ]
    if table.is_for_paper:
        caption = rf"\caption{{{_in_latex(table.caption)}}}\smallskip"
        lines = [r"\begin{table}", r"\centering", caption, *lines, r"\end{table}"]
    packages = "booktabs,graphicx" if table.is_for_paper else "graphicx"
    needs = rf"% Needs \usepackage{{{packages}}}. It shrinks only if it would be wider than the text."
    return "\n".join([needs, *lines]) + "\n"


FORMATS = {"csv": to_csv, "md": to_markdown, "tex": to_latex}
