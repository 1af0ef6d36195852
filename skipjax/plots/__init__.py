"""Figures of a network's weights. Each function returns a matplotlib `Figure`, and leaves pyplot's state alone."""

from typing import Any

from matplotlib.figure import Figure

from skipjax.layers import Inventory, Layout
from skipjax.measures import Diff, Network, PathShares, Summary
from skipjax.plots import weights
from skipjax.plots.style import COLOURS, literal
from skipjax.plots.weights import filter_figure, filter_maps

__all__ = ["correlation", "filters", "layers", "moves", "paths"]
# For skipjax's other packages only.
__all__ += ["COLOURS", "filter_figure", "filter_maps", "literal"]


def correlation(summary: Summary, *, title: str = "") -> Figure:
    """R and its ratio to chance. If the layers come from a trace, the true graph stands beside them.

    Args:
        summary: from `skipjax.measures.summarise`.
        title: goes above the figure.

    Returns:
        A matplotlib figure.
    """
    return weights.summary_correlation_figure(summary, title=title)


def layers(summary: Summary) -> Figure:
    """Each layer's correlation over its chance level, its spectral norm and its stable rank.

    Args:
        summary: from `skipjax.measures.summarise`.

    Returns:
        A matplotlib figure.

    Examples:
        >>> import numpy as np
        >>> from skipjax.measures import summarise
        >>> figure = layers(summarise({"head": {"kernel": np.eye(4)}}))
        >>> [axes.get_xlabel() for axes in figure.axes]
        ['correlation / chance', 'spectral norm', 'stable rank']
    """
    return weights.layers_figure(summary)


def filters(variables: Any, *, layout: Layout | Inventory | None = None) -> Figure:
    """Each filter's correlation with the rest of its layer: for the convolutions or, if there are none, every layer.

    Args:
        variables: any pytree of weights, or an NNX or PyTorch module.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        A matplotlib figure.
    """
    return weights.filter_figure({"": weights.filter_maps(Network(variables, layout=layout).warned())})


def moves(diff: Diff) -> Figure:
    """Each shared layer's relative move, and the change in its correlation.

    Args:
        diff: from `skipjax.measures.diff`.

    Returns:
        A matplotlib figure.
    """
    return weights.moves_figure(diff)


def paths(shares: PathShares) -> Figure:
    """How much of what each sublayer of a transformer reads comes from each earlier one.

    Args:
        shares: from `skipjax.measures.path_shares`.

    Returns:
        A matplotlib figure.
    """
    return weights.path_figure(shares)
