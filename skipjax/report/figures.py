"""The figures of a sweep."""

import math

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from skipjax.analysis import CellRuns, TargetRanking
from skipjax.measures import PREDICTING
from skipjax.plots import COLOURS, literal, scale_to_most, scale_to_most_curves, shortened
from skipjax.report.ranking import rows_of
from skipjax.report.rivals import RIVAL
from skipjax.report.scores import format_of, spoken

_LOG_SCALE_FROM_EPOCHS = 300
_MOST_LABELLED_CELLS = 40
_PAPERS_MEASURES = {
    "the skip paper's measures, with pbc and pbgc per layer": ("log_pfn", "log_psn", "pb", "pbc", "pbgc"),
    "the weight-correlation paper's measures": ("log_pfn", "log_psn", "pb", "pbc", "wc", "sosp", "parameters"),
}


def grid(panels: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A figure of so many panels, each of this width and height in inches."""
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, axes


def in_its_units(axis: Axis, score: str) -> None:
    """As tables show this score."""
    if format_of(score).endswith("%"):
        axis.set_major_formatter(PercentFormatter(1))


def ranking_figure(ranking: TargetRanking) -> Figure:
    rows = rows_of(ranking)
    figure, (axes,) = grid(1, 1, 5.8, 1.1 + 0.24 * len(rows))
    styles, keys = dict(zip((*PREDICTING, RIVAL), zip(COLOURS, "^oDvs", strict=False), strict=True)), {}
    for place, (_, sees, tau, _) in enumerate(rows):
        colour, marker = styles[sees]
        axes.plot([tau.low, tau.high], [place, place], color=colour)
        (keys[sees if sees == RIVAL else f"sees {sees}"],) = axes.plot(tau.value, place, marker, color=colour)
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=3, fontsize=9, frameon=False)
    axes.axvline(0, color="0.6", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [literal(row.name) for row in rows], fontsize=10)
    axes.set_xticks([-1, 0, 1], ["-1\nbackwards", "0\na coin", "+1\nright"], fontsize=9)
    axes.set(xlim=(-1.03, 1.03), ylim=(len(rows) - 0.4, -0.6), xlabel=f"Kendall tau with the {spoken(ranking.target)}")
    return figure


def scatter_figure(ranking: TargetRanking) -> Figure:
    figure, panels = grid(len(ranking.measures), 3, 2.2, 1.8)
    means = ranking.means
    for axes, (name, entry) in zip(panels, ranking.measures.items(), strict=True):
        runs = ranking.runs
        axes.plot(runs[name], runs[ranking.target], ".", color="0.75", markersize=3, rasterized=len(runs) > 1000)
        axes.plot(means[name], means[ranking.target], "o", color=COLOURS[0], markersize=4)
        axes.set_title(f"{literal(name)} ({entry.kendall:+.2f})", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        if 0 < 100 * runs[name].min() < runs[name].max():
            axes.set_xscale("log")
        scale_to_most(axes, "y", runs[ranking.target])
    figure.supylabel(spoken(ranking.target), fontsize=10)
    return figure


def normalised_figure(scaled: pd.DataFrame, labels: dict[str, str]) -> Figure:
    """The loss gap and each paper's measures, from `normalised`."""
    figure, panels = grid(len(_PAPERS_MEASURES), 1, 7.5, 3.3)
    every = dict.fromkeys(name for names in _PAPERS_MEASURES.values() for name in names)
    # Black is the gap's.
    styles = dict(zip(every, zip((*COLOURS[:6], COLOURS[7], COLOURS[0]), "osv^DPX*", strict=True), strict=True))
    few = len(scaled) <= _MOST_LABELLED_CELLS
    for axes, (title, names) in zip(panels, _PAPERS_MEASURES.items(), strict=True):
        axes.plot(scaled["gap"].to_numpy(), color="black", linewidth=2.2, label="loss gap", zorder=3)
        for name in (name for name in names if scaled[name].notna().any()):
            colour, marker = styles[name]
            axes.plot(
                scaled[name].to_numpy(),
                label=name,
                color=colour,
                marker=marker,
                ms=4 if few else 3,
                lw=0.8 if few else 0,
            )
        axes.set_title(title, fontsize=10)
        axes.set_xticks([])
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, frameon=False)
    if few:
        names = tuple(literal(shortened(labels[cell])) for cell in scaled.index)
        panels[-1].set_xticks(range(len(scaled)), names, rotation=60, ha="right", rotation_mode="anchor")
    panels[-1].set_xlabel("from the smallest gap to the largest", fontsize=9)
    return figure


