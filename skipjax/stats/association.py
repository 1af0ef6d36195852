"""How well a measure predicts the gap: correlations, p-values and 95% intervals."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skipjax.errors import SkipjaxError
from skipjax.stats.estimate import Estimate
from skipjax.stats.permutation import dcor_p_value
from skipjax.stats.resampling import Pairs
from skipjax.stats.rows import (
    TOO_FEW_GROUPS,
    Labels,
    bootstrap_estimate,
    complete_rows,
    units_of,
    why_undefined,
)
from skipjax.stats.units import FEWEST, Units

MAX_SPLITS = 64
_LEVEL = 0.05


@dataclass(frozen=True)
class Association:
    """A measure against the gap. Undefined numbers are NaN, and `note` says why.

    `n` rows were used, `dropped` had a value that is missing or infinite, and `ties` share their value with another.
    """

    n: int
    dropped: int
    ties: int
    kendall: float = math.nan
    kendall_p: float = math.nan
    kendall_low: float = math.nan
    kendall_high: float = math.nan
    spearman: float = math.nan
    spearman_p: float = math.nan
    spearman_low: float = math.nan
    spearman_high: float = math.nan
    dcor: float = math.nan
    dcor_p: float = math.nan
    dcor_low: float = math.nan
    dcor_high: float = math.nan
    note: str = ""


def is_clear(found: Association, sign: int, tried: int) -> bool:
    """Whether a measure rises (+1) or falls (-1) with the gap, by a test corrected for the number of measures tried."""
    one_sided = sign * found.kendall_low > 0 and sign * found.kendall_high > 0
    return one_sided and found.kendall_p * tried < _LEVEL


def _check_resamples(resamples: int) -> None:
    if not 1 <= resamples <= 1_000_000:
        raise SkipjaxError(f"resamples is {resamples}; choose from 1 to 1,000,000")


def _tested(value: float, draws: np.ndarray, units: Units, exact: float | None) -> tuple[float, float, float]:
    """A correlation's interval and p-value, which agree on whether it may be 0: the more doubting one decides.

    Independent rows have an `exact` p-value. None is below 2 / g!, the chance that g groups fall in order by luck.
    """
    low, high = units.interval(value, draws)
    p = units.p_value(value, draws) if exact is None or (low <= 0 <= high and exact < _LEVEL) else exact
    p = max(p, _LEVEL * (low <= 0 <= high), 0 if units.crossed else 2 * math.exp(-math.lgamma(units.freedom + 2)))
    return (low, high, p) if p < _LEVEL else (min(low, 0.0), max(high, 0.0), p)


def associate(
    values: ArrayLike,
    gap: ArrayLike,
    *,
    groups: Labels | None = None,
    settings: Labels | None = None,
    seed: int = 0,
    resamples: int = 1000,
) -> Association:
    """How well a measure orders networks by their gap: Kendall's tau-b, Spearman's rho and distance correlation.

    A correlation's interval excludes 0 exactly if its p-value is below 0.05. With `groups`, one bootstrap gives both,
    and distance correlation's p-value tests the groups' means. With `settings` too, the bootstrap draws both, and
    distance correlation has no interval or test.

    Args:
        values: the measure, with a number for each network.
        gap: each network's gap.
        groups: a label for each row. Rows that share one, such as the seeds of a topology, are resampled together.
        settings: a second label for each row, if each group was tried under several settings, such as rates.
        seed: for the resampling.
        resamples: how many resamples make an interval.

    Returns:
        The three statistics, each with its p-value and 95% interval.

    Examples:
        >>> round(associate([1, 2, 3, 4, 5], gap=[0.1, 0.2, 0.4, 0.3, 0.5]).kendall, 2)
        0.8
    """
    _check_resamples(resamples)
    (x, y), units, dropped = complete_rows(groups, settings, values, gap)
    repeats = np.unique(x, return_counts=True)[1]
    fields: dict[str, Any] = {"n": len(x), "dropped": dropped, "ties": int(repeats[repeats > 1].sum())}
    if note := why_undefined(y, x):
        return Association(**fields, note=note)
    names = ("kendall", "spearman", "dcor")
    pairs = Pairs(x, y)
    fields |= zip(names, pairs.statistics(np.ones((len(x), 1)))[:, 0].tolist(), strict=True)
    if not units.factors:
        return Association(**fields, note=TOO_FEW_GROUPS)
    draws = dict(zip(names, np.hstack(list(map(pairs.statistics, units.counts(resamples, seed)))), strict=True))
    # A group that only repeats one row counts as that row.
    rows = np.unique(np.column_stack([x, y, *units.factors]), axis=0)
    is_ungrouped = not units.crossed and units.freedom + 1 == len(rows)
    for name, test in {"kendall": stats.kendalltau, "spearman": stats.spearmanr}.items():
        exact = float(test(rows[:, 0], rows[:, 1]).pvalue) if is_ungrouped else None
        found = _tested(fields[name], draws[name], units, exact)
        fields |= zip((f"{name}_low", f"{name}_high", f"{name}_p"), found, strict=True)
    if units.crossed:
        return Association(**fields)
    low, fields["dcor_high"] = units.interval(fields["dcor"], draws["dcor"])
    # Distance correlation is biased upward, and more so in a resample, so its percentiles alone could never reach 0.
    fields["dcor_low"] = max(0.0, min(low, 2 * fields["dcor"] - fields["dcor_high"], fields["dcor"]))
    (labels,) = units.factors
    means = [np.bincount(labels, column / np.bincount(labels)[labels]) for column in (x, y)]
    if why_undefined(means[1], means[0]):
        return Association(**fields, note="the groups' means are constant")
    return Association(**fields, dcor_p=dcor_p_value(means[0], means[1], resamples, seed))


def kendall_tau(
    values: ArrayLike, gap: ArrayLike, *, groups: Labels | None = None, settings: Labels | None = None
) -> Estimate:
    """Only the tau-b of `associate` and its interval, in a fraction of the time."""
    (x, y), units, _ = complete_rows(groups, settings, values, gap)
    if note := why_undefined(y, x):
        return Estimate(len(y), note=note)
    return bootstrap_estimate(Pairs(x, y).kendall, len(y), units, resamples=1000, seed=0)


def paired_difference(
    a: ArrayLike,
    b: ArrayLike,
    gap: ArrayLike,
    *,
    groups: Labels | None = None,
    settings: Labels | None = None,
    seed: int = 0,
    resamples: int = 1000,
) -> Estimate:
    """Whether one measure orders the gaps better than another: tau(a, gap) - tau(b, gap), on the rows that have both.

    Args:
        a: one measure, with a number for each network.
        b: the other.
        gap: each network's gap.
        groups: a label for each row. Rows that share one, such as the seeds of a topology, are resampled together.
        settings: a second label for each row, if each group was tried under several settings, such as rates.
        seed: for the resampling.
        resamples: how many resamples make an interval.

    Returns:
        The difference, with a paired bootstrap's 95% interval and two-sided p-value.
    """
    _check_resamples(resamples)
    (first, second, y), units, _ = complete_rows(groups, settings, a, b, gap)
    if note := why_undefined(y, first, second):
        return Estimate(len(y), note=note)
    one, other = Pairs(first, y), Pairs(second, y)
    return bootstrap_estimate(
        lambda counts: one.kendall(counts) - other.kendall(counts), len(y), units, resamples, seed, reach=2
    )


def _halves(seeds: int, seed: int) -> list[np.ndarray]:
    """Masks of one half of the seeds: every split if there are few, else random ones."""
    if math.comb(seeds, seeds // 2) > 2 * MAX_SPLITS:
        rng = np.random.default_rng(seed)
        return [rng.permutation(seeds) < seeds // 2 for _ in range(MAX_SPLITS)]
    masks = [np.isin(np.arange(seeds), half) for half in itertools.combinations(range(seeds), seeds // 2)]
    return [mask for mask in masks if seeds % 2 or mask[0]]


def _finite_mean(values: np.ndarray) -> np.ndarray:
    """The mean of each row's finite values; NaN where it has none."""
    finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.where(finite, values, 0).sum(1) / finite.sum(1)


