"""Gaussian posteriors over weights, and how to estimate them from snapshots or from curvature."""

from skipjax.posterior.correlated import CrossLayer, WithinLayer
from skipjax.posterior.covariance import (
    FullCorrelation,
    by_layer,
    check_full,
    log_weight_volume,
    snapshot_correlation,
    to_correlation,
    unit_pairs,
)
from skipjax.posterior.diagnostics import Diagnostics, gaussian_diagnostics
from skipjax.posterior.gaussian import HIGHEST, Diagonal, Isotropic, LowRank, Posterior, Tree, like
from skipjax.posterior.kronecker import Kronecker, KroneckerBlock
from skipjax.posterior.laplace import gauss_newton, kronecker_factors, kronecker_laplace
from skipjax.posterior.snapshots import Moments, Snapshots, check_storage

__all__ = [
    "CrossLayer",
    "Diagnostics",
    "Diagonal",
    "FullCorrelation",
    "Isotropic",
    "Kronecker",
    "KroneckerBlock",
    "LowRank",
    "Moments",
    "Posterior",
    "Snapshots",
    "WithinLayer",
    "gauss_newton",
    "gaussian_diagnostics",
    "kronecker_factors",
    "kronecker_laplace",
    "log_weight_volume",
    "snapshot_correlation",
]
# For skipjax's other packages only.
__all__ += ["HIGHEST", "Tree", "by_layer", "check_full", "check_storage", "like", "to_correlation", "unit_pairs"]