def calibration_figure(means: pd.DataFrame) -> Figure:
    """Each cell's loss gap against its temperature, and what is left of it once that is applied."""
    figure, (axes,) = grid(1, 1, 5.4, 3.5)
    axes.vlines(means["temperature"], means["calibrated_gap"], means["gap"], color="0.8", linewidth=0.7)
    axes.plot(means["temperature"], means["gap"], "o", color=COLOURS[0], markersize=4, label="as trained")
    axes.plot(means["temperature"], means["calibrated_gap"], "s", color=COLOURS[1], markersize=4, label="calibrated")
    axes.set(xlabel="temperature (above 1 is overconfident)", ylabel="loss gap")
    scale_to_most(axes, "y", means[["gap", "calibrated_gap"]])
    scale_to_most(axes, "x", means["temperature"])
    axes.legend(fontsize=8, frameon=False)
    return figure


def _epoch_axis(axes: Axes, last: float) -> None:
    axes.set_xlabel("epoch", fontsize=9)
    if last >= _LOG_SCALE_FROM_EPOCHS:
        axes.set_xscale("log")


def curves_figure(cells: list[CellRuns], scores: list[str], columns: int) -> Figure:
    """The `scores` and the mean correlation, from the second log on. Up to eight cells get a colour each."""
    figure, (*panels, correlation) = grid(len(scores) + 1, columns, 3.5, 3)
    few = len(cells) <= len(COLOURS)
    for index, cell in enumerate(cells):
        epochs = cell.curve("epoch")[1:]
        width = 1.4 if few else 0.6
        colour = COLOURS[index if few else 0]
        for axes, name in zip(panels, scores, strict=True):
            axes.plot(epochs, cell.curve(f"test_{name}")[1:], color=colour, linewidth=width)
            axes.plot(
                epochs, cell.curve(f"train_{name}")[1:], "--", color=COLOURS[index if few else 1], linewidth=width
            )
        correlation.plot(epochs, cell.mean_rho()[1:], color=colour, linewidth=width)
    for axes, name in zip(panels, scores, strict=True):
        in_its_units(axes.yaxis, name)
        scale_to_most_curves(axes, [[cell.curve(f"{part}_{name}")[1:] for part in ("train", "test")] for cell in cells])
    for axes, title in zip([*panels, correlation], [*map(spoken, scores), "mean weight correlation"], strict=True):
        axes.set_title(title, fontsize=10)
        _epoch_axis(axes, max(cell.curve("epoch")[-1] for cell in cells))
    keys = [
        Line2D([], [], color="0.3" if few else COLOURS[0]),
        Line2D([], [], linestyle="--", color="0.3" if few else COLOURS[1]),
    ]
    panels[0].legend(keys, ["test", "training"], fontsize=8, frameon=False)
    if len(cells) > 1 and few:
        labels = [literal(cell.label) for cell in cells]
        figure.legend(correlation.lines, labels, loc="outside lower center", ncols=columns, fontsize=8, frameon=False)
    return figure


def layers_figure(cells: list[CellRuns], columns: int) -> Figure:
    figure, panels = grid(len(cells), columns, 3.5, 2.7)
    for axes, cell in zip(panels, cells, strict=True):
        epochs, rho = cell.curve("epoch")[1:], cell.curve("rho")[1:]
        axes.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.92, rho.shape[1])))
        axes.plot(epochs, rho, linewidth=1.1)
        axes.set_title(literal(cell.label), fontsize=9)
        _epoch_axis(axes, epochs[-1])
    figure.supylabel("weight correlation", fontsize=10)
    return figure
