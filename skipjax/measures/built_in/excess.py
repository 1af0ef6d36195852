"""The correlation measures relative to random weights, by which networks of different shapes can be compared."""

import math

import jax
import numpy as np

from skipjax.measures.declaration import measure
from skipjax.measures.network import Network


def _excess(network: Network, term: str) -> jax.Array:
    return network.correlations.terms[term] - network.correlations.terms_by_chance[term]


@measure(
    "how much more alike a layer's units are than random ones: wc over its chance level, less 1",
    "weights",
    undefined_because="no layer has two units",
)
def wc_excess(network: Network) -> float:
    """The mean of rho / chance - 1 over the layers that have two units or more."""
    has_pairs = np.array([layer.units > 1 for layer in network.weights.inventory.layers])
    if not has_pairs.any():
        return math.nan
    ratios = np.diag(network.correlations.R) / np.diag(network.correlations.chance)
    return ratios[has_pairs].mean() - 1


@measure("wc_term less its value for random weights", "weights")
def wc_term_excess(network: Network) -> jax.Array:
    return _excess(network, "wc_term")


@measure("gwc_term less its value for random weights", "weights")
def gwc_term_excess(network: Network) -> jax.Array:
    return _excess(network, "gwc_term")


@measure("cross_term less its value for random weights", "weights")
def cross_term_excess(network: Network) -> jax.Array:
    return _excess(network, "cross_term")
