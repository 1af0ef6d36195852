"""What a measure can need, and what its needs let it see."""

from collections.abc import Collection
from typing import Any, Literal

import jax.numpy as jnp

from skipjax.objectives import Classification, Objective

Need = Literal[
    "weights",
    "init",
    "apply",
    "batches",
    "logits",
    "classes",
    "cross-entropy",
    "real inputs",
    "numbers",
    "images",
    "jax",
    "plain weights",
    "graph",
    "activations",
    "unlabelled",
    "peers",
    "held out",
]
OF_THE_TASK: frozenset[Need] = frozenset({"logits", "classes", "cross-entropy", "real inputs"})
OF_THE_INPUTS: frozenset[Need] = frozenset({"numbers", "images"})

# The weights, init, apply and batches are not here: a study always has them, and `compute` refuses to go without.
_DESCRIPTIONS: dict[Need, str] = {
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

Sees = Literal["graph", "weights", "training data", "unlabelled inputs", "held-out labels"]
GRAPH: Sees = "graph"
WEIGHTS: Sees = "weights"
TRAINING: Sees = "training data"
UNLABELLED: Sees = "unlabelled inputs"
HELD_OUT: Sees = "held-out labels"
# From the least to the most. A measure that sees held-out labels may explain a gap, but predicts none.
PREDICTING = (GRAPH, WEIGHTS, TRAINING, UNLABELLED)


def seen_with(needs: frozenset[Need]) -> Sees:
    """The most that a measure with these needs can look at."""
    if "held out" in needs:
        return HELD_OUT
    if "unlabelled" in needs:
        return UNLABELLED
    if "batches" in needs:
        return TRAINING
    return GRAPH if needs == {"graph"} else WEIGHTS


def met_by_task(objective: Objective, has_tokens: bool) -> set[str]:
    """Which of `OF_THE_TASK` a task meets."""
    met = {
        "logits": objective.has_logits,
        "classes": objective.task == Classification.task,
        "cross-entropy": objective.has_logits and objective.own is None,
        "real inputs": not has_tokens,
    }
    return {need for need, holds in met.items() if holds}


def met_by_inputs(x: Any, channels_first: bool = False) -> set[str]:
    """Which of `OF_THE_INPUTS` a batch of inputs meets."""
    if not hasattr(x, "dtype"):
        return set()
    # An image with fewer rows than channels most likely has its axes in the other order.
    are_images = x.ndim == 4 and (x.shape[1] <= x.shape[3] if channels_first else x.shape[1] >= x.shape[3])
    met = {"numbers": jnp.issubdtype(x.dtype, jnp.floating), "images": are_images}
    return {need for need, holds in met.items() if holds}


def lacking(name: str, needs: Collection[Need], met: Collection[str]) -> str:
    """Why a measure cannot be taken. Empty if it can."""
    missing = [text for need, text in _DESCRIPTIONS.items() if need in needs and need not in met]
    return f"{name} needs {' and '.join(missing)}" if missing else ""
