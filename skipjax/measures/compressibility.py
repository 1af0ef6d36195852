"""How few bits a trained network can be rounded to."""

import math

import jax.numpy as jnp
import numpy as np

from skipjax import codec
from skipjax.measures.flatness import mean_error
from skipjax.measures.function import batches_of, function_of
from skipjax.measures.network import Network

ERROR_RISE = 0.01
# Steps, in units of an array's root-mean-square weight: from 1 / 64 to 4, a quarter of an octave apart.
COARSENESS = 2 ** np.arange(-6, 2.1, 0.25)


def rounded(weights: np.ndarray, coarseness: float) -> codec.Quantised:
    """Around 0 or 1, whichever is nearer. The step is larger if it would not otherwise reach the largest weight."""
    centre = int(weights.mean() > 0.5)
    moved = weights.astype(np.float64) - centre
    step = codec.nearest_step(max(coarseness * math.sqrt(np.square(moved).mean()), np.abs(moved).max() / codec.LARGEST))
    return codec.Quantised(centre, step, np.clip(np.rint(moved / step), -codec.LARGEST, codec.LARGEST).astype(np.int8))


def compressed_bits(network: Network) -> float:
    """The codeword's length at the last coarseness before the training error rises by more than 0.01."""
    function, batches = network.once(function_of), network.once(batches_of)
    weights = {name: np.asarray(array) for name, array in sorted(function.weights.items())}
    if not codec.fits([array.shape for array in weights.values()]) or not all(
        np.isfinite(array).all() for array in weights.values()
    ):
        return math.nan
    allowed, kept = mean_error(function, batches) + ERROR_RISE, None
    for coarseness in COARSENESS:
        arrays = {name: rounded(array, coarseness) for name, array in weights.items()}
        decoded = {name: jnp.asarray(array.weights, weights[name].dtype) for name, array in arrays.items()}
        if mean_error(function.at(decoded), batches) > allowed:
            break
        kept = arrays
    return math.nan if kept is None else 8 * len(codec.encode(list(kept.values())))
