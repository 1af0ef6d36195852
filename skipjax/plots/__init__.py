"""Figures of a network. Each function returns a matplotlib `Figure`, and leaves pyplot's state alone."""

from skipjax.plots.bars import layers, moves
from skipjax.plots.heatmaps import filter_figure, filter_maps, filters
from skipjax.plots.matrices import correlation, paths
from skipjax.plots.scales import scale_to_most, scale_to_most_curves
from skipjax.plots.signals import SignalLine, cuts, signal, signal_figure
from skipjax.plots.style import COLOURS, literal, shortened

__all__ = ["correlation", "cuts", "filters", "layers", "moves", "paths", "signal"]
# For skipjax's other packages only.
__all__ += [
    "COLOURS",
    "SignalLine",
    "filter_figure",
    "filter_maps",
    "literal",
    "scale_to_most",
    "scale_to_most_curves",
    "shortened",
    "signal_figure",
]
