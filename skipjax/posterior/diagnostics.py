"""Do the snapshots look Gaussian? Tests on their principal components, with autocorrelation allowed for."""

import inspect
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skipjax.errors import SkipjaxError
from skipjax.posterior.covariance import remove_rolling_mean

FEWEST_THINNED = 20
MOST_THINNED = 5000  # beyond this SciPy's Shapiro-Wilk p-value is not accurate


@dataclass(frozen=True)
class Diagnostics:
    """Summaries over `components` principal components of `snapshots` rows.

    The tests see every `stride`-th row, `thinned` in all; with fewer than 20 they are NaN. A Gaussian chain gives a
    rejection rate near 0.05 and an Anderson-Darling statistic near 0.38.
    """

    snapshots: int
    components: int
    mean_ess: float
    min_ess: float
    stride: int
    thinned: int
    shapiro_rejection_rate: float
    anderson_darling: float


def effective_sample_size(chain: ArrayLike) -> float:
    """n / (1 + 2 sum of autocorrelations), summed over Geyer's initial monotone sequence; at most n."""
    values = np.asarray(chain, dtype=float)
    if values.ndim != 1 or len(values) < 4 or not values.std() > 0:
        raise SkipjaxError("an effective sample size needs a chain that varies; give 4 or more finite values")
    n = len(values)
    covariance = np.fft.irfft(np.abs(np.fft.rfft(values - values.mean(), 2 * n)) ** 2)[: n // 2 * 2]
    pairs = (covariance / covariance[0]).reshape(-1, 2).sum(1)
    return n / max(1.0, float(2 * np.maximum(np.minimum.accumulate(pairs), 0).sum() - 1))


def anderson_darling(sample: np.ndarray) -> float:
    """The statistic A^2 against the normal distribution with the sample's mean and deviation."""
    # From 1.17, SciPy warns unless it is told how to get a p-value. Before that it has no such argument.
    options = {"method": "interpolate"} if "method" in inspect.signature(stats.anderson).parameters else {}
    return float(stats.anderson(sample, **options).statistic)


def principal_scores(rows: np.ndarray, components: int) -> np.ndarray:
    """The rows' coordinates on their leading principal components, leaving out any that is only rounding."""
    rows = rows - rows.mean(0)
    wide = rows.shape[1] > len(rows)
    variances, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    leading = vectors[:, variances > 1e-12 * variances[-1]][:, ::-1][:, :components]
    return leading if wide else rows @ leading


def gaussian_diagnostics(snapshots: ArrayLike, *, window: int | None = None, components: int = 30) -> Diagnostics:
    """Shapiro-Wilk at the 5% level, Anderson-Darling and effective sample size for each leading principal component.

    Both tests assume independent rows, so the chain is thinned by its slowest component's autocorrelation time.

    Args:
        snapshots: an array with a row for each snapshot, such as `Snapshots.values`.
        window: how many snapshots make the rolling mean that is removed first. None removes their overall mean.
        components: how many leading principal components to test.

    Returns:
        The tests' results, summarised over the components.
    """
    rows = remove_rolling_mean(snapshots, window)
    scores = principal_scores(rows, components).T
    if not len(scores):
        raise SkipjaxError("no weight moved between the snapshots; raise the rate at which they are taken")
    sizes = [effective_sample_size(score) for score in scores]
    stride = max(round(len(rows) / min(sizes)), math.ceil(len(rows) / MOST_THINNED))
    thinned = scores[:, ::stride]
    rejected = distance = math.nan
    if thinned.shape[1] >= FEWEST_THINNED:
        rejected = float(np.mean([stats.shapiro(score / score.std()).pvalue < 0.05 for score in thinned]))
        distance = float(np.mean([anderson_darling(score) for score in thinned]))
    return Diagnostics(
        len(rows), len(scores), float(np.mean(sizes)), min(sizes), stride, thinned.shape[1], rejected, distance
    )
