"""The user's own arrays, checked and made into examples."""

import json
import logging
from collections.abc import Mapping

import numpy as np

from skipjax.data.array_files import Parts
from skipjax.data.identifiers import is_counter, tells_the_target
from skipjax.data.images import resize
from skipjax.data.keys import MAX_VOCABULARY, ArrayKeys
from skipjax.data.labels import class_numbers, one_per_example, real_targets
from skipjax.data.notation import Notation
from skipjax.data.source import TRAIN, Source, joined
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")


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
    named = [arrays[role].name for arrays in parts.values() if role in arrays]
    if not named:
        return None
    if lacking := [arrays["x"].name for arrays in parts.values() if role not in arrays]:
        raise SkipjaxError(f"{named[0]} gives each example's {role}, but {lacking[0]} has none; add them to every part")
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
        f"left out feature {' and feature '.join(map(str, counters))} of {origin}, which counts the examples and so "
        f"gives their targets away; if it is a real feature, set data.numbers = {json.dumps(list(map(str, counters)))}"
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
