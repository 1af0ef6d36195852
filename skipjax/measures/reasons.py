"""Why a measure is not a finite number."""

import numpy as np

from skipjax._common.wording import some
from skipjax.layers import load
from skipjax.measures.built_in.margins import gamma
from skipjax.measures.catalogue import CATALOGUE
from skipjax.measures.declaration import Measure
from skipjax.measures.needs import lacking
from skipjax.measures.network import Network
from skipjax.measures.weights import Weights

# Above this rho, a layer's units count as parallel.
PARALLEL = 1 - 1e-6
WITHHELD = "withheld, since it depends on layers that are in doubt"


def _layers_where(weights: Weights, holds: np.ndarray) -> list[str]:
    return [weights.inventory.layers[position].name for position in np.flatnonzero(holds)]


def broken_arrays(weights: Weights) -> list[str]:
    """The layers and other trainable arrays that hold NaN or infinite values, now or at the start."""
    sizes = np.asarray(weights.norms.frobenius)
    if weights.init is not None:
        sizes = sizes + np.asarray(weights.move_norms.frobenius)
    others = (entry.name for entry in weights.inventory.skipped if entry.trainable)
    broken_others = [name for name in others if not np.isfinite(load(weights.arrays[name])).all()]
    return _layers_where(weights, ~np.isfinite(sizes)) + broken_others


def _fault_in_weights(measure: Measure, network: Network) -> str | None:
    weights = network.weights
    if broken := broken_arrays(weights):
        return f"there are NaN or infinite values in {some(broken, 3)}"
    # Sound networks have such layers too, so they are blamed only where nothing else is known to go wrong.
    if measure.undefined_because:
        return None
    if zero := _layers_where(weights, np.asarray(weights.norms.frobenius) == 0):
        return f"all weights are zero in {some(zero, 3)}"
    uses_terms = "_term" in measure.name or measure.name.startswith("pb")
    if uses_terms and (parallel := _layers_where(weights, np.diag(network.correlations.R) > PARALLEL)):
        return f"all units are parallel in {some(parallel, 3)}"
    return None


def _divides_by_margin(measure: Measure) -> bool:
    return measure in CATALOGUE.values() and (measure.name.endswith("_margin") or measure.name.startswith("log_spec_"))


def why_not_finite(measure: Measure, network: Network) -> str:
    if lack := lacking("it", measure.needs, network.meets(measure.needs)):
        return lack
    if measure.is_withheld(network):
        return WITHHELD
    if network.weights.variables is not None and (fault := _fault_in_weights(measure, network)):
        return fault
    if _divides_by_margin(measure) and network.once(gamma) <= 0:
        return "a tenth of the examples or more are misclassified, so the margin is not positive"
    return measure.undefined_because or "the network's outputs, or their derivatives, are not finite"
