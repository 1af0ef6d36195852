"""Running a certificate study, by either method."""

import dataclasses
from pathlib import Path
from typing import Any

from skipjax._common.defaults import FIRST, departures
from skipjax._common.progress import OnProgress, unwatched
from skipjax._common.user_code import Loader
from skipjax.certificates.basis import Basis, basis_of, spelt_out
from skipjax.certificates.compression import CompressionMethod
from skipjax.certificates.folder import Folder, Issued, edition_of
from skipjax.certificates.network import model_table
from skipjax.certificates.record import About
from skipjax.certificates.stochastic import StochasticMethod
from skipjax.certificates.study import MAX_CERTIFICATES, CertificateStudy
from skipjax.data import Dataset
from skipjax.errors import SkipjaxError
from skipjax.models import Architecture, architecture_of
from skipjax.store import digest
from skipjax.studies import for_folder, inputs_of, loader_for, located, named_sources


def _identity(
    study: CertificateStudy, data: Dataset, basis: Basis, architecture: Architecture, load: Loader
) -> dict[str, Any]:
    """All that decides the certificates. What equals the first edition's default is left out."""
    values = study.model_dump(mode="json", exclude={"name", "data", "edition"})
    values["model"] = model_table(study.model, architecture)
    code = architecture.identity(None)
    identity = {
        "settings": departures(values, FIRST["certificate"]),
        "examples": data.digest,
        "augment": data.augment if isinstance(data.augment, bool) else str(data.augment),
        "source": code.get("source"),
    }
    if "revision" in code:
        identity["revision"] = code["revision"]
    graphs = [graph for _, graph in architecture.topologies(study.topologies)]
    if any(designs := [architecture.identity(graph).get("design") for graph in graphs]):
        identity["designs"] = designs
    if study.method == "stochastic" and (basis.set_aside or basis.extra_bits):
        # A codeword can be certified again, but a posterior was fitted to certain examples and at a certain charge.
        identity |= {"counted": digest(basis.counted.tobytes()), "extra_bits": basis.extra_bits}
    return identity | named_sources(study.training, data, load)


def _unstratified(study: CertificateStudy) -> CertificateStudy:
    """Taking validation examples class by class would leave training examples that are no independent draws."""
    return study.model_copy(update={"data": study.data.model_copy(update={"stratify": "none"})})


def issue_study(study: CertificateStudy, out: Path, on_progress: OnProgress, command: str = "") -> Issued:
    """`command` is shown on the page."""
    study = _unstratified(for_folder(study, "certificate", edition_of(out), out))
    load = loader_for(study)
    architecture = architecture_of(study.model, load, study.edition)
    count = len(architecture.topologies(study.topologies)) * len(study.posterior.families)
    if count > MAX_CERTIFICATES:
        raise SkipjaxError(f"the study has {count:,} certificates, over the limit of {MAX_CERTIFICATES:,}; split it up")
    source = located(study, study.data)
    data = spelt_out(source.load(load))
    architecture.refuse_inputs(inputs_of(data), is_language=False)
    basis = basis_of(architecture.name, source, data, "train")
    kind = CompressionMethod if study.method == "compression" else StochasticMethod
    method = kind(study, data, basis, architecture, load)
    # A compression certificate has its data's settings in its claim, with paths that hold wherever the folder goes.
    hidden = {"data"} if study.method == "compression" else set()
    written = study.model_dump(mode="json", exclude_unset=True, exclude=hidden)
    about = dataclasses.replace(About.of(study.name, data), study=written)
    folder = Folder(out, count, _identity(study, data, basis, architecture, load), study.edition, source, command)
    return folder.fill(lambda stored: method.issue(stored, about, on_progress))


def certify_study(
    study: CertificateStudy | str | Path, out: str | Path, *, on_progress: OnProgress | None = None
) -> dict[str, Any]:
    """Make whichever of a study's certificates `out` lacks, and write certificate.json and report.html there.

    Args:
        study: a `CertificateStudy`, or the path of its TOML file.
        out: the output folder.
        on_progress: is called with the share of the work done.

    Returns:
        What certificate.json holds: the tightest certificate's fields, and all of them under "certificates".
    """
    study = study if isinstance(study, CertificateStudy) else CertificateStudy.from_toml(study)
    return issue_study(study, Path(out), on_progress or unwatched).written
