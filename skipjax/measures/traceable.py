"""The two papers' measures as pure functions of a pytree, for use under `jit`, `vmap` and `grad`."""

from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax.layers import Inventory, Layout
from skipjax.measures.catalogue import PAPERS, possible
from skipjax.measures.network import network_of
from skipjax.measures.options import MeasureOptions
from skipjax.measures.weights import Weights


class SampledMatrix(NamedTuple):
    """An estimate of R from samples of each layer's units, as `value`, with each entry's `standard_error`."""

    value: jax.Array
    standard_error: jax.Array


def correlation_matrix(params: Any, pairing: str = "inputs", *, layout: Layout | Inventory | None = None) -> jax.Array:
    """R: the mean of |cos| between the weight vectors of two layers, with each layer's own on the diagonal.

    Args:
        params: any pytree of weights, or an NNX or PyTorch module.
        pairing: `"inputs"` compares the incoming vectors of layers whose inputs have one shape. `"flow"` compares what
            the earlier layer writes with what the later one reads.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        An L x L matrix for the L layers, in the order of `find_layers`. An entry is 0 if its layers cannot be compared.
        It is NaN if the layout of either is in doubt.

    Examples:
        >>> import numpy as np
        >>> params = {"layer_0": {"kernel": np.eye(4)}, "layer_1": {"kernel": np.ones((4, 2))}}
        >>> np.round(correlation_matrix(params), 2).tolist()
        [[0.0, 0.5], [0.5, 1.0]]
    """
    return network_of(Weights(params, layout=layout), MeasureOptions(pairing)).correlations.R


def sampled_correlation_matrix(
    params: Any, pairing: str = "inputs", *, sample: int = 64, seed: int = 0, layout: Layout | Inventory | None = None
) -> SampledMatrix:
    """An unbiased estimate of `correlation_matrix`, for layers too wide to compare in full.

    Args:
        params: any pytree of weights, or an NNX or PyTorch module.
        pairing: which weight vectors of two layers are compared: `"inputs"` or `"flow"`. See `correlation_matrix`.
        sample: how many vectors each of 16 draws takes from each layer.
        seed: for the draws.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        R as `value`, and each entry's `standard_error`.
    """
    correlations = network_of(Weights(params, layout=layout), MeasureOptions(pairing, sample, seed)).correlations
    return SampledMatrix(correlations.R, correlations.standard_errors)


def chance_matrix(params: Any, pairing: str = "inputs", *, layout: Layout | Inventory | None = None) -> np.ndarray:
    """What each entry of `correlation_matrix` would be for random weights of these shapes.

    Args:
        params: any pytree of weights, or an NNX or PyTorch module.
        pairing: which weight vectors of two layers are compared: `"inputs"` or `"flow"`. See `correlation_matrix`.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        A matrix laid out as R, with NaN where two layers cannot be compared.
    """
    return network_of(Weights(params, layout=layout), MeasureOptions(pairing)).correlations.chance


def evaluate(
    params: Any,
    init: Any = None,
    pairing: str = "inputs",
    *,
    layout: Layout | Inventory | None = None,
    cap: float | None = None,
) -> dict[str, Any]:
    """The norms and weight correlations of a network. This works under `jit`, `vmap` and `grad`.

    Args:
        params: any pytree of weights, or an NNX or PyTorch module.
        init: the same tree before training, for the measures of how far the weights moved.
        pairing: which weight vectors of two layers are compared: `"inputs"` or `"flow"`. See `correlation_matrix`.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.
        cap: an upper limit on each layer's part of `wc_term`.

    Returns:
        A scalar for each of `log_pfn`, `log_psn`, `parameters`, `wc`, `wc_term`, `gwc_term`, `cross_term` and
        `shrinkage` and, given `init`, `sosp`, `pb`, `pbc`, `pbgc`, `pbc_total` and `pbgc_total`. `available` says what
        each means.

    Examples:
        >>> import numpy as np
        >>> init = {"layer_0": {"kernel": np.eye(4)}}
        >>> scores = evaluate({"layer_0": {"kernel": 2 * np.eye(4)}}, init)
        >>> float(scores["wc"]), float(scores["pb"])
        (0.0, 2.0)
    """
    network = network_of(Weights(params, init, layout), MeasureOptions(pairing, cap=cap))
    network.check()
    return {measure.name: measure.value_of(network) for measure in possible(PAPERS, has_init=init is not None)}
