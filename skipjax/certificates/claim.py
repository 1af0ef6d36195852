"""What the certificate of one fixed network claims: all that its terms follow from."""

import hashlib
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from skipjax._common.defaults import FIRST_EDITION, defaults_of, departures, filled
from skipjax._common.settings import Settings
from skipjax.bounds import description_bits
from skipjax.certificates.network import Blueprint
from skipjax.data import ARCHIVES, Dataset, DataSpec
from skipjax.errors import SkipjaxError

RESTORE = "get a good copy of the folder"
# These say what the problem is, and `stratify` is fixed. Every other data setting is a choice, and is charged. The
# three bits that say that a description is a table are never needed, and pay for a choice among eight editions.
_FREE_DATA_SETTINGS = {"name", "path", "test_path", "validation_path", "target", "decimal", "test_size"}
_FREE_DATA_SETTINGS |= {"stratify", "edition"}


class Claim(Settings):
    """`data_settings` is a study's [data] table, as `portable` gives it."""

    method: Literal["compression", "held-out"]
    delta: float = Field(gt=0, lt=1)
    attempts: PositiveInt
    network: Blueprint
    data_settings: dict[str, Any]
    examples_sha256: str

    @property
    def split(self) -> str:
        """The examples on which the bound is evaluated."""
        return "train" if self.method == "compression" else "test"

    def data_at(self, folder: Path, path: str | Path | None = None) -> DataSpec:
        """The data's settings, for a certificate that lies in `folder`. `path` is where the examples have moved."""
        settings = {"edition": FIRST_EDITION} | self.data_settings
        paths = {key: str(folder / stored) for key, stored in DataSpec.from_dict(settings).paths.items()}
        spec = DataSpec.from_dict(settings | paths | ({"path": str(path)} if path else {}))
        if self.method == "compression" and spec.edition != FIRST_EDITION and spec.stratify != "none":
            raise SkipjaxError(f"the certificate is false: its training examples are stratified; {RESTORE}")
        return spec

    @property
    def description_bits(self) -> int:
        chosen = {key: value for key, value in self.data_settings.items() if key not in _FREE_DATA_SETTINGS}
        return description_bits(self.network.choices | chosen)


def portable(spec: DataSpec, folder: Path) -> dict[str, Any]:
    """A [data] table with its paths as seen from the certificate's folder. A public set is known by its name alone.

    It leaves out its edition's defaults, and names that edition unless it is the first.
    """
    defaults = defaults_of(spec.edition)["sweep"]["data"]
    settings = departures(filled(spec, defaults).model_dump(mode="json"), defaults | {"edition": FIRST_EDITION})
    for key, path in spec.paths.items():
        settings[key] = Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
    return {key: value for key, value in settings.items() if key != "path" or spec.name not in ARCHIVES}


def examples_digest(data: Dataset) -> str:
    """Of the training and test examples, in whatever order a copy of the data keeps them."""
    whole = hashlib.sha256()
    for x, y in (data.train, data.test):
        rows = (hashlib.sha256(b"%d " % label + row.tobytes()).digest() for row, label in zip(x, y, strict=True))
        whole.update(f"{x.dtype} {x.shape}".encode() + b"".join(sorted(rows)))
    return whole.hexdigest()
