"""Figures with a cell for each pair of layers: R, and a transformer's paths."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike

from skipjax.measures import PathShares, Summary
from skipjax.plots.style import NO_MATH, labelled_places

# The cells of a matrix with up to this many rows have their values written in.
_MOST_NUMBERS = 8


def _label(axes: Axes, size: int, names: Sequence[str] | None) -> None:
    places = labelled_places(size)
    labels = [names[place] if names else str(place + 1) for place in places]
    style: dict[str, Any] = {"fontsize": 8 if size <= 30 else 6, **NO_MATH}
    axes.set_xticks(places, labels, rotation=90 if names else 0, **style)
    axes.set_yticks(places, labels, **style)
    axes.tick_params(length=0)


def _write_values(axes: Axes, image: AxesImage, values: np.ndarray) -> None:
    for row, column in np.argwhere(~np.isnan(values)):
        red, green, blue, _ = image.cmap(image.norm(values[row, column]))
        ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
        axes.text(column, row, f"{values[row, column]:.3f}", ha="center", va="center", color=ink, fontsize=7)


def draw_correlation(
    axes: Axes,
    R: ArrayLike,
    chance: ArrayLike,
    names: Sequence[str] | None = None,
    *,
    norm: Normalize | None = None,
    colours: str = "viridis",
) -> AxesImage:
    """Draw R on `axes`, blank where `chance` is NaN. A small matrix has its values written in."""
    values = np.where(np.isnan(np.asarray(chance, float)), np.nan, np.asarray(R, float))
    image = axes.imshow(values, norm=norm, cmap=colours, interpolation="nearest")
    _label(axes, len(values), names)
    if len(values) <= _MOST_NUMBERS:
        _write_values(axes, image, values)
    return image


def correlation(summary: Summary, *, title: str = "", stacked: bool = False) -> Figure:
    """R and its ratio to chance. If the layers come from a trace, the true graph stands beside them.

    Args:
        summary: from `skipjax.measures.summarise`.
        title: goes above the figure.
        stacked: put the panels one above another, for a narrow page.

    Returns:
        A matplotlib figure.
    """
    names = [row["name"] for row in summary.layers]
    graph = summary.inventory.adjacency()
    side = min(3 + 0.12 * len(names), 9) + 0.05 * max(map(len, names))
    panels = 2 if graph is None else 3
    rows, columns = (panels, 1) if stacked else (1, panels)
    figure = Figure(figsize=(columns * (side + 0.75), rows * (side + 0.6)), layout="compressed")
    left, right, *third = figure.subplots(rows, columns)
    if graph is not None:
        third[0].imshow(graph | graph.T, cmap="Greys", vmin=0, vmax=1, interpolation="nearest")
        _label(third[0], len(names), names)
        third[0].tick_params(labelleft=stacked)
        third[0].set_title("Black: one layer feeds the other", fontsize=10)
    ratio = np.asarray(summary.R, float) / summary.chance
    reach = max(np.abs(ratio - 1)[np.isfinite(ratio)].max(initial=0), 0.1)
    centred = TwoSlopeNorm(1, max(1 - reach, 0), 1 + reach)
    for axes, values, norm, colours, label in (
        (left, summary.R, None, "viridis", "R: mean |cos|"),
        (right, ratio, centred, "coolwarm", "R / chance level"),
    ):
        image = draw_correlation(axes, values, summary.chance, names, norm=norm, colours=colours)
        figure.colorbar(image, ax=axes, fraction=0.04)
        axes.set_title(label, fontsize=10)
    right.tick_params(labelleft=stacked)
    figure.suptitle(title, **NO_MATH)
    return figure


def paths(shares: PathShares) -> Figure:
    """How much of what each sublayer of a transformer reads comes from each earlier one.

    Args:
        shares: from `skipjax.measures.path_shares`.

    Returns:
        A matplotlib figure.
    """
    names = shares.sublayers
    side = min(4 + 0.12 * len(names), 12)
    figure = Figure(figsize=(side + 1, side), layout="compressed")
    axes = figure.subplots()
    image = axes.imshow(shares.shares.T, norm=PowerNorm(0.5, 0, 1), cmap="magma_r", interpolation="nearest")
    _label(axes, len(names), names)
    axes.set(xlabel="writer", ylabel="reader")
    figure.colorbar(image, ax=axes, fraction=0.04, label="the writer's share of what the reader reads")
    return figure
