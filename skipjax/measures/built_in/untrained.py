"""Scores of a network at its initial weights, by which architectures are ranked before any is trained."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures.built_in.paths import in_widest_type
from skipjax.measures.declaration import measure
from skipjax.measures.function import Function, cast_reals
from skipjax.measures.needs import Need
from skipjax.measures.network import Network, first_inputs

EXAMPLES = 128
_RIDGE = 1e-5
_NEEDS: tuple[Need, ...] = ("init", "batches", "jax")


def _first_examples(network: Network) -> Any:
    return jax.tree.map(lambda array: array[:EXAMPLES], first_inputs(network))


@jax.jit
def _agreements(function: Function, x: Any) -> jax.Array:
    outputs = [output.reshape(len(output), -1) for output in function.hidden_outputs(x)]
    # Adding 0 x the output keeps a NaN, which the comparison alone would hide.
    signs = [jnp.where(output > 0, 1.0, -1.0) + 0 * output for output in outputs]
    return jnp.stack([jnp.matmul(sign, sign.T, precision="highest") + sign.shape[1] for sign in signs]).sum(0) / 2


@measure(
    "how differently examples switch the units on, before training",
    *_NEEDS,
    "activations",
    undefined_because="there are fewer hidden units than examples, or two examples switch them all alike",
)
def naswot(network: Network) -> float:
    """log det K, where K[i, j] counts the hidden units that have one sign on examples i and j (Mellor et al. 2021).

    Minus infinity if K is singular, as it is with fewer units than examples.
    """
    agreements = np.asarray(_agreements(network.model.initial_function, _first_examples(network)), np.float64)
    if not np.isfinite(agreements).all():
        return math.nan
    full_rank = np.linalg.matrix_rank(agreements, hermitian=True) == len(agreements)
    return float(np.linalg.slogdet(agreements)[1]) if full_rank else -math.inf


@functools.partial(jax.jit, static_argnames=("kernels", "dtype"))
def _flow(function: Function, x: Any, kernels: tuple[str, ...], dtype: Any) -> jax.Array:
    function, x = function.cast(dtype), cast_reals(x, dtype)
    weights = jax.tree.map(jnp.abs, function.weights)
    ones = jax.tree.map(lambda array: jnp.ones_like(array[:1]), x)
    slopes = jax.grad(lambda weights: function.at(weights)(ones).sum())(weights)
    return jnp.stack([jnp.abs(weights[name] * slopes[name]).sum() for name in kernels]).sum()


@measure(
    "log of how much signal the weights carry from input to output, before training",
    *_NEEDS,
    "real inputs",
    "plain weights",
    undefined_because="the flow through the weights is 0 or out of range",
)
def synflow(network: Network) -> float:
    """log sum |W dS/dW| over the kernels' weights (Tanaka et al. 2020; Abdelfattah et al. 2021).

    S is the sum of the outputs on an input of ones, with every weight made positive. NaN if that is out of range.
    """
    kernels = tuple(dict.fromkeys(layer.array for layer in network.weights.inventory.layers))
    function, x = network.model.initial_function, _first_examples(network)
    total = float(in_widest_type(lambda dtype: _flow(function, x, kernels, dtype)))
    return math.log(total) if 0 < total < math.inf else math.nan


@jax.jit
def _input_gradients(function: Function, x: jax.Array) -> jax.Array:
    return jax.grad(lambda x: function(x).sum())(x).reshape(len(x), -1)


@measure(
    "how unlike the examples' gradients in the input are, before training",
    *_NEEDS,
    "numbers",
    undefined_because="some example's gradient is constant",
)
def jacobian_covariance(network: Network) -> float:
    """-sum (log(s + k) + 1 / (s + k)) with k = 1e-5 (Mellor et al. 2020).

    The s are the eigenvalues of the correlations between the examples' gradients of the summed outputs in the input.
    """
    gradients = np.asarray(_input_gradients(network.model.initial_function, _first_examples(network)), np.float64)
    if not (gradients.std(axis=1) > 0).all():
        return math.nan
    spectrum = np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(gradients))) + _RIDGE
    return -float(np.sum(np.log(spectrum) + 1 / spectrum))
