"""How the training loss curves around the trained weights."""

from typing import Any

import jax
import numpy as np

from skipjax.measures.declaration import measure
from skipjax.measures.function import Arrays, Function
from skipjax.measures.network import Network, example_count, training_batches
from skipjax.measures.passes import by_example
from skipjax.measures.randomness import Purpose, keys, noise

HESSIAN_PROBES = 32


@jax.jit
def _radial_slopes(function: Function, x: Any, y: jax.Array) -> jax.Array:
    """<w, grad loss> for each example."""
    return jax.jvp(lambda weights: function.at(weights).losses(x, y), (function.weights,), (function.weights,))[1]


@measure("how much the examples' losses change when all weights grow in proportion", "batches", "jax")
def fisher_rao(network: Network) -> float:
    """sqrt(w^T F w) = sqrt(mean over examples of <w, grad loss>^2), with F the empirical Fisher matrix."""
    slopes = by_example(_radial_slopes, network.model.function, training_batches(network))
    return float(np.sqrt(np.square(slopes).mean()))


@jax.jit
def _curvature(function: Function, x: Any, y: jax.Array, key: jax.Array) -> jax.Array:
    """v^T H v for a random sign vector v, and the Hessian H of the batch's summed loss."""
    probe = noise(key, function.weights, jax.random.rademacher)

    def slope(weights: Arrays) -> jax.Array:
        return jax.jvp(lambda point: function.at(point).losses(x, y).sum(), (weights,), (probe,))[1]

    return jax.jvp(slope, (function.weights,), (probe,))[1]


@measure("how sharply the training loss curves, summed over the weights", "batches", "jax", slow=True)
def hessian_trace(network: Network) -> float:
    """The trace of the mean loss's Hessian: the mean of v^T H v over 32 random sign vectors v for each batch."""
    function, batches = network.model.function, training_batches(network)
    stream = keys(network.options.seed, Purpose.HESSIAN_PROBES, HESSIAN_PROBES * len(batches))
    totals = [_curvature(function, x, y, next(stream)) for x, y in batches for _ in range(HESSIAN_PROBES)]
    return float(np.sum(totals, dtype=np.float64) / HESSIAN_PROBES / example_count(network))
