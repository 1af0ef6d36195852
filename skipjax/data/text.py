"""Text and token arrays, cut into rows whose targets are the next tokens."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from skipjax.data.array_files import Array, Parts
from skipjax.data.arrays import checked_tokens, ranks_of
from skipjax.data.dataset import Split
from skipjax.data.keys import StreamKeys, TextKeys, TokenKeys
from skipjax.data.limits import refuse_if_huge
from skipjax.data.notation import Notation
from skipjax.data.source import TEST, TRAIN, Source, pooled
from skipjax.data.tokenising import Encoder
from skipjax.errors import SkipjaxError
from skipjax.objectives import PADDING

USUAL_CONTEXT, USUAL_SHARE = 64, 0.1
_BYTES_PER_TOKEN = 16


def _refuse_too_short(tokens: np.ndarray, context: int, name: str) -> None:
    if len(tokens) <= context:
        raise SkipjaxError(
            f"{name} has {len(tokens):,} tokens, and a context of {context} needs {context + 1}; "
            "give more text, or lower data.context"
        )


def _windows(tokens: np.ndarray, context: int, name: str) -> Split:
    """Consecutive rows, so that every token but the first is predicted once. The last row is padded."""
    _refuse_too_short(tokens, context, name)
    missing = -(len(tokens) - 1) % context
    x, y = np.pad(tokens[:-1], (0, missing)), np.pad(tokens[1:], (0, missing), constant_values=PADDING)
    return Split(x.reshape(-1, context), y.reshape(-1, context))


def _streams(streams: dict[str, Array], spec: StreamKeys) -> dict[str, Split]:
    """Each part's rows. Without a test part, the end is one: random rows would put their neighbours in training."""
    context = spec.context or USUAL_CONTEXT
    if TEST not in streams:
        tokens, name = streams[TRAIN]
        _refuse_too_short(tokens, context, name)
        cut = int((1 - (spec.test_share or USUAL_SHARE)) * len(tokens))
        start, end = (
            Array(tokens[:cut], f"the training part of {name}"),
            Array(tokens[cut:], f"the test part of {name}"),
        )
        streams = streams | {TRAIN: start, TEST: end}
    elif spec.test_share:
        raise SkipjaxError(f"{streams[TEST].name} is the test set; remove data.test_share")
    return {part: _windows(tokens, context, name) for part, (tokens, name) in streams.items()}


def _inside(rows: np.ndarray, pad: int | None) -> np.ndarray:
    """Where the token `pad` stands between other tokens."""
    other = (rows >= 0) & (rows != pad)
    after_one, before_one = np.logical_or.accumulate(other, 1), np.logical_or.accumulate(other[:, ::-1], 1)[:, ::-1]
    return (rows == pad) & after_one & before_one


def _real(rows: np.ndarray, pad: int | None, pad_ends: bool) -> np.ndarray:
    """Which tokens are no padding. If the token `pad` also ends a document, the first after any other is real."""
    other = (rows >= 0) & (rows != pad)
    return other | ((rows == pad) & np.pad(other[:, :-1], ((0, 0), (1, 0)))) if pad_ends else other


def _sequences(rows: np.ndarray, real: np.ndarray, spec: TokenKeys, name: str) -> Split:
    """Each row with its padding moved to its end, where a causal network never sees it."""
    if (real.sum(axis=1) < 2).any():
        raise SkipjaxError(f"row {real.sum(axis=1).argmin()} of {name} has no token to predict; remove that row")
    if spec.context and spec.context < real.sum(axis=1).max() - 1:
        raise SkipjaxError(f"row {real.sum(axis=1).argmax()} of {name} is longer than data.context; remove that key")
    order = np.argsort(~real, axis=1, kind="stable")
    rows = np.take_along_axis(np.where(real, rows, PADDING), order, axis=1)
    return Split(np.where(rows < 0, max(spec.pad or 0, 0), rows)[:, :-1], rows[:, 1:])


def _given_targets(x: np.ndarray, y: np.ndarray, pad: int | None, pad_ends: bool, name: str) -> Split:
    if x.shape != y.shape:
        raise SkipjaxError(f"{name} is {x.shape} and its y {y.shape}; give rows of tokens, and of the next tokens")
    counted = (y >= 0) & ((y != pad) | (pad_ends & (x >= 0) & (x != pad)))
    if not counted.any() or (x == y)[counted].all():
        raise SkipjaxError(f"for {name}, y is x itself or all padding; give the next tokens, or leave y out")
    return Split(np.maximum(x, 0), np.where(counted, y, PADDING))


