"""The training loop: a plain Python loop round a compiled call, which can stop and resume at any step."""

import functools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import flax.linen as nn
import jax
import numpy as np

from skipjax.data import Dataset
from skipjax.diagnosis import Outline, Signal
from skipjax.errors import SkipjaxError, first_line
from skipjax.training.checks import profile_of
from skipjax.training.lengths import in_steps
from skipjax.training.recipe import Recipe
from skipjax.training.sizing import runs_per_device, splits_batch, trainer_for
from skipjax.training.steps import State, Task
from skipjax.training.timeline import Timeline
from skipjax.training.trainer import Trainer

logger = logging.getLogger("skipjax")
MAX_SEED = 2**32 - 1
# Each call allocates its scratch memory anew, which on CPU costs a convolutional network as much as a step.
SECONDS_PER_CALL = 1.0
_BLOWN_UP = 10
# In a history, before the name of a score that the last log took on the same sample as the earlier logs.
SAMPLED = "sampled "
_SIGNAL_KEYS = tuple(f"signal {name}" for name in Signal._fields)


@dataclass
class BatchState:
    """A batch of runs part of the way through. Each entry of `history` is (logged epochs, runs, ...).

    With a `stop`, the runs end after so many steps. If it `records_signal`, the history has that too, and `outline`
    says what its entries stand for.
    """

    state: State
    step: int = 0
    history: dict[str, np.ndarray] = field(default_factory=dict)
    stop: int | None = None
    records_signal: bool = False
    outline: Outline | None = None

    def timeline(self, task: Task) -> Timeline:
        return Timeline(task.recipe, task.steps_per_epoch, self.stop)


@dataclass(frozen=True)
class Outcome:
    """One finished run. `metrics` are means over the tail, and absent if the run diverged.

    In a sweep it has a `signal`, with a row for each entry of the history.
    """

    seed: int
    status: Literal["ok", "diverged"]
    metrics: dict[str, float]
    history: dict[str, np.ndarray]
    init: dict[str, Any]
    final: dict[str, Any]
    signal: Signal | None = None


def _signal(trainer: Trainer, progress: BatchState) -> dict[str, np.ndarray]:
    """Entries for the history. Training matters more than its signal, and so goes on without one that fails."""
    try:
        progress.outline, signal = trainer.signal(progress.state)
    except Exception as error:
        logger.warning(f"this network's signal cannot be recorded ({first_line(error)}); it trains without that")
        progress.records_signal = False
        return {}
    return dict(zip(_SIGNAL_KEYS, signal, strict=True))


def _log(trainer: Trainer, progress: BatchState) -> None:
    timeline = progress.timeline(trainer.task)
    scores = trainer.score(progress.state, timeline.samples(progress.step))
    epoch = np.full(len(progress.state.seed), timeline.epoch(progress.step))
    row = {"epoch": epoch, **scores, "rho": trainer.correlations(progress.state)}
    if timeline.ends_its_samples(progress.step):
        row |= {SAMPLED + name: value for name, value in trainer.score(progress.state, sampled=True).items()}
    row |= _signal(trainer, progress) if progress.records_signal else {}
    # A batch that an earlier release began has no signal in its first logs.
    logged = len(progress.history.get("epoch", ()))
    earlier = {name: np.full((logged, *values.shape), np.nan) for name, values in row.items()} | progress.history
    progress.history = {name: np.array([*earlier[name], values]) for name, values in row.items()}


