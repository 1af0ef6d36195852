"""The measures that are sums, products or means of a network's figures for each layer."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures import function, host, spectra
from skipjax.measures.network import Network


@jax.jit
def _norm_sums(frobenius: jax.Array, spectral: jax.Array) -> dict[str, jax.Array]:
    """One program for all of these: each operation by itself would take a compilation."""
    stable_ranks, depth = jnp.square(frobenius / spectral), len(frobenius)
    logs = {"log_pfn": jnp.log(frobenius).sum(), "log_psn": jnp.log(spectral).sum()}
    return logs | {
        "param_norm": jnp.square(frobenius).sum(),
        "log_sum_fro": log_sum(depth, logs["log_pfn"]),
        "log_sum_spec": log_sum(depth, logs["log_psn"]),
        "fro_over_spec": stable_ranks.sum(),
        "stable_rank": stable_ranks.mean(),
    }


def of_norms(name: str, net: Network) -> jax.Array:
    return _norm_sums(*net.norms)[name]


log_pfn, log_psn = (functools.partial(of_norms, name) for name in ("log_pfn", "log_psn"))


def parameters(net: Network) -> np.float64:
    return np.float64(net.inventory.parameters)  # float32 cannot count past 2^24


def total(net: Network, term: str) -> jax.Array:
    """pb + L x term. The skip paper sums the layers' terms, where the weight-correlation paper takes their mean."""
    return net.squared_move / 2 + len(net.inventory.layers) * net.terms[term]


def log_margin(net: Network) -> float:
    """Undefined when a tenth of the examples are misclassified: |gamma| would make a bad fit look like a good one."""
    margin = net.once(function.margin)
    return math.log(margin) if margin > 0 else math.nan


def log_sum(depth: int, log_product: Any) -> Any:
    return math.log(depth) + 2 * log_product / depth


def log_spectral_bound(net: Network, frobenius: jax.Array) -> jax.Array:
    return 2 * (log_psn(net) - log_margin(net)) + jnp.log(jnp.square(frobenius / net.norms.spectral).sum())


def log_pon(net: Network) -> Any:
    layers = zip(net.inventory.layers, net.kernels(), np.asarray(net.norms.spectral), strict=True)
    norms = [
        float(spectra.operator_norm(kernel, net.image_size, layer.groups))
        if layer.taps * layer.groups > 1
        else spectral
        for layer, kernel, spectral in layers
    ]
    return jnp.log(np.array(norms)).sum()


def exponents(net: Network) -> np.ndarray:
    count, work = len(net.inventory.layers), 64 * net.inventory.parameters
    return np.array(host.each(lambda position: spectra.power_law_exponent(net.kernel(position)), count, work))


def power_law_alpha(net: Network) -> float:
    fitted = net.once(exponents)[~np.isnan(net.once(exponents))]
    return float(fitted.mean()) if len(fitted) and np.isfinite(net.norms.frobenius).all() else math.nan


def wc_excess(net: Network) -> Any:
    """The mean of rho / chance - 1 over the layers that have two units or more."""
    several = np.array([layer.units > 1 for layer in net.inventory.layers])
    return (np.diag(net.R) / np.diag(net.chance))[several].mean() - 1 if several.any() else math.nan


def _terms_by_chance(net: Network) -> dict[str, jax.Array]:
    return net.terms_of(jnp.asarray(np.nan_to_num(net.chance), net.R.dtype))


def excess(term: str, net: Network) -> jax.Array:
    return net.terms[term] - net.once(_terms_by_chance)[term]
