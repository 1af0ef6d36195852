"""One offline HTML page, made of sections of text, tables and figures. All text in it is escaped."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from skipjax.report.tables import Table
from skipjax.stats import Estimate

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")


@dataclass(frozen=True)
class Plot:
    """`name` is the stem of its exported files. Pass users' text in a figure through `literal`."""

    name: str
    figure: Figure
    caption: str = ""

    def content(self, format: str) -> bytes:
        buffer = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        # Text stays text in the SVG, and its ids do not change from one run to the next.
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "skipjax"}):
            self.figure.savefig(buffer, format=format, metadata=undated, dpi=130)
        return buffer.getvalue()

    @property
    def uri(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.content('svg')).decode()}"


@dataclass(frozen=True)
class Widget:
    """A template of this package, with its data, and the table that stands for it in an export."""

    template: str
    data: Any
    table: Table


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Table | Plot | Widget]


def literal(text: str) -> str:
    """Text that matplotlib draws as it is, and never as mathematics."""
    return "".join(char if char.isprintable() else " " for char in text).replace("$", r"\$")


def number(value: float, spec: str = ".3g") -> str:
    return format(value, spec) if math.isfinite(value) else "n/a"


def interval(value: float, low: float, high: float, spec: str = "+.2f") -> str:
    """A value with its interval, if it has one."""
    return number(value, spec) + (f" [{low:{spec}}, {high:{spec}}]" if math.isfinite(low + high) else "")


def with_interval(estimate: Estimate, spec: str = "+.2f") -> str:
    return interval(estimate.value, estimate.low, estimate.high, spec)


def render(title: str, finding: str, sections: Sequence[Section], warnings: Sequence[str] = ()) -> str:
    """The page. It opens with the finding, then whatever the reader must know before trusting it."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("skipjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=title, finding=finding, sections=sections, warnings=warnings
    )
