"""The two kinds of luck in a mean score: which seeds were trained, and which examples were scored.

A *table* has a row for each of k seeds and a column for each of n independent examples. A single column stands for
scores whose examples are unknown.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from skipjax.stats.estimate import Estimate

RISK = 0.05
# Two more examples might have gone the other way. Without them, a few mistakes or none would seem certain.
_UNSEEN_MISTAKES = 2
# Differences below this share of the scores' size are rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Luck:
    """The means of some tables, and the parts of their variance. Each array has an entry for each table.

    `of_seeds` is v, the variance of the rows' means, with `freedom` degrees of freedom. `of_examples` is u, that of
    the columns' means, and `residual` is e, the mean square that both leave. `floor` is added to the variance.
    """

    mean: np.ndarray
    of_seeds: np.ndarray
    of_examples: np.ndarray
    residual: np.ndarray
    seeds: int
    examples: int
    freedom: float
    floor: float

    @classmethod
    def of(cls, tables: np.ndarray, step: float = 0.0) -> Self:
        """`tables` is (..., seeds, examples). `step` is how far one mistake moves a row's mean, or 0."""
        seeds, examples = tables.shape[-2:]
        mean = tables.mean(axis=(-2, -1), keepdims=True)
        rows = tables.mean(axis=-1, keepdims=True) - mean
        columns = tables.mean(axis=-2, keepdims=True) - mean

        def mean_square(deviations: np.ndarray, freedom: int) -> np.ndarray:
            found = np.square(deviations).sum(axis=(-2, -1)) / max(1, freedom)
            return np.where(found > np.square(_ROUNDING * mean[..., 0, 0]), found, 0)

        residual = mean_square(tables - rows - columns - mean, (seeds - 1) * (examples - 1))
        # Rows differ by at least their examples' noise, however close a few seeds happen to fall.
        of_seeds = np.maximum(mean_square(rows, seeds - 1), residual / examples)
        of_examples = mean_square(columns, examples - 1)
        return cls(
            mean[..., 0, 0], of_seeds, of_examples, residual, seeds, examples, seeds - 1, _UNSEEN_MISTAKES * step**2
        )

    @property
    def from_examples(self) -> np.ndarray:
        """The variance that no number of seeds removes: max(0, u - e / k) / n."""
        return np.maximum(0, self.of_examples - self.residual / self.seeds) / self.examples

    @property
    def from_seeds(self) -> np.ndarray:
        """The variance that no number of examples removes: (v - e / n) / k."""
        return (self.of_seeds - self.residual / self.examples) / self.seeds

    def reach(self, risk: float, more_seeds: int = 0) -> np.ndarray:
        """t x sqrt(v / k + max(0, u - e / k) / n): the true mean lies further to one side with probability `risk`.

        t has Satterthwaite's degrees of freedom. This is NaN for one seed, or if nothing varies.
        """
        if self.freedom + more_seeds < 1:
            return np.full(self.mean.shape, math.nan)
        of_seeds = self.of_seeds / (self.seeds + more_seeds)
        of_examples = self.from_examples + self.floor
        variance = of_seeds + of_examples
        doubt = of_seeds**2 / (self.freedom + more_seeds) + of_examples**2 / max(1, self.examples - 1)
        with np.errstate(invalid="ignore"):
            return -special.stdtrit(variance**2 / doubt, risk) * np.sqrt(variance)

    def borrowing(self, variance: float, weight: float, freedom: float) -> Self:
        """With v moved toward `variance`, which counts as `weight` degrees of freedom and adds `freedom`."""
        moved = (self.freedom * self.of_seeds + weight * variance) / (self.freedom + weight)
        return replace(self, of_seeds=np.maximum(moved, self.residual / self.examples), freedom=self.freedom + freedom)


def by_unit(totals: np.ndarray, counts: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A value for each unit of related examples, whose mean is the score, sum(totals) / sum(counts), and varies as it.

    That value is score + (the unit's total - score x the unit's count) / the mean count. `units` are numbers from 0.
    """
    of_units, sizes = np.bincount(units, totals), np.bincount(units, counts)
    score = of_units.sum() / sizes.sum()
    return score + (of_units - score * sizes) / sizes.mean()


def _estimate(seeds: int, value: float, low: float, high: float) -> Estimate:
    note = "too few seeds for an interval" if seeds < 2 else "nothing varies, so the spread is unknown"
    return Estimate(seeds, value, low, high, note=note if math.isnan(low) else "")


def mean_of_table(table: np.ndarray, step: float = 0.0) -> Estimate:
    """A table's mean, with a 95% interval for both kinds of luck. `step` is as in `Luck.of`."""
    luck = Luck.of(table, step)
    mean, reach = float(luck.mean), float(luck.reach(RISK / 2))
    return _estimate(luck.seeds, mean, mean - reach, mean + reach)


def gain_of(differences: Luck, comparisons: int = 1) -> Estimate:
    """The least of the mean `differences`. Each of `comparisons` intervals gets an equal share of the 5% risk."""
    mean, reach = differences.mean, differences.reach(RISK / 2 / comparisons)
    value, low, high = (float(end.min()) for end in (mean, mean - reach, mean + reach))
    return _estimate(differences.seeds, value, low, high)
