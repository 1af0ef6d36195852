"""Each held-out example's scores, taken from a run's final weights. Intervals need them to count the examples' luck."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import special

from skipjax.data import Split
from skipjax.objectives import Regression
from skipjax.store import ExampleScores
from skipjax.training import Task

# Scores for uneven classes. They need all predictions at once, so training does not log them.
CLASS_SCORES = ("balanced_error", "auc")
_EXAMPLES_PER_PASS = 256


def balanced_error(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean, over the classes that occur, of the share of that class's examples that are misclassified.

    It is the mean of the values returned, one for each example, which vary as that example moves it.
    """
    wrong = (logits.argmax(axis=1) != labels) | np.isnan(logits).any(axis=1)
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    errors = np.bincount(classes, wrong) / counts
    return errors.mean() + (wrong - errors[classes]) * len(labels) / (len(counts) * counts[classes])


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of `others` below it. A tie counts as a half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(others))


def auc(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The chance that an example of a class gets a higher probability of it than an example of another class does.

    This is the mean over the classes that occur, and NaN if only one does. It is returned as `balanced_error` is, by
    the placements of DeLong et al. (1988).
    """
    present = np.unique(labels)
    if len(present) < 2 or not np.isfinite(logits).all():
        return np.full(len(labels), np.nan)
    log_p, values = special.log_softmax(logits.astype(float), axis=1), np.zeros(len(labels))
    for label in present:
        is_own = labels == label
        own, others = log_p[is_own, label], log_p[~is_own, label]
        beaten = _share_below(own, others)
        area = beaten.mean()
        values[is_own] += area + (beaten - area) * len(labels) / len(own)
        values[~is_own] += area + (1 - _share_below(others, own) - area) * len(labels) / len(others)
    return values / len(present)


@functools.lru_cache(maxsize=8)
def _scorer(task: Task) -> Callable[..., dict[str, jax.Array]]:
    """From outputs and targets to each example's scores, summed over its positions that count."""

    def totals(outputs: jax.Array, y: jax.Array) -> dict[str, jax.Array]:
        scores, counted = task.objective.scores(outputs, y), task.objective.counted(y)
        return scores if counted is None else {name: each.sum(axis=1, where=counted) for name, each in scores.items()}

    return jax.jit(totals)


def _as_rmse(totals: dict[str, np.ndarray], objective: Regression) -> dict[str, np.ndarray]:
    """In place of each target's squared error s, rmse + (s - rmse^2) / (2 rmse), whose mean is the RMSE."""
    rest = dict(totals)
    squares = {name: rest.pop(f"squared {at}") * objective.std[at] ** 2 for at, name in enumerate(objective.names)}
    apart = {f"rmse_{name}": square for name, square in squares.items()} if len(squares) > 1 else {}
    for name, square in (apart | {"rmse": np.mean(list(squares.values()), axis=0)}).items():
        rmse = np.sqrt(square.mean(dtype=float))
        rest[name] = rmse + (square - rmse**2) / (2 * rmse or 1)
    return rest


def _totals(task: Task, predict: Callable[[np.ndarray], jax.Array], split: Split) -> dict[str, np.ndarray]:
    # A row of text is as large as a whole batch of most other data.
    size = task.batch_size if task.data.task == "language" else _EXAMPLES_PER_PASS
    is_classifier = task.data.task == "classification"
    parts, logits = [], []
    for first in range(0, len(split.y), size):
        # The last pass is filled up, so that one compiled program serves all.
        x, y = split.take(np.minimum(np.arange(first, first + size), len(split.y) - 1))
        outputs = predict(task.data.scale(x))
        parts.append(jax.device_get(_scorer(task)(outputs, y)))
        logits += [np.asarray(outputs)] if is_classifier else []
    totals = {name: np.concatenate([part[name] for part in parts])[: len(split.y)] for name in parts[0]}
    if is_classifier:
        joined = np.concatenate(logits)[: len(split.y)]
        totals |= {"balanced_error": balanced_error(joined, split.y), "auc": auc(joined, split.y)}
    return _as_rmse(totals, task.objective) if isinstance(task.objective, Regression) else totals


def example_scores(task: Task, variables: Any, gates: np.ndarray | None) -> dict[str, ExampleScores]:
    """For each held-out split."""
    outputs, _ = task.jitted
    predict = functools.partial(outputs, jax.device_put(variables), gates=gates)
    data, found = task.data, {}
    for name, split in data.splits.items():
        if name != "train":
            counted = task.objective.counted(split.y)
            found[name] = ExampleScores(
                totals=_totals(task, predict, split),
                positions=np.ones(len(split.y), np.uint8) if counted is None else counted.sum(axis=1, dtype=np.int32),
                units=(data.sampling.units[name] if data.sampling else np.arange(len(split.y))).astype(np.int32),
            )
    return found
