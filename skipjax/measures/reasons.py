"""Why a measure is not a finite number."""

import numpy as np

from skipjax._common.wording import some
from skipjax.layers import load
from skipjax.measures import function
from skipjax.measures.catalogue import CATALOGUE, Measure
from skipjax.measures.network import Network

PARALLEL = 1 - 1e-6
_NO_CLASS = "no class has the three examples that blending takes, or the outputs are not finite"
_NO_SCALE = "no size of noise raises the error by the tolerated amount"
# By a part of the measure's name.
_CAUSES = {
    "path_norm": "the network is not made of ReLUs and linear maps alone, or its paths' sum is out of range",
    "power_law": "no layer has enough singular values to fit a power law",
    "wc_excess": "no layer has two units",
    "pacbayes": _NO_SCALE,
    "sharpness": _NO_SCALE,
    "compressed_bits": "the finest rounding already raises the error, or there are over 50 million weights",
    "shift": "the outputs are not finite",
    "_response": _NO_CLASS,
    "remix": _NO_CLASS,
    "dbi_mixup": "it takes two classes with distinct centres, of three examples or more",
    "naswot": "there are fewer hidden units than examples, or two examples switch them all alike",
    "jacobian": "some example's gradient is constant",
    "synflow": "the flow through the weights is 0 or out of range",
    "path_count": "there are more paths than a float can count",
}


def broken_arrays(network: Network) -> list[str]:
    """The layers and other trainable arrays that hold NaN or infinite values, now or at the start."""
    sizes = np.asarray(network.norms.frobenius) + np.asarray(
        0 if network.init is None else network.move_norms.frobenius
    )
    layers = [
        layer.name
        for layer, is_finite in zip(network.inventory.layers, np.isfinite(sizes), strict=True)
        if not is_finite
    ]
    others = (entry.name for entry in network.inventory.skipped if entry.trainable)
    return layers + [name for name in others if not np.isfinite(load(network.arrays[name])).all()]


def _of_the_weights(measure: Measure, network: Network) -> str | None:
    if broken := broken_arrays(network):
        return f"there are NaN or infinite values in {some(broken, 3)}"
    names = np.array([layer.name for layer in network.inventory.layers])
    if len(zero := names[np.asarray(network.norms.frobenius) == 0]):
        return f"all weights are zero in {some(zero.tolist(), 3)}"
    if ("_term" in measure.name or measure.name.startswith("pb")) and (np.diag(network.R) > PARALLEL).any():
        return f"all units are parallel in {some(names[np.diag(network.R) > PARALLEL].tolist(), 3)}"
    return None


def why_not_finite(measure: Measure, network: Network) -> str:
    if network.variables is not None and (cause := _of_the_weights(measure, network)):
        return cause
    if measure.name not in CATALOGUE:
        return "your function returned that"
    uses_margin = measure.name.endswith("_margin") or measure.name.startswith("log_spec_")
    if uses_margin and network.once(function.margin) <= 0:
        return "a tenth of the examples or more are misclassified, so the margin is not positive"
    causes = (cause for part, cause in _CAUSES.items() if part in measure.name)
    return next(causes, "the network's outputs, or their derivatives, are not finite")
