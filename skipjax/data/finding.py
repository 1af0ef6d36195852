"""Finding the files that a [data] table names, and the reader that suits them."""

import dataclasses
import functools
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skipjax._common.live import loaded
from skipjax._common.tables import SUFFIXES, MissingColumnError, RawTable, from_frame, read_table
from skipjax._common.user_code import Loader
from skipjax.data.archives import ARCHIVES, cache_folder, download, verify
from skipjax.data.arrays import Parts, given_arrays, mapped_npy, read_arrays, stored_arrays
from skipjax.data.folders import holds_classes, read_folder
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
from skipjax.data.shards import shard_at
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source
from skipjax.data.tabular import MAX_ROWS, read_tabular
from skipjax.data.text import read_text, read_tokens
from skipjax.data.tfds import read_tfds
from skipjax.data.token_files import read_shards
from skipjax.data.tokenising import Encoder, pieces_of, tokenised
from skipjax.errors import SkipjaxError, blaming

logger = logging.getLogger("skipjax")
_ARRAY_SUFFIXES = (".npz", ".npy")
_TOKEN_SUFFIXES = (".bin", ".npy")
_TRAINING = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])", re.I)
_HELD_OUT = {TEST: "test(ing)?", VALIDATION: "val(id(ation)?)?|dev|eval(uation)?"}


def _beside(path: Path, part: str) -> Path | None:
    """The file or folder beside `path` that has a word such as "test" where that has "train"."""
    if not (word := _TRAINING.search(path.name)):
        return None
    pattern = f"{re.escape(path.name[: word.start()])}({_HELD_OUT[part]}){re.escape(path.name[word.end() :])}"
    found = sorted(other for other in path.parent.iterdir() if re.fullmatch(pattern, other.name, re.I))
    if len(found) > 1:
        raise SkipjaxError(f"both {found[0]} and {found[1].name} may be the {part} set; name it in data.{part}_path")
    return found[0] if found and (found[0].is_file() or holds_classes(found[0])) else None


def _files(path: Path, spec: AllKeys) -> dict[str, Path]:
    """The file or folder of each part: the one that the study names, or else the one beside the training set."""
    files = {TRAIN: path}
    for part, named in ((TEST, spec.test_path), (VALIDATION, spec.validation_path)):
        if named and not Path(named).expanduser().exists():
            raise SkipjaxError(f"{named} does not exist; set data.{part}_path to a file or a folder")
        if named:
            files[part] = Path(named).expanduser()
        elif named is None and not (part == TEST and spec.test_share) and (found := _beside(path, part)):
            files[part] = found
    return files


def _with_roles(parts: dict[str, Any], spec: AllKeys) -> dict[str, Any]:
    """A lone held-out file is the test set whatever its name, unless the study says how to get one."""
    if VALIDATION in parts and TEST not in parts and not spec.validation_path and not spec.test_share:
        return {TRAIN: parts[TRAIN], TEST: parts[VALIDATION]}
    return {part: found for part, found in parts.items() if part != VALIDATION or spec.validation_size != 0}


def _origin(origin: str, files: dict[str, Path]) -> str:
    others = [f"{file.name} for {part}" for part, file in files.items() if part != TRAIN]
    return f"{origin}, with {' and '.join(others)}" if others else origin


def _from_arrays(parts: Parts, spec: AllKeys, origin: str) -> Source:
    if spec.task == "language":
        refuse_other_keys(spec, TokenKeys, origin)
        return read_tokens(parts, spec, origin)
    refuse_other_keys(spec, ArrayKeys, origin)
    return read_arrays(parts, spec, origin)


def _from_array_files(files: dict[str, Path], spec: AllKeys, origin: str) -> Source:
    parts = stored_arrays(files[TRAIN], spec)
    if TEST in parts and spec.test_path:
        raise SkipjaxError(f"{origin} has test examples of its own; remove data.test_path")
    # A file that is already divided needs none of those beside it.
    files = _with_roles(files, spec) if len(parts) == 1 else {TRAIN: files[TRAIN]}
    for part, file in files.items():
        if part != TRAIN:
            parts[part] = stored_arrays(file, spec, alone=True)[TRAIN]
    return _from_arrays(parts, spec, _origin(origin, files))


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
    named = _with_roles({part: (files[part], table) for part, table in tables.items()}, spec)
    origin = _origin(origin, {part: file for part, (file, _) in named.items()})
    return read_tabular({part: (str(file), table) for part, (file, table) in named.items()}, spec, origin)


