"""How far the weights can be perturbed before the training error rises by 0.1 (Jiang et al. 2020)."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures.function import (
    Batch,
    Function,
    Weights,
    batches_of,
    errors,
    function_of,
    keys,
    margins,
    noise,
    over_batches,
    positions_of,
)
from skipjax.measures.network import Network
from skipjax.measures.untrained import at_start

ERROR_RISE = 0.1
EPSILON = 1e-3
NOISE_DRAWS = 8
ASCENT_STEPS = 10
SMALLEST, LARGEST, BISECTIONS = 1e-6, 1e2, 12


def mean_error(function: Function, batches: list[Batch]) -> float:
    return float(over_batches(errors, function, batches).mean())


def _largest_scale(network: Network, error_at: Callable[[float], float]) -> float:
    """The scale at which the error has risen by 0.1, by bisection of its logarithm. NaN if none in range does that."""
    function, batches = network.once(function_of), network.once(batches_of)
    if not np.isfinite(over_batches(margins, function, batches)).all():
        return math.nan
    target = mean_error(function, batches) + ERROR_RISE
    low, high = SMALLEST, LARGEST
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if error_at(middle) <= target else (low, middle)
    return math.sqrt(low * high) if low > SMALLEST and high < LARGEST else math.nan


@jax.jit
def _noisy(weights: Weights, key: jax.Array, relative: float, absolute: float) -> Weights:
    draws = noise(key, weights, jax.random.normal)
    return {name: w + draws[name] * jnp.hypot(relative * w, absolute) for name, w in weights.items()}


def _noise_scale(network: Network, by_magnitude: bool) -> float:
    function, batches = network.once(function_of), network.once(batches_of)
    # The same draws serve every scale, so that the bisection follows one curve.
    draws = list(keys(network, 1, NOISE_DRAWS))

    def error_at(sigma: float) -> float:
        spread = (sigma, EPSILON) if by_magnitude else (0.0, sigma)
        return float(
            np.mean([mean_error(function.at(_noisy(function.weights, key, *spread)), batches) for key in draws])
        )

    return _largest_scale(network, error_at)


@jax.jit
def _ascend(function: Function, point: Weights, x: Any, y: jax.Array, relative: float, absolute: float) -> Weights:
    slopes = jax.grad(lambda weights: function.at(weights).losses(x, y).mean())(point)

    def step(centre: jax.Array, now: jax.Array, slope: jax.Array) -> jax.Array:
        radius = relative * jnp.abs(centre) + absolute
        return jnp.clip(now + radius / 4 * jnp.sign(slope), centre - radius, centre + radius)

    return jax.tree.map(step, function.weights, point, slopes)


def _box_radius(network: Network, by_magnitude: bool) -> float:
    function, batches = network.once(function_of), network.once(batches_of)

    def error_at(alpha: float) -> float:
        point = function.weights
        for x, y in itertools.islice(itertools.cycle(batches), ASCENT_STEPS):
            point = _ascend(function, point, x, y, *((alpha, alpha * EPSILON) if by_magnitude else (0.0, alpha)))
        return mean_error(function.at(point), batches)

    return _largest_scale(network, error_at)


sigma = partial(_noise_scale, by_magnitude=False)
sigma_by_magnitude = partial(_noise_scale, by_magnitude=True)
alpha = partial(_box_radius, by_magnitude=False)
alpha_by_magnitude = partial(_box_radius, by_magnitude=True)


def _confidence(network: Network, scale: float) -> float:
    return math.log(network.once(positions_of) / scale) + 10


def _weights(network: Network, initial: bool = False) -> np.ndarray:
    """The stored weights, which are those that the noise is added to, as one vector."""
    weights = network.once(at_start if initial else function_of).weights
    return np.concatenate([np.ravel(weights[name]) for name in sorted(weights)], dtype=np.float64)


def _from_prior(network: Network, from_init: bool) -> np.ndarray:
    return _weights(network) - (_weights(network, True) if from_init else 0)


def pacbayes(network: Network, from_init: bool) -> float:
    """|w - prior|^2 / (4 sigma^2) + log(m / sigma) + 10, for m examples."""
    scale = network.once(sigma)
    return float(np.square(_from_prior(network, from_init)).sum()) / (4 * scale**2) + _confidence(network, scale)


def pacbayes_by_magnitude(network: Network, from_init: bool) -> float:
    """sum log((eps^2 + (s^2 + 1) mean((w - prior)^2)) / (eps^2 + s^2 (w_i - w0_i)^2)) / 4 + log(m / s) + 10."""
    scale, mean_square = network.once(sigma_by_magnitude), np.square(_from_prior(network, from_init)).mean()
    ratios = (EPSILON**2 + (scale**2 + 1) * mean_square) / (EPSILON**2 + np.square(scale * _from_prior(network, True)))
    return float(np.log(ratios).sum() / 4 + _confidence(network, scale))
