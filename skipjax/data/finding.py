"""Finding the reader that suits what a [data] table names."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skipjax._common.live import loaded
from skipjax._common.tables import SUFFIXES, MissingColumnError, RawTable, from_frame, read_table
from skipjax._common.user_code import Loader
from skipjax.data.archives import ARCHIVES, cache_folder, download, verify
from skipjax.data.array_files import Parts, given_arrays, mapped_npy, stored_arrays
from skipjax.data.arrays import read_arrays
from skipjax.data.folders import read_folder
from skipjax.data.indexed import PART_NAMES, is_indexed, read_indexed
from skipjax.data.keys import (
    SAMPLE,
    SHAKESPEARE,
    AllKeys,
    ArrayKeys,
    CommonKeys,
    FolderKeys,
    TableKeys,
    TextKeys,
    TokenFileKeys,
    TokenKeys,
    refuse_other_keys,
)
from skipjax.data.official import CLASS_NAMES, local_file, read_official
from skipjax.data.part_files import (
    ARRAY_SUFFIXES,
    files_of,
    origin_with,
    shards_of,
    token_files_at,
    training_file,
    with_roles,
)
from skipjax.data.shards import shard_at
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source
from skipjax.data.tabular import MAX_ROWS, read_tabular
from skipjax.data.text import read_text, read_tokens
from skipjax.data.tfds import read_tfds
from skipjax.data.token_files import read_shards
from skipjax.data.tokenising import Encoder, pieces_of, tokenised
from skipjax.errors import SkipjaxError, blaming

logger = logging.getLogger("skipjax")


def _from_arrays(parts: Parts, spec: AllKeys, origin: str) -> Source:
    if spec.task == "language":
        refuse_other_keys(spec, TokenKeys, origin)
        return read_tokens(parts, spec, origin)
    refuse_other_keys(spec, ArrayKeys, origin)
    return read_arrays(parts, spec, origin)


def _from_array_files(files: dict[str, Path], spec: AllKeys, origin: str) -> Source:
    parts = stored_arrays(files[TRAIN], spec)
    named = [part for part, path in ((TEST, spec.test_path), (VALIDATION, spec.validation_path)) if path]
    if twice := [part for part in named if part in parts]:
        raise SkipjaxError(f"{origin} has {twice[0]} examples of its own; remove data.{twice[0]}_path")
    # A file that is already divided needs none of those that merely lie beside it.
    files = with_roles(files if len(parts) == 1 else {part: files[part] for part in (TRAIN, *named)}, spec)
    for part, file in files.items():
        if part != TRAIN:
            parts[part] = stored_arrays(file, spec, alone=True)[TRAIN]
    return _from_arrays(parts, spec, origin_with(origin, files))


def _from_table_files(files: dict[str, Path], spec: AllKeys, origin: str) -> Source:
    assert spec.target
    refuse_other_keys(spec, TableKeys, origin)
    tables: dict[str, RawTable] = {}
    for part, file in files.items():
        try:
            tables[part] = read_table(file, spec.target[0], MAX_ROWS, spec.sheet)
            tables[part][spec.target[0]]
        except MissingColumnError:
            if part == TRAIN or getattr(spec, f"{part}_path"):
                raise
            tables.pop(part, None)
            logger.warning(f"{file} has no column {spec.target[0]!r}, so it is not used as the {part} set")
    named = with_roles({part: (files[part], table) for part, table in tables.items()}, spec)
    origin = origin_with(origin, {part: file for part, (file, _) in named.items()})
    return read_tabular({part: (str(file), table) for part, (file, table) in named.items()}, spec, origin)


def _from_files(path: Path, spec: AllKeys, origin: str) -> Source:
    files, name = files_of(path, spec), path.name.lower()
    if name.endswith(ARRAY_SUFFIXES):
        return _from_array_files(files, spec, origin)
    if spec.task == "language":
        files = with_roles(files, spec)
        if spec.tokenizer:
            refuse_other_keys(spec, TokenFileKeys, origin)
            encoder = Encoder.named(spec.tokenizer)
            texts = {part: functools.partial(pieces_of, file) for part, file in files.items()}
            shards = {part: [tokenised(text, encoder, False, origin)] for part, text in texts.items()}
            return read_shards(shards, spec, origin_with(origin, files), encoder)
        refuse_other_keys(spec, TextKeys, origin)
        return read_text(files, spec, origin_with(origin, files))
    if spec.target:
        return _from_table_files(files, spec, origin)
    if name.endswith(SUFFIXES):
        raise SkipjaxError(f"{path} is a table; name the column to predict in data.target")
    if name.endswith(".txt"):
        raise SkipjaxError(f'{path} is text; set data.task = "language", or for a table data.target')
    return _from_array_files(files, spec, origin)


def _from_token_files(train: list[Path], spec: AllKeys, origin: str) -> Source:
    refuse_other_keys(spec, TokenFileKeys, origin)
    files = shards_of(train, spec, origin)
    shards = {part: [shard_at(file, spec.token_bits) for file in own] for part, own in files.items()}
    origin = origin_with(origin, {part: own[0] for part, own in files.items()})
    return read_shards(shards, spec, origin, Encoder.named(spec.tokenizer) if spec.tokenizer else None)


def _from_python(given: Any, spec: AllKeys) -> Source:
    origin = spec.name or "the given data"
    if spec.test_path or spec.validation_path:
        raise SkipjaxError("data.test_path and data.validation_path go with data.path; put all the arrays in one dict")
    if is_indexed(given):
        named = given if isinstance(given, Mapping) else {"train": given}
        sources = {part: named[name] for name, part in PART_NAMES.items() if name in named}
        return read_indexed(with_roles(sources, spec), spec, origin)
    if not hasattr(given, "__len__"):
        raise SkipjaxError(f"{origin} is a {type(given).__name__}, which has no length; give one that can be indexed")
    if not hasattr(given, "columns"):
        return _from_arrays(given_arrays(given, spec, origin), spec, origin)
    if not spec.target:
        raise SkipjaxError(f"{origin} is a table; name the column to predict in data.target")
    refuse_other_keys(spec, TableKeys, origin)
    return read_tabular({TRAIN: (origin, from_frame(given))}, spec, origin)


def _shakespeare(path: Path | None, spec: AllKeys) -> Source:
    (archive,), folder = ARCHIVES[SHAKESPEARE], cache_folder(SHAKESPEARE)
    file = path / archive.name if path and path.is_dir() else path
    file = file or local_file(archive, folder) or download(archive, folder)
    verify(archive, file)
    refuse_other_keys(spec, TextKeys, SHAKESPEARE)
    return read_text({TRAIN: file}, spec, f"{SHAKESPEARE} (official file)")


def _is_official(path: Path, spec: AllKeys, name: str) -> bool:
    has_archive = any(local_file(archive, path) for archive in ARCHIVES.get(name, ()))
    return has_archive or (spec.name in ARCHIVES and not any(path.glob("*[Tt]rain*/*/")))


def _images(path: Path | None, spec: AllKeys, origin: str) -> Source:
    name = spec.name or "fashion-mnist"
    if spec.task not in ("classification", "custom"):
        raise SkipjaxError(f"{origin} holds classes of images, which {spec.task} cannot use; set data.path to a file")
    if path and not name.startswith("tfds:") and not _is_official(path, spec, name):
        refuse_other_keys(spec, FolderKeys, origin)
        folders = with_roles(files_of(path, spec), spec)
        return read_folder(folders, spec, origin_with(origin, folders))
    refuse_other_keys(spec, CommonKeys, origin)
    if name == SAMPLE:
        labelled = spec.model_copy(update={"task": "classification"})
        parts = stored_arrays(Path(__file__).with_name(f"{SAMPLE}.npz"), labelled)
        sample = read_arrays(parts, labelled, f"{SAMPLE} (the package's balanced sample of Fashion-MNIST)")
        return dataclasses.replace(sample, class_names=CLASS_NAMES["fashion-mnist"])
    if name.startswith("tfds:"):
        with_validation = spec.validation_path is not False and spec.validation_size != 0
        return read_tfds(name.removeprefix("tfds:"), path, spec.resize, with_validation)
    return read_official(name, path, spec.resize)


def read(spec: AllKeys, code: Loader) -> Source:
    """The examples that a [data] table names."""
    path, name = Path(spec.path).expanduser() if spec.path else None, spec.name or "fashion-mnist"
    if spec.arrays:
        return _from_python(spec.arrays.value, spec)
    if spec.source:
        given = loaded(spec.source, code).value
        with blaming(f"{spec.source} fails", "make it a function without arguments that returns the data"):
            given = given() if callable(given) else given
        return _from_python(given, spec)
    streams = token_files_at(path) if path and spec.task == "language" and not spec.unit and not spec.is_public else []
    if path and streams and not (streams[0].suffix.lower() == ".npy" and mapped_npy(streams[0]).ndim != 1):
        return _from_token_files(streams, spec, path.name)
    if path and not path.exists() and not name.startswith("tfds:"):
        raise SkipjaxError(f"{path} does not exist; set data.path to a file or a folder")
    if name == SHAKESPEARE:
        return _shakespeare(path, spec)
    if path is None:
        return _images(None, spec, name)
    if path.name in [archive.name for archive in ARCHIVES.get(name, ())]:
        path = path.parent
    elif path.is_dir() and not spec.is_public:
        path = training_file(path, spec) or path
    origin = f"{spec.name} (the copy in {path.name}, not checksummed)" if spec.name else path.name
    return _from_files(path, spec, origin) if path.is_file() else _images(path, spec, origin)
