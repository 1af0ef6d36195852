"""Which of a sweep's runs a name stands for."""

import math

from skipjax.analysis import Findings, failure_of
from skipjax.errors import SkipjaxError, suggest
from skipjax.store import Run, StoredStudy


def _usual_label(stored: StoredStudy) -> str:
    """The recommended configuration under the best setting, or else the best on held-out data."""
    findings = Findings(stored)
    if findings.best_verdict and findings.best_verdict.recommended:
        return findings.best_verdict.recommended.cell.label
    sign = -1 if stored.manifest.prefers_highest else 1
    split = "validation" if any("validation_loss" in run.result.metrics for run in stored.runs) else "test"
    scores = {cell.label: sign * cell.metric(f"{split}_{stored.manifest.score}").value for cell in findings.trained}
    known = {label: score for label, score in scores.items() if math.isfinite(score)}
    return min(known, key=known.__getitem__, default=findings.cells[0].label)


def soundest(runs: list[Run]) -> list[Run]:
    """Those that did not fail, unless all did."""
    return [run for run in runs if not failure_of(run)] or [run for run in runs if run.ok] or runs


def runs_named(stored: StoredStudy, name: str | None) -> list[Run]:
    """One run, or the `soundest` of a configuration's."""
    if not stored.runs:
        raise SkipjaxError(f"no run in {stored.store.root} is finished; run its sweep again")
    name = name or _usual_label(stored)
    runs = [run for run in stored.runs if name in (run.name, run.cell.label)]
    runs = runs or [run for run in stored.runs if run.cell.topology == name]
    if len(labels := dict.fromkeys(run.cell.label for run in runs or stored.runs)) > 1 or not runs:
        raise SkipjaxError(f"{name!r} is not one of the study's configurations or runs; {suggest(name, labels)}")
    return soundest(runs)
