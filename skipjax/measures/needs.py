"""What a measure may need besides weights and training examples, and what it may therefore see."""

from collections.abc import Collection
from typing import Any, Literal

import jax.numpy as jnp

from skipjax.objectives import Classification, Objective

Sees = Literal["graph", "weights", "training data", "unlabelled inputs", "held-out labels"]
GRAPH: Sees = "graph"
WEIGHTS: Sees = "weights"
TRAINING: Sees = "training data"
UNLABELLED: Sees = "unlabelled inputs"
HELD_OUT: Sees = "held-out labels"
# From the least to the most. A measure that sees held-out labels may explain a gap, but predicts none.
PREDICTING = (GRAPH, WEIGHTS, TRAINING, UNLABELLED)

_WHAT = {
    "logits": "outputs that score classes or tokens",
    "classes": "a classification task",
    "cross-entropy": "the cross-entropy as its loss",
    "real inputs": "real inputs, not tokens",
    "numbers": "inputs that are one array of real numbers",
    "images": "images, as one array of shape (examples, height, width, channels), or with PyTorch channels first",
    "jax": "a network written in JAX, since it changes the weights or takes derivatives",
    "plain weights": "kernels that are stored as they are used, and not as factors",
    "graph": "a skip graph (`graph`)",
    "activations": "the layers' outputs (`activations`; a study finds those of linen's layers outside a scan)",
    "unlabelled": "inputs that the network was not trained on (`unlabelled`)",
    "peers": "the same network from another seed (`peers`)",
    "held out": "labelled examples that the network was not trained on (`test`)",
}
OF_THE_TASK = {"logits", "classes", "cross-entropy", "real inputs"}
OF_THE_INPUTS = {"numbers", "images"}


def met_by_task(objective: Objective, tokens: bool) -> set[str]:
    met = {
        "logits": objective.has_logits,
        "classes": objective.task == Classification.task,
        "cross-entropy": objective.has_logits and objective.own is None,
        "real inputs": not tokens,
    }
    return {need for need, holds in met.items() if holds}


def met_by_inputs(x: Any, channels_first: bool = False) -> set[str]:
    """What a batch of inputs allows. An image with fewer rows than channels most likely has its channels first."""
    if not hasattr(x, "dtype"):
        return set()
    are_images = x.ndim == 4 and (x.shape[1] <= x.shape[3] if channels_first else x.shape[1] >= x.shape[3])
    met = {"numbers": jnp.issubdtype(x.dtype, jnp.floating), "images": are_images}
    return {need for need, holds in met.items() if holds}


def lacking(name: str, needs: Collection[str], met: Collection[str]) -> str:
    """Why a measure cannot be taken. Empty if it can."""
    missing = [what for need, what in _WHAT.items() if need in needs and need not in met]
    return f"{name} needs {' and '.join(missing)}" if missing else ""
