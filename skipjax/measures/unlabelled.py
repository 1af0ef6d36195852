"""Measures that use inputs on which the network was not trained, but not their labels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from skipjax.errors import SkipjaxError
from skipjax.measures import passes
from skipjax.measures.function import Batch, Function, Weights, function_of, keys, noise, on_device, training
from skipjax.measures.network import Network
from skipjax.objectives import divergence

RADIUS = 0.1
ASCENT_STEPS = 5


def _on_device(network: Network) -> list[Batch]:
    if not network.unlabelled:
        raise SkipjaxError("`unlabelled` is empty; pass a list of batches of inputs, such as [x]")
    return [(on_device(x), counted) for x, counted in network.unlabelled]


def _new(network: Network) -> list[Batch]:
    return network.once(_on_device)


def _seen(network: Network) -> Iterator[Batch]:
    return ((x, network.objective.counted(y)) for x, y in training(network))


@jax.jit
def _confidence(function: Function, x: Any, counted: jax.Array | None) -> jax.Array:
    return passes.sums([jax.nn.softmax(function(x)).max(-1)], counted)


def confidence_drop(network: Network) -> float:
    """The mean of the largest probability on training inputs, less that on unlabelled ones."""
    return (passes.means(network, _confidence, _seen) - passes.means(network, _confidence, _new)).item()


class Differences(NamedTuple):
    """Between a network's predictions p and a peer's q: the mean of KL(p || q), and the share of other classes."""

    inconsistency: float
    disagreement: float


@jax.jit
def _differences(function: Function, peer: Function, x: Any, counted: jax.Array | None) -> jax.Array:
    own, other = function(x), peer(x)
    return passes.sums([divergence(own, other), own.argmax(-1) != other.argmax(-1)], counted)


def from_peers(network: Network) -> Differences:
    """Means over the unlabelled inputs and the peers (Johnson and Zhang 2023; Jiang et al. 2022)."""
    function = network.once(function_of)
    parts = [
        _differences(function, peer.once(function_of), *batch) for peer in network.peers for batch in _new(network)
    ]
    kl, differing, count = np.array(parts, np.float64).sum(0).tolist()
    return Differences(kl / count, math.nan if math.isnan(kl) else differing / count)


@jax.jit
def _kl_and_slope(function: Function, move: Weights, x: Any, counted: jax.Array | None) -> tuple[jax.Array, Weights]:
    """The sums of KL(p_w || p_(w + move)), and their gradient in `move`."""

    def total(move: Weights) -> tuple[jax.Array, jax.Array]:
        moved = function.at(jax.tree.map(jnp.add, function.weights, move))
        sums = passes.sums([divergence(function(x), moved(x))], counted)
        return sums[0], sums

    slope, sums = jax.grad(total, has_aux=True)(move)
    return sums, slope


@jax.jit
def _to_radius(direction: Weights) -> Weights:
    flat, unravel = ravel_pytree(direction)
    length = jnp.linalg.norm(flat)
    return unravel(flat * RADIUS / jnp.where(length == 0, 1, length))


@jax.jit
def _random_direction(key: jax.Array, weights: Weights) -> Weights:
    return noise(key, weights, jax.random.normal)


@jax.jit
def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


def local_inconsistency(network: Network) -> float:
    """The largest mean KL(p_w || p_(w + d)) over moves d of length 0.1 (Kim, Kim and Lee 2026).

    From a random d, each of five steps puts d along the gradient. For small moves, that is power iteration on the
    Fisher matrix.
    """
    function, (first, *rest) = network.once(function_of), _new(network)
    direction, found = _random_direction(next(keys(network, 2, 1)), function.weights), []
    for _ in range(1 + ASCENT_STEPS):
        move = _to_radius(direction)
        sums, direction = _kl_and_slope(function, move, *first)
        for batch in rest:
            sums, direction = _add((sums, direction), _kl_and_slope(function, move, *batch))
        found.append(float(sums[0]) / float(sums[1]))
    return float(np.max(found))
