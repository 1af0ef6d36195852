"""The two papers' measures as pure functions of a pytree, for use under `jit`, `vmap` and `grad`."""

from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax.layers import Inventory, Layout
from skipjax.measures.catalogue import CATALOGUE, PAPERS, value_of
from skipjax.measures.network import Network
from skipjax.measures.sampling import jackknife


class Estimate(NamedTuple):
    """A sampled value with its standard error."""

    value: jax.Array
    standard_error: jax.Array


def correlation_matrix(params: Any, pairing: str = "inputs", *, layout: Layout | Inventory | None = None) -> jax.Array:
    """R, of shape (L, L): the mean of |cos| between the vectors of two layers, with each layer's rho on the diagonal.

    `inputs` compares the incoming vectors of layers with equal taps and channels. `flow` compares what the earlier
    layer writes with what the later one reads. An entry whose pair is not defined is 0. Rows follow `find_layers`.
    """
    return Network(params, pairing=pairing, layout=layout).warned().R


def sampled_correlation_matrix(
    params: Any, pairing: str = "inputs", *, sample: int = 64, seed: int = 0, layout: Layout | Inventory | None = None
) -> Estimate:
    """An unbiased estimate of R from 16 draws of `sample` vectors from each layer, with its standard error."""
    network = Network(params, pairing=pairing, layout=layout, sample=sample, seed=seed).warned()
    return Estimate(network.R, jackknife(network.replicates, lambda R: R))


def chance_matrix(params: Any, pairing: str = "inputs", *, layout: Layout | Inventory | None = None) -> np.ndarray:
    """What each entry of R would be for random weights, and NaN where its pair is not defined."""
    return Network(params, pairing=pairing, layout=layout).warned().chance


def evaluate(
    params: Any,
    init: Any = None,
    pairing: str = "inputs",
    *,
    layout: Layout | Inventory | None = None,
    cap: float | None = None,
) -> dict[str, Any]:
    """The papers' measures by name, each a scalar.

    They are `log_pfn`, `log_psn`, `parameters`, `wc`, `wc_term`, `gwc_term`, `cross_term` and `shrinkage` and, given
    the initial weights, `sosp`, `pb`, `pbc`, `pbgc`, `pbc_total` and `pbgc_total`. `cap` limits each layer's part of
    `wc_term`.
    """
    network = Network(params, init, pairing=pairing, layout=layout, cap=cap).warned()
    network.check()
    measures = (CATALOGUE[name] for name in PAPERS)
    return {
        measure.name: value_of(measure, network) for measure in measures if init is not None or not measure.needs_init
    }