def proceed(trainer: Trainer, progress: BatchState) -> Iterator[None]:
    """Train to the end, updating `progress` and yielding about once a second, when it is safe to save.

    How many steps go into a call does not change the results.
    """
    timeline, per_epoch = progress.timeline(trainer.task), trainer.task.steps_per_epoch
    if not progress.history:
        _log(trainer, progress)
    elif progress.records_signal:
        # A checkpoint keeps no outline, and may have no log left to take.
        _signal(trainer, progress)
    # Whole loops, so that the program that takes a step does not depend on the clock.
    stride = unit = trainer.loop_length or 1
    while progress.step < timeline.total and np.isfinite(progress.history["train_loss"][-1]).any():
        count, began = min(stride, timeline.next_stop(progress.step) - progress.step), time.monotonic()
        progress.state = jax.block_until_ready(trainer.advance(progress.state, progress.step, count))
        progress.step += count
        stride = min(8 * stride, per_epoch, int(count * SECONDS_PER_CALL / (time.monotonic() - began + 1e-6)))
        stride = max(unit, stride // unit * unit)
        if timeline.logs(progress.step):
            _log(trainer, progress)
        yield


def _is_a_score(name: str) -> bool:
    return name not in ("epoch", "rho") and not name.startswith(SAMPLED)


def _metrics(history: dict[str, np.ndarray], tail_epochs: int, metric: str | None) -> dict[str, float]:
    tail = {name: values[-max(1, tail_epochs) :] for name, values in history.items() if _is_a_score(name)}
    means = {name: float(values.mean()) for name, values in tail.items()}
    gaps = {
        "gap": means["test_loss"] - means["train_loss"],
        "gap_std": float(np.std(tail["test_loss"] - tail["train_loss"], ddof=1)) if tail_epochs > 1 else math.nan,
    }
    return means | gaps | ({f"{metric}_gap": means[f"test_{metric}"] - means[f"train_{metric}"]} if metric else {})


def outcomes(trainer: Trainer, progress: BatchState, runs: int) -> list[Outcome]:
    """Take a finished batch apart.

    A run has diverged if a weight or a final loss is not finite, or if its training loss ends more than ten times
    above both its first value and the loss of guessing.
    """
    variables, task = trainer.variables(progress.state), trainer.task
    seeds, initial = np.asarray(progress.state.seed)[:runs].tolist(), functools.cache(task.drawing)
    guessing = task.objective.chance(task.data.train.y).get("loss", 1.0)

    def outcome(row: int) -> Outcome:
        history = {name: values[:, row] for name, values in progress.history.items()}
        signal = Signal(*map(history.pop, _SIGNAL_KEYS)) if _SIGNAL_KEYS[0] in history else None
        first, final = initial(seeds[row]), jax.tree.map(lambda array: array[row], variables)
        has_loss = np.isfinite(history["train_loss"][-1])
        metrics = _metrics(history, progress.timeline(task).tail_epochs, task.objective.metric) if has_loss else {}
        ceiling = _BLOWN_UP * max(abs(history["train_loss"][0]), guessing)
        finite = all(np.isfinite(array).all() for array in jax.tree.leaves(final))
        if finite and metrics and math.isfinite(metrics["gap"]) and metrics["train_loss"] <= ceiling:
            return Outcome(seeds[row], "ok", metrics, history, first, final, signal)
        return Outcome(seeds[row], "diverged", {}, history, first, final, signal)

    return [outcome(row) for row in range(runs)]


def train_task(task: Task, seeds: Sequence[int], on_step: Callable[[int], None] = lambda _: None) -> list[Outcome]:
    """As `train`. `on_step` hears about once a second how many steps the current batch has taken."""
    profile_of(task).refuse_if_too_large()
    trainer, size = trainer_for(task, splits_batch(task)), runs_per_device(task, max(1, len(seeds)))
    finished = []
    for first in range(0, len(seeds), size):
        batch = seeds[first : first + size]
        progress = BatchState(trainer.start(batch))
        for _ in proceed(trainer, progress):
            on_step(progress.step)
        finished += outcomes(trainer, progress, len(batch))
    return finished


def train(model: nn.Module, data: Dataset, recipe: Recipe, seeds: Sequence[int]) -> list[Outcome]:
    """Train a model once for each seed, vmapped where that is faster. Nothing is stored; a sweep does that.

    Args:
        model: a linen module, as from `ModelSpec.build`.
        data: from `DataSpec.load`.
        recipe: how to train.
        seeds: each decides one run's initial weights and order of examples.

    Returns:
        An outcome for each seed, with its scores, their history and the weights.

    Examples:
        >>> from skipjax.data import DataSpec
        >>> from skipjax.models import ModelSpec
        >>> data = DataSpec(name="fashion-mnist-sample", train_size=200, test_size=100).load()
        >>> outcomes = train(ModelSpec(width=8).build(10), data, Recipe(steps=10), seeds=[0, 1])
        >>> [outcome.status for outcome in outcomes]
        ['ok', 'ok']
    """
    if not all(0 <= seed <= MAX_SEED for seed in seeds):
        raise SkipjaxError(f"a seed is out of range; use whole numbers from 0 to {MAX_SEED}")
    return train_task(in_steps(Task(model, data, recipe)), seeds)
