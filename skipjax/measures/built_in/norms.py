"""Sums, products and means of the layers' Frobenius and spectral norms."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from skipjax.layers import Known
from skipjax.measures.declaration import measure
from skipjax.measures.network import Network


class NormSums(NamedTuple):
    """The values of the measures of these names."""

    log_pfn: jax.Array
    log_psn: jax.Array
    param_norm: jax.Array
    log_sum_fro: jax.Array
    log_sum_spec: jax.Array
    fro_over_spec: jax.Array
    stable_rank: jax.Array


def log_balanced_sum(depth: int, log_product: Any) -> Any:
    """log(L (prod |W|^2)^(1/L)) from log prod |W|: the sum of squared norms, once they are rescaled to be equal."""
    return math.log(depth) + 2 * log_product / depth


@jax.jit
def _norm_sums(frobenius: jax.Array, spectral: jax.Array) -> NormSums:
    stable_ranks = jnp.square(frobenius / spectral)
    log_pfn, log_psn = jnp.log(frobenius).sum(), jnp.log(spectral).sum()
    return NormSums(
        log_pfn=log_pfn,
        log_psn=log_psn,
        param_norm=jnp.square(frobenius).sum(),
        log_sum_fro=log_balanced_sum(len(frobenius), log_pfn),
        log_sum_spec=log_balanced_sum(len(frobenius), log_psn),
        fro_over_spec=stable_ranks.sum(),
        stable_rank=stable_ranks.mean(),
    )


def norm_sums(network: Network) -> NormSums:
    """One program computes all of these, since JAX would otherwise compile each operation by itself."""
    return _norm_sums(*network.weights.norms)


@measure("how far training moved the weights", "weights", "init", rests_on=Known.VALUES)
def distance(network: Network) -> jax.Array:
    """|w - w0|."""
    return jnp.sqrt(network.weights.squared_move)


@measure("the squared distance that each kernel moved, summed", "weights", "init", rests_on=Known.LENGTHS)
def fro_distance(network: Network) -> jax.Array:
    """sum |W - W0|_F^2."""
    return jnp.square(network.weights.move_norms.frobenius).sum()


@measure(
    "the most that training changed each layer's output, squared and summed", "weights", "init", rests_on=Known.SPECTRA
)
def spec_distance(network: Network) -> jax.Array:
    """sum |W - W0|_2^2."""
    return jnp.square(network.weights.move_norms.spectral).sum()


@measure("sum of the squares of all kernels' weights", "weights", rests_on=Known.LENGTHS)
def param_norm(network: Network) -> jax.Array:
    """sum |W|_F^2."""
    return norm_sums(network).param_norm


@measure(
    "log of the sum of the squared weights, were the layers rescaled to equal lengths",
    "weights",
    rests_on=Known.LENGTHS,
)
def log_sum_fro(network: Network) -> jax.Array:
    """log(L (prod |W|_F^2)^(1/L))."""
    return norm_sums(network).log_sum_fro


@measure(
    "log of the sum of the layers' largest stretches, squared, were those rescaled to be equal",
    "weights",
    rests_on=Known.SPECTRA,
)
def log_sum_spec(network: Network) -> jax.Array:
    """log(L (prod |W|_2^2)^(1/L))."""
    return norm_sums(network).log_sum_spec


@measure("how many directions each layer uses in effect (its stable rank), summed", "weights", rests_on=Known.SPECTRA)
def fro_over_spec(network: Network) -> jax.Array:
    """sum |W|_F^2 / |W|_2^2."""
    return norm_sums(network).fro_over_spec


@measure("how many directions a layer uses in effect, averaged over layers", "weights", rests_on=Known.SPECTRA)
def stable_rank(network: Network) -> jax.Array:
    """The mean of |W|_F^2 / |W|_2^2."""
    return norm_sums(network).stable_rank
