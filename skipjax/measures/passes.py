"""Running a network over batches. Networks of one cohort go through each batch together, in one vmapped call."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures.function import Function, function_of
from skipjax.measures.network import Network

# step(function, x, y) is jitted. A source gives the pairs (x, y), and depends on no network's weights.
Step = Callable[[Function, Any, Any], jax.Array]
Source = Callable[[Network], Iterable[tuple[Any, Any]]]


@jax.jit
def _stack(functions: list[Function]) -> Function:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *functions)


def _stacked(first: Network) -> Function:
    return _stack([member.once(function_of) for member in first.cohort])


@functools.cache
def _vmapped(step: Step) -> Step:
    return jax.jit(jax.vmap(step, in_axes=(0, None, None)))


def _together(first: Network, step: Step, source: Source) -> list[np.ndarray]:
    return [np.asarray(_vmapped(step)(first.once(_stacked), x, y)) for x, y in source(first)]


def _alone(network: Network, step: Step, source: Source) -> list[np.ndarray]:
    return [np.asarray(step(network.once(function_of), x, y)) for x, y in source(network)]


def by_batch(network: Network, step: Step, source: Source) -> list[np.ndarray]:
    """The value of `step` for each batch of `source`."""
    if len(network.cohort) < 2:
        return network.once(_alone, step, source)
    row = network.cohort.index(network)
    return [values[row] for values in network.cohort[0].once(_together, step, source)]


def total(network: Network, step: Step, source: Source) -> np.ndarray:
    return np.array(by_batch(network, step, source), np.float64).sum(0)


def means(network: Network, step: Step, source: Source) -> np.ndarray:
    """For a step that returns sums and, last, how many values went into each: their means over all batches."""
    totals = total(network, step, source)
    with np.errstate(invalid="ignore"):
        return totals[..., :-1] / totals[..., -1:]


def sums(values: list[jax.Array], counted: jax.Array | None) -> jax.Array:
    """What `means` takes of a step, from arrays with a value for each position. With `counted` None, all count."""
    counted = jnp.ones(values[0].shape, bool) if counted is None else counted
    return jnp.stack([jnp.where(counted, part, 0).sum(dtype=float) for part in (*values, counted)])
