"""Rank statistics: how well a measure predicts the generalisation gap. NumPy and SciPy only."""

from skipjax.stats.association import Association, Estimate, associate, mean_interval, paired_difference, split_half
from skipjax.stats.conditional import Conditional, Design

__all__ = [
    "Association",
    "Conditional",
    "Design",
    "Estimate",
    "associate",
    "mean_interval",
    "paired_difference",
    "split_half",
]
