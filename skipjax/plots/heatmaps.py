"""Figures with a cell for each filter of each layer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from skipjax.layers import Inventory, Known, Layout, known_of, settled
from skipjax.measures import Weights, filter_correlations
from skipjax.plots.style import NO_MATH

_MOST_PANELS = 60


def filter_maps(variables: Any, layout: Layout | Inventory | None) -> dict[str, ArrayLike]:
    """The convolutions' `filter_correlations` or, if there are none, every layer's. None is of a layer in doubt."""
    weights = Weights(variables, layout=layout)
    weights.log_doubts()
    layers = {place: layer for place, layer in enumerate(weights.inventory.layers) if known_of(layer) == Known.ALL}
    if not layers:
        settled(weights.inventory)
    drawn = [place for place, layer in layers.items() if layer.taps > 1] or layers
    return {layers[place].name: filter_correlations(weights.kernel(place)) for place in drawn}


def _draw_layer(axes: Axes, name: str, filters: np.ndarray, norm: Normalize) -> AxesImage:
    label = name if len(name) <= 32 else f"...{name[-29:]}"
    axes.set_title(f"{label}\nrho {filters.mean():.3f}", fontsize=8, **NO_MATH)
    axes.tick_params(labelsize=7)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True) if len(filters) > 1 else NullLocator())
    return axes.imshow(
        filters, norm=norm, cmap="magma", aspect="auto", interpolation="auto", interpolation_stage="data"
    )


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
        part.suptitle(title + shown, **NO_MATH)
        panels = [part.add_subplot(count, columns, place + 1) for place in range(len(names))]
        for place, (axes, name) in enumerate(zip(panels, names, strict=True)):
            filters = maps[title][name]
            image = _draw_layer(axes, name, filters, norm)
            axes.set_xlabel("unit" if place + columns >= len(names) else "", fontsize=8)
            axes.set_ylabel("input channel" if place % columns == 0 and len(filters) > 1 else "", fontsize=8)
        part.colorbar(image, ax=panels, extend="both", label="mean |cos|", aspect=15 * count)
    return figure


def filters(variables: Any, *, layout: Layout | Inventory | None = None) -> Figure:
    """Each filter's correlation with the rest of its layer: for the convolutions or, if there are none, every layer.

    Args:
        variables: any pytree of weights, or an NNX or PyTorch module.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        A matplotlib figure.
    """
    return filter_figure({"": filter_maps(variables, layout)})
