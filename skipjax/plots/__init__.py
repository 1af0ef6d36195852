"""Figures of a network's weights. Each function returns a matplotlib `Figure`, and leaves pyplot's state alone."""

from skipjax.plots.bars import layers, moves
from skipjax.plots.heatmaps import filter_figure, filter_maps, filters
from skipjax.plots.matrices import correlation, paths
from skipjax.plots.style import COLOURS, literal

__all__ = ["correlation", "filters", "layers", "moves", "paths"]
# For skipjax's other packages only.
__all__ += ["COLOURS", "filter_figure", "filter_maps", "literal"]
