"""One offline HTML page: answers first, then sections of text, tables and figures. All text in it is escaped."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

from skipjax._common.shown_numbers import value_in
from skipjax._common.shown_tables import FORMATS, Table
from skipjax.report.glossary import Linker

if TYPE_CHECKING:
    from skipjax.store import Drawing


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _saved(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    # Text stays text in the SVG, and its ids do not change from one run to the next.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "skipjax"}):
        figure.savefig(buffer, format=format, metadata=undated, dpi=130)
    # The layout is settled now, and finding it again for another format would take as long as the drawing.
    figure.set_layout_engine("none")
    return buffer.getvalue()


@dataclass(frozen=True)
class Plot:
    """`name` is the stem of its exported files. A phone shows the `narrow` figure, if there is one.

    Pass users' text in a figure through `literal`.
    """

    name: str
    figure: Figure
    caption: str = ""
    narrow: Figure | None = None

    def content(self, format: str) -> bytes:
        return _saved(self.figure, format)


@dataclass(frozen=True)
class Widget:
    """A template of this package, with its data, and the table that stands for it in an export."""

    template: str
    data: Any
    table: Table


@dataclass(frozen=True)
class Command:
    """Text to copy as it is."""

    text: str


@dataclass(frozen=True)
class Section:
    """Inside another, a `folded` one shows only its title until the reader opens it."""

    title: str
    blocks: Sequence["Block"]
    folded: bool = False


Block = str | Table | Plot | Widget | Command | Section


class Answer(NamedTuple):
    question: str
    paragraphs: Sequence[str]


class Lead(NamedTuple):
    """The page's verdict, what stands under it, the figure that shows it, and any skip graph that it names."""

    headline: str
    blocks: Sequence[Block] = ()
    picture: Plot | None = None
    graph: "Drawing | None" = None

    @property
    def sentences(self) -> tuple[str, str]:
        """The headline's first, which is set large, and the rest."""
        first, *rest = re.split(r"(?<=\.) (?=[A-Z])", self.headline, maxsplit=1)
        return first, "".join(rest)


def next_steps(commands: Mapping[str, str]) -> Section:
    """Each command under its purpose."""
    return Section("What to do next", [block for why, text in commands.items() for block in (why, Command(text))])


def render(
    title: str, lead: Lead, answers: Sequence[Answer], sections: Sequence[Section], warnings: Sequence[str] = ()
) -> str:
    """The page. It opens with its verdict and further answers, folds its warnings, and ends by defining its terms."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("skipjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["terms"] = Linker()
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters["svg_uri"] = lambda figure: data_uri(_saved(figure, "svg"), "image/svg+xml")
    templates.filters["pdf_uri"] = lambda figure: data_uri(_saved(figure, "pdf"), "application/pdf")
    templates.filters["value_in"] = value_in
    templates.filters["file_uri"] = lambda table, format: data_uri(FORMATS[format](table).encode(), "text/plain")
    return templates.get_template("page.html").render(
        title=title, lead=lead, answers=answers, sections=sections, warnings=warnings
    )
