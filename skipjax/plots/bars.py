"""Figures with a bar for each layer."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from skipjax.measures import Diff, Summary
from skipjax.plots.style import COLOURS, NO_MATH, labelled_places


def _bar_figure(names: Sequence[str], columns: Mapping[str, Sequence[float]], stacked: bool) -> Figure:
    """A panel for each column, with a bar for each layer, from the first at the top."""
    shown = labelled_places(len(names))
    down, across = (len(columns), 1) if stacked else (1, len(columns))
    size = (1 + 0.06 * max(map(len, names)) + 2.4 * across, down * (1.2 + 0.14 * len(shown)))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, (label, values) in zip(panels, columns.items(), strict=True):
        axes.barh(range(len(names)), np.where(np.isfinite(values), values, 0), color=COLOURS[0])
        axes.set_xlabel(label, fontsize=9)
        axes.tick_params(labelsize=8)
        axes.set_yticks(shown, [names[place] for place in shown], **NO_MATH)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    return figure


def layers(summary: Summary, *, stacked: bool = False) -> Figure:
    """Each layer's correlation over its chance level, its spectral norm and its stable rank.

    Args:
        summary: from `skipjax.measures.summarise`.
        stacked: put the panels one above another, for a narrow page.

    Returns:
        A matplotlib figure.

    Examples:
        >>> import numpy as np
        >>> from skipjax.measures import summarise
        >>> figure = layers(summarise({"head": {"kernel": np.eye(4)}}))
        >>> [axes.get_xlabel() for axes in figure.axes]
        ['correlation / chance', 'spectral norm', 'stable rank']
    """
    table = summary.table()[["rho", "chance", "spectral", "stable_rank"]].astype(float)
    columns = {
        "correlation / chance": table.rho / table.chance,
        "spectral norm": table.spectral,
        "stable rank": table.stable_rank,
    }
    return _bar_figure(list(table.index), columns, stacked)


def moves(diff: Diff, *, stacked: bool = False) -> Figure:
    """Each shared layer's relative move, and the change in its correlation.

    Args:
        diff: from `skipjax.measures.diff`.
        stacked: put the panels one above another, for a narrow page.

    Returns:
        A matplotlib figure.
    """
    table = diff.table().astype(float)
    columns = {
        "|after - before| / |before|": table.relative_move,
        "change in correlation": table.rho_after - table.rho_before,
    }
    return _bar_figure(list(table.index), columns, stacked)
