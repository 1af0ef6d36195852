"""Reading a network's skips from its weights."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from skipjax.errors import SkipjaxError
from skipjax.layers import Inventory, Layout, settled
from skipjax.measures.network import network_of
from skipjax.measures.options import MeasureOptions
from skipjax.measures.weights import Weights
from skipjax.topology import Topology


def evidence_in(R: Any, chance: np.ndarray) -> Any:
    """`skip_evidence` from the flow pairing's R. Layer k writes state k, and layer m + 1 reads state m."""
    later = np.triu(np.ones((len(R) - 1,) * 2, bool), 1)
    return R[:-1, 1:] / np.where(later, chance[:-1, 1:], np.nan) - 1


def reach(topology: Topology) -> np.ndarray:
    """True at [k - 1, m - 1] if a chain of skips carries z_k into z_m."""
    reached = topology.adjacency().astype(bool)
    for middle in range(len(reached)):
        reached |= np.outer(reached[:, middle], reached[middle])
    return reached


def area_under_curve(scores: np.ndarray, truth: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """P(a true row outscores a false one) + P(tie) / 2, for each column of `counts`, which weighs the rows."""
    order = np.argsort(scores[~truth])
    negatives = scores[~truth][order]
    positives = counts[truth]
    # Row k is the weight of the k lowest false rows.
    passed = np.cumsum(np.vstack([np.zeros(counts.shape[1]), counts[~truth][order]]), axis=0)
    below, up_to = np.searchsorted(negatives, scores[truth]), np.searchsorted(negatives, scores[truth], "right")
    with np.errstate(invalid="ignore"):
        return (positives * (passed[below] + passed[up_to]) / 2).sum(0) / (positives.sum(0) * passed[-1])


def skip_evidence(params: Any, *, layout: Layout | Inventory | None = None) -> jax.Array:
    """How strongly the weights suggest that skips carry hidden state k into hidden state m.

    Entry [k - 1, m - 1] is R_flow[k, m + 1] / chance - 1: how far above chance the layer that reads z_m is aligned
    with the layer that writes z_k. It is laid out as `Topology.adjacency`, and is NaN unless k < m and the shapes meet.

    Args:
        params: any pytree of weights, or an NNX or PyTorch module.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        A square matrix over the hidden states. 0 is what random weights would give, and more suggests a skip.
    """
    weights = Weights(params, layout=layout)
    settled(weights.inventory)
    correlations = network_of(weights, MeasureOptions("flow")).correlations
    return jnp.asarray(evidence_in(correlations.R, correlations.chance))


def skip_recovery(evidence: Iterable[ArrayLike], topologies: Iterable[Topology | str]) -> float:
    """How well `skip_evidence` tells which hidden states reach which, over networks of known topology.

    It is the area under the ROC curve, pooled over all pairs of states: 1 if every pair joined by a chain of skips
    outscores every other pair, and 0.5 for no skill.

    Args:
        evidence: each network's `skip_evidence`.
        topologies: each network's true skip graph, or its name.

    Returns:
        That area, from 0 to 1.
    """
    matrices = [np.asarray(matrix, float) for matrix in evidence]
    graphs = list(topologies)
    if not matrices or len(matrices) != len(graphs) or any(matrix.ndim != 2 for matrix in matrices):
        raise SkipjaxError("give a list of skip_evidence's matrices, and a list with the topology of each")
    scores, truth = [], []
    for position, (matrix, graph) in enumerate(zip(matrices, graphs, strict=True)):
        reached = reach(Topology.parse(graph, len(matrix) + 1) if isinstance(graph, str) else graph)
        if reached.shape != matrix.shape:
            raise SkipjaxError(f"network {position} has {len(matrix) + 1} layers; give a topology of that depth")
        defined = np.isfinite(matrix) & np.triu(np.ones_like(reached), 1)
        if not defined.any():
            raise SkipjaxError(f"network {position} has NaN weights, or no layers whose shapes meet; leave it out")
        scores += matrix[defined].tolist()
        truth += reached[defined].tolist()
    if len(set(truth)) < 2:
        raise SkipjaxError("skips join all the pairs of states or none; add a network with another topology")
    return float(area_under_curve(np.array(scores), np.array(truth), np.ones((len(truth), 1)))[0])
