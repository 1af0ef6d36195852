"""Heatmaps of weight correlation: R between layers, and each filter within a layer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

# Names come from users' files, and a $ in one must not start a formula.
_PLAIN: dict[str, Any] = {"parse_math": False}
_MOST_LABELS, _MOST_NUMBERS, _MOST_PANELS = 80, 8, 60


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
    places = range(0, size, math.ceil(size / _MOST_LABELS))
    labels = [names[place] if names else str(place + 1) for place in places]
    style: dict[str, Any] = {"fontsize": 8 if size <= 30 else 6, **_PLAIN}
    axes.set_xticks(places, labels, rotation=90 if names else 0, **style)
    axes.set_yticks(places, labels, **style)
    axes.tick_params(length=0)
    for row, column in np.argwhere(~np.isnan(values)) if size <= _MOST_NUMBERS else ():
        red, green, blue, _ = image.cmap(image.norm(values[row, column]))
        ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
        axes.text(column, row, f"{values[row, column]:.3f}", ha="center", va="center", color=ink, fontsize=7)
    return image


def correlation_figure(R: ArrayLike, chance: ArrayLike, names: Sequence[str], *, title: str = "") -> Figure:
    """R beside its ratio to chance. The ratio can be compared between layers of different shapes."""
    side = min(3 + 0.12 * len(names), 9) + 0.05 * max(map(len, names))
    figure = Figure(figsize=(2 * side + 1.5, side + 0.6), layout="compressed")
    left, right = figure.subplots(1, 2)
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
    right.tick_params(labelleft=False)
    figure.suptitle(title, **_PLAIN)
    return figure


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
