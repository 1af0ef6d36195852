"""Measures of a network's weights. Importing this loads JAX and NumPy only."""

from skipjax.layers import Layout, find_layers
from skipjax.measures.catalogue import Measure
from skipjax.measures.changes import Diff, diff
from skipjax.measures.correlation import chance_level, filter_correlations, weight_correlation
from skipjax.measures.papers import Estimate, chance_matrix, correlation_matrix, evaluate, sampled_correlation_matrix
from skipjax.measures.recovery import skip_evidence, skip_recovery
from skipjax.measures.registry import available, compute
from skipjax.measures.spectra import operator_norm, power_law_exponent, spectral_norm
from skipjax.measures.stream import PathShares, path_shares
from skipjax.measures.summary import Summary, summarise

__all__ = [
    "Diff",
    "Estimate",
    "Layout",
    "Measure",
    "PathShares",
    "Summary",
    "available",
    "chance_level",
    "chance_matrix",
    "compute",
    "correlation_matrix",
    "diff",
    "evaluate",
    "filter_correlations",
    "find_layers",
    "operator_norm",
    "path_shares",
    "power_law_exponent",
    "sampled_correlation_matrix",
    "skip_evidence",
    "skip_recovery",
    "spectral_norm",
    "summarise",
    "weight_correlation",
]
