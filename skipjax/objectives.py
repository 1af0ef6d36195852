"""What a network is trained for: the loss, the metrics and the chance level of each task.

A *position* is what one prediction is made for: an example, or in language modelling a token.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError, suggest

__all__: list[str] = []

PADDING = -1
# A score within this share of guessing's is no better than that.
NEAR_CHANCE = 0.02
OwnLoss = Callable[[Array, Array], Any]


def cross_entropy(logits: Array, labels: Array, smoothing: float = 0.0) -> Array:
    """-sum_k q_k log softmax(logits)_k, where q = (1 - smoothing) x the label's indicator + smoothing / classes."""
    # A mask, since the gradient of indexing is a scatter, which is slow on CPU.
    chosen, log_p = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool), jax.nn.log_softmax(logits)
    loss = -jnp.where(chosen, log_p, 0).sum(axis=-1)
    return (1 - smoothing) * loss - smoothing * log_p.mean(axis=-1) if smoothing else loss


def divergence(logits: Array, others: Array) -> Array:
    """KL(p || q) = sum_k p_k log(p_k / q_k), where p and q are the softmaxes of `logits` and `others`."""
    log_p = jax.nn.log_softmax(logits)
    return jnp.where(log_p == -jnp.inf, 0, jnp.exp(log_p) * (log_p - jax.nn.log_softmax(others))).sum(-1)


def mistakes(logits: Array, labels: Array) -> Array:
    """Whether the first largest logit is not the label's. A NaN among the logits is a mistake."""
    return (jnp.argmax(logits, axis=-1) != labels) | jnp.isnan(logits).any(axis=-1)


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The task "custom", in which the user's `own` function gives the loss and metrics. The others extend it.

    `metric` names the score that stands beside the loss, and `has_logits` says whether the outputs score classes.
    """

    task: ClassVar[str] = "custom"
    metric: ClassVar[str | None] = None
    has_logits: ClassVar[bool] = False
    own: OwnLoss | None = None

    def predictions(self, outputs: Array) -> Array:
        """A network's outputs as the user's function receives them."""
        return outputs

    def positions(self, targets: Array) -> tuple[int, ...]:
        """The shape of an array with one value for each position."""
        return targets.shape[:1]

    def counted(self, targets: Any) -> Any:
        """Which positions count, or None if all do."""
        return None

    def chance(self, targets: np.ndarray) -> dict[str, float]:
        """The scores of the best prediction that ignores the input."""
        return {}

    def summarise(self, means: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The figures to report, from the means of `scores`."""
        return means

    def _usual_scores(self, outputs: Array, targets: Array, smoothing: float) -> dict[str, Array]:
        return {}

    def scores(self, outputs: Array, targets: Array, smoothing: float = 0.0) -> dict[str, Array]:
        """The loss and every metric at each position."""
        outputs = outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))
        usual = self._usual_scores(outputs, targets, smoothing)
        if self.own is None:
            return usual
        counted = self.counted(targets)
        given = self.own(self.predictions(outputs), targets if counted is None else jnp.where(counted, targets, 0))
        return usual | _checked(given, self.positions(targets), {*usual, self.metric} - {"loss"})

    def losses(self, outputs: Array, targets: Array, smoothing: float = 0.0) -> Array:
        """The loss at each position, and 0 where it does not count."""
        losses, counted = self.scores(outputs, targets, smoothing)["loss"], self.counted(targets)
        return losses if counted is None else jnp.where(counted, losses, 0)

    def mean_loss(self, outputs: Array, targets: Array, smoothing: float = 0.0) -> Array:
        """The mean over the positions that count."""
        losses, counted = self.losses(outputs, targets, smoothing), self.counted(targets)
        return losses.mean() if counted is None else losses.sum() / jnp.maximum(1, counted.sum())


