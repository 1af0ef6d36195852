"""Writing the certificate of one fixed network, in the form that `skipjax verify` reads."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from skipjax import __version__
from skipjax._common.defaults import FIRST_EDITION, defaults_of, departures, filled
from skipjax.certificates.basis import Basis
from skipjax.certificates.folder import FORMAT, PAGE, RECORD
from skipjax.certificates.network import Built
from skipjax.certificates.page import page
from skipjax.certificates.verifying import WEIGHTS, Claim, terms_of
from skipjax.data.archives import ARCHIVES
from skipjax.data.dataset import Dataset, describe_reading, describe_targets
from skipjax.data.spec import DataSpec
from skipjax.store.files import write_bytes, write_record


def portable(spec: DataSpec, folder: Path) -> dict[str, Any]:
    """A [data] table with its paths as seen from the certificate's folder. A public set is known by its name alone.

    It leaves out its edition's defaults, and names that edition unless it is the first.
    """
    defaults = defaults_of(spec.edition)["sweep"]["data"] | {"edition": FIRST_EDITION}
    settings = departures(filled(spec, defaults_of(spec.edition)["sweep"]["data"]).model_dump(mode="json"), defaults)
    for key, path in spec.paths.items():
        settings[key] = Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
    return {key: value for key, value in settings.items() if key != "path" or spec.name not in ARCHIVES}


def record_of(
    claim: Claim, built: Built, folder: Path, data: Dataset, basis: Basis, about: dict[str, Any]
) -> dict[str, Any]:
    """What certificate.json holds, once the weights are in `folder`. `about` is for the reader, and proves nothing."""
    heading = {"format": FORMAT, "skipjax": __version__} | terms_of(claim, built, folder, data, basis)
    described = {
        "data": data.description,
        "reading": describe_reading(data),
        "columns": [dataclasses.asdict(column) for column in data.columns],
        "class_counts": describe_targets(data),
        "weights": WEIGHTS[claim.method],
    }
    # The sketch is long, so it comes last.
    return (
        {key: value for key, value in heading.items() if key != "sketch"}
        | about
        | described
        | claim.model_dump()
        | {"sketch": heading["sketch"]}
    )


def publish(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    write_bytes(folder / PAGE, page(record).encode())
    return write_record(folder / RECORD, record, indent=2)
