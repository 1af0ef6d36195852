"""The measures of the two papers, and the simple ones that they are compared with."""

import jax
import numpy as np

from skipjax.layers import Known
from skipjax.measures.built_in.norms import norm_sums
from skipjax.measures.declaration import measure
from skipjax.measures.network import Network


@measure(
    "size of the weights: log of the product of the layers' lengths (Frobenius norms)",
    "weights",
    rests_on=Known.LENGTHS,
)
def log_pfn(network: Network) -> jax.Array:
    """sum log |W|_F."""
    return norm_sums(network).log_pfn


@measure(
    "the most that the layers together stretch an input, as a log (spectral norms)", "weights", rests_on=Known.SPECTRA
)
def log_psn(network: Network) -> jax.Array:
    """sum log |W|_2."""
    return norm_sums(network).log_psn


@measure("number of trainable values", "weights", rests_on=Known.COUNT)
def parameters(network: Network) -> np.float64:
    return np.float64(network.weights.inventory.parameters)  # float32 cannot count past 2^24


@measure(
    "parameters x the most that training changed each layer's output, summed", "weights", "init", rests_on=Known.SPECTRA
)
def sosp(network: Network) -> jax.Array:
    """parameters x sum |W - W0|_2."""
    return float(network.weights.inventory.parameters) * network.weights.move_norms.spectral.sum()


@measure("how alike a layer's units are: 0 if at right angles, 1 if parallel; mean over layers", "weights")
def wc(network: Network) -> jax.Array:
    """The mean of rho."""
    return network.correlations.terms["wc"]


@measure("what the likeness of each layer's units adds to the papers' bound on the gap; mean over layers", "weights")
def wc_term(network: Network) -> jax.Array:
    """sum g / L, with the g of `within_terms`."""
    return network.correlations.terms["wc_term"]


@measure(
    "what the likeness of units, within layers and between them, adds to the skip paper's bound on the gap", "weights"
)
def gwc_term(network: Network) -> jax.Array:
    """-log det C / L, for the correlation matrix C of all weights."""
    return network.correlations.terms["gwc_term"]


@measure("what the likeness between different layers' units adds to the skip paper's bound on the gap", "weights")
def cross_term(network: Network) -> jax.Array:
    """gwc_term less its value for a diagonal R."""
    return network.correlations.terms["cross_term"]


@measure("1, unless the likeness between layers' units had to be scaled down by this to be possible", "weights")
def shrinkage(network: Network) -> jax.Array:
    return network.correlations.terms["shrinkage"]


@measure("half the squared distance that training moved the weights", "weights", "init", rests_on=Known.VALUES)
def pb(network: Network) -> jax.Array:
    """|w - w0|^2 / 2."""
    return network.weights.squared_move / 2


@measure(
    "the weight-correlation paper's measure: how far the weights moved, plus how alike each layer's units are",
    "weights",
    "init",
)
def pbc(network: Network) -> jax.Array:
    return pb.value_of(network) + wc_term.value_of(network)


@measure(
    "how far the weights moved, plus how alike units are within and between layers, averaged over layers",
    "weights",
    "init",
)
def pbgc(network: Network) -> jax.Array:
    return pb.value_of(network) + gwc_term.value_of(network)


@measure("how far the weights moved, plus how alike each layer's units are, summed over layers", "weights", "init")
def pbc_total(network: Network) -> jax.Array:
    """pb + L x wc_term."""
    return pb.value_of(network) + network.weights.depth * wc_term.value_of(network)


@measure(
    "the skip paper's measure: how far the weights moved, plus how alike units are within and between layers",
    "weights",
    "init",
)
def pbgc_total(network: Network) -> jax.Array:
    return pb.value_of(network) + network.weights.depth * gwc_term.value_of(network)
