"""Scores for uneven classes. They need all predictions at once, so they are taken from a run's final weights."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from skipjax.data import Dataset, Split

CLASS_SCORES = ("balanced_error", "auc")
# The size at which the measures run the network too, so that it is compiled once.
_EXAMPLES_PER_PASS = 256


def balanced_error(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean, over the classes that occur, of the share of that class's examples that are misclassified."""
    wrong, counts = (logits.argmax(axis=1) != labels) | np.isnan(logits).any(axis=1), np.bincount(labels)
    return float((np.bincount(labels, wrong)[counts > 0] / counts[counts > 0]).mean())


def auc(logits: np.ndarray, labels: np.ndarray) -> float:
    """The chance that an example of a class gets a higher probability of it than an example of another class does.

    A tie counts as a half. This is the mean over the classes that occur, and NaN if only one does.
    """
    present = np.unique(labels)
    if len(present) < 2 or not np.isfinite(logits).all():
        return math.nan
    log_p, areas = special.log_softmax(logits.astype(float), axis=1), []
    for label in present:
        own, others = log_p[labels == label, label], np.sort(log_p[labels != label, label])
        beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        areas.append(beaten.mean() / (2 * len(others)))
    return float(np.mean(areas))


def class_scores(predict: Callable[[np.ndarray], np.ndarray], data: Dataset) -> dict[str, float]:
    """Both scores on each held-out split, under names such as "test_auc". `predict` takes scaled inputs."""

    def logits_of(split: Split) -> np.ndarray:
        starts = range(0, len(split.y), _EXAMPLES_PER_PASS)
        return np.concatenate([predict(data.scale(split.x[start : start + _EXAMPLES_PER_PASS])) for start in starts])

    scores: dict[str, float] = {}
    for name, split in data.splits.items():
        if name != "train":
            logits = logits_of(split)
            scores |= {f"{name}_balanced_error": balanced_error(logits, split.y), f"{name}_auc": auc(logits, split.y)}
    return scores
