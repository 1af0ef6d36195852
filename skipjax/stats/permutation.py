"""The permutation test of distance correlation."""

import numpy as np

from skipjax.stats.resampling import codes, rescale

EXACT_ROWS = 128
BINS = 64


def _centred_distances(levels: np.ndarray, mass: np.ndarray) -> np.ndarray:
    distances = np.abs(np.subtract.outer(levels, levels))
    means = distances @ mass / mass.sum()
    return distances - means[:, None] - means[None, :] + means @ mass / mass.sum()


def _binned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's quantile bin, and the centred distances between the bins' means."""
    bins = codes(values)
    if bins.max() >= BINS:
        bins = codes(np.searchsorted(np.sort(values), values) * BINS // len(values))
    mass = np.bincount(bins)
    return bins, _centred_distances(np.bincount(bins, values) / mass, mass)


def dcor_p_value(x: np.ndarray, y: np.ndarray, resamples: int, seed: int) -> float:
    """(1 + shuffles whose distance covariance is at least the data's) / (1 + shuffles).

    Above 128 rows the statistic is that of the values averaged within 64 quantile bins, so that a shuffle takes O(n)
    and not O(n^2). A permutation test keeps its level with any statistic.
    """
    x, y = rescale(x), rescale(y)
    rows = len(x)
    rng = np.random.default_rng(seed)
    if rows <= EXACT_ROWS:
        a, b = _centred_distances(x, np.ones(rows)), _centred_distances(y, np.ones(rows))

        def covariance(order: np.ndarray) -> float:
            return np.vdot(a, b.take(order, 0).take(order, 1))
    else:
        (x_bins, a), (y_bins, b) = _binned(x), _binned(y)
        offsets = x_bins * len(b)

        def covariance(order: np.ndarray) -> float:
            table = np.bincount(offsets + y_bins[order], minlength=len(a) * len(b)).reshape(len(a), -1).astype(float)
            return np.vdot(a @ table, table @ b)

    # Shuffles that tie with the data in exact arithmetic must count, whichever way they round.
    observed = covariance(np.arange(rows)) - 1e-12 * np.abs(a).max() * np.abs(b).max()
    observed -= 1e-12 * abs(observed)
    return float(1 + sum(covariance(rng.permutation(rows)) >= observed for _ in range(resamples))) / (1 + resamples)
