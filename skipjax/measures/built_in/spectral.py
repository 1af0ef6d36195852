"""The measures that take more of each kernel's spectrum than its largest singular value."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.layers import Known
from skipjax.measures.declaration import measure
from skipjax.measures.network import Network
from skipjax.measures.spectra import operator_norm


@measure(
    "the most that the layers together stretch an input, as a log, with convolutions acting on a whole image", "weights"
)
def log_pon(network: Network) -> jax.Array:
    """The sum of the logs of the layers' operator norms. That of a dense layer is its spectral norm."""
    weights = network.weights
    norms = list(np.asarray(weights.norms.spectral))
    for position, layer in enumerate(weights.inventory.layers):
        if layer.taps * layer.groups > 1:
            norms[position] = float(operator_norm(weights.kernel(position), network.options.image_size, layer.groups))
    return jnp.log(np.array(norms)).sum()


@measure(
    "how fast the layers' singular values fall off; lower means a few dominate",
    "weights",
    undefined_because="no layer has enough singular values to fit a power law",
    rests_on=Known.SPECTRA,
)
def power_law_alpha(network: Network) -> float:
    """The mean of `power_law_exponent` over the layers that have one."""
    exponents = network.weights.exponents
    fitted = exponents[~np.isnan(exponents)]
    return float(fitted.mean()) if len(fitted) and np.isfinite(network.weights.norms.frobenius).all() else math.nan
