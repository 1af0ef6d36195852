"""The winner of the competition Predicting Generalization in Deep Learning (Natekar and Sharma 2020)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures import passes
from skipjax.measures.built_in.responses import mean_scores, midpoints
from skipjax.measures.declaration import measure
from skipjax.measures.function import Function
from skipjax.measures.network import Network, training_batches

_POOL = 4


@functools.partial(jax.jit, static_argnames="channels_first")
def _features(function: Function, x: Any, _: jax.Array, channels_first: bool = False) -> jax.Array:
    """The first layer's output after ReLU. That of an image is max-pooled."""
    features = jax.nn.relu(function.hidden_outputs(x)[0])
    if features.ndim == 4:
        features = jnp.moveaxis(features, 1, -1) if channels_first else features
        window = (1, *(min(_POOL, side) for side in features.shape[1:3]), 1)
        features = jax.lax.reduce_window(features, -jnp.inf, jax.lax.max, window, window, "VALID")
    return features.reshape(len(features), -1)


def _davies_bouldin(features: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes i of the largest (s_i + s_j) / |c_i - c_j|, or NaN where that is not defined.

    c is a class's centre, and s the mean distance of its examples from that.
    """
    from sklearn.metrics import davies_bouldin_score

    classes = np.unique(labels)
    if not 1 < len(classes) < len(labels) or not np.isfinite(features).all():
        return math.nan
    # scikit-learn passes over classes with one centre, so a dead layer would get the best score.
    centres = {features[labels == label].mean(0).tobytes() for label in classes}
    if len(centres) < len(classes):
        return math.nan
    # It also takes distances under 1e-8 for zero. The index is the same at any scale.
    return davies_bouldin_score(features / np.abs(features).max(), labels)


@measure(
    "how much the classes overlap after the first layer x the error on blended examples",
    "batches",
    "classes",
    "numbers",
    "activations",
    undefined_because="it takes two classes with distinct centres, of three examples or more",
)
def dbi_mixup(network: Network) -> float:
    """The Davies-Bouldin index of the first layer's features, times the error on midpoints within each class."""
    step: passes.Step = functools.partial(_features, channels_first=True) if network.model.channels_first else _features
    features = np.concatenate(passes.by_batch(network, step, training_batches), dtype=np.float64)
    labels = np.concatenate([y for _, y in training_batches(network)])
    return _davies_bouldin(features, labels) * mean_scores(network, midpoints).error
