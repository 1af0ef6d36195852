"""The margin gamma on the training examples, and the norms of a network that is rescaled to a margin of 1."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures.built_in.norms import log_balanced_sum, norm_sums
from skipjax.measures.declaration import measure
from skipjax.measures.function import Function
from skipjax.measures.network import Network, training_batches
from skipjax.measures.passes import by_example

MARGIN_PERCENTILE = 10


@jax.jit
def _margins(function: Function, x: Any, y: jax.Array) -> jax.Array:
    logits = function(x)
    is_label = jax.nn.one_hot(y, logits.shape[-1], dtype=bool)
    return jnp.where(is_label, logits, 0).sum(-1) - jnp.where(is_label, -jnp.inf, logits).max(-1)


def example_margins(network: Network) -> np.ndarray:
    """For each training example, the label's logit less the largest other logit."""
    return by_example(_margins, network.model.function, training_batches(network))


def gamma(network: Network) -> float:
    """The 10th percentile of the examples' margins."""
    return float(np.percentile(example_margins(network), MARGIN_PERCENTILE))


def log_gamma(network: Network) -> float:
    """NaN if gamma is not positive: taking |gamma| would make a bad fit look like a good one."""
    value = network.once(gamma)
    return math.log(value) if value > 0 else math.nan


@measure(
    "how far the right class's logit leads the next; nine training examples in ten lead by more", "batches", "logits"
)
def margin(network: Network) -> float:
    return network.once(gamma)


@measure(
    "1 / square of the right class's lead over the next; large for a network that barely fits", "batches", "logits"
)
def inverse_margin(network: Network) -> float:
    return np.exp(-2 * log_gamma(network))


@measure(
    "log of the product of the layers' lengths, relative to the right class's lead over the next",
    "weights",
    "batches",
    "logits",
)
def log_pfn_over_margin(network: Network) -> jax.Array:
    """log(prod |W|_F / gamma)."""
    return norm_sums(network).log_pfn - log_gamma(network)


@measure(
    "log of the product of the layers' largest stretches, relative to the right class's lead",
    "weights",
    "batches",
    "logits",
)
def log_psn_over_margin(network: Network) -> jax.Array:
    """log(prod |W|_2 / gamma)."""
    return norm_sums(network).log_psn - log_gamma(network)


@measure(
    "log of the sum of the squared weights in evenly scaled layers, relative to the right class's lead",
    "weights",
    "batches",
    "logits",
)
def log_sum_fro_over_margin(network: Network) -> jax.Array:
    """log(L (prod |W|_F^2 / gamma^2)^(1/L))."""
    return log_balanced_sum(network.weights.depth, log_pfn_over_margin.value_of(network))


@measure(
    "log of the sum of evenly scaled layers' squared stretches, relative to the right class's lead",
    "weights",
    "batches",
    "logits",
)
def log_sum_spec_over_margin(network: Network) -> jax.Array:
    """log(L (prod |W|_2^2 / gamma^2)^(1/L))."""
    return log_balanced_sum(network.weights.depth, log_psn_over_margin.value_of(network))


def _log_spectral_bound(network: Network, lengths: jax.Array) -> jax.Array:
    """log(prod |W|_2^2 x sum(length^2 / |W|_2^2) / gamma^2)."""
    ratios = jnp.square(lengths / network.weights.norms.spectral)
    return 2 * log_psn_over_margin.value_of(network) + jnp.log(ratios.sum())


@measure(
    "log of a classic bound from the layers' largest stretches, their lengths and the right class's lead",
    "weights",
    "batches",
    "logits",
)
def log_spec_orig(network: Network) -> jax.Array:
    return _log_spectral_bound(network, network.weights.norms.frobenius)


@measure(
    "log of a classic bound from the layers' largest stretches, how far each moved and the right class's lead",
    "weights",
    "init",
    "batches",
    "logits",
)
def log_spec_init(network: Network) -> jax.Array:
    return _log_spectral_bound(network, network.weights.move_norms.frobenius)
