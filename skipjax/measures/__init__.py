"""Measures of a network's weights. Importing this loads JAX and NumPy only."""

from skipjax.layers import Layout, find_layers
from skipjax.measures.calling import ForeignCaller, call_module, in_evaluation_mode, is_module
from skipjax.measures.catalogue import CALIBRATION, CATALOGUE, PAPERS, available
from skipjax.measures.changes import Diff, diff, have_same_layers
from skipjax.measures.computing import compute, resolve, values_of
from skipjax.measures.correlation import (
    PAIRINGS,
    chance_level,
    comparisons,
    filter_correlations,
    mean_cosines,
    pairings_of,
    weight_correlation,
)
from skipjax.measures.data import LabelledSplits, MeasureData, as_pairs, checked_targets
from skipjax.measures.declaration import Measure
from skipjax.measures.function import Model
from skipjax.measures.needs import HELD_OUT, PREDICTING, TRAINING, lacking, met_by_inputs, met_by_task
from skipjax.measures.network import Cohort, Network
from skipjax.measures.options import MeasureOptions
from skipjax.measures.randomness import noise
from skipjax.measures.reasons import WITHHELD
from skipjax.measures.recovery import area_under_curve, evidence_in, reach, skip_evidence, skip_recovery
from skipjax.measures.spectra import operator_norm, power_law_exponent, spectral_norm
from skipjax.measures.stream import PathShares, path_shares
from skipjax.measures.summary import NOTABLE_SHRINKAGE, SHRUNK_MEASURES, Summary, check_weights, summarise
from skipjax.measures.terms import within_terms
from skipjax.measures.traceable import (
    SampledMatrix,
    chance_matrix,
    correlation_matrix,
    evaluate,
    sampled_correlation_matrix,
)
from skipjax.measures.weights import Weights

__all__ = [
    "Diff",
    "Layout",
    "Measure",
    "PathShares",
    "SampledMatrix",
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
    "NOTABLE_SHRINKAGE",
    "PAIRINGS",
    "PAPERS",
    "PREDICTING",
    "SHRUNK_MEASURES",
    "TRAINING",
    "WITHHELD",
    "Cohort",
    "ForeignCaller",
    "LabelledSplits",
    "MeasureData",
    "MeasureOptions",
    "Model",
    "Network",
    "Weights",
    "area_under_curve",
    "as_pairs",
    "call_module",
    "check_weights",
    "checked_targets",
    "comparisons",
    "evidence_in",
    "have_same_layers",
    "in_evaluation_mode",
    "is_module",
    "lacking",
    "mean_cosines",
    "met_by_inputs",
    "met_by_task",
    "noise",
    "pairings_of",
    "reach",
    "resolve",
    "values_of",
    "within_terms",
]
