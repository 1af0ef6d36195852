"""Finding each part's arrays in an npz or npy file, or in a dict from Python."""

import contextlib
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skipjax._common import npz
from skipjax.data.keys import ArrayKeys
from skipjax.data.limits import refuse_if_huge
from skipjax.data.source import PART_WORDS, TRAIN, VALIDATION, with_test_set
from skipjax.errors import SkipjaxError

_SUFFIXES = {part: [f"_{word}" for word in words] for part, words in PART_WORDS.items()} | {TRAIN: ["_train", ""]}
_GROUP_NAMES = ("groups", "group")


class Array(NamedTuple):
    """An array, and what to call it in a message."""

    values: np.ndarray
    name: str


# For each part of the data, its arrays under "x", "y", "group" and "time".
Parts = dict[str, dict[str, Array]]


def _layout(held: Collection[str], spec: ArrayKeys, origin: str, alone: bool = False) -> dict[str, dict[str, str]]:
    """The name of each array that is needed, laid out as in `Parts`. A part that is `alone` may have any suffix."""
    inputs = ("x", "X", "tokens") if spec.task == "language" else ("x", "X")
    found = {}
    for part, suffixes in _SUFFIXES.items():
        named = [(stem, suffix) for suffix in suffixes for stem in inputs if stem + suffix in held]
        if not named:
            continue
        stem, suffix = named[0]
        stems = {"x": stem, "y": "y", "group": spec.group, "time": spec.time}
        if not spec.group and not spec.time:
            stems["group"] = next((name for name in _GROUP_NAMES if name + suffix in held), None)
        if spec.task == "language" and (not suffix or f"y{suffix}" not in held):
            del stems["y"]
        found[part] = {role: stem + suffix for role, stem in stems.items() if stem}
    if alone and len(found) == 1:
        found = {TRAIN: next(iter(found.values()))}
    needed = [name for names in found.values() for name in names.values()] if TRAIN in found else ["x_train"]
    if missing := [name for name in needed if name not in held]:
        usual = "tokens, or x_train and x_test" if spec.task == "language" else "x and y, or x_train, y_train and so on"
        raise SkipjaxError(f"{origin} has no array {missing[0]!r}; it needs {usual}")
    found = with_test_set(found, spec)
    if VALIDATION in found and not spec.takes_validation(f"{found[VALIDATION]['x']} in {origin}"):
        del found[VALIDATION]
    return found


def _parts(layout: Mapping[str, Mapping[str, str]], read: Callable[[str], np.ndarray], origin: str) -> Parts:
    return {
        part: {role: Array(read(name), f"{name} in {origin}") for role, name in names.items()}
        for part, names in layout.items()
    }


def given_arrays(given: Any, spec: ArrayKeys, origin: str) -> Parts:
    """Arrays from Python: a dict named as an npz file is, a pair (x, y), or one array of tokens."""
    if isinstance(given, tuple) and len(given) == 2:
        given = dict(zip("xy", given, strict=True))
    arrays = given if isinstance(given, Mapping) else {"x": given}

    def read(name: str) -> np.ndarray:
        array = np.asarray(arrays[name])
        if not array.dtype.hasobject or name[0] in "xX":
            return array
        # A pandas column of text holds Python objects.
        return np.where(np.equal(array, np.array(None)), "", array.astype(str))

    return _parts(_layout(list(arrays), spec, "the data"), read, origin)


@contextlib.contextmanager
def _reading(file: Path, kind: str, saver: str) -> Iterator[None]:
    try:
        yield
    except SkipjaxError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SkipjaxError(f"{file} is damaged or not an {kind} file ({error}); save it with numpy.{saver}") from None


def mapped_npy(file: Path) -> np.memmap:
    with _reading(file, "npy", "save"):
        return np.load(file, mmap_mode="r", allow_pickle=False)


def stored_arrays(file: Path, spec: ArrayKeys, alone: bool = False) -> Parts:
    """The arrays of an npz file that a task needs, or the one array of tokens in an npy file.

    A file that holds one part `alone` gives it under `TRAIN`.
    """
    if file.suffix.lower() == ".npy":
        mapped = mapped_npy(file)
        refuse_if_huge(1, mapped.nbytes)
        return _parts(_layout(["x"], spec, str(file)), lambda _: np.array(mapped), file.name)
    layout = _layout(_names_in(file), spec, str(file), alone)
    arrays = _read_npz(file, [name for part in layout.values() for name in part.values()])
    return _parts(layout, arrays.__getitem__, file.name)


def lone_array(file: Path, usual: Sequence[str]) -> np.ndarray:
    """The one array in an npy or npz file, or among several the first that has a `usual` name."""
    if file.suffix.lower() == ".npy":
        return mapped_npy(file)
    held = _names_in(file)
    name = held[0] if len(held) == 1 else next((name for name in usual if name in held), None)
    if name is None:
        raise SkipjaxError(f"{file} holds the arrays {held[:8]}; call the inputs {usual[0]}")
    return _read_npz(file, [name])[name]


def _names_in(file: Path) -> list[str]:
    with _reading(file, "npz", "savez"), zipfile.ZipFile(file) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist()]


def _read_npz(file: Path, names: list[str]) -> dict[str, np.ndarray]:
    with _reading(file, "npz", "savez"):
        with zipfile.ZipFile(file) as archive:
            headers = {name: npz.header(archive, f"{name}.npy") for name in names}
        if pickled := [name for name, header in headers.items() if header.dtype.hasobject]:
            raise SkipjaxError(
                f"{pickled[0]} in {file} holds Python objects, and loading those could run code; "
                f"save {pickled[0]}.astype(float), or for text {pickled[0]}.astype(str)"
            )
        refuse_if_huge(1, sum(header.bytes for header in headers.values()))
        with np.load(file, allow_pickle=False) as stored:
            return {name: stored[name] for name in names}
