"""Running a network over batches. The networks of a cohort go through each batch together, in one vmapped call."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures.data import counted_positions
from skipjax.measures.function import Batch, Function
from skipjax.measures.network import Network
from skipjax.objectives import mistakes

# A jitted function of (function, x, y).
Step = Callable[[Function, Any, Any], jax.Array]
# Gives the batches (x, y). They may not depend on the weights, since a cohort shares them.
BatchSource = Callable[[Network], Iterable[Batch]]


@functools.cache
def _vmapped(step: Step) -> Step:
    return jax.jit(jax.vmap(step, in_axes=(0, None, None)))


def _run_cohort(network: Network, step: Step, source: BatchSource) -> list[np.ndarray]:
    assert network.cohort is not None
    return [np.asarray(_vmapped(step)(network.cohort.function, x, y)) for x, y in source(network)]


def _run_alone(network: Network, step: Step, source: BatchSource) -> list[np.ndarray]:
    return [np.asarray(step(network.model.function, x, y)) for x, y in source(network)]


def by_batch(network: Network, step: Step, source: BatchSource) -> list[np.ndarray]:
    """The value of `step` for each batch of `source`."""
    if network.cohort is None:
        return network.once(_run_alone, step, source)
    row = network.cohort.models.index(network.model)
    return [values[row] for values in network.once_for_cohort(_run_cohort, step, source)]


def total(network: Network, step: Step, source: BatchSource) -> np.ndarray:
    return np.array(by_batch(network, step, source), np.float64).sum(0)


def sums(values: list[jax.Array], counted: jax.Array | None) -> jax.Array:
    """The sum of each array over the `counted` positions (None for all), and last the number of those positions."""
    counted = jnp.ones(values[0].shape, bool) if counted is None else counted
    return jnp.stack([jnp.where(counted, part, 0).sum(dtype=float) for part in (*values, counted)])


def means(network: Network, step: Step, source: BatchSource) -> np.ndarray:
    """The means over all batches, for a step that returns `sums`."""
    totals = total(network, step, source)
    with np.errstate(invalid="ignore"):
        return totals[..., :-1] / totals[..., -1:]


def by_example(step: Step, function: Function, batches: list[Batch]) -> np.ndarray:
    """One value of `step` for each example, or for language for each predicted token."""
    parts = [step(function, x, y) for x, y in batches]
    values = np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)
    return values[counted_positions(function.objective, batches)]


@jax.jit
def _errors(function: Function, x: Any, y: jax.Array) -> jax.Array:
    return mistakes(function(x), y)


def mean_error(function: Function, batches: list[Batch]) -> float:
    return float(by_example(_errors, function, batches).mean())
