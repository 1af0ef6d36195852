"""Scores that need no training: of the skip graph, and of the network at its initial weights."""

import dataclasses
import functools
import math
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers import load, widen
from skipjax.measures import paths
from skipjax.measures.function import Function, batches_of, function_of, hidden_outputs
from skipjax.measures.network import Network

EXAMPLES = 128
_RIDGE = 1e-5


class Routes(NamedTuple):
    number: float
    mean_depth: float


def routes(network: Network) -> Routes:
    """The paths from input to output through the skip graph, and the mean number of layers on one."""
    assert network.graph is not None
    sources: list[list[int]] = [[] for _ in range(network.graph.depth)]
    for source, target in network.graph.skips:
        sources[target].append(source)
    # For each hidden state: how many paths reach it, and how many layers they have passed in all.
    counts, layers = {1: 1}, {1: 1}
    for state in range(2, network.graph.depth):
        counts[state] = counts[state - 1] + sum(counts[source] for source in sources[state])
        layers[state] = layers[state - 1] + counts[state - 1] + sum(layers[source] for source in sources[state])
    count, total = counts[len(counts)], layers[len(counts)]
    return Routes(float(count) if count <= sys.float_info.max else math.inf, 1 + total / count)


def at_start(network: Network) -> Function:
    """An array that is not trained, such as a running mean, keeps its last value if `init` lacks it."""
    function, initial = network.once(function_of), network.initial_store
    if missing := function.weights.keys() - initial.keys():
        raise SkipjaxError(f"init has no array named {min(missing)!r}; pass this very model's initial weights")
    weights = {name: widen(load(initial[name])) for name in function.weights}
    fixed = {name: jnp.asarray(load(initial.get(name, last))) for name, last in function.fixed.items()}
    return dataclasses.replace(function, weights=weights, fixed=fixed)


def _first_examples(network: Network) -> Any:
    return jax.tree.map(lambda array: array[:EXAMPLES], network.once(batches_of)[0][0])


@jax.jit
def _agreements(function: Function, x: Any) -> jax.Array:
    outputs = [output.reshape(len(output), -1) for output in hidden_outputs(function, x)]
    # 0 x the output carries a NaN through.
    signs = [jnp.where(output > 0, 1.0, -1.0) + 0 * output for output in outputs]
    return jnp.stack([jnp.matmul(sign, sign.T, precision="highest") + sign.shape[1] for sign in signs]).sum(0) / 2


def naswot(network: Network) -> float:
    """log det K, where K[i, j] counts the hidden units that have one sign on examples i and j (Mellor et al. 2021).

    Minus infinity if K is singular, as it is with fewer units than examples.
    """
    agreements = np.asarray(_agreements(network.once(at_start), _first_examples(network)), np.float64)
    if not np.isfinite(agreements).all():
        return math.nan
    full_rank = np.linalg.matrix_rank(agreements, hermitian=True) == len(agreements)
    return float(np.linalg.slogdet(agreements)[1]) if full_rank else -math.inf


@jax.jit
def _input_gradients(function: Function, x: jax.Array) -> jax.Array:
    return jax.grad(lambda x: function(x).sum())(x).reshape(len(x), -1)


def jacobian_covariance(network: Network) -> float:
    """-sum (log(s + k) + 1 / (s + k)) with k = 1e-5 (Mellor et al. 2020).

    The s are the eigenvalues of the correlations between the examples' gradients of the summed outputs in the input.
    """
    gradients = np.asarray(_input_gradients(network.once(at_start), _first_examples(network)), np.float64)
    if not (gradients.std(axis=1) > 0).all():
        return math.nan
    spectrum = np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(gradients))) + _RIDGE
    return -float(np.sum(np.log(spectrum) + 1 / spectrum))


@functools.partial(jax.jit, static_argnames=("kernels", "dtype"))
def _flow(function: Function, x: Any, kernels: tuple[str, ...], dtype: Any) -> jax.Array:
    function, x = paths.in_type(function, x, dtype)
    weights = jax.tree.map(jnp.abs, function.weights)
    ones = jax.tree.map(lambda array: jnp.ones_like(array[:1]), x)
    slopes = jax.grad(lambda weights: function.at(weights)(ones).sum())(weights)
    return jnp.stack([jnp.abs(weights[name] * slopes[name]).sum() for name in kernels]).sum()


def synflow(network: Network) -> float:
    """log sum |W dS/dW| over the kernels' weights (Tanaka et al. 2020; Abdelfattah et al. 2021).

    S is the sum of the outputs on an input of ones, with every weight made positive. NaN if that is out of range.
    """
    kernels = tuple(dict.fromkeys(layer.array for layer in network.inventory.layers))
    function, x = network.once(at_start), _first_examples(network)
    total = float(paths.in_widest_type(lambda dtype: _flow(function, x, kernels, dtype)))
    return math.log(total) if 0 < total < math.inf else math.nan
