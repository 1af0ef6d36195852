"""Measures of a network's weights. Importing this loads JAX and NumPy only."""

from skipjax.layers import Layout, find_layers
from skipjax.measures.calling import in_evaluation_mode
from skipjax.measures.catalogue import CALIBRATION, CATALOGUE, PAPERS, Measure
from skipjax.measures.changes import Diff, diff, diff_of, have_same_layers, networks_of
from skipjax.measures.correlation import (
    chance_level,
    comparisons,
    filter_correlations,
    mean_cosines,
    refuse_too_many,
    weight_correlation,
)
from skipjax.measures.function import noise
from skipjax.measures.needs import HELD_OUT, PREDICTING, TRAINING, lacking
from skipjax.measures.network import Labelled, Network, within_terms
from skipjax.measures.papers import Estimate, chance_matrix, correlation_matrix, evaluate, sampled_correlation_matrix
from skipjax.measures.recovery import area_under_curve, evidence_in, reach, skip_evidence, skip_recovery
from skipjax.measures.registry import available, compute, resolve, values_of
from skipjax.measures.spectra import operator_norm, power_law_exponent, spectral_norm
from skipjax.measures.stream import PathShares, path_shares
from skipjax.measures.summary import Summary, affordable, summarise, summary_of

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
# For skipjax's other packages only.
__all__ += [
    "CALIBRATION",
    "CATALOGUE",
    "HELD_OUT",
    "PAPERS",
    "PREDICTING",
    "TRAINING",
    "Labelled",
    "Network",
    "affordable",
    "area_under_curve",
    "comparisons",
    "diff_of",
    "evidence_in",
    "have_same_layers",
    "in_evaluation_mode",
    "lacking",
    "mean_cosines",
    "networks_of",
    "noise",
    "reach",
    "refuse_too_many",
    "resolve",
    "summary_of",
    "values_of",
    "within_terms",
]