def split_half(
    gaps: ArrayLike,
    *,
    groups: Labels | None = None,
    settings: Labels | None = None,
    seed: int = 0,
    resamples: int = 1000,
) -> Estimate:
    """Kendall's tau-b between the topologies' mean gaps in two halves of the seeds, averaged over the splits.

    Args:
        gaps: an array of shape (topologies, seeds), with NaN for a run that diverged.
        groups: a label for each row. Rows that share one, such as the seeds of a topology, are resampled together.
        settings: a second label for each row, if each group was tried under several settings, such as rates.
        seed: for the resampling.
        resamples: how many resamples make an interval.

    Returns:
        That tau with its 95% interval. Near 0, the differences between topologies are luck.
    """
    _check_resamples(resamples)
    table = np.asarray(gaps, dtype=float)
    if table.ndim != 2:
        raise SkipjaxError(f"gaps has shape {table.shape}; give one row per topology and one column per seed")
    if table.shape[1] < 2:
        return Estimate(0, note="too few seeds: two halves need at least 2")
    usable = np.isfinite(table).sum(1) >= 2
    table = table[usable]
    units = units_of(groups, settings, usable)
    splits = []
    for half in _halves(table.shape[1], seed):
        x, y = _finite_mean(table[:, half]), _finite_mean(table[:, ~half])
        keep = np.isfinite(x + y)
        if not why_undefined(y[keep], x[keep]):
            splits.append((keep, Pairs(x[keep], y[keep])))
    if not splits:
        return Estimate(len(table), note="too few topologies" if len(table) < FEWEST else "constant")

    def mean_tau(counts: np.ndarray) -> np.ndarray:
        return _finite_mean(np.stack([pairs.kendall(counts[keep]) for keep, pairs in splits], axis=1))

    return replace(bootstrap_estimate(mean_tau, len(table), units, resamples, seed), p=math.nan)
