"""The diagnosis of a sweep's networks: which runs it is of, and on which examples."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from skipjax._common.progress import OnProgress
from skipjax.analysis import Findings, cause_of, failure_of, in_study_terms
from skipjax.data import Split
from skipjax.diagnosis import FEWEST_EXAMPLES, Diagnosis, ExampleBatch, JaxNetwork, JaxPrograms, Sample, examine
from skipjax.errors import SkipjaxError, suggest
from skipjax.store import Run, StoredStudy
from skipjax.training import Task

_USUAL_EXAMPLES, _USUAL_TOKENS = 2048, 32_768
_LIGHT_BATCH = 256


def _usual_label(stored: StoredStudy) -> str:
    """The recommended configuration, or else the best on held-out data."""
    findings = Findings(stored)
    if standing := next((verdict.recommended for verdict in findings.verdicts if verdict.recommended), None):
        return standing.cell.label
    split = "validation" if any("validation_loss" in run.result.metrics for run in stored.runs) else "test"
    best = min(findings.trained, key=lambda cell: cell.metric(f"{split}_loss").value, default=findings.cells[0])
    return best.label


def runs_named(stored: StoredStudy, name: str | None) -> list[Run]:
    """One run, or a configuration's. Failed seeds are left out, unless all failed."""
    if not stored.runs:
        raise SkipjaxError(f"no run in {stored.store.root} is finished; run its sweep again")
    name = name or _usual_label(stored)
    runs = [run for run in stored.runs if name in (run.name, run.cell.label)]
    runs = runs or [run for run in stored.runs if run.cell.topology == name]
    if len(labels := dict.fromkeys(run.cell.label for run in runs or stored.runs)) > 1 or not runs:
        raise SkipjaxError(f"{name!r} is not one of the study's configurations or runs; {suggest(name, labels)}")
    return [run for run in runs if not failure_of(run)] or [run for run in runs if run.ok] or runs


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
