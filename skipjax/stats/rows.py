"""Columns of numbers with a row for each network, checked and resampled."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skipjax.errors import SkipjaxError
from skipjax.stats.estimate import Estimate
from skipjax.stats.units import FEWEST, Units

MAX_ROWS = 200_000
TOO_FEW_GROUPS = f"too few groups for an interval: {FEWEST} are needed"
Labels = Sequence[Any] | np.ndarray


def columns_of(*columns: ArrayLike) -> list[np.ndarray]:
    """The columns in float64, checked to be flat and equally long."""
    arrays = [np.asarray(column, dtype=float) for column in columns]
    if any(array.ndim != 1 or array.shape != arrays[0].shape for array in arrays):
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise SkipjaxError(f"the columns have shapes {shapes}; give flat columns with one value per row")
    if len(arrays[0]) > MAX_ROWS:
        raise SkipjaxError(f"{len(arrays[0]):,} rows is over the limit of {MAX_ROWS:,}; average over seeds, or sample")
    return arrays


def label_codes(labels: Labels, rows: int) -> np.ndarray:
    """Labels of any hashable kind as integers, in order of first appearance."""
    if len(labels) != rows:
        raise SkipjaxError(f"there are {len(labels)} labels for {rows} rows; give one label per row")
    seen: dict[Any, int] = {}
    # NaN differs from itself, but missing labels belong together.
    return np.array([seen.setdefault(label if label == label else None, len(seen)) for label in labels], dtype=int)


def units_of(groups: Labels | None, settings: Labels | None, keep: np.ndarray) -> Units:
    """What to resample among the rows that `keep` marks. With no labels, each row stands alone."""
    labels = np.arange(len(keep)) if groups is None else label_codes(groups, len(keep))
    return Units.of(labels[keep], None if settings is None else label_codes(settings, len(keep))[keep])


def complete_rows(
    groups: Labels | None, settings: Labels | None, *columns: ArrayLike
) -> tuple[list[np.ndarray], Units, int]:
    """The rows that are finite throughout, what is independent among them, and how many were dropped."""
    arrays = columns_of(*columns)
    keep = np.logical_and.reduce(np.isfinite(arrays))
    return [array[keep] for array in arrays], units_of(groups, settings, keep), int((~keep).sum())


def why_undefined(gap: np.ndarray, *measures: np.ndarray) -> str:
    if len(gap) < FEWEST:
        return f"too few rows: {len(gap)} of the {FEWEST} needed"
    if any(values.min() == values.max() for values in measures):
        return "constant"
    return "the gap is constant" if gap.min() == gap.max() else ""


def bootstrap_estimate(
    statistic: Callable[[np.ndarray], np.ndarray], rows: int, units: Units, resamples: int, seed: int, reach: float = 1
) -> Estimate:
    """A statistic of counts of the rows, which lies within +-`reach`, with its interval and two-sided p against 0."""
    value = float(statistic(np.ones((rows, 1)))[0])
    if not units.factors:
        return Estimate(rows, value, note=TOO_FEW_GROUPS)
    draws = np.hstack(list(map(statistic, units.counts(resamples, seed))))
    return Estimate(rows, value, *units.interval(value, draws, (-reach, reach)), p=units.p_value(value, draws))


def mean_interval(values: ArrayLike) -> Estimate:
    """The mean of the finite values, with Student's 95% interval.

    Args:
        values: independent numbers, such as one for each seed.

    Returns:
        The mean as `value`, between `low` and `high`. Those are NaN unless two of the values differ.

    Examples:
        >>> found = mean_interval([1.0, 2.0, 3.0])
        >>> round(found.value, 2), round(found.low, 2), round(found.high, 2)
        (2.0, -0.48, 4.48)
    """
    (x,) = columns_of(values)
    x = x[np.isfinite(x)]
    if len(x) < 2:
        return Estimate(len(x), float(x[0]) if len(x) else math.nan, note="too few values for an interval")
    if x.min() == x.max():
        return Estimate(len(x), float(x[0]), note="the values are equal, so their spread is unknown")
    scale = float(np.abs(x).max())
    mean = scale * float(np.mean(x / scale))
    error = scale * float(np.std(x / scale, ddof=1)) / math.sqrt(len(x))
    reach = error * float(stats.t.ppf(0.975, len(x) - 1))
    return Estimate(len(x), mean, mean - reach, mean + reach)
