"""The diagnosis of a sweep's networks: on which examples it is made."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from skipjax._common.progress import OnProgress
from skipjax.analysis import cause_of, failure_of, in_study_terms
from skipjax.data import Split
from skipjax.diagnosis import FEWEST_EXAMPLES, Diagnosis, ExampleBatch, JaxNetwork, JaxPrograms, Sample, examine
from skipjax.errors import SkipjaxError
from skipjax.store import Run
from skipjax.training import Task

_USUAL_EXAMPLES, _USUAL_TOKENS = 2048, 32_768
_LIGHT_BATCH = 256


def _samples(task: Task, examples: int | None) -> tuple[Sample, Sample]:
    """Validation examples choose and test examples check. Without the first, each half of the test examples does."""
    data = task.data
    units = {name: np.arange(len(split.y)) for name, split in data.splits.items()}
    units |= data.sampling.units if data.sampling else {}
    if data.validation is None:
        parts = [(data.test, units["test"], np.flatnonzero(units["test"] % 2 == side)) for side in (0, 1)]
    else:
        apart = {"validation": units["validation"], "test": units["test"] + units["validation"].max() + 1}
        parts = [(data.splits[name], own, np.arange(len(own))) for name, own in apart.items()]
    usual = max(FEWEST_EXAMPLES, _USUAL_TOKENS // data.train.x.shape[1]) if data.vocabulary else _USUAL_EXAMPLES
    most = (examples or usual) // 2
    fewest = min(most, *(len(rows) for *_, rows in parts))
    if fewest < FEWEST_EXAMPLES // 2:
        raise SkipjaxError(f"there are too few examples to choose on some and check on others; give {FEWEST_EXAMPLES}")
    is_light = not data.vocabulary and not task.is_convolutional
    # Batches of one size are compiled once.
    size = fewest // math.ceil(fewest / max(task.batch_size, _LIGHT_BATCH if is_light else 1))

    def sample(split: Split, own: np.ndarray, rows: np.ndarray) -> Sample:
        rows = np.random.default_rng(0).permutation(rows)[: min(most, len(rows)) // size * size]
        batches = (split.take(part) for part in rows.reshape(-1, size))
        return Sample([ExampleBatch(data.scale(x), y) for x, y in batches], own[rows])

    return sample(*parts[0]), sample(*parts[1])


def diagnose_runs(
    task: Task,
    runs: Sequence[Run],
    weights: Sequence[Any],
    examples: int | None,
    kinds: Collection[str],
    tolerance: float | None,
    on_progress: OnProgress,
) -> Diagnosis:
    """Of runs of one configuration. If they failed, their recorded signal gives the cause, and nothing is cut."""
    choosing, checking = _samples(task, examples)
    programs = JaxPrograms(task.unrolled_outputs, task.objective, task.layout)
    networks = [JaxNetwork(programs, variables, choosing.batches[0].x) for variables in weights]
    has_learnt = failure_of(runs[0]) is None
    options: dict[str, Any] = {"kinds": kinds if has_learnt else (), "tolerance": tolerance, "on_progress": on_progress}
    found = examine(networks, choosing, checking, task.objective, has_learnt=has_learnt, **options)
    cause = cause_of(runs[0]) or (found.cause and in_study_terms(found.cause, runs[0].cell))
    return dataclasses.replace(found, cause=cause, subject=runs[0].cell.label)