def _from_files(path: Path, spec: AllKeys, origin: str) -> Source:
    files, name = _files(path, spec), path.name.lower()
    if name.endswith(_ARRAY_SUFFIXES):
        return _from_array_files(files, spec, origin)
    if spec.task == "language":
        files = _with_roles(files, spec)
        if spec.tokenizer:
            refuse_other_keys(spec, TokenFileKeys, origin)
            encoder = Encoder(spec.tokenizer)
            texts = {part: functools.partial(pieces_of, file) for part, file in files.items()}
            shards = {part: [tokenised(text, encoder, False, origin)] for part, text in texts.items()}
            return read_shards(shards, spec, _origin(origin, files), encoder.vocabulary)
        refuse_other_keys(spec, TextKeys, origin)
        return read_text(files, spec, _origin(origin, files))
    if spec.target:
        return _from_table_files(files, spec, origin)
    if name.endswith(SUFFIXES):
        raise SkipjaxError(f"{path} is a table; name the column to predict in data.target")
    if name.endswith(".txt"):
        raise SkipjaxError(f'{path} is text; set data.task = "language", or for a table data.target')
    return _from_array_files(files, spec, origin)


def _token_files(path: Path) -> list[Path]:
    """The files that a path names: itself, those that match its *, or a folder's whose names have the word train."""
    found = sorted(path.iterdir() if path.is_dir() else path.parent.glob(path.name) if "*" in path.name else [path])
    files = [file for file in found if file.suffix.lower() in _TOKEN_SUFFIXES and file.is_file()]
    return [file for file in files if _TRAINING.search(file.name)] if path.is_dir() else files


def _held_out_shards(train: Path, part: str, named: str | bool | None) -> list[Path]:
    """Those that the study names, or those beside a training file that differ from it in one word and in numbers."""
    if isinstance(named, str):
        if not (files := _token_files(Path(named).expanduser())):
            raise SkipjaxError(f"{named} names no .bin or .npy file; correct data.{part}_path")
        return files
    if named is False or not (word := _TRAINING.search(train.name)):
        return []
    before, after = (re.sub(r"\d+", r"\\d+", re.escape(own)) for own in train.name.partition(word[0])[::2])
    pattern = f"{before}({_HELD_OUT[part]}){after}"
    return sorted(file for file in train.parent.iterdir() if re.fullmatch(pattern, file.name, re.I))


def _from_token_files(train: list[Path], spec: AllKeys, origin: str) -> Source:
    refuse_other_keys(spec, TokenFileKeys, origin)
    first = next((file for file in train if _TRAINING.search(file.name)), train[0])
    named = {TEST: spec.test_path or (False if spec.test_share else spec.test_path), VALIDATION: spec.validation_path}
    held = {part: found for part in named if (found := _held_out_shards(first, part, named[part]))}
    # A pattern such as *.bin takes in the held-out files too.
    others = {file for found in held.values() for file in found}
    files = _with_roles({TRAIN: [file for file in train if file not in others], **held}, spec)
    if not files[TRAIN]:
        raise SkipjaxError(f"every file of {origin} is also held out; give training and held-out files apart")
    shards = {part: [shard_at(file, spec.token_bits) for file in own] for part, own in files.items()}
    origin = _origin(origin, {part: own[0] for part, own in files.items()})
    return read_shards(shards, spec, origin, Encoder(spec.tokenizer).vocabulary if spec.tokenizer else None)


def _from_python(given: Any, spec: AllKeys) -> Source:
    origin = spec.name or "the given data"
    if spec.test_path or spec.validation_path:
        raise SkipjaxError("data.test_path and data.validation_path go with data.path; put all the arrays in one dict")
    if is_indexed(given):
        named = given if isinstance(given, Mapping) else {"train": given}
        sources = {part: named[name] for name, part in PART_NAMES.items() if name in named}
        return read_indexed(_with_roles(sources, spec), spec, origin)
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
        folders = _with_roles(_files(path, spec), spec)
        return read_folder(folders, spec, _origin(origin, folders))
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


def _training_file(folder: Path, spec: AllKeys) -> Path | None:
    """The one file such as train.csv in a folder that holds a data set's files, and not its images."""
    suffixes = SUFFIXES if spec.target else (*_ARRAY_SUFFIXES, ".txt") if spec.task == "language" else (".npz",)
    files = [file for file in folder.iterdir() if file.is_file() and file.name.lower().endswith(suffixes)]
    found = sorted(file for file in files if _TRAINING.search(file.name))
    if len(found) > 1:
        raise SkipjaxError(f"both {found[0]} and {found[1].name} may be the training set; name one in data.path")
    return found[0] if found else None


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
    streams = _token_files(path) if path and spec.task == "language" and not spec.unit and not spec.is_public else []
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
        path = _training_file(path, spec) or path
    origin = f"{spec.name} (the copy in {path.name}, not checksummed)" if spec.name else path.name
    return _from_files(path, spec, origin) if path.is_file() else _images(path, spec, origin)