def _rows(parts: Parts, tokens: dict[str, np.ndarray], spec: TokenKeys) -> dict[str, Split]:
    pad_ends = spec.pad_ends
    if pad_ends is None:
        pad_ends = any(_inside(rows, spec.pad).any() for rows in tokens.values())
    splits = {}
    for part, rows in tokens.items():
        name = parts[part]["x"].name
        if "y" in parts[part]:
            targets = checked_tokens(*parts[part]["y"], ranks=(1, 2), padded=True)
            splits[part] = _given_targets(rows, targets, spec.pad, pad_ends, name)
        else:
            splits[part] = _sequences(rows, _real(rows, spec.pad, pad_ends), spec, name)
    return splits


def read_tokens(parts: Parts, spec: TokenKeys, origin: str) -> Source:
    """Streams of tokens, or rows of them. In rows, negative tokens and `pad` are padding."""
    tokens = {
        part: checked_tokens(*arrays["x"], (1, 2), arrays["x"].values.ndim == 2) for part, arrays in parts.items()
    }
    streams = {part: Array(array, parts[part]["x"].name) for part, array in tokens.items() if array.ndim == 1}
    if streams and (spec.pad is not None or spec.group or spec.time):
        raise SkipjaxError(
            f"{origin} holds a stream of tokens, and not rows; remove data.pad, data.group and data.time"
        )
    if any("y" in parts[part] for part in streams):
        raise SkipjaxError(f"in {origin} a stream of tokens has targets; give rows of tokens, or leave y out")
    splits = _rows(parts, {part: rows for part, rows in tokens.items() if part not in streams}, spec)
    if TRAIN in streams and TEST not in splits:
        splits |= _streams(streams, spec)
    else:
        splits |= {
            part: _windows(array, spec.context or USUAL_CONTEXT, name) for part, (array, name) in streams.items()
        }
    if len(lengths := {split.x.shape[1] for split in splits.values()}) > 1:
        raise SkipjaxError(f"the rows of {origin} have the lengths {sorted(lengths)}; make them alike")
    x, y, sizes = pooled({part: splits[part] for part in dict.fromkeys([*parts, *splits])})
    vocabulary = 1 + int(max(x.max(), y.max()))
    return Source(
        x,
        y,
        sizes,
        origin,
        tuple(map(str, range(vocabulary))),
        vocabulary,
        groups=None if streams else ranks_of(parts, "group", sizes),
        times=None if streams else ranks_of(parts, "time", sizes),
        is_stream=TRAIN in streams,
    )


def with_vocabulary(source: Source, stated: int | None, encoder: Encoder | None) -> Source:
    """With as many tokens as are `stated`, or as their `encoder` has, though the data may lack the highest."""
    vocabulary = stated or (encoder.vocabulary if encoder else source.vocabulary)
    if vocabulary < source.vocabulary:
        raise SkipjaxError(
            f"{source.origin} holds the token {source.vocabulary - 1}, and the vocabulary has only {vocabulary:,}; "
            "correct data.vocabulary or data.tokenizer"
        )
    names, notation = tuple(map(str, range(vocabulary))), encoder.notation if encoder else source.notation
    return dataclasses.replace(source, vocabulary=vocabulary, class_names=names, notation=notation)


def _code_points(file: Path) -> np.ndarray:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise SkipjaxError(
            f"{file} is not UTF-8 text; save it as UTF-8, or if it holds the numbers of tokens, as a bin or npy file. "
            'Only to model its raw bytes, set data.unit = "bytes"'
        ) from None
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def read_text(files: Mapping[str, Path], spec: TextKeys, origin: str) -> Source:
    """Each part's bytes, or its characters, which are numbered in the order of their code points."""
    refuse_if_huge(sum(file.stat().st_size for file in files.values()), _BYTES_PER_TOKEN)
    if spec.unit == "bytes":
        tokens = {part: np.fromfile(file, np.uint8).astype(np.int32) for part, file in files.items()}
        names = tuple(f"{byte:02x}" for byte in range(256))
    else:
        points = {part: _code_points(file) for part, file in files.items()}
        size = 1 + max(int(own.max(initial=0)) for own in points.values())
        present = np.any([np.bincount(own, minlength=size) for own in points.values()], axis=0)
        numbers, names = np.cumsum(present, dtype=np.int32) - 1, tuple(map(chr, np.flatnonzero(present)))
        tokens = {part: numbers[own] for part, own in points.items()}
    streams = {part: Array(own, origin if part == TRAIN else files[part].name) for part, own in tokens.items()}
    notation = Notation(unit=spec.unit or "characters")
    return Source(*pooled(_streams(streams, spec)), origin, names, len(names), is_stream=True, notation=notation)