def _checked(given: Any, positions: tuple[int, ...], taken: set[str | None]) -> dict[str, Array]:
    scores = dict(given) if isinstance(given, Mapping) else {"loss": given}
    if "loss" not in scores:
        raise SkipjaxError("the loss function returns no entry 'loss'; return an array, or a dict with that key")
    for name, values in scores.items():
        if name in taken or not re.fullmatch(r"[A-Za-z]\w*", str(name)):
            raise SkipjaxError(f"the loss function returns a metric named {name!r}; choose another word for it")
        if np.shape(values) not in (positions, (*positions, 1)):
            raise SkipjaxError(
                f"the loss function's {name!r} has shape {np.shape(values)} where {positions} is needed; "
                "return a value for each example (or token), and leave the mean to skipjax"
            )
    return {name: jnp.reshape(values, positions) for name, values in scores.items()}


@dataclass(frozen=True, kw_only=True)
class Classification(Objective):
    """Cross-entropy in nats, and the share of mistakes."""

    task: ClassVar[str] = "classification"
    metric: ClassVar[str | None] = "error"
    has_logits: ClassVar[bool] = True

    def positions(self, targets: Array) -> tuple[int, ...]:
        return targets.shape

    def _usual_scores(self, outputs: Array, targets: Array, smoothing: float) -> dict[str, Array]:
        return {"loss": cross_entropy(outputs, targets, smoothing), "error": mistakes(outputs, targets)}

    def chance(self, targets: np.ndarray) -> dict[str, float]:
        counts = np.bincount(targets[targets != PADDING])
        shares = counts[counts > 0] / counts.sum()
        return {"error": float(1 - shares.max())} | ({} if self.own else {"loss": float(-shares @ np.log(shares))})


@dataclass(frozen=True, kw_only=True)
class Language(Classification):
    """The next token is the class at every position. One whose target is `PADDING` does not count."""

    task: ClassVar[str] = "language"

    def counted(self, targets: Any) -> Any:
        return targets != PADDING


@dataclass(frozen=True, kw_only=True)
class Regression(Objective):
    """The network predicts (y - mean) / std. The loss is its mean squared error there, so guessing the mean gives 1.

    `rmse` is the root of the mean squared error in the targets' own units. Several targets have one each too.
    """

    task: ClassVar[str] = "regression"
    metric: ClassVar[str | None] = "rmse"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    names: tuple[str, ...] = ()

    def predictions(self, outputs: Array) -> Array:
        return outputs * np.array([self.std], np.float32) + np.array([self.mean], np.float32)

    def _usual_scores(self, outputs: Array, targets: Array, smoothing: float) -> dict[str, Array]:
        standardised = (targets - np.array([self.mean], np.float32)) / np.array([self.std], np.float32)
        squares = jnp.square(outputs - standardised)
        apart = {f"squared {index}": squares[:, index] for index in range(len(self.names))}
        return {"loss": squares.mean(axis=-1)} | apart

    def summarise(self, means: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        rest = dict(means)
        squares = [rest.pop(f"squared {index}") * self.std[index] ** 2 for index in range(len(self.names))]
        apart = {f"rmse_{name}": np.sqrt(square) for name, square in zip(self.names, squares, strict=True)}
        return rest | {"rmse": np.sqrt(np.mean(squares, axis=0))} | (apart if len(apart) > 1 else {})

    def chance(self, targets: np.ndarray) -> dict[str, float]:
        rmse = float(np.sqrt(targets.var(axis=0, dtype=np.float64).mean()))
        return {"rmse": rmse} | ({} if self.own else {"loss": 1.0})


TASKS: dict[str, type[Objective]] = {kind.task: kind for kind in (Classification, Regression, Language, Objective)}


def objective_named(task: str, own: OwnLoss | None = None) -> Objective:
    """A task's objective, for outputs that are already in the targets' units."""
    if task not in TASKS:
        raise SkipjaxError(f"unknown task {task!r}; {suggest(task, TASKS)}")
    if task == Objective.task and own is None:
        raise SkipjaxError("the task 'custom' has no loss of its own; give a loss function")
    return TASKS[task](own=own)
