"""The correlation measures relative to random weights, by which networks of different shapes can be compared."""

import math

import jax
import numpy as np

from skipjax.measures.declaration import measure
from skipjax.measures.network import Network


def _excess(network: Network, term: str) -> jax.Array:
    return network.correlations.terms[term] - network.correlations.terms_by_chance[term]


@measure(
    "how much more alike a layer's units are than random ones, as a share",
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


@measure("what the likeness of each layer's units adds to the papers' bound, beyond what random weights add", "weights")
def wc_term_excess(network: Network) -> jax.Array:
    return _excess(network, "wc_term")


@measure(
    "what likeness within and between layers adds to the skip paper's bound, beyond what random weights add", "weights"
)
def gwc_term_excess(network: Network) -> jax.Array:
    return _excess(network, "gwc_term")


@measure("what likeness between layers adds to the skip paper's bound, beyond what random weights add", "weights")
def cross_term_excess(network: Network) -> jax.Array:
    return _excess(network, "cross_term")
