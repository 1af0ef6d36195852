"""Which files hold a data set's training, validation and test examples."""

import re
from pathlib import Path
from typing import Any

from skipjax._common.tables import SUFFIXES
from skipjax.data.folders import holds_classes
from skipjax.data.keys import AllKeys
from skipjax.data.source import PART_WORDS, TEST, TRAIN, VALIDATION, with_test_set
from skipjax.errors import SkipjaxError

ARRAY_SUFFIXES = (".npz", ".npy")
_TOKEN_SUFFIXES = (".bin", ".npy")
_WORDS = {part: "|".join(words) for part, words in PART_WORDS.items()}
_TRAINING = re.compile(rf"(?<![a-z])({_WORDS[TRAIN]})(?![a-z])", re.I)


def _beside(path: Path, part: str) -> Path | None:
    """The file or folder beside `path` that has a word such as "test" where that has "train"."""
    if not (word := _TRAINING.search(path.name)):
        return None
    pattern = f"{re.escape(path.name[: word.start()])}({_WORDS[part]}){re.escape(path.name[word.end() :])}"
    found = sorted(other for other in path.parent.iterdir() if re.fullmatch(pattern, other.name, re.I))
    if len(found) > 1:
        raise SkipjaxError(f"both {found[0]} and {found[1].name} may be the {part} set; name it in data.{part}_path")
    return found[0] if found and (found[0].is_file() or holds_classes(found[0])) else None


def files_of(path: Path, spec: AllKeys) -> dict[str, Path]:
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


def with_roles(parts: dict[str, Any], spec: AllKeys) -> dict[str, Any]:
    """The parts that are used, each in its role. A file that the study names for validation keeps that one."""
    parts = parts if spec.validation_path else with_test_set(parts, spec)
    return {part: found for part, found in parts.items() if part != VALIDATION or spec.validation_size != 0}


def origin_with(origin: str, files: dict[str, Path]) -> str:
    others = [f"{file.name} for {part}" for part, file in files.items() if part != TRAIN]
    return f"{origin}, with {' and '.join(others)}" if others else origin


def token_files_at(path: Path) -> list[Path]:
    """The files that a path names: itself, those that match its *, or a folder's whose names have the word train."""
    found = sorted(path.iterdir() if path.is_dir() else path.parent.glob(path.name) if "*" in path.name else [path])
    files = [file for file in found if file.suffix.lower() in _TOKEN_SUFFIXES and file.is_file()]
    return [file for file in files if _TRAINING.search(file.name)] if path.is_dir() else files


def _held_out_shards(train: Path, part: str, named: str | bool | None) -> list[Path]:
    """Those that the study names, or those beside a training file that differ from it in one word and in numbers."""
    if isinstance(named, str):
        if not (files := token_files_at(Path(named).expanduser())):
            raise SkipjaxError(f"{named} names no .bin or .npy file; correct data.{part}_path")
        return files
    if named is False or not (word := _TRAINING.search(train.name)):
        return []
    sides = train.name[: word.start()], train.name[word.end() :]
    before, after = (re.sub(r"\d+", r"\\d+", re.escape(side)) for side in sides)
    pattern = f"{before}({_WORDS[part]}){after}"
    return sorted(file for file in train.parent.iterdir() if re.fullmatch(pattern, file.name, re.I))


def training_file(folder: Path, spec: AllKeys) -> Path | None:
    """The one file such as train.csv in a folder that holds a data set's files, and not its images."""
    suffixes = SUFFIXES if spec.target else (*ARRAY_SUFFIXES, ".txt") if spec.task == "language" else (".npz",)
    files = [file for file in folder.iterdir() if file.is_file() and file.name.lower().endswith(suffixes)]
    found = sorted(file for file in files if _TRAINING.search(file.name))
    if len(found) > 1:
        raise SkipjaxError(f"both {found[0]} and {found[1].name} may be the training set; name one in data.path")
    return found[0] if found else None


def shards_of(train: list[Path], spec: AllKeys, origin: str) -> dict[str, list[Path]]:
    """As `files_of`, for files of tokens."""
    first = next((file for file in train if _TRAINING.search(file.name)), train[0])
    named = {TEST: spec.test_path or (False if spec.test_share else spec.test_path), VALIDATION: spec.validation_path}
    held = {part: found for part in named if (found := _held_out_shards(first, part, named[part]))}
    # A pattern such as *.bin takes in the held-out files too.
    others = {file for found in held.values() for file in found}
    files = with_roles({TRAIN: [file for file in train if file not in others], **held}, spec)
    if not files[TRAIN]:
        raise SkipjaxError(f"every file of {origin} is also held out; give training and held-out files apart")
    return files
