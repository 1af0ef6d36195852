"""The winner of the competition Predicting Generalization in Deep Learning (Natekar and Sharma 2020)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures import passes, responses
from skipjax.measures.function import Function, hidden_outputs, training
from skipjax.measures.network import Network

_POOL = 4


@functools.partial(jax.jit, static_argnames="channels_first")
def _features(function: Function, x: Any, _: jax.Array, channels_first: bool = False) -> jax.Array:
    features = jax.nn.relu(hidden_outputs(function, x)[0])
    if features.ndim == 4:
        features = jnp.moveaxis(features, 1, -1) if channels_first else features
        window = (1, *(min(_POOL, side) for side in features.shape[1:3]), 1)
        features = jax.lax.reduce_window(features, -jnp.inf, jax.lax.max, window, window, "VALID")
    return features.reshape(len(features), -1)


def davies_bouldin(features: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes i of the largest (s_i + s_j) / |c_i - c_j|.

    c is a class's centre, and s the mean distance of its examples from that.
    """
    classes = [features[labels == label].astype(np.float64) for label in np.unique(labels)]
    if len(classes) < 2:
        return math.nan
    centres = np.stack([members.mean(0) for members in classes])
    spreads = np.array([np.linalg.norm(members - members.mean(0), axis=1).mean() for members in classes])
    apart = np.stack([np.linalg.norm(centres - centre, axis=1) for centre in centres])
    np.fill_diagonal(apart, np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(((spreads[:, None] + spreads) / apart).max(1).mean())


def dbi_mixup(network: Network) -> float:
    """The Davies-Bouldin index of the first layer's features, times the error on midpoints within each class."""
    step: passes.Step = functools.partial(_features, channels_first=True) if network.channels_first else _features
    features = np.concatenate(passes.by_batch(network, step, training))
    labels = np.concatenate([y for _, y in training(network)])
    return davies_bouldin(features, labels) * responses.scores(network, responses.mixed).error
