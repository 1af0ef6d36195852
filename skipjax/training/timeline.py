"""How long a run lasts, its learning rate at each step, and when it is scored."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from skipjax.training.recipe import MAX_STEPS, Recipe

_LOGS_OF_STEPS = 10
# Runs that differ only in these keys of the recipe share a compiled program.
RATE_KEYS = frozenset({"rate", "tail_rate", "weight_decay"})


class Rates(NamedTuple):
    """The numbers behind `RATE_KEYS`, which reach a step as data."""

    peak: Any
    last: Any
    decay: Any


def rates_of(recipe: Recipe) -> Rates:
    peak = recipe.peak_rate
    return Rates(*np.array([peak, recipe.tail_rate or peak / 100, recipe.weight_decay], np.float32))


def rate_beside(rate: float, rungs: float) -> float:
    """The rate so many rungs above this one, on the ladder 0.001, 0.003, 0.01, 0.03, ... A half lies between two."""
    decade, quarter = divmod(2 * round(2 * math.log10(rate)) + round(2 * rungs), 4)
    return float(f"{(1, 1.7, 3, 5.5)[quarter]}e{decade}")


@dataclass(frozen=True)
class Timeline:
    """A recipe's steps: the scheduled ones, then any tail at the last rate. Steps count from 0.

    With a `stop`, the run is only the first so many of those steps, and is scored at its two ends.
    """

    recipe: Recipe
    steps_per_epoch: int
    stop: int | None = None

    @property
    def scheduled(self) -> int:
        return self.recipe.steps or self.recipe.epochs * self.steps_per_epoch

    @property
    def warmup(self) -> int:
        given = self.recipe.warmup_steps
        return given if isinstance(given, int) else int(float(given.removesuffix("%")) * self.scheduled / 100)

    @property
    def tail_epochs(self) -> int:
        return 0 if self.recipe.steps or self.stop else self.recipe.tail_epochs

    @property
    def total(self) -> int:
        return self.stop or self.scheduled + self.tail_epochs * self.steps_per_epoch

    def rate(self, step: Array, rates: Rates) -> Array:
        """peak x (step + 1) / warmup_steps at first. Then from the peak down to the last rate, by the schedule."""
        warmup, scheduled = self.warmup, min(self.scheduled, MAX_STEPS)
        rate = rates.peak
        if self.recipe.schedule != "constant":
            length = max(1, scheduled - warmup)
            cosine = self.recipe.schedule == "cosine"
            share = optax.cosine_decay_schedule(1.0, length) if cosine else optax.linear_schedule(1.0, 0.0, length)
            rate = rates.last + (rates.peak - rates.last) * share(jnp.maximum(step - warmup, 0))
        if warmup:
            rate = rate * jnp.minimum(1, (step + 1) / warmup)
        return jnp.where(step >= scheduled, rates.last, rate)

    def next_stop(self, step: int) -> int:
        """The first later step at which an epoch ends or the run may be scored."""
        strides = [self.steps_per_epoch, *([self._between_logs] if self.recipe.steps else [])]
        return min(self.total, *((step // stride + 1) * stride for stride in strides))

    @property
    def _between_logs(self) -> int:
        return math.ceil(self.total / _LOGS_OF_STEPS)

    def logs(self, step: int) -> bool:
        """Whether to score after so many steps.

        With `steps` that is at each tenth. Otherwise it is after epochs 0, 1, 2, 4, ... below `log_every`, its
        multiples, and from the last scheduled one on.
        """
        if self.stop:
            return step == self.stop
        if self.recipe.steps:
            return step == self.total or step % self._between_logs == 0
        (epoch, into_epoch), every = divmod(step, self.steps_per_epoch), self.recipe.log_every
        early = epoch < every and epoch.bit_count() <= 1
        return not into_epoch and (early or epoch % every == 0 or epoch >= self.recipe.epochs)

    def samples(self, step: int) -> bool:
        """Whether a sample will do for that score. A run of a fixed length may be far shorter than a pass over all."""
        return bool(self.recipe.steps) and step < self.total

    def ends_its_samples(self, step: int) -> bool:
        """Whether to score the sample beside the whole, so that a curve has one kind of score to its end."""
        return bool(self.recipe.steps) and not self.stop and step == self.total

    def scorings(self) -> tuple[int, int]:
        """How many times a run is scored on whole splits, and how many on samples."""
        if self.stop:
            return (1, 1) if self.recipe.steps else (2, 0)
        if self.recipe.steps:
            return 1, 1 + math.ceil(self.total / self._between_logs)
        return sum(map(self.logs, range(0, self.total + 1, self.steps_per_epoch))), 0

    def epoch(self, step: int) -> float:
        return step / self.steps_per_epoch if self.recipe.steps or self.stop else step // self.steps_per_epoch
