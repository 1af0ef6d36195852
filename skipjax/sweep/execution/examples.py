"""A task's examples, in the form that measures take them."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from skipjax.data import Split
from skipjax.measures import LabelledSplits, met_by_inputs, met_by_task
from skipjax.training import Task, refuse_untrainable

_EXAMPLES_PER_BATCH = 256


@dataclass(frozen=True)
class _Batches:
    """Some rows of a split, scaled a batch at a time as they are read."""

    task: Task
    split: Split
    rows: np.ndarray
    examples_per_batch: int = _EXAMPLES_PER_BATCH

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        # A row of text is as large as a whole batch of most other data.
        size = self.task.batch_size if self.task.data.vocabulary else self.examples_per_batch
        for first in range(0, len(self.rows), size):
            x, y = self.split.take(self.rows[first : first + size])
            yield self.task.data.scale(x), y


def _shuffled(split: Split) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(split.y))


def _dividing(examples: int) -> int:
    """A size of batch that leaves none over, if a large one does: a shorter last batch is compiled by itself.

    It is even, since measures halve the examples by their place in a batch.
    """
    sizes = range(_EXAMPLES_PER_BATCH, _EXAMPLES_PER_BATCH // 4, -2)
    return next((size for size in sizes if examples % size == 0), _EXAMPLES_PER_BATCH)


class TaskExamples:
    """`count` examples of each kind, which all runs of a task share."""

    def __init__(self, task: Task, count: int) -> None:
        self._task = task
        self._count = count

    @functools.cached_property
    def training(self) -> list[tuple[np.ndarray, np.ndarray]]:
        train = self._task.data.train
        return list(_Batches(self._task, train, _shuffled(train)[: self._count]))

    @functools.cached_property
    def unlabelled(self) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """The validation inputs, and then test inputs. In place of targets, each batch has the positions that count."""
        data = self._task.data
        splits = [split for split in (data.validation, data.test) if split is not None]
        parts = [split.take(_shuffled(split)[: self._count]) for split in splits]
        joined = Split(*map(np.concatenate, zip(*parts, strict=True)))
        batches = _Batches(self._task, joined, np.arange(len(joined.y))[: self._count])
        return [(x, self._task.objective.counted(y)) for x, y in batches]

    @functools.cached_property
    def labelled(self) -> LabelledSplits:
        splits = self._task.data.splits
        size = _dividing(math.gcd(*(len(split.y) for split in splits.values())))
        whole = {name: _Batches(self._task, split, _shuffled(split), size) for name, split in splits.items()}
        return LabelledSplits(whole["train"], whole["test"], whole.get("validation"))


def met_by(task: Task) -> set[str]:
    """The needs of measures that a task's data meets."""
    data = task.data
    inputs = met_by_inputs(data.scale(data.train.x[:1]))
    return met_by_task(task.objective, bool(data.vocabulary)) | inputs | {"unlabelled", "held out"}


def has_activations(task: Task) -> bool:
    """Whether the outputs of two or more of the model's layers can be found."""
    try:
        variables = task.shapes
    except Exception:
        # The user's model can raise anything, and the full check says what to do about it.
        refuse_untrainable(task)
        raise
    return len(jax.eval_shape(task.activations, variables, task.data.scale(task.data.train.x[:1]))) > 1
