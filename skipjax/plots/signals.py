"""Figures of a network's signal by depth, and of what its parts are worth."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from skipjax.plots.style import COLOURS, NO_MATH, labelled_places

if TYPE_CHECKING:
    from skipjax.diagnosis import Diagnosis, LayerSignal, StateSignal

_TITLES = (
    "size of each state",
    "its spread over examples",
    "each block's update / its state",
    "gradient of each layer",
    "dead units (%)",
)
_DEPTHS = ("state", "state", "block", "layer", "layer")
_MOST_MARKED = 30


class SignalLine(NamedTuple):
    """One network at one time. `style` has matplotlib's keywords."""

    states: Sequence["StateSignal"]
    layers: Sequence["LayerSignal"]
    style: dict[str, Any]


@np.errstate(invalid="ignore", divide="ignore")
def _heights(line: SignalLine) -> list[np.ndarray]:
    """For each panel. All but the last are logarithms, since a logarithmic axis takes far longer to draw."""
    ratios = [np.float64(update) / state.size for state in line.states for update in state.updates.values()]
    sizes, spreads = [state.size for state in line.states], [state.spread for state in line.states]
    logs = [np.log10(values) for values in (sizes, spreads, ratios, [layer.gradient for layer in line.layers])]
    dead = np.array([np.float64(100 * layer.dead) / layer.watched for layer in line.layers])
    # Nothing is known of the units of a network that has diverged.
    dead[np.isnan([layer.gradient for layer in line.layers])] = np.nan
    return [*logs, dead]


def _label(axes: Axes, place: int) -> None:
    axes.set_title(_TITLES[place], fontsize=10)
    axes.set_xlabel(f"{_DEPTHS[place]}, from the input", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    if place == len(_TITLES) - 1:
        axes.set(ylim=(-3, 103), yticks=[0, 50, 100])
        return
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, np.floor(high) - 1), max(high, np.ceil(low) + 1))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"{10.0**power:g}"))


def signal_figure(lines: Sequence[SignalLine]) -> Figure:
    """A panel for each figure. The last place holds the key to the lines that have a label."""
    figure = Figure(figsize=(6.6, 6.9))
    panels = figure.subplots(
        3, 2, gridspec_kw={"left": 0.1, "right": 0.98, "top": 0.96, "bottom": 0.07, "hspace": 0.55, "wspace": 0.27}
    ).ravel()
    for line in lines:
        for axes, heights in zip(panels, _heights(line), strict=False):
            shown = np.flatnonzero(np.isfinite(heights))
            marker = "." if len(shown) <= _MOST_MARKED else ""
            axes.plot(shown + 1, heights[shown], **{"marker": marker, "linewidth": 1.2} | line.style)
    for place, axes in enumerate(panels[:-1]):
        _label(axes, place)
    panels[-1].set_axis_off()
    handles, labels = panels[0].get_legend_handles_labels()
    if handles:
        panels[-1].legend(handles, labels, loc="center", fontsize=8, frameon=False)
    return figure


def signal(diagnosis: "Diagnosis") -> Figure:
    """The states' sizes, the blocks' updates, and the layers' gradients and dead units, by depth.

    Args:
        diagnosis: from `skipjax.diagnosis.diagnose`.

    Returns:
        A matplotlib figure.
    """
    return signal_figure([SignalLine(diagnosis.states, diagnosis.layers, {"color": COLOURS[0]})])


def cuts(diagnosis: "Diagnosis") -> Figure:
    """The rise in loss without each part, with its 95% interval. The parts that can go together are green.

    Args:
        diagnosis: from `skipjax.diagnosis.diagnose`.

    Returns:
        A matplotlib figure.
    """
    found, spare = diagnosis.cuts, diagnosis.spare
    shown = labelled_places(len(found)) if found else range(0)
    names = [f"{found[place].kind} {found[place].name}"[:48] for place in shown]
    size = 3.8 + 0.06 * max(map(len, names), default=0), 1.2 + 0.17 * len(shown)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    for place, cut in enumerate(found):
        colour = COLOURS[2 if spare and cut in spare.cuts else 0 if cut.kind == "block" else 1]
        axes.plot([cut.low, cut.loss_rise, cut.high], [place] * 3, "o-", markevery=[1], markersize=4, color=colour)
    axes.axvline(0, color="0.6", linewidth=0.8)
    # Most parts matter little and a few a lot, so the axis is linear only within the tolerance.
    axes.set_xscale(
        "symlog", linthresh=10 ** np.floor(np.log10(spare.tolerance if spare and spare.tolerance else 0.01))
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_yticks(shown, names, **NO_MATH)
    axes.set(xlabel="rise in loss without it", ylim=(len(found) - 0.4, -0.6))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
