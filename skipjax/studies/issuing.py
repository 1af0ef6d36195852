"""Writing the certificate of one fixed network, in the form that `skipjax verify` reads."""

import os
from pathlib import Path
from typing import Any

from skipjax import __version__
from skipjax.data.archives import ARCHIVES
from skipjax.data.dataset import Dataset, describe_targets
from skipjax.data.spec import DataSpec
from skipjax.report.certificates import page
from skipjax.store.files import write_bytes, write_record
from skipjax.studies.blueprints import Built
from skipjax.studies.certificate_folder import FORMAT, PAGE, RECORD
from skipjax.studies.verifying import WEIGHTS, Claim, terms_of


def portable(spec: DataSpec, folder: Path) -> dict[str, Any]:
    """A [data] table with its path as seen from the certificate's folder. A public set is known by its name alone."""
    settings = spec.model_dump(mode="json", exclude_defaults=True, exclude={"path"})
    if spec.path and spec.name not in ARCHIVES:
        settings["path"] = Path(os.path.relpath(Path(spec.path).resolve(), folder.resolve())).as_posix()
    return settings


def record_of(claim: Claim, built: Built, folder: Path, data: Dataset, about: dict[str, Any]) -> dict[str, Any]:
    """What certificate.json holds, once the weights are in `folder`. `about` is for the reader, and proves nothing."""
    heading = {"format": FORMAT, "skipjax": __version__} | terms_of(claim, built, folder, data)
    described = {"data": data.description, "class_counts": describe_targets(data), "weights": WEIGHTS[claim.method]}
    return heading | about | described | claim.model_dump()


def publish(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    write_bytes(folder / PAGE, page(record).encode())
    return write_record(folder / RECORD, record, indent=2)
