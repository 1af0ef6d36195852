"""The held-out certificate of a run that a sweep has stored."""

import math
from pathlib import Path
from typing import Any

from skipjax.certificates.basis import basis_of, spelt_out
from skipjax.certificates.folder import claimed
from skipjax.certificates.issuing import portable, publish, record_of
from skipjax.certificates.network import Built, blueprint_of
from skipjax.certificates.verifying import WEIGHTS, Claim, examples_digest
from skipjax.errors import SkipjaxError, suggest
from skipjax.models import Labelled
from skipjax.store.files import contents, write_arrays
from skipjax.store.results import Run, StoredStudy
from skipjax.studies.study_file import located
from skipjax.sweep.zoo import Zoo


def _chosen(stored: StoredStudy, name: str | None) -> tuple[Run, str]:
    """The run, and how it was chosen."""
    runs = {run.name: run for run in stored.runs if run.ok}
    if not runs:
        raise SkipjaxError(f"every run in {stored.store.root} diverged; lower training.rate and sweep again")
    if name is not None:
        if name not in runs:
            raise SkipjaxError(
                f"the study has no good run {name!r} (see results.csv); {suggest(name, list(runs)[:20])}"
            )
        return runs[name], "as named"
    validated = not any(math.isnan(run.metric("validation_error")) for run in runs.values())
    split = "validation" if validated else "test"
    return min(runs.values(), key=lambda run: run.metric(f"{split}_error")), f"for the lowest {split} error"


def certify_run(
    folder: str | Path,
    out: str | Path,
    *,
    run: str | None = None,
    delta: float = 0.05,
    attempts: int = 1,
    study: str | Path | None = None,
    data: str | Path | None = None,
) -> dict[str, Any]:
    """Bound a stored run's error on new inputs by its errors on the test examples.

    Every run's test error is on show in results.csv, so the bound pays for a choice among all runs in the folder.

    Args:
        folder: a finished sweep or search.
        out: where the certificate and a copy of the network go.
        run: a name from the table's `run` column. By default the best on validation, or if there is none on test.
        delta: the allowed chance that the bound is false.
        attempts: how many such folders you compare on these test examples.
        study: the study's file, if it has code of yours.
        data: where the study's data lies now, if it has moved.

    Returns:
        What certificate.json holds, with the `bound` and its `statement`.
    """
    if not 0 < delta < 1 or attempts < 1:
        raise SkipjaxError(f"delta is {delta} and attempts {attempts}; give 0 < delta < 1, and 1 or more attempts")
    folder, out = Path(folder), Path(out)
    stored = StoredStudy(folder)
    if stored.manifest.task != "classification":
        raise SkipjaxError(f"a certificate bounds a classifier's error, and the task is {stored.manifest.task}")
    grid = Zoo.stored(folder, Path(study) if study else None, Path(data) if data else None).grid
    found, reason = _chosen(stored, run)
    job = grid.runs[found.name].job
    cell, examples = grid.cells[grid.jobs.index(job)], spelt_out(job.static.data)
    source = located(grid.study, cell.setup.data)
    basis = basis_of(cell.architecture.name, source, examples, "test")
    blueprint = blueprint_of(cell.setup.model, cell.architecture, Labelled(cell.topology, cell.graph), examples)
    built, variables = Built(blueprint, job.static.load), stored.weights(found.name)
    with claimed(out, {"run": found.name, "delta": delta}, grid.study.edition):
        claim = Claim(
            method="held-out",
            delta=delta,
            attempts=attempts * len(contents(folder / "runs")),
            network=blueprint,
            data_settings=portable(source, out),
            examples_sha256=examples_digest(examples),
            weights_sha256=write_arrays(out / WEIGHTS["held-out"], variables),
        )
        about = {"name": stored.manifest.name, "topology": found.cell.label, "run": found.name, "chosen": reason}
        return publish(record_of(claim, built, out, examples, basis, about), out)
