"""What a pytree means: which arrays are layers, in what order and with which axes.

`core` holds the records, `evidence` says what each array is, and `derived` computes weights from their factors. The
modules beside them put these together into an `Inventory`.
"""

from skipjax.layers.core.formulas import ArrayRef
from skipjax.layers.core.layout import NOT_A_LAYER, Layout, match, narrowed
from skipjax.layers.core.pytorch import evaluating
from skipjax.layers.core.readings import Known
from skipjax.layers.core.records import (
    Inventory,
    Layer,
    Skipped,
    arrays_in,
    has_formulas,
    kernel_factors,
    kernel_in,
    known_of,
    position_of,
    settled,
    stack_index,
    stored_factors,
    terms_of,
    trained_in_store,
)
from skipjax.layers.core.trees import by_name
from skipjax.layers.core.values import Statement, Stored, is_a, load, widen
from skipjax.layers.derived.adapters import FACTOR, is_adapter
from skipjax.layers.derived.folding import BATCH_NORM_EPSILON
from skipjax.layers.derived.weights import effective
from skipjax.layers.evidence.dataflow import (
    CONVOLUTION_SCOPE,
    STATE_MARK,
    UPDATE_MARK,
    ScanParts,
    Value,
    called_program,
    constant,
)
from skipjax.layers.evidence.flattening import flatten
from skipjax.layers.evidence.roles import Neighbourhood
from skipjax.layers.evidence.traces import Tracing
from skipjax.layers.evidence.transformers import OUTPUT, PRE_NORMS, WRITERS, family_of
from skipjax.layers.inventory import find_layers, logged, read_layers, stored_layers
from skipjax.layers.matching import counterparts, initial_store
from skipjax.layers.order import listed_by_name
from skipjax.layers.tracing import inventory_of, layers_used, trace, traced, traced_as_stored
from skipjax.layers.uses import ArrayUses, array_uses

__all__ = ["Inventory", "Layer", "Layout", "Skipped", "find_layers", "trace"]
# For skipjax's other packages only.
__all__ += [
    "BATCH_NORM_EPSILON",
    "CONVOLUTION_SCOPE",
    "FACTOR",
    "NOT_A_LAYER",
    "OUTPUT",
    "PRE_NORMS",
    "STATE_MARK",
    "UPDATE_MARK",
    "WRITERS",
    "ArrayRef",
    "ArrayUses",
    "Known",
    "Neighbourhood",
    "ScanParts",
    "Statement",
    "Stored",
    "Tracing",
    "Value",
    "array_uses",
    "arrays_in",
    "by_name",
    "called_program",
    "constant",
    "counterparts",
    "effective",
    "evaluating",
    "family_of",
    "flatten",
    "has_formulas",
    "initial_store",
    "inventory_of",
    "is_a",
    "is_adapter",
    "kernel_factors",
    "kernel_in",
    "known_of",
    "layers_used",
    "listed_by_name",
    "load",
    "logged",
    "match",
    "narrowed",
    "position_of",
    "read_layers",
    "settled",
    "stack_index",
    "stored_factors",
    "stored_layers",
    "terms_of",
    "traced",
    "traced_as_stored",
    "trained_in_store",
    "widen",
]
