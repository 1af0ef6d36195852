"""Figures of one network's weights: R between layers, each filter within a layer, paths, and a bar for each layer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from skipjax.measures import Diff, Network, PathShares, Summary, filter_correlations
from skipjax.plots.style import COLOURS

# Names come from users' files, and a $ in one must not start a formula.
_PLAIN: dict[str, Any] = {"parse_math": False}
_MOST_LABELS, _MOST_NUMBERS, _MOST_PANELS = 80, 8, 60


def _label(axes: Axes, size: int, names: Sequence[str] | None) -> None:
    places = range(0, size, math.ceil(size / _MOST_LABELS))
    labels = [names[place] if names else str(place + 1) for place in places]
    style: dict[str, Any] = {"fontsize": 8 if size <= 30 else 6, **_PLAIN}
    axes.set_xticks(places, labels, rotation=90 if names else 0, **style)
    axes.set_yticks(places, labels, **style)
    axes.tick_params(length=0)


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
    size = len(values)
    _label(axes, size, names)
    for row, column in np.argwhere(~np.isnan(values)) if size <= _MOST_NUMBERS else ():
        red, green, blue, _ = image.cmap(image.norm(values[row, column]))
        ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
        axes.text(column, row, f"{values[row, column]:.3f}", ha="center", va="center", color=ink, fontsize=7)
    return image


def correlation_figure(
    R: ArrayLike,
    chance: ArrayLike,
    names: Sequence[str],
    *,
    title: str = "",
    graph: np.ndarray | None = None,
    stacked: bool = False,
) -> Figure:
    """R beside its ratio to chance, which is comparable between layers of different shapes, and beside any `graph`."""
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
    ratio = np.asarray(R, float) / np.asarray(chance, float)
    reach = max(np.abs(ratio - 1)[np.isfinite(ratio)].max(initial=0), 0.1)
    centred = TwoSlopeNorm(1, max(1 - reach, 0), 1 + reach)
    for axes, values, norm, colours, label in (
        (left, R, None, "viridis", "R: mean |cos|"),
        (right, ratio, centred, "coolwarm", "R / chance level"),
    ):
        figure.colorbar(
            draw_correlation(axes, values, chance, names, norm=norm, colours=colours), ax=axes, fraction=0.04
        )
        axes.set_title(label, fontsize=10)
    right.tick_params(labelleft=stacked)
    figure.suptitle(title, **_PLAIN)
    return figure


def summary_correlation_figure(summary: Summary, *, title: str = "", stacked: bool = False) -> Figure:
    names, graph = [row["name"] for row in summary.layers], summary.inventory.adjacency()
    return correlation_figure(summary.R, summary.chance, names, title=title, graph=graph, stacked=stacked)


def filter_maps(network: Network) -> dict[str, ArrayLike]:
    """The convolutions' `filter_correlations` or, if there are none, every layer's."""
    layers = network.inventory.layers
    drawn = [place for place, layer in enumerate(layers) if layer.taps > 1] or range(len(layers))
    return {layers[place].name: filter_correlations(network.kernel(place)) for place in drawn}


def filter_figure(networks: Mapping[str, Mapping[str, ArrayLike]]) -> Figure:
    """Each filter's correlation with its layer's other filters, for one network or several on one colour scale.

    `networks` maps a title to {layer name: `filter_correlations(kernel)`}. Past 60 layers, a selection is drawn.
    """
    maps = {title: {name: np.asarray(values) for name, values in layers.items()} for title, layers in networks.items()}
    drawn = {title: list(layers)[:: math.ceil(len(layers) / _MOST_PANELS)] for title, layers in maps.items()}
    most = max(map(len, drawn.values()))
    columns = min(most, 6 if most <= 30 else 10)
    rows = [math.ceil(len(names) / columns) for names in drawn.values()]
    figure = Figure(figsize=(2.3 * columns + 1.2, 2.1 * sum(rows) + 0.5 * len(rows)), layout="constrained")
    values = np.concatenate([values.ravel() for layers in maps.values() for values in layers.values()])
    finite = values[np.isfinite(values)]
    norm = Normalize(*np.percentile(finite, [0.5, 99.5])) if finite.size else Normalize(0, 1)
    parts = figure.subfigures(len(maps), squeeze=False, height_ratios=rows)[:, 0]
    for part, (title, names), count in zip(parts, drawn.items(), rows, strict=True):
        shown = "" if len(names) == len(maps[title]) else f" ({len(names)} of {len(maps[title])} layers)"
        part.suptitle(title + shown, **_PLAIN)
        panels = [part.add_subplot(count, columns, place + 1) for place in range(len(names))]
        for place, (axes, name) in enumerate(zip(panels, names, strict=True)):
            filters = maps[title][name]
            image = axes.imshow(
                filters, norm=norm, cmap="magma", aspect="auto", interpolation="auto", interpolation_stage="data"
            )
            label = name if len(name) <= 32 else f"...{name[-29:]}"
            axes.set_title(f"{label}\nrho {filters.mean():.3f}", fontsize=8, **_PLAIN)
            axes.tick_params(labelsize=7)
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True) if len(filters) > 1 else NullLocator())
            axes.set_xlabel("unit" if place + columns >= len(names) else "", fontsize=8)
            axes.set_ylabel("input channel" if place % columns == 0 and len(filters) > 1 else "", fontsize=8)
        part.colorbar(image, ax=panels, extend="both", label="mean |cos|", aspect=15 * count)
    return figure


def path_figure(paths: PathShares) -> Figure:
    shares, names = np.asarray(paths.shares), paths.sublayers
    side = min(4 + 0.12 * len(names), 12)
    figure = Figure(figsize=(side + 1, side), layout="compressed")
    axes = figure.subplots()
    image = axes.imshow(shares.T, norm=PowerNorm(0.5, 0, 1), cmap="magma_r", interpolation="nearest")
    _label(axes, len(names), names)
    axes.set(xlabel="writer", ylabel="reader")
    figure.colorbar(image, ax=axes, fraction=0.04, label="the writer's share of what the reader reads")
    return figure


def _bar_figure(names: Sequence[str], columns: Mapping[str, Sequence[float]], stacked: bool) -> Figure:
    """A panel for each column, with a bar for each layer, from the first at the top."""
    shown = range(0, len(names), math.ceil(len(names) / _MOST_LABELS))
    down, across = (len(columns), 1) if stacked else (1, len(columns))
    size = (1 + 0.06 * max(map(len, names)) + 2.4 * across, down * (1.2 + 0.14 * len(shown)))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, (label, values) in zip(panels, columns.items(), strict=True):
        axes.barh(range(len(names)), np.where(np.isfinite(values), values, 0), color=COLOURS[0])
        axes.set_xlabel(label, fontsize=9)
        axes.tick_params(labelsize=8)
        axes.set_yticks(shown, [names[place] for place in shown], **_PLAIN)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    return figure


def layers_figure(summary: Summary, *, stacked: bool = False) -> Figure:
    table = summary.table()
    columns = {"correlation / chance": table.rho / table.chance, "spectral norm": table.spectral}
    return _bar_figure(list(table.index), columns | {"stable rank": table.stable_rank}, stacked)


def moves_figure(diff: Diff, *, stacked: bool = False) -> Figure:
    table = diff.table()
    columns = {
        "|after - before| / |before|": table.relative_move,
        "change in correlation": table.rho_after - table.rho_before,
    }
    return _bar_figure(list(table.index), columns, stacked)
