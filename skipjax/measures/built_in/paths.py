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
from skipjax.measures.built_in.margins import log_gamma
from skipjax.measures.declaration import measure
from skipjax.measures.function import Arrays, Function, cast_reals
from skipjax.measures.needs import Need
from skipjax.measures.network import Network, first_inputs

_SCALES = (1.0, 2.0**-48, 2.0**48, 2.0**-96, 2.0**96)
_CLEAR_OF_UNDERFLOW = 2.0**40
# Other libraries' names for a batch norm's arrays, with Flax's.
_ROLES = {"running_mean": "mean", "running_var": "var", "weight": "scale", "offset": "bias"}
# The names of arrays that are added to a signal, and so start paths.
_ADDED = re.compile(r"(.*[./_])?(b_?\d*|bias(es)?\d*|offset|beta|mean)")


def _batch_norms(arrays: Arrays) -> list[dict[str, str]]:
    """For each batch norm, the names of its arrays by their roles: mean, var and any scale and bias."""
    modules: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in arrays:
        *module, last = (part for part in re.split(r"[./]", name) if part not in ("params", "batch_stats"))
        modules[tuple(module)][_ROLES.get(last, last)] = name
    return [names for names in modules.values() if {"mean", "var"} <= names.keys()]


def _squared(function: Function) -> Function:
    """Every weight squared, after folding each batch norm's statistics into one factor and one shift."""
    arrays = function.weights | function.fixed
    squared = arrays | {name: jnp.square(array) for name, array in function.weights.items()}
    for names in _batch_norms(arrays):
        mean, variance = arrays[names["mean"]], arrays[names["var"]] + BATCH_NORM_EPSILON
        factor = (arrays[names["scale"]] if "scale" in names else 1) * jax.lax.rsqrt(variance)
        if "scale" in names:
            squared[names["scale"]] = jnp.square(factor)
        squared[names["var"]] = (jnp.ones_like(variance) if "scale" in names else variance**2) - BATCH_NORM_EPSILON
        if "bias" in names:
            squared[names["bias"]] = jnp.square(arrays[names["bias"]] - factor * mean)
        squared[names["mean"]] = jnp.zeros_like(mean) if "bias" in names else -jnp.square(mean)
    return dataclasses.replace(function, weights={}, fixed=squared)


def in_widest_type(compute: Callable[[Any], jax.Array]) -> np.ndarray:
    """`compute(dtype)` in float64 or, if the network cannot run in that, in float32."""
    try:
        with jax.enable_x64():
            return np.asarray(compute(jnp.float64))
    except TypeError:
        # The network has float32 arrays of its own, in operations that take one type only.
        return np.asarray(compute(jnp.float32))


@functools.partial(jax.jit, static_argnames="dtype")
def _path_sums(function: Function, x: Any, scale: float, dtype: Any) -> jax.Array:
    """The squared network's total output with the input and every bias times `scale`, and times twice that."""
    squared = _squared(function.cast(dtype))
    x = cast_reals(x, dtype)

    def total(scale: jax.Array) -> jax.Array:
        arrays = {
            name: array * scale.astype(array.dtype) if _ADDED.fullmatch(name) else array
            for name, array in squared.fixed.items()
        }
        ones = jax.tree.map(lambda array: jnp.full_like(array[:1], scale), x)
        return dataclasses.replace(squared, fixed=arrays)(ones).sum()

    return jax.lax.map(total, scale * jnp.array([1.0, 2.0]))


def _path_norm(network: Network) -> float:
    """sqrt(sum over paths of the product of their squared weights), where a skip is an edge of weight 1.

    NaN unless the network is positively homogeneous in its input and biases, as ReLU networks are: with layer norm,
    attention or a saturating activation, the squared network's output is no sum over paths. NaN too, and never 0 or
    infinity, if the sum is out of the range that the network can compute in.
    """
    function, x = network.model.function, first_inputs(network)
    # The sum is the norm's square, so it overflows or underflows long before the norm would. It is proportional to
    # the scale, so another scale can bring it back into range.
    for scale in _SCALES:
        sums = in_widest_type(functools.partial(_path_sums, function, x, scale))
        single, doubled = map(float, sums)
        if math.isfinite(doubled) and abs(single) > np.finfo(sums.dtype).tiny * _CLEAR_OF_UNDERFLOW:
            homogeneous = single > 0 and math.isclose(doubled, 2 * single, rel_tol=1e-4)
            return math.sqrt(single) / math.sqrt(scale) if homogeneous else math.nan
    return 0.0 if single == 0 and not np.all(network.weights.norms.frobenius) else math.nan


_NEEDS: tuple[Need, ...] = ("batches", "real inputs", "jax", "plain weights")
_NO_PATHS = "the network is not made of ReLUs and linear maps alone, or its paths' sum is out of range"


@measure("size of the weights along all paths from input to output", *_NEEDS, revision=1, undefined_because=_NO_PATHS)
def path_norm(network: Network) -> float:
    return network.once(_path_norm)


@measure(
    "size of the weights along all paths from input to output, relative to the right class's lead",
    *_NEEDS,
    "logits",
    revision=1,
    undefined_because=_NO_PATHS,
)
def path_norm_over_margin(network: Network) -> float:
    """path_norm / gamma."""
    return network.once(_path_norm) * np.exp(-log_gamma(network))
