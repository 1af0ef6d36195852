"""Full correlation matrices of small networks, in float64, and what they say layer by layer."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skipjax.errors import SkipjaxError
from skipjax.layers import Layer
from skipjax.posterior.correlated import matrices
from skipjax.posterior.gaussian import Tree

MAX_FULL = 10_000


class FullCorrelation(NamedTuple):
    """The correlation `matrix` of the weights at the flat positions `kept`. Those in `constant` did not fluctuate."""

    matrix: np.ndarray
    kept: np.ndarray
    constant: np.ndarray


def check_full(weights: int) -> None:
    """Refuse a weights x weights matrix that would not fit."""
    if weights > MAX_FULL:
        raise SkipjaxError(
            f"a full matrix over {weights:,} weights takes {8 * weights**2 / 1e9:,.1f} GB, and the limit is "
            f"{MAX_FULL:,} weights; use a smaller network, or streaming or Kronecker summaries"
        )


def remove_rolling_mean(snapshots: ArrayLike, window: int | None) -> np.ndarray:
    """Each row less the mean of the `window` rows around it, which leaves window - 1 fewer; None removes one mean."""
    rows = np.asarray(snapshots, dtype=float)
    if rows.ndim != 2 or len(rows) < (window or 1) + 2 or (window is not None and window < 2):
        raise SkipjaxError(
            f"snapshots of shape {rows.shape} do not fit a window of {window}; "
            "give one snapshot a row, a window of at least 2, and at least 2 more snapshots than that"
        )
    if not np.isfinite(rows).all():
        raise SkipjaxError("the snapshots are not finite, so the run diverged; lower its rate")
    rows = rows - rows[0]
    if window is None:
        return rows - rows.mean(0)
    sums = np.cumsum(np.pad(rows, ((1, 0), (0, 0))), axis=0)
    return rows[window // 2 :][: len(rows) - window + 1] - (sums[window:] - sums[:-window]) / window


def to_correlation(covariance: np.ndarray) -> np.ndarray:
    std = np.sqrt(np.diag(covariance))
    return covariance / std[:, None] / std[None, :]


def snapshot_correlation(snapshots: ArrayLike, window: int | None = 100) -> FullCorrelation:
    """The correlation of the snapshots once their rolling mean is removed.

    A weight is constant if what is left of it is within one rounding step of its stored value.

    Args:
        snapshots: an array with a row for each snapshot, such as `Snapshots.values`.
        window: how many snapshots make the rolling mean that is removed first. None removes their overall mean.

    Returns:
        The correlation of every pair of weights that moved, and the positions of those that did not.
    """
    stored = np.asarray(snapshots)
    check_full(stored.shape[-1])
    rows = remove_rolling_mean(stored, window)
    moving = rows.std(0) > np.spacing(np.abs(stored).max(0))
    if not moving.any():
        raise SkipjaxError("no weight moved between the snapshots; raise the rate at which they are taken")
    matrix = to_correlation(np.atleast_2d(np.cov(rows[:, moving], rowvar=False)))
    return FullCorrelation(matrix, np.flatnonzero(moving), np.flatnonzero(~moving))


def log_weight_volume(covariance: ArrayLike) -> float:
    """log(det S / prod diag S): how far the weights' moving together shrinks their spread.

    Args:
        covariance: S, a covariance or correlation matrix of weights.

    Returns:
        At most 0. It is -inf if S is singular, as it is from too few snapshots.
    """
    matrix = np.asarray(covariance, dtype=float)
    if matrix.ndim != 2 or len(matrix) != len(matrix.T) or not (np.diag(matrix) > 0).all():
        raise SkipjaxError("a weight volume needs a square covariance with a positive diagonal; drop constant weights")
    eigenvalues = np.linalg.eigvalsh(to_correlation(matrix))
    noise = len(matrix) * np.finfo(float).eps * eigenvalues.max(initial=1)
    if (eigenvalues < -noise).any():
        return np.nan
    return float(np.log(eigenvalues).sum()) if (eigenvalues > noise).all() else -np.inf


def flat_positions(params: Tree) -> Tree:
    """`params` with each weight replaced by its place in a snapshot."""
    leaves, structure = jax.tree.flatten(params)
    ends = np.cumsum([np.size(leaf) for leaf in leaves])
    return jax.tree.unflatten(
        structure,
        [np.arange(end - np.size(leaf), end).reshape(np.shape(leaf)) for leaf, end in zip(leaves, ends, strict=True)],
    )


class CorrelationsByLayer(NamedTuple):
    """A full correlation matrix seen through the structure of C, whose pairs are weights that read the same input.

    `signed` and `absolute` are L x L means over those pairs, NaN where there is none. `explained` is the share of the
    kernels' squared off-diagonal correlation that the best C accounts for. `log_volumes` has one value per kernel.
    """

    signed: np.ndarray
    absolute: np.ndarray
    explained: float
    log_volumes: list[float]


def by_layer(full: FullCorrelation, params: Tree, layers: Sequence[Layer]) -> CorrelationsByLayer:
    """Summarise a full matrix in the terms that R uses."""
    rows, reads = [], []
    for positions in matrices(layers, flat_positions(params)):
        moving = np.isin(positions, full.kept)
        rows.append(np.searchsorted(full.kept, np.asarray(positions)[moving]))
        reads.append(np.nonzero(moving)[0])
    signed, absolute = np.full((2, len(layers), len(layers)), np.nan)
    fitted = squares = 0.0
    for first, second in np.ndindex(signed.shape):
        block = full.matrix[np.ix_(rows[first], rows[second])]
        distinct = np.not_equal.outer(rows[first], rows[second])
        pairs = block[distinct & np.equal.outer(reads[first], reads[second])]
        squares += np.sum(block[distinct] ** 2)
        if len(pairs):
            signed[first, second], absolute[first, second] = pairs.mean(), np.abs(pairs).mean()
            fitted += len(pairs) * pairs.mean() ** 2
    volumes = [log_weight_volume(full.matrix[np.ix_(own, own)]) for own in rows]
    return CorrelationsByLayer(signed, absolute, float(fitted / squares) if squares else np.nan, volumes)


def unit_pairs(full: FullCorrelation, params: Tree, layers: Sequence[Layer]) -> float:
    """Kendall's tau, over pairs of units in a layer, between their cosine and their weights' mean correlation.

    It is averaged over the layers. This is the finest form of the idea that cosines stand in for correlations.
    """
    row = np.full(len(full.kept) + len(full.constant), -1)
    row[full.kept] = np.arange(len(full.kept))
    taus = []
    for kernel, positions in zip(matrices(layers, params), matrices(layers, flat_positions(params)), strict=True):
        first, second = np.triu_indices(kernel.shape[1], 1)
        a, b = row[positions[:, first]], row[positions[:, second]]
        moved = (a >= 0) & (b >= 0)
        weights = np.asarray(kernel, float)
        usable = moved.any(0)
        unit = weights / np.maximum(np.linalg.norm(weights, axis=0), np.finfo(float).tiny)
        if usable.sum() > 2:
            correlation = (full.matrix[a, b] * moved).sum(0)[usable] / moved.sum(0)[usable]
            taus.append(stats.kendalltau((unit.T @ unit)[first, second][usable], correlation).statistic)
    return float(np.mean(taus)) if taus else np.nan
