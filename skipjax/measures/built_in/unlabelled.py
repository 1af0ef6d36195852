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
from skipjax.measures.calling import on_device
from skipjax.measures.declaration import measure
from skipjax.measures.function import Arrays, Batch, Function
from skipjax.measures.needs import Need
from skipjax.measures.network import Network, training_batches
from skipjax.measures.randomness import Purpose, keys, noise
from skipjax.objectives import divergence

RADIUS = 0.1
ASCENT_STEPS = 5
_NEEDS: tuple[Need, ...] = ("batches", "logits", "unlabelled")


def _on_device(network: Network) -> list[Batch]:
    if not network.data.unlabelled:
        raise SkipjaxError("`unlabelled` is empty; pass a list of batches of inputs, such as [x]")
    return [(on_device(x), counted) for x, counted in network.data.unlabelled]


def _new_inputs(network: Network) -> list[Batch]:
    """Batches of inputs, each with the mask of its positions that count."""
    return network.once(_on_device)


def _training_inputs(network: Network) -> Iterator[Batch]:
    """The training batches in the form of `_new_inputs`."""
    return ((x, network.model.objective.counted(y)) for x, y in training_batches(network))


@jax.jit
def _confidence(function: Function, x: Any, counted: jax.Array | None) -> jax.Array:
    return passes.sums([jax.nn.softmax(function(x)).max(-1)], counted)


@measure("confidence on training inputs less that on new ones", *_NEEDS)
def confidence_drop(network: Network) -> float:
    """The mean of the largest probability on training inputs, less that on unlabelled ones."""
    on_training = passes.means(network, _confidence, _training_inputs)
    return (on_training - passes.means(network, _confidence, _new_inputs)).item()


@jax.jit
def _kl_and_slope(function: Function, move: Arrays, x: Any, counted: jax.Array | None) -> tuple[jax.Array, Arrays]:
    """The sums of KL(p_w || p_(w + move)), and their gradient in `move`."""

    def total(move: Arrays) -> tuple[jax.Array, jax.Array]:
        moved = function.at(jax.tree.map(jnp.add, function.weights, move))
        sums = passes.sums([divergence(function(x), moved(x))], counted)
        return sums[0], sums

    slope, sums = jax.grad(total, has_aux=True)(move)
    return sums, slope


@jax.jit
def _to_radius(direction: Arrays) -> Arrays:
    flat, unravel = ravel_pytree(direction)
    length = jnp.linalg.norm(flat)
    return unravel(flat * RADIUS / jnp.where(length == 0, 1, length))


@jax.jit
def _random_direction(key: jax.Array, weights: Arrays) -> Arrays:
    return noise(key, weights, jax.random.normal)


@jax.jit
def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


@measure("the most that a small move of the weights changes predictions on new inputs", *_NEEDS, "jax")
def local_inconsistency(network: Network) -> float:
    """The largest mean KL(p_w || p_(w + d)) over moves d of length 0.1 (Kim, Kim and Lee 2026).

    From a random d, each of five steps puts d along the gradient. For small moves, that is power iteration on the
    Fisher matrix.
    """
    function = network.model.function
    first, *rest = _new_inputs(network)
    (key,) = keys(network.options.seed, Purpose.FIRST_MOVE, 1)
    direction = _random_direction(key, function.weights)
    divergences = []
    for _ in range(1 + ASCENT_STEPS):
        move = _to_radius(direction)
        sums, direction = _kl_and_slope(function, move, *first)
        for batch in rest:
            sums, direction = _add((sums, direction), _kl_and_slope(function, move, *batch))
        divergences.append(float(sums[0]) / float(sums[1]))
    return float(np.max(divergences))


class _PeerDifferences(NamedTuple):
    """Between a network's predictions p and a peer's q: the mean of KL(p || q), and the share of other classes."""

    inconsistency: float
    disagreement: float


@jax.jit
def _differences(function: Function, peer: Function, x: Any, counted: jax.Array | None) -> jax.Array:
    own, other = function(x), peer(x)
    return passes.sums([divergence(own, other), own.argmax(-1) != other.argmax(-1)], counted)


def _from_peers(network: Network) -> _PeerDifferences:
    """Means over the unlabelled inputs and the peers (Johnson and Zhang 2023; Jiang et al. 2022)."""
    function = network.model.function
    parts = [_differences(function, peer.function, *batch) for peer in network.peers for batch in _new_inputs(network)]
    kl, differing, count = np.array(parts, np.float64).sum(0).tolist()
    return _PeerDifferences(kl / count, math.nan if math.isnan(kl) else differing / count)


@measure("how far its probabilities on new inputs are from those of other seeds", *_NEEDS, "peers")
def inconsistency(network: Network) -> float:
    return network.once(_from_peers).inconsistency


@measure("the share of new inputs that another seed puts in another class", *_NEEDS, "peers")
def disagreement(network: Network) -> float:
    return network.once(_from_peers).disagreement
