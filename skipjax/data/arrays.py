"""The user's own arrays, from an npz file or from Python."""

import contextlib
import logging
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skipjax._common import npz
from skipjax.data.identifiers import is_counter, tells_the_target
from skipjax.data.images import refuse_if_huge, resize
from skipjax.data.keys import (
    MAX_VOCABULARY,
    ArrayKeys,
)
from skipjax.data.labels import class_numbers, one_per_example, real_targets
from skipjax.data.notation import Notation
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source, joined
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
_SUFFIXES = {TRAIN: ("_train", ""), TEST: ("_test",), VALIDATION: ("_val", "_valid", "_validation", "_dev")}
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
    if VALIDATION in found and TEST not in found and not spec.test_path:
        # A lone held-out set is the test set, whatever its name.
        found[TEST] = found.pop(VALIDATION)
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


def checked_tokens(array: np.ndarray, name: str, ranks: tuple[int, ...], padded: bool = False) -> np.ndarray:
    """As int32. Only if `padded` may a token be negative."""
    if array.dtype.kind not in "iu" or array.ndim not in ranks or not array.size:
        shapes = " or ".join({1: "(tokens,)", 2: "(sequences, tokens)"}[rank] for rank in ranks)
        raise SkipjaxError(f"{name} is {array.dtype} of shape {array.shape}; give whole numbers shaped {shapes}")
    if (wrong := (array >= MAX_VOCABULARY) | ((array < 0) & (not padded))).any():
        at = tuple(np.argwhere(wrong)[0])
        raise SkipjaxError(
            f"row {at[0]} of {name} holds the token {array[at]}; number the tokens from 0 to below {MAX_VOCABULARY:,}"
        )
    return np.maximum(array, np.zeros((), array.dtype) - (array.dtype.kind == "i")).astype(np.int32)


def checked_inputs(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype.kind not in "buif" or not 2 <= x.ndim <= 4 or x.size == 0:
        raise SkipjaxError(
            f"{name} is {x.dtype} of shape {x.shape}; give numbers shaped (n, features) or (n, h, w[, c])"
        )
    if x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:
        raise SkipjaxError(f"{name} has shape {x.shape}, with channels first; save x.transpose(0, 2, 3, 1)")
    if x.dtype.kind == "f" and not (finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise SkipjaxError(f"row {finite.argmin()} of {name} holds NaN or infinity; fill in or remove such examples")
    return x[..., None] if x.ndim == 3 else x


def _quantities(y: np.ndarray, count: int, name: str) -> np.ndarray:
    if y.dtype.kind not in "buif" or y.shape[:1] != (count,) or not y.size:
        raise SkipjaxError(f"{name} is {y.dtype} of shape {y.shape}; give numbers for each of the {count} examples")
    if not (finite := np.isfinite(y).reshape(count, -1).all(axis=1)).all():
        raise SkipjaxError(f"row {finite.argmin()} of {name} holds NaN or infinity; fill in or remove such examples")
    return y


def ranks_of(parts: Parts, role: str, sizes: Mapping[str, int]) -> np.ndarray | None:
    """Each example's group or time, as its position among the different ones. None if the data has none."""
    if not all(role in arrays for arrays in parts.values()):
        return None
    for part, arrays in parts.items():
        values, name = arrays[role]
        if values.shape != (sizes[part],) or (values != values).any():
            raise SkipjaxError(f"{name} has shape {values.shape} or gaps; give one {role} for each example")
    return np.unique(joined({part: arrays[role].values for part, arrays in parts.items()}), return_inverse=True)[1]


def _alike(parts: Parts, role: str, checked: dict[str, np.ndarray]) -> np.ndarray:
    """All parts' inputs or targets as one array, if they are of one kind."""
    train = checked[TRAIN]
    for part, array in checked.items():
        both = f"{parts[TRAIN][role].name} is {train.dtype} of shape {train.shape}, and {parts[part][role].name}"
        if role == "x" and array.dtype.kind != train.dtype.kind:
            raise SkipjaxError(f"{both} {array.dtype}, so their scales may differ; save both alike")
        if array.shape[1:] != train.shape[1:] or (array.dtype.kind == "U") != (train.dtype.kind == "U"):
            raise SkipjaxError(f"{both} {array.dtype} of shape {array.shape}; make them alike")
    return joined(checked)


def _counters(x: np.ndarray, y: np.ndarray, rows: int, spec: ArrayKeys, origin: str) -> tuple[int, ...]:
    """Arrays have no names, so a feature that counts the examples is left out only if it gives the target away."""
    target, kept = y.reshape(len(y), -1)[:rows, 0], spec.numbers or []
    # A look at the first rows rules out nearly every feature.
    head = np.sort(x[: min(rows, 300)], axis=0)
    suspects = np.flatnonzero((head[1:] != head[:-1]).all(axis=0) & (head % 1 == 0).all(axis=0)).tolist()
    counters = [
        feature
        for feature in suspects
        if str(feature) not in kept
        and is_counter("", x[:rows, feature].astype(float))
        and tells_the_target(x[:rows, feature], target)
    ]
    if not counters or len(counters) == x.shape[1]:
        return ()
    logger.warning(
        f"left out feature {counters[0]} of {origin}, which counts the examples and so gives their targets away; if it "
        f'is a real feature, set data.numbers = ["{counters[0]}"]'
    )
    return tuple(counters)


def read_arrays(parts: Parts, spec: ArrayKeys, origin: str) -> Source:
    """Examples with their targets. Inputs are feature vectors, images with any channels last, or rows of tokens."""
    check_y = one_per_example if spec.task == "classification" else _quantities
    inputs, targets = {}, {}
    for part, arrays in parts.items():
        inputs[part] = checked_tokens(*arrays["x"], ranks=(2,)) if spec.tokens else checked_inputs(*arrays["x"])
        targets[part] = check_y(arrays["y"].values, len(inputs[part]), arrays["y"].name)
    sizes, stored_shape = {part: len(x) for part, x in inputs.items()}, inputs[TRAIN].shape[1:]
    if spec.resize and {x.ndim for x in inputs.values()} == {4} and len({x.shape[1:] for x in inputs.values()}) > 1:
        inputs = {part: resize(x, spec.resize) for part, x in inputs.items()}
    x, y = _alike(parts, "x", inputs), _alike(parts, "y", targets)
    y, names = class_numbers(y, sizes, origin) if spec.task == "classification" else real_targets(y, spec.task, origin)
    left_out = _counters(x, y, sizes[TRAIN], spec, origin) if x.ndim == 2 and not spec.tokens else ()
    return Source(
        np.delete(x, left_out, axis=1) if left_out else x,
        y,
        sizes,
        origin,
        names,
        vocabulary=int(x.max()) + 1 if spec.tokens else 0,
        groups=ranks_of(parts, "group", sizes),
        times=ranks_of(parts, "time", sizes),
        stored_shape=stored_shape,
        notation=Notation(left_out=left_out),
    )
