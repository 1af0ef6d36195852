"""How few bits a trained network can be rounded to."""

import math

import jax.numpy as jnp
import numpy as np

from skipjax import codec
from skipjax.measures.declaration import measure
from skipjax.measures.network import Network, training_batches
from skipjax.measures.passes import mean_error

ERROR_RISE = 0.01
# Steps, in units of an array's root-mean-square weight: from 1 / 64 to 4, a quarter of an octave apart.
COARSENESS = 2 ** np.arange(-6, 2.1, 0.25)


def _rounded(weights: np.ndarray, coarseness: float) -> codec.Quantised:
    """The weights as multiples of a step from 0 or from 1, whichever is nearer to their mean.

    The step is `coarseness` x their root-mean-square distance from there, or more if the largest weight takes more.
    """
    centre = int(weights.mean() > 0.5)
    moved = weights.astype(np.float64) - centre
    step = codec.nearest_step(max(coarseness * math.sqrt(np.square(moved).mean()), np.abs(moved).max() / codec.LARGEST))
    return codec.Quantised(centre, step, np.clip(np.rint(moved / step), -codec.LARGEST, codec.LARGEST).astype(np.int8))


@measure(
    "the bits needed to store the weights, rounded until the error rises by a point",
    "batches",
    "logits",
    "jax",
    slow=True,
    undefined_because="the finest rounding already raises the error, or there are over 50 million weights",
)
def compressed_bits(network: Network) -> float:
    """The codeword's length at the last coarseness before the training error rises by more than 0.01."""
    function, batches = network.model.function, training_batches(network)
    weights = {name: np.asarray(array) for name, array in sorted(function.weights.items())}
    are_finite = all(np.isfinite(array).all() for array in weights.values())
    if not are_finite or not codec.fits([array.shape for array in weights.values()]):
        return math.nan
    allowed = mean_error(function, batches) + ERROR_RISE
    kept = None
    for coarseness in COARSENESS:
        arrays = {name: _rounded(array, coarseness) for name, array in weights.items()}
        decoded = {name: jnp.asarray(array.weights, weights[name].dtype) for name, array in arrays.items()}
        if mean_error(function.at(decoded), batches) > allowed:
            break
        kept = arrays
    return math.nan if kept is None else 8 * len(codec.encode(list(kept.values())))
