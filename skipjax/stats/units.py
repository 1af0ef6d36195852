"""What is independent in a table, and so what a bootstrap may draw.

Rows that share a topology are alike, and so are rows that share their other settings. Where every topology is tried
under several settings, the two are *crossed*. Both are then drawn, and a row counts as often as the product of its
two draws: the pigeonhole bootstrap of Owen (2007).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from skipjax.stats.resampling import codes, draw_counts

FEWEST = 3


def _levels(labels: np.ndarray) -> int:
    return int(labels.max(initial=-1)) + 1


def _lies_within(inner: np.ndarray, outer: np.ndarray) -> bool:
    return len(np.unique(inner * _levels(outer) + outer)) == _levels(inner)


@dataclass(frozen=True)
class Units:
    """The labellings of the rows that are drawn: two if they are crossed, else one, or none if there are too few."""

    factors: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, groups: np.ndarray, settings: np.ndarray | None = None) -> "Units":
        """A labelling with under three values is held fixed. One that only subdivides the other is drawn with it."""
        factors = [codes(labels) for labels in (groups, settings) if labels is not None]
        factors = [labels for labels in factors if _levels(labels) >= FEWEST]
        if len(factors) == 2:
            for inner, outer in (factors[::-1], factors):
                if _lies_within(inner, outer):
                    return cls((outer,))
        return cls(tuple(factors))

    @property
    def crossed(self) -> bool:
        return len(self.factors) == 2

    @property
    def freedom(self) -> int:
        """Degrees of freedom: one less than the number of values of the smaller labelling."""
        return min(map(_levels, self.factors)) - 1

    def counts(self, resamples: int, seed: int) -> Iterator[np.ndarray]:
        """Chunks of shape (rows, resamples): how often each row was drawn."""
        first = draw_counts(self.factors[0], resamples, seed)
        if not self.crossed:
            return first
        return map(np.multiply, first, draw_counts(self.factors[1], resamples, [seed, 1]))

    def interval(self, value: float, draws: np.ndarray, limits: tuple[float, float] = (-1, 1)) -> tuple[float, float]:
        """The middle 95% of a statistic's resamples, kept within the values that it can take."""
        low, high = np.clip(percentiles(self._widened(value, draws)), *limits)
        return float(low), float(high)

    def p_value(self, value: float, draws: np.ndarray) -> float:
        """Two-sided against 0: the share of resamples on its far side or, if none is, Student's tail."""
        widened = self._widened(value, draws)[np.isfinite(draws)]
        tail = min(np.sum(widened <= 0), np.sum(widened >= 0))
        p = min(1.0, float(2 * (1 + tail) / (1 + len(widened))))
        if tail or len(widened) < 2 or not (spread := np.nanstd(draws)):
            return p
        return min(p, float(2 * stats.t.sf(abs(value) / spread, self.freedom)))

    def _widened(self, value: float, draws: np.ndarray) -> np.ndarray:
        """Crossed designs have few values of one labelling, so their resamples are spread by Student's t over z."""
        if not self.crossed:
            return draws
        return value + (draws - value) * stats.t.ppf(0.975, self.freedom) / stats.norm.ppf(0.975)


def percentiles(draws: np.ndarray) -> tuple[float, float]:
    draws = draws[np.isfinite(draws)]
    low, high = np.percentile(draws, [2.5, 97.5]) if len(draws) else (math.nan, math.nan)
    return float(low), float(high)
