"""What sweeps and certificate studies share: a name, and data and modules that are found beside the file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NoReturn, Self, TypeVar

from pydantic import BeforeValidator, PrivateAttr

from skipjax._common import user_code
from skipjax._common.defaults import LATEST_EDITION, Edition, defaults_of, filled
from skipjax._common.live import Code, Live, kept_whole
from skipjax._common.settings import Settings
from skipjax.data import Dataset, DataSpec
from skipjax.errors import SkipjaxError
from skipjax.models import Inputs, ModelSpec

logger = logging.getLogger("skipjax")
NAME_THE_FILE = "give the study's file with --study"


def _as_table(key: str) -> BeforeValidator:
    """From Python, an object may stand for a table that has it under `key`."""

    def convert(value: Any) -> Any:
        is_arrays = isinstance(value, Mapping) and key == "arrays" and bool({"x", "x_train", "train"} & set(value))
        is_object = not isinstance(value, Settings | Mapping) and isinstance(kept_whole(value), Live)
        return {key: value} if is_arrays or is_object else value

    return BeforeValidator(convert)


def _entry(topology: Any, label: str = "") -> Any:
    """A wiring from Python is kept whole."""
    if isinstance(held := kept_whole(topology), Live):
        return Live(held.value, label or held.label)
    return f"{label} = {topology}" if label else topology


def _entries(value: Any) -> Any:
    """A list of topologies, of which one may stand alone, and some may be a table from labels to topologies."""
    if value is None or isinstance(value, tuple | int | float):
        return value
    listed = value if isinstance(value, list) else [value]
    tables = [one if isinstance(one, Mapping) else {"": one} for one in listed]
    return [_entry(topology, label) for table in tables for label, topology in table.items()]


Data = Annotated[DataSpec, _as_table("arrays")]
Model = Annotated[ModelSpec, _as_table("name")]
Topologies = Annotated[list[Code], BeforeValidator(_entries)]


class StudyFile(Settings):
    name: str = "study"
    data: Data = DataSpec()
    edition: Edition = LATEST_EDITION
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @classmethod
    def from_toml(cls, path: str | Path) -> Self:
        """Read a study. Its name defaults to the file's, and its paths and modules are looked for beside the file.

        Args:
            path: the TOML file.

        Returns:
            The checked study.

        Raises:
            SkipjaxError: a key is unknown, or a value is not allowed.
        """
        study = super().from_toml(path)
        study._folder = Path(path).absolute().parent
        return study if "name" in study.model_fields_set else study.model_copy(update={"name": Path(path).stem})


AnyStudy = TypeVar("AnyStudy", bound=StudyFile)


def for_folder(study: AnyStudy, kind: str, edition: int | None, folder: str | Path) -> AnyStudy:
    """The study with the defaults of its edition filled in. If it names none, that is the `edition` of its folder.

    `kind` is "sweep" or "certificate". A new folder has no edition.
    """
    if "edition" not in study.model_fields_set and edition not in (None, LATEST_EDITION):
        logger.warning(
            f"{folder} was made with the defaults of edition {edition}, and keeps them; for today's, use a new folder"
        )
        study = study.model_copy(update={"edition": edition})
    return filled(study, defaults_of(study.edition)[kind])


def with_data_at(study: AnyStudy, path: Path) -> AnyStudy:
    data = DataSpec.from_dict(study.data.model_dump(exclude_unset=True) | {"path": str(path.absolute())})
    return study.model_copy(update={"data": data})


def loader_for(study: StudyFile) -> user_code.Loader:
    """Reads the user's code from beside the study."""
    return user_code.loader(study._folder)


def refuse_code(name: str) -> NoReturn:
    """The loader for a study that was read from a folder, which may come from anyone."""
    raise SkipjaxError(f"this sweep uses the code {name!r}, and no code is run on a folder's word; {NAME_THE_FILE}")


def under(folder: Path, data: DataSpec) -> DataSpec:
    """With its relative paths taken from `folder`."""
    paths = data.paths | ({"tokenizer": data.tokenizer} if data.tokenizer and data.tokenizer.endswith(".json") else {})
    return data.model_copy(update={key: str(folder / Path(path).expanduser()) for key, path in paths.items()})


def located(study: StudyFile, data: DataSpec) -> DataSpec:
    """With its paths, which are relative to the study, made absolute."""
    return under(study._folder, data)


def load_data(study: StudyFile, data: DataSpec) -> Dataset:
    return located(study, data).load(loader_for(study))


def inputs_of(data: Dataset) -> Inputs:
    return Inputs(data.train.x.shape[1:], data.vocabulary)
