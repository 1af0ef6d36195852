"""Which of several candidates is best, given each one's score under the same seeds."""

import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skipjax.errors import SkipjaxError, suggest
from skipjax.stats.association import Estimate

MOST_SEEDS = 1000
_RISK = 0.05


@dataclass(frozen=True)
class Choice:
    """What `choose` finds.

    Attributes:
        best: the candidate with the best mean.
        tied: `best`, then every other that may truly be the best. It holds the true best with probability 0.95.
        gain: how much better `best` is than the baseline, with a 95% interval that allows for its having been picked.
        more_seeds: for each rival in `tied`, about how many more seeds would rule it out if its present distance from
            `best` is real. None means over 1,000, or that one seed cannot tell.
        means: each candidate's mean over its finite scores, best first.
        rows: for each candidate, the row of its scores that was best.
    """

    best: Hashable
    tied: list[Hashable]
    gain: Estimate | None
    more_seeds: dict[Hashable, int | None]
    means: dict[Hashable, float]
    rows: dict[Hashable, int]


def _differences(one: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, mean and standard error of one - other for each row, over the seeds where both are finite."""
    paired = one - others
    count = np.isfinite(paired).sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(paired, axis=1) / count
        return count, mean, np.sqrt(np.nansum((paired - mean[:, None]) ** 2, axis=1) / (count - 1) / count)


@functools.lru_cache(maxsize=16)
def _thresholds(rivals: int, seeds: int) -> np.ndarray:
    """The t that rules a candidate out, for each count of seeds from 0 to `MOST_SEEDS` more than there are."""
    return stats.t.isf(_RISK / max(1, rivals), np.arange(-1, seeds + MOST_SEEDS))


def _is_beaten(row: np.ndarray, table: np.ndarray) -> bool:
    count, mean, error = _differences(row, table)
    return bool((mean > _thresholds(len(table) - 1, len(row))[count] * error).any())


def _more_seeds(row: np.ndarray, best: np.ndarray, rivals: int) -> int | None:
    (count,), (mean,), (error,) = _differences(row, best[None])
    totals = count + np.arange(1, MOST_SEEDS + 1)
    enough = mean > _thresholds(rivals, len(row))[totals] * error * np.sqrt(count / totals)
    return int(enough.argmax()) + 1 if enough.any() else None


def gain_over(baselines: np.ndarray, winner: np.ndarray, comparisons: int = 1) -> Estimate:
    """How far the winner's mean lies below the least of the baselines' rows, by paired t intervals.

    Each of `comparisons` intervals gets an equal share of the 5% risk, so that all hold at once.
    """
    count, mean, error = _differences(winner, baselines)
    reach = stats.t.isf(_RISK / 2 / comparisons, count - 1) * error
    note = "" if count.min() > 1 else "too few seeds in which both trained"
    value, low, high = (float(0 - end.max()) for end in (mean, mean + reach, mean - reach))
    return Estimate(int(count.min()), value, low, high, note=note)


def _as_table(scores: Mapping[Hashable, ArrayLike]) -> tuple[list[tuple[Hashable, int]], np.ndarray]:
    try:
        tables = {name: np.atleast_2d(np.asarray(values, float)) for name, values in scores.items()}
        table = np.concatenate(list(tables.values()))
        if table.ndim != 2 or not all(rows.size for rows in tables.values()):
            raise ValueError
    except (ValueError, TypeError):
        raise SkipjaxError("give each candidate one number for each seed, with the same seeds for all") from None
    if not np.isfinite(table).any():
        raise SkipjaxError("no score is finite, so there is nothing to choose; give the scores of runs that trained")
    owners = [(name, row) for name, rows in tables.items() for row in range(len(rows))]
    return owners, np.where(np.isfinite(table), table, math.nan)


def choose(
    scores: Mapping[Hashable, ArrayLike], *, baseline: Hashable | None = None, higher_is_better: bool = False
) -> Choice:
    """Pick the best candidate, and say which others cannot be told from it.

    Of k candidates, i is ruled out if some j beats it in a one-sided paired t test at the level 0.05 / (k - 1):
    mean(x_i - x_j) > t x sd(x_i - x_j) / sqrt(seeds) (Nelson et al. 2001). So the true best stays with probability 0.95
    or more if differences are normal, whatever their variances and correlations.

    Args:
        scores: each candidate's score for each seed, in one order of seeds. A table with a row for each setting, such
            as a learning rate, lets it be judged at its best one. A score that is not finite is a failed run: only the
            rows with the fewest failures can be best or tied.
        baseline: the candidate to report the gain over.
        higher_is_better: true for an accuracy, and false for a loss.

    Returns:
        The best, those tied with it, and its gain over the baseline.

    Examples:
        >>> choose({"a": [1.0, 2.0, 3.0], "b": [1.2, 1.9, 3.1], "c": [2.0, 3.1, 3.9]}).tied
        ['a', 'b']
    """
    owners, table = _as_table(scores)
    if baseline is not None and baseline not in scores:
        raise SkipjaxError(f"the baseline {baseline!r} has no scores; {suggest(str(baseline), map(str, scores))}")
    sign = -1 if higher_is_better else 1
    table = sign * table
    failures = np.isnan(table).sum(axis=1)
    means = _differences(np.zeros(1), -table)[1]
    order = np.lexsort((means, failures))
    first = order[0]
    eligible = order[failures[order] == failures.min()]
    kept = [row for row in eligible if row == first or not _is_beaten(table[row], table[eligible])]
    best = owners[first][0]
    best_rows: dict[Hashable, int] = {}
    for row in order:
        best_rows.setdefault(owners[row][0], row)
    needs: dict[Hashable, list[int | None]] = {}
    for row in kept:
        if owners[row][0] != best:
            needs.setdefault(owners[row][0], []).append(_more_seeds(table[row], table[first], len(eligible) - 1))
    gain = None
    if baseline == best:
        gain = Estimate(table.shape[1], 0.0, 0.0, 0.0)
    elif baseline is not None:
        own = np.array([name == baseline for name, _ in owners])
        usable = own & (failures == failures[own].min())
        gain = gain_over(table[usable], table[first], int(usable.sum() * (~own).sum()))
    return Choice(
        best,
        [best, *needs],
        gain,
        {name: None if None in counts else max(filter(None, counts)) for name, counts in needs.items()},
        {name: float(sign * means[row]) for name, row in best_rows.items()},
        {name: owners[row][1] for name, row in best_rows.items()},
    )
