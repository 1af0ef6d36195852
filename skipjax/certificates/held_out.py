"""The held-out certificate of a run that a sweep has stored."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

from skipjax._common import user_code
from skipjax.bounds import check_odds
from skipjax.certificates.basis import basis_of, spelt_out
from skipjax.certificates.claim import Claim, examples_digest, portable
from skipjax.certificates.fixed import terms_of
from skipjax.certificates.folder import Folder, Issued
from skipjax.certificates.network import BlueprintNetwork, blueprint_of
from skipjax.certificates.record import About, Record
from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError, suggest
from skipjax.models import ModelSpec, architecture_of
from skipjax.store import Run, StoredStudy, as_safetensors, contents, digest, refuse_unfinished
from skipjax.studies import NAME_THE_FILE, data_identity, refuse_code, under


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


def _code_named_in(study: Path | None) -> user_code.Loader:
    """A folder may come from anyone, so only code that the user's own study file names is run."""
    if study is None:
        return refuse_code
    text = study.read_text(encoding="utf-8", errors="replace")
    load = user_code.loader(study.absolute().parent)

    def load_if_named(name: str) -> user_code.Loaded:
        if not re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text):
            raise SkipjaxError(f"this sweep uses the code {name!r}, which {study} does not name; {NAME_THE_FILE}")
        return load(name)

    return load_if_named


def _settings_of(run: Run, study: Path | None, data: Path | None) -> tuple[DataSpec, ModelSpec]:
    """Where the run's examples lie now, and its [model] table."""
    tables = run.cell.configuration
    try:
        source = DataSpec.from_dict(tables.data | ({"path": str(data.absolute())} if data else {}))
        model = ModelSpec.from_dict(tables.model)
    except SkipjaxError as error:
        raise SkipjaxError(f"run {run.name} cannot be rebuilt from its folder ({error}); use skipjax.bounds") from None
    return under(study.absolute().parent if study else Path.cwd(), source), model


def issue_run(
    folder: Path,
    out: Path,
    run: str | None = None,
    delta: float = 0.05,
    attempts: int = 1,
    study: Path | None = None,
    data: Path | None = None,
    command: str = "",
) -> Issued:
    """As `certify_run`. `command` is shown on the page."""
    check_odds(delta, attempts)
    if study and not study.is_file():
        raise SkipjaxError(f"there is no file {study}; {NAME_THE_FILE}")
    stored = StoredStudy(folder)
    manifest = stored.manifest
    if manifest.task != "classification":
        raise SkipjaxError(f"a certificate bounds a classifier's error, and the task is {manifest.task}")
    refuse_unfinished(stored.store)
    found, reason = _chosen(stored, run)
    source, model = _settings_of(found, study, data)
    load = _code_named_in(study)
    architecture = architecture_of(model, load, manifest.edition)
    version = found.result.identity["model"].get("design")
    topology = architecture.stored_topology(found.cell.spelling, version)
    examples = source.load(load)
    now = {"data": data_identity(examples), "model": architecture.identity(topology.graph)}
    if digest(now) != digest({key: found.result.identity[key] for key in now}):
        raise SkipjaxError(
            f"the runs in {folder} had other data or code; give theirs with --data and --study. If an earlier skipjax "
            "split or read that data wrongly, run the sweep again"
        )
    examples = spelt_out(examples)
    basis = basis_of(architecture.name, source, examples, "test")
    blueprint = blueprint_of(model, architecture, topology._replace(label=found.cell.topology), examples)
    claim = Claim(
        method="held-out",
        delta=delta,
        attempts=attempts * len(contents(folder / "runs")),
        network=blueprint,
        data_settings=portable(source, out),
        examples_sha256=examples_digest(examples),
    )
    weights = as_safetensors(stored.weights(found.name))
    terms = terms_of(claim, BlueprintNetwork(blueprint, load), weights, examples, basis)
    about = dataclasses.replace(About.of(manifest.name, examples), run=found.name, chosen=reason)
    place = Folder(out, 1, {"run": found.name, "delta": delta}, manifest.edition, source, command)
    return place.fill(lambda _: [Record(about, found.cell.label, terms, weights)])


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
    file = Path(study) if study else None
    moved = Path(data) if data else None
    return issue_run(Path(folder), Path(out), run, delta, attempts, file, moved).written
