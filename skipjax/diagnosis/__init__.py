"""Why a network trains badly, and which of its skips and blocks it needs."""

from skipjax.diagnosis.causes import Cause, cause_of_run, fault_in
from skipjax.diagnosis.cuts import Cut, Sample, Spare
from skipjax.diagnosis.diagnosing import (
    FEWEST_EXAMPLES,
    KINDS,
    Diagnosis,
    LayerSignal,
    StateSignal,
    diagnose,
    examine,
    layer_signals,
    state_signals,
)
from skipjax.diagnosis.jax_network import JaxNetwork, JaxProgram, JaxPrograms
from skipjax.diagnosis.language import diagnose_language_model
from skipjax.diagnosis.network import ExampleBatch
from skipjax.diagnosis.signal import Outline, Signal, signal_of

__all__ = ["Cause", "Cut", "Diagnosis", "LayerSignal", "Spare", "StateSignal", "diagnose", "diagnose_language_model"]
# For skipjax's other packages only.
__all__ += [
    "FEWEST_EXAMPLES",
    "KINDS",
    "ExampleBatch",
    "JaxNetwork",
    "JaxProgram",
    "JaxPrograms",
    "Outline",
    "Sample",
    "Signal",
    "cause_of_run",
    "examine",
    "fault_in",
    "layer_signals",
    "signal_of",
    "state_signals",
]
