"""How much less one column varies than another."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from skipjax.stats.estimate import Estimate
from skipjax.stats.rows import Labels, bootstrap_estimate, complete_rows, why_undefined


def spread_ratio(
    a: ArrayLike, b: ArrayLike, *, groups: Labels | None = None, settings: Labels | None = None
) -> Estimate:
    """std(a) / std(b), with a bootstrap interval of its logarithm. `groups` and `settings` are as in `associate`."""
    (first, second), units, _ = complete_rows(groups, settings, a, b)
    if note := why_undefined(second, first):
        return Estimate(len(first), note=note)

    def variance(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        weights = counts / counts.sum(0)
        return (weights * np.square(values[:, None] - values @ weights)).sum(0)

    @np.errstate(divide="ignore", invalid="ignore")
    def log_ratio(counts: np.ndarray) -> np.ndarray:
        return np.log(variance(first, counts) / variance(second, counts)) / 2

    found = bootstrap_estimate(log_ratio, len(first), units, resamples=1000, seed=0, reach=math.inf)
    value, low, high = np.exp([found.value, found.low, found.high]).tolist()
    return dataclasses.replace(found, value=value, low=low, high=high)
