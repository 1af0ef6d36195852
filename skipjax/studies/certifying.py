"""Running a certificate study, by either method."""

from pathlib import Path
from typing import Any

from skipjax.bounds.risk import Progress
from skipjax.data.dataset import Dataset
from skipjax.errors import SkipjaxError
from skipjax.imports import Loader
from skipjax.models.architecture import Architecture
from skipjax.models.spec import architecture_of
from skipjax.studies.certificate_folder import FORMAT, STOCHASTIC_FORMAT, claimed
from skipjax.studies.certificate_study import MAX_CERTIFICATES, CertificateStudy
from skipjax.studies.compression import certify_codewords, networks_to_compress
from skipjax.studies.identities import recipe_sources
from skipjax.studies.priors import divide
from skipjax.studies.stochastic import certify_posteriors
from skipjax.studies.study_file import load_data, loader_for
from skipjax.studies.tasks import inputs_of
from skipjax.training.checks import checked
from skipjax.training.steps import Task


def _identity(study: CertificateStudy, data: Dataset, architecture: Architecture, load: Loader) -> dict[str, Any]:
    """All that decides the certificates. Defaults are left out, so that a new setting disowns no folder."""
    settings = study.model_dump(mode="json", exclude_defaults=True, exclude={"name", "data"})
    code = architecture.identity(None)
    identity = {"settings": settings, "examples": data.digest, "augment": data.augment, "source": code.get("source")}
    return (
        identity | ({"revision": code["revision"]} if "revision" in code else {}) | recipe_sources(study.training, load)
    )


def certify_study(
    study: CertificateStudy | str | Path, out: str | Path, *, progress: Progress | None = None
) -> dict[str, Any]:
    """Make whichever of a study's certificates `out` lacks, and write certificate.json and report.html there.

    Args:
        study: a `CertificateStudy`, or the path of its TOML file.
        out: the output folder.
        progress: is called with a stage's name, its steps done and its steps in all.

    Returns:
        What certificate.json holds: the tightest certificate's fields, and all of them under "certificates".
    """
    study, out = study if isinstance(study, CertificateStudy) else CertificateStudy.from_toml(study), Path(out)
    load = loader_for(study)
    architecture = architecture_of(study.model, load)
    graphs, families = architecture.topologies(study.topologies), study.posterior.families
    count = len(graphs) * len(families)
    if count > MAX_CERTIFICATES:
        raise SkipjaxError(f"the study has {count:,} certificates, over the limit of {MAX_CERTIFICATES:,}; split it up")
    data = load_data(study, study.data)
    architecture.refuse_inputs(inputs_of(data), is_language=False)
    identity, progress = _identity(study, data, architecture, load), progress or (lambda *_: None)
    if study.method == "compression":
        networks = networks_to_compress(study, data, architecture, load)
        with claimed(out, identity, FORMAT):
            return certify_codewords(study, data, networks, out, progress)
    own, unseen = divide(data, study.prior.share, study.seed)
    tasks = {
        label: Task(architecture.build(data.classes, graph, inputs_of(data)), own, study.training, load)
        for label, graph in graphs
    }
    checked(tasks[graphs[0].label])
    with claimed(out, identity, STOCHASTIC_FORMAT):
        return certify_posteriors(study, data, unseen, tasks, out, progress)
