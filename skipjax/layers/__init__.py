"""The one adapter that decides what a pytree means: which arrays are layers, in what order and with which axes."""

from skipjax.layers.adapters import FACTOR, is_adapter
from skipjax.layers.dataflow import CONVOLUTION_SCOPE
from skipjax.layers.folding import BATCH_NORM_EPSILON
from skipjax.layers.formulas import Source
from skipjax.layers.inventory import effective, find_layers, listed_by_name, logged, read_layers, stored_layers
from skipjax.layers.layout import NOT_A_LAYER, Layout, match, narrowed
from skipjax.layers.leaves import by_name, flatten
from skipjax.layers.matching import counterparts, initial_store
from skipjax.layers.pytorch import evaluating
from skipjax.layers.records import (
    Inventory,
    Layer,
    Skipped,
    arrays_in,
    has_formulas,
    kernel_factors,
    kernel_in,
    position_of,
    terms_of,
    trained_in_store,
)
from skipjax.layers.roles import Family
from skipjax.layers.tracing import trace, traced
from skipjax.layers.transformers import OUTPUT, PRE_NORMS, WRITERS, family_of
from skipjax.layers.values import Statement, Stored, is_a, load, widen

__all__ = ["Inventory", "Layer", "Layout", "Skipped", "find_layers", "trace"]
# For skipjax's other packages only.
__all__ += [
    "BATCH_NORM_EPSILON",
    "CONVOLUTION_SCOPE",
    "FACTOR",
    "NOT_A_LAYER",
    "OUTPUT",
    "PRE_NORMS",
    "WRITERS",
    "Family",
    "Source",
    "Statement",
    "Stored",
    "arrays_in",
    "by_name",
    "counterparts",
    "effective",
    "evaluating",
    "family_of",
    "flatten",
    "has_formulas",
    "initial_store",
    "is_a",
    "is_adapter",
    "kernel_factors",
    "kernel_in",
    "listed_by_name",
    "load",
    "logged",
    "match",
    "narrowed",
    "position_of",
    "read_layers",
    "stored_layers",
    "terms_of",
    "traced",
    "trained_in_store",
    "widen",
]
