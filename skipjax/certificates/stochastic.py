"""A certificate study of stochastic classifiers: a prior for each topology, and its posteriors."""

import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from skipjax import __version__
from skipjax.bounds import Prior, certify, fit_posterior
from skipjax.bounds.fixed import held_out_certificate
from skipjax.bounds.risk import Progress, count_errors
from skipjax.certificates.basis import Basis
from skipjax.certificates.folder import FORMAT, PAGE, RECORD
from skipjax.certificates.page import page
from skipjax.certificates.priors import Classifier, make_prior
from skipjax.certificates.study import CertificateStudy
from skipjax.data.dataset import Dataset, Split, describe_reading, describe_targets
from skipjax.posterior import CrossLayer, WithinLayer, like
from skipjax.store.files import (
    DamagedError,
    checked_bytes,
    read_arrays,
    read_record,
    write_arrays,
    write_bytes,
    write_record,
)
from skipjax.training.steps import Task


def _stored(weights: Path) -> dict[str, Any] | None:
    """A finished certificate's record, unless it or its weights are missing or damaged."""
    try:
        row = read_record(weights.with_suffix(".json"))
        checked_bytes(weights, row["weights_sha256"])
    except DamagedError:
        return None
    return row


def _held_out(classifier: Classifier, prior: Prior, unseen: Split, test: Split, delta: float) -> dict[str, float]:
    """The plain bound on the prior's mean, which as one fixed network needs no PAC-Bayes."""
    errors = count_errors(classifier, prior.mean, *unseen)
    return {
        "bound": held_out_certificate(errors, unseen.y, delta, 1, math.log2(prior.choices)).bound,
        "error": errors / len(unseen.y),
        "test_error": count_errors(classifier, prior.mean, *test) / len(test.y),
    }


def _certify_family(
    study: CertificateStudy,
    family: str,
    start: tuple[Classifier, Prior],
    splits: tuple[Split, Split],
    basis: Basis,
    attempts: int,
    progress: Progress,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """One certificate's record, and the arrays that define the classifier it is about."""
    (classifier, prior), (unseen, test) = start, splits
    shared: dict[str, Any] = {"delta": study.delta, "form": study.bound, "seed": study.seed, "progress": progress}
    fitting: dict[str, Any] = study.posterior.model_dump(include={"steps", "batch_size"}) | {
        "learning_rate": study.rate
    }
    posterior, prior = fit_posterior(
        classifier, prior, unseen, family=family, tune_std=study.prior.tuned, **fitting, **shared
    )
    drawing: dict[str, Any] = study.monte_carlo.model_dump() | {"prior_is_independent": True, "repeats": "independent"}
    certificate = certify(classifier, posterior, prior, unseen, attempts=attempts, test=test, **drawing, **shared)
    certificate = dataclasses.replace(certificate, set_aside=basis.set_aside, grouped=basis.grouped)
    record = dataclasses.asdict(certificate) | {"statement": certificate.statement, "family": family}
    arrays = {
        "mean": posterior.mean,
        "std": jax.tree.map(np.sqrt, posterior.variance()),
        "prior_mean": prior.mean,
        "prior_std": like(prior.std, prior.mean),
        "frozen": classifier.stats,
        "scaling": {"mean": classifier.task.data.mean, "std": classifier.task.data.std},
    }
    if classifier.task.data.offset is not None:
        arrays["scaling"]["offset"] = classifier.task.data.offset
    if isinstance(posterior, CrossLayer | WithinLayer):
        arrays["R"] = posterior.R if isinstance(posterior, CrossLayer) else np.diag(posterior.rho)
        record |= {"R": np.asarray(arrays["R"]).tolist(), "kl_of_correlation": -float(posterior.log_volume()) / 2}
    return record, arrays


def _certify_topology(
    study: CertificateStudy,
    task: Task,
    splits: tuple[Split, Split],
    basis: Basis,
    files: list[Path],
    priors: int,
    progress: Progress,
) -> Iterator[dict[str, Any]]:
    """The record of each family's certificate, from its file or made now."""
    rows, start, centre = [_stored(file) for file in files], None, None
    for file, row in zip(files, rows, strict=True):
        if row and not centre:
            # One prior is paid for, and training again on other hardware could give a second.
            arrays = read_arrays(file, row["weights_sha256"])
            centre = {"params": arrays["prior_mean"], **arrays.get("frozen", {})}
    for family, file, row in zip(study.posterior.families, files, rows, strict=True):
        if row is None:
            start = start or make_prior(study, task, priors * 2**basis.extra_bits, progress, centre)
            row, arrays = _certify_family(study, family, start, splits, basis, priors * len(files), progress)
            row["held_out"] = _held_out(*start, *splits, study.delta) if study.prior.share else None
            row |= {"weights": f"{file.parent.name}/{file.name}", "weights_sha256": write_arrays(file, arrays)}
            write_record(file.with_suffix(".json"), row)
        yield row


def certify_posteriors(
    study: CertificateStudy,
    data: Dataset,
    basis: Basis,
    unseen: Split,
    tasks: dict[str, Task],
    out: Path,
    progress: Progress,
) -> dict[str, Any]:
    """`tasks` has each topology's network with the prior's data, and `unseen` the examples that carry the bound."""
    rows: list[dict[str, Any]] = []
    families, count = study.posterior.families, len(tasks) * len(study.posterior.families)

    def staged(stage: str, done: int, steps: int) -> None:
        progress(f"{len(rows) + 1}/{count} {stage}" if count > 1 else stage, done, steps)

    (out / "posteriors").mkdir(exist_ok=True)
    # Whoever reads the table picks its best row, so each row pays for every prior and every estimate.
    priors = study.prior.tried * len(tasks)
    for label, task in tasks.items():
        files = [out / "posteriors" / f"{len(rows) + k}.safetensors" for k in range(len(families))]
        for row in _certify_topology(study, task, (unseen, data.test), basis, files, priors, staged):
            rows.append(row | {"topology": label})
    prior_examples = len(next(iter(tasks.values())).data.train.y) if study.prior.share else 0
    tightest = min(rows, key=lambda row: row["bound"])
    result = {"format": FORMAT, "skipjax": __version__, "name": study.name} | tightest
    result |= {"data": data.description, "prior_examples": prior_examples, "design_bits": basis.design_bits}
    result |= {"class_counts": describe_targets(data), "reading": describe_reading(data)}
    result |= {"certificates": rows, "study": study.model_dump(mode="json", exclude_unset=True)}
    write_bytes(out / PAGE, page(result).encode())
    write_bytes(out / RECORD, json.dumps(result, indent=2).encode())
    return result
