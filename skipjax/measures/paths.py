"""The path norm, by running the network with every weight squared."""

import dataclasses
import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.layers import BATCH_NORM_EPSILON
from skipjax.measures.function import Function, batches_of, function_of
from skipjax.measures.network import Network

_SCALES = (1.0, 2.0**-48, 2.0**48, 2.0**-96, 2.0**96)
_CLEAR_OF_UNDERFLOW = 2.0**40
_ROLES = {"running_mean": "mean", "running_var": "var", "weight": "scale", "offset": "bias"}
_ADDED = re.compile(r"(.*[./_])?(b_?\d*|bias(es)?\d*|offset|beta|mean)")


def _squared(function: Function) -> Function:
    """Every weight squared, after folding each batch norm's statistics into one factor and one shift."""
    arrays = function.weights | function.fixed
    squared = arrays | {name: jnp.square(array) for name, array in function.weights.items()}
    modules: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in arrays:
        *module, last = (part for part in re.split(r"[./]", name) if part not in ("params", "batch_stats"))
        modules[tuple(module)][_ROLES.get(last, last)] = name
    for names in (names for names in modules.values() if {"mean", "var"} <= names.keys()):
        mean, variance = arrays[names["mean"]], arrays[names["var"]] + BATCH_NORM_EPSILON
        factor = (arrays[names["scale"]] if "scale" in names else 1) * jax.lax.rsqrt(variance)
        if "scale" in names:
            squared[names["scale"]] = jnp.square(factor)
        squared[names["var"]] = (jnp.ones_like(variance) if "scale" in names else variance**2) - BATCH_NORM_EPSILON
        if "bias" in names:
            squared[names["bias"]] = jnp.square(arrays[names["bias"]] - factor * mean)
        squared[names["mean"]] = jnp.zeros_like(mean) if "bias" in names else -jnp.square(mean)
    return dataclasses.replace(function, weights={}, fixed=squared)


def in_type(function: Function, x: Any, dtype: Any) -> tuple[Function, Any]:
    """The network and its inputs, with every real array in `dtype`."""

    def cast(array: jax.Array) -> jax.Array:
        return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

    weights, fixed, x = jax.tree.map(cast, (function.weights, function.fixed, x))
    return dataclasses.replace(function, weights=weights, fixed=fixed), x


def in_widest_type(compute: Callable[[Any], jax.Array]) -> np.ndarray:
    try:
        with jax.enable_x64():
            return np.asarray(compute(jnp.float64))
    except TypeError:
        # The network has float32 arrays of its own, in operations that take one type only.
        return np.asarray(compute(jnp.float32))


@functools.partial(jax.jit, static_argnames="dtype")
def _path_sums(function: Function, x: Any, scale: float, dtype: Any) -> jax.Array:
    """The squared network's total output with the input and every bias times `scale`, and times twice that."""
    function, x = in_type(function, x, dtype)
    squared = _squared(function)

    def total(scale: jax.Array) -> jax.Array:
        arrays = {
            name: array * scale.astype(array.dtype) if _ADDED.fullmatch(name) else array
            for name, array in squared.fixed.items()
        }
        ones = jax.tree.map(lambda array: jnp.full_like(array[:1], scale), x)
        return dataclasses.replace(squared, fixed=arrays)(ones).sum()

    return jax.lax.map(total, scale * jnp.array([1.0, 2.0]))


def path_norm(network: Network) -> float:
    """sqrt(sum over paths of the product of their squared weights), where a skip is an edge of weight 1.

    NaN unless the network is positively homogeneous in its input and biases, as ReLU networks are: with layer norm,
    attention or a saturating activation, the squared network's output is no sum over paths. NaN too, and never 0 or
    infinity, if the sum is out of the range that the network can compute in.
    """
    function, x = network.once(function_of), network.once(batches_of)[0][0]
    # The sum is the norm's square, so it leaves a type's range long before the norm does. It grows as the scale does.
    for scale in _SCALES:
        sums = in_widest_type(functools.partial(_path_sums, function, x, scale))
        once, doubled = map(float, sums)
        if math.isfinite(doubled) and abs(once) > np.finfo(sums.dtype).tiny * _CLEAR_OF_UNDERFLOW:
            homogeneous = once > 0 and math.isclose(doubled, 2 * once, rel_tol=1e-4)
            return math.sqrt(once) / math.sqrt(scale) if homogeneous else math.nan
    return 0.0 if once == 0 and not np.all(network.norms.frobenius) else math.nan
