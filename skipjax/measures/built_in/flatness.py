"""How far the weights can be perturbed before the training error rises by 0.1 (Jiang et al. 2020)."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures.built_in.margins import example_margins
from skipjax.measures.declaration import measure
from skipjax.measures.function import Arrays, Function
from skipjax.measures.needs import Need
from skipjax.measures.network import Network, example_count, training_batches
from skipjax.measures.passes import mean_error
from skipjax.measures.randomness import Purpose, keys, noise

ERROR_RISE = 0.1
EPSILON = 1e-3
NOISE_DRAWS = 8
ASCENT_STEPS = 10
SMALLEST, LARGEST = 1e-6, 1e2
BISECTIONS = 12


def _largest_scale(network: Network, error_at: Callable[[float], float]) -> float:
    """The scale at which the error has risen by 0.1, by bisection of its logarithm. NaN if none in range does that."""
    if not np.isfinite(example_margins(network)).all():
        return math.nan
    target = mean_error(network.model.function, training_batches(network)) + ERROR_RISE
    low, high = SMALLEST, LARGEST
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        if error_at(middle) <= target:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high) if low > SMALLEST and high < LARGEST else math.nan


@jax.jit
def _noisy(weights: Arrays, key: jax.Array, relative: float, absolute: float) -> Arrays:
    """Each weight w plus normal noise of variance (relative x w)^2 + absolute^2."""
    draws = noise(key, weights, jax.random.normal)
    return {name: w + draws[name] * jnp.hypot(relative * w, absolute) for name, w in weights.items()}


def _noise_scale(network: Network, by_magnitude: bool) -> float:
    """The largest tolerated sigma, for noise of variance sigma^2 or, by magnitude, (sigma w)^2 + eps^2."""
    function, batches = network.model.function, training_batches(network)
    # The same draws serve every scale, so that the bisection follows one curve.
    draws = list(keys(network.options.seed, Purpose.WEIGHT_NOISE, NOISE_DRAWS))

    def error_at(sigma: float) -> float:
        relative, absolute = (sigma, EPSILON) if by_magnitude else (0.0, sigma)
        noisy = (function.at(_noisy(function.weights, key, relative, absolute)) for key in draws)
        return float(np.mean([mean_error(each, batches) for each in noisy]))

    return _largest_scale(network, error_at)


@jax.jit
def _ascend(function: Function, point: Arrays, x: Any, y: jax.Array, relative: float, absolute: float) -> Arrays:
    """One signed gradient step up the loss from `point`, kept within relative x |w| + absolute of each weight w."""
    slopes = jax.grad(lambda weights: function.at(weights).losses(x, y).mean())(point)

    def step(centre: jax.Array, now: jax.Array, slope: jax.Array) -> jax.Array:
        radius = relative * jnp.abs(centre) + absolute
        return jnp.clip(now + radius / 4 * jnp.sign(slope), centre - radius, centre + radius)

    return jax.tree.map(step, function.weights, point, slopes)


def _box_radius(network: Network, by_magnitude: bool) -> float:
    """The largest tolerated alpha, for the worst change found within alpha or, by magnitude, alpha (|w| + eps)."""
    function, batches = network.model.function, training_batches(network)

    def error_at(alpha: float) -> float:
        relative, absolute = (alpha, alpha * EPSILON) if by_magnitude else (0.0, alpha)
        point = function.weights
        for x, y in itertools.islice(itertools.cycle(batches), ASCENT_STEPS):
            point = _ascend(function, point, x, y, relative, absolute)
        return mean_error(function.at(point), batches)

    return _largest_scale(network, error_at)


def _sigma(network: Network) -> float:
    return _noise_scale(network, by_magnitude=False)


def _sigma_by_magnitude(network: Network) -> float:
    return _noise_scale(network, by_magnitude=True)


def _as_vector(function: Function) -> np.ndarray:
    """w: the stored weights, which are those that the noise is added to."""
    return np.concatenate([np.ravel(function.weights[name]) for name in sorted(function.weights)], dtype=np.float64)


def _move(network: Network) -> np.ndarray:
    """w - w0."""
    return _as_vector(network.model.function) - _as_vector(network.model.initial_function)


def _confidence_term(network: Network, sigma: float) -> float:
    """log(m / sigma) + 10, for m examples."""
    return math.log(example_count(network) / sigma) + 10


def _pacbayes(network: Network, u: np.ndarray) -> float:
    """|u|^2 / (4 sigma^2) + log(m / sigma) + 10, where u is the weights less the prior's mean."""
    sigma = network.once(_sigma)
    return float(np.square(u).sum()) / (4 * sigma**2) + _confidence_term(network, sigma)


def _pacbayes_by_magnitude(network: Network, u: np.ndarray) -> float:
    """sum log((eps^2 + (s^2 + 1) mean(u^2)) / (eps^2 + s^2 (w_i - w0_i)^2)) / 4 + log(m / s) + 10."""
    s = network.once(_sigma_by_magnitude)
    ratios = (EPSILON**2 + (s**2 + 1) * np.square(u).mean()) / (EPSILON**2 + np.square(s * _move(network)))
    return float(np.log(ratios).sum() / 4 + _confidence_term(network, s))


_NEEDS: tuple[Need, ...] = ("batches", "logits", "jax")
_searched = functools.partial(
    measure, slow=True, undefined_because="no size of noise raises the error by the tolerated amount"
)


@_searched("1 / variance of the noise on the weights that adds 10 points of error", *_NEEDS)
def pacbayes_flatness(network: Network) -> float:
    return network.once(_sigma) ** -2


@_searched("the weights' squared length over the variance of the noise on them that adds 10 points of error", *_NEEDS)
def pacbayes_orig(network: Network) -> float:
    return _pacbayes(network, _as_vector(network.model.function))


@_searched(
    "the squared distance that the weights moved, over the variance of the noise that adds 10 points of error",
    "init",
    *_NEEDS,
)
def pacbayes_init(network: Network) -> float:
    return _pacbayes(network, _move(network))


@_searched("1 / variance of the noise, in proportion to each weight, that adds 10 points of error", *_NEEDS)
def pacbayes_mag_flatness(network: Network) -> float:
    return network.once(_sigma_by_magnitude) ** -2


@_searched("the weights' size against the noise, in proportion to each, that adds 10 points of error", "init", *_NEEDS)
def pacbayes_mag_orig(network: Network) -> float:
    return _pacbayes_by_magnitude(network, _as_vector(network.model.function))


@_searched(
    "how far the weights moved, against the noise in proportion to each that adds 10 points of error", "init", *_NEEDS
)
def pacbayes_mag_init(network: Network) -> float:
    return _pacbayes_by_magnitude(network, _move(network))


@_searched("1 / square of the least change to each weight that can add 10 points of error", *_NEEDS)
def sharpness(network: Network) -> float:
    return _box_radius(network, by_magnitude=False) ** -2


@_searched("1 / square of the least change, in proportion to each weight, that can add 10 points of error", *_NEEDS)
def sharpness_mag(network: Network) -> float:
    return _box_radius(network, by_magnitude=True) ** -2
