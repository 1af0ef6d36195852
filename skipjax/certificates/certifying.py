"""Running a certificate study, by either method."""

from pathlib import Path
from typing import Any

from skipjax._common.defaults import FIRST, departures
from skipjax._common.user_code import Loader
from skipjax.bounds.risk import Progress
from skipjax.certificates.basis import basis_of, spelt_out
from skipjax.certificates.compression import certify_codewords, networks_to_compress
from skipjax.certificates.folder import claimed, edition_of
from skipjax.certificates.network import model_table
from skipjax.certificates.priors import divide
from skipjax.certificates.stochastic import certify_posteriors
from skipjax.certificates.study import MAX_CERTIFICATES, CertificateStudy
from skipjax.data.dataset import Dataset
from skipjax.errors import SkipjaxError
from skipjax.models import Architecture, architecture_of
from skipjax.store.files import digest
from skipjax.studies.identities import recipe_sources
from skipjax.studies.study_file import for_folder, load_data, loader_for, located
from skipjax.sweep.planning.tasks import inputs_of
from skipjax.training.checks import checked
from skipjax.training.steps import Task


def _identity(study: CertificateStudy, data: Dataset, architecture: Architecture, load: Loader) -> dict[str, Any]:
    """All that decides the certificates. What equals the first edition's default is left out."""
    values = study.model_dump(mode="json", exclude={"name", "data", "edition"})
    values["model"] = model_table(study.model, architecture)
    settings, code = departures(values, FIRST["certificate"]), architecture.identity(None)
    identity = {"settings": settings, "examples": data.digest, "augment": data.augment, "source": code.get("source")}
    return (
        identity | ({"revision": code["revision"]} if "revision" in code else {}) | recipe_sources(study.training, load)
    )


def _unstratified(study: CertificateStudy) -> CertificateStudy:
    """Taking validation examples class by class would leave training examples that are no independent draws."""
    return study.model_copy(update={"data": study.data.model_copy(update={"stratify": "none"})})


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
    study = _unstratified(for_folder(study, "certificate", edition_of(out), out))
    load = loader_for(study)
    architecture = architecture_of(study.model, load, study.edition)
    graphs, families = architecture.topologies(study.topologies), study.posterior.families
    count = len(graphs) * len(families)
    if count > MAX_CERTIFICATES:
        raise SkipjaxError(f"the study has {count:,} certificates, over the limit of {MAX_CERTIFICATES:,}; split it up")
    data = spelt_out(load_data(study, study.data))
    architecture.refuse_inputs(inputs_of(data), is_language=False)
    identity, progress = _identity(study, data, architecture, load), progress or (lambda *_: None)
    basis = basis_of(architecture.name, located(study, study.data), data, "train")
    if study.method == "compression":
        networks = networks_to_compress(study, data, architecture, load)
        with claimed(out, identity, study.edition):
            return certify_codewords(study, data, basis, networks, out, progress)
    own, unseen = divide(data, study.prior.share, study.seed)
    if basis.set_aside or basis.extra_bits:
        # A stored posterior was certified on certain examples and at a certain charge.
        identity |= {"counted": digest(basis.counted.tobytes()), "extra_bits": basis.extra_bits}
    tasks = {
        label: Task(architecture.build(data.classes, graph, inputs_of(data)), own, study.training, load)
        for label, graph in graphs
    }
    checked(tasks[graphs[0].label])
    with claimed(out, identity, study.edition):
        return certify_posteriors(study, data, basis, unseen, tasks, out, progress)
