"""The figures of gains that a paper needs. Each is as wide as a page's text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from skipjax.analysis import Gain, SizeSeries, loss_curve
from skipjax.plots import COLOURS, literal, scale_to_most, scale_to_most_curves
from skipjax.report.figures import grid, in_its_units
from skipjax.report.scores import spoken
from skipjax.stats import Estimate

_TEXT_WIDTH, _LEGEND_COLUMNS, _LEGEND_ROW = 6.5, 4, 0.17
# Black is the baseline's.
_COLOURS = [colour for colour in COLOURS if colour != "#000000"]
_BASELINE: dict[str, Any] = {"color": "black", "linestyle": "-", "marker": ""}


def _styles(topologies: Sequence[str]) -> dict[str, dict[str, Any]]:
    rounds = [divmod(place, len(_COLOURS)) for place in range(len(topologies))]
    return {
        topology: {"color": _COLOURS[at], "linestyle": ("-", "--", ":", "-.")[lap % 4], "marker": "os^D"[lap % 4]}
        for topology, (lap, at) in zip(topologies, rounds, strict=True)
    }


def _name_the_lines(figure: Figure, styles: dict[str, dict[str, Any]]) -> None:
    keys = [Line2D([], [], markersize=3, linewidth=1.2, **style) for style in styles.values()]
    # A legend would leave out a name that starts with an underscore.
    names = [f" {literal(name)}" for name in styles]
    figure.legend(keys, names, loc="outside lower center", ncols=_LEGEND_COLUMNS, fontsize=8, frameon=False)
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW * -(-len(styles) // _LEGEND_COLUMNS))


def _ends(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.transpose([(one.value, one.low, one.high) for one in estimates])


def size_figure(series: SizeSeries, topologies: Sequence[str], score: str) -> Figure:
    figure, (axes,) = grid(1, 1, _TEXT_WIDTH, 3.2)
    styles, sizes = _styles(topologies), list(series.compared)
    # Side by side, so that the bars do not hide one another.
    nearest = np.diff(np.log(list(series.gains))).min()
    shifts = np.exp((np.arange(len(styles)) - (len(styles) - 1) / 2) * min(0.03, 0.4 / len(styles)) * nearest)
    for shift, (topology, style) in zip(shifts, styles.items(), strict=True):
        own = {size: gain.on_test for size in sizes for gain in series.compared[size] if gain.topology == topology}
        places, (value, low, high) = shift * np.array(list(own)), _ends(list(own.values()))
        axes.plot(places, value, markersize=4, linewidth=1.1, **style)
        axes.vlines(places, low, high, color=style["color"], linewidth=0.9)
    axes.axhline(0, linewidth=0.8, **_BASELINE)
    axes.set(xscale="log", xlabel=series.axis, ylabel=f"gain in {spoken(f'test_{score}')}")
    axes.set_xticks(sizes, [f"{size:,g}" for size in sizes])
    axes.minorticks_off()
    in_its_units(axes.yaxis, score)
    drawn = [gain.on_test for size in sizes for gain in series.compared[size] if gain.topology in styles]
    scale_to_most(axes, "y", [(one.value, one.low, one.high, 0) for one in drawn])
    _name_the_lines(figure, {series.gains[sizes[0]][0].baseline.entry.topology: _BASELINE} | styles)
    return figure


def _band(axes: Axes, tokens: np.ndarray, estimates: Sequence[Estimate], style: dict[str, Any]) -> None:
    value, low, high = _ends(estimates)
    axes.plot(tokens, value, linewidth=1, color=style["color"], linestyle=style["linestyle"])
    axes.fill_between(tokens, low, high, color=style["color"], alpha=0.12, linewidth=0)


def curves_figure(columns: dict[str, list[Gain]], topologies: Sequence[str]) -> Figure | None:
    """A column of two panels for each size or setting. None for runs from before their lengths were stored."""
    first = next(iter(columns.values()))[0]
    if first.cell.entry.length is None:
        return None
    figure, panels = grid(2 * len(columns), len(columns), _TEXT_WIDTH / len(columns), 2.1)
    styles = {first.baseline.entry.topology: _BASELINE} | _styles(topologies)
    for (title, gains), upper, lower in zip(columns.items(), panels, panels[len(columns) :], strict=False):
        curves = {gain.topology: curve for gain in gains if gain.topology in styles and (curve := loss_curve(gain))}
        for topology, curve in curves.items():
            _band(upper, curve.tokens, curve.loss, styles[topology])
            if curve.lead:
                _band(lower, curve.tokens, curve.lead, styles[topology])
        scale_to_most_curves(upper, [_ends(curve.loss)[0] for curve in curves.values()])
        leads = [_ends(curve.lead) for curve in curves.values() if curve.lead]
        scale_to_most(lower, "y", [(np.nanmean(ends[0]), np.nanmin(ends[0]), np.nanmax(ends[0])) for ends in leads])
        upper.set_title(literal(title) if len(columns) > 1 else "", fontsize=9)
        lower.set_xlabel("tokens" if first.cell.entry.vocabulary else "examples", fontsize=9)
        lower.sharex(upper)
        upper.xaxis.set(major_locator=MaxNLocator(4), major_formatter=EngFormatter(sep=""))
    panels[0].set_ylabel("test loss", fontsize=9)
    panels[len(columns)].set_ylabel("lead on the baseline", fontsize=9)
    _name_the_lines(figure, {name: style | {"marker": ""} for name, style in styles.items()})
    return figure
