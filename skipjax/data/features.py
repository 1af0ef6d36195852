"""Inputs in the precision that networks compute in, and the numbers that standardise them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from skipjax.data.columns import Column
from skipjax.data.one_hot import OneHot
from skipjax.errors import SkipjaxError

# Rounding may move a value by this share of its feature's deviation.
_ROUNDING = 1e-3


def _blocks(x: np.ndarray) -> list[np.ndarray]:
    """Rows of one value for each feature or channel, in pieces, so that no float64 copy of the data is made."""
    return np.array_split(x.reshape(-1, x.shape[-1]), 1 + x.size // 2**20)


def wide_moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation along the last axis, in float64."""
    rows = x.size // x.shape[-1]
    mean = np.sum([block.sum(axis=0, dtype=np.float64) for block in _blocks(x)], axis=0) / rows
    return mean, np.sqrt(sum(np.square(block - mean).sum(axis=0) for block in _blocks(x)) / rows)


def moments(x: np.ndarray | OneHot) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of each feature or channel. A constant one gets the deviation 1."""
    mean, std = x.moments() if isinstance(x, OneHot) else wide_moments(x)
    return mean.astype(np.float32), np.where(std > 0, std, 1).astype(np.float32)


@np.errstate(over="ignore", invalid="ignore")
def _blurred(x: np.ndarray) -> np.ndarray:
    """For each feature, whether float32 is too coarse to hold its variation."""
    error = np.max([np.abs(block.astype(np.float32) - block).max(axis=0, initial=0) for block in _blocks(x)], axis=0)
    rows = x.reshape(-1, x.shape[-1])
    return ~np.isfinite(error) | ((error > _ROUNDING * wide_moments(x)[1]) & (rows.min(axis=0) < rows.max(axis=0)))


def narrowed(x: np.ndarray, known: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """As uint8 or float32, and the offset that was first taken from each feature, if any needed one.

    Seconds near 1.7e9 lie 128 apart in float32, so such a feature is counted from its least value in the `known` rows.
    """
    if x.dtype in (np.uint8, np.float32):
        return x, None
    offset = None
    if not np.can_cast(x.dtype, np.float32) and (blurred := _blurred(x[known])).any():
        offset = np.where(blurred, x[known].reshape(-1, x.shape[-1]).min(axis=0), 0)
        # Whole numbers are subtracted exactly, and as signed ones.
        wide = np.float64 if x.dtype.kind == "f" else np.int64
        x = x.astype(wide) - offset.astype(wide)
    with np.errstate(over="ignore"):
        small = x.astype(np.float32)
    lost = ~np.isfinite(small).reshape(-1, x.shape[-1]).all(axis=0)
    if (lost := lost if offset is None else lost | _blurred(x[known])).any():
        which = name if x.shape[-1] == 1 else f"feature {lost.argmax()} of {name}"
        raise SkipjaxError(f"{which} is too large or too small for float32; rescale it")
    return small, offset


def narrowed_targets(y: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Real targets, a column for each of `names`, as float32."""
    if (blurred := _blurred(y)).any():
        raise SkipjaxError(
            f"the target {names[int(blurred.argmax())]!r} is too far from 0 for float32 to hold its variation; "
            "subtract a round number from it, or change its unit"
        )
    return y.astype(np.float32)


def table_features(
    x: np.ndarray, columns: Sequence[Column], train: np.ndarray, known: np.ndarray
) -> tuple[OneHot, np.ndarray | None, tuple[Column, ...]]:
    """A table's features, any offset as in `narrowed`, and its columns with what fills their missing values.

    `x` has one number for each input column. A missing one becomes the median of the `train` rows, and sets a feature
    of its own to 1.
    """
    packed, widths, offsets, filled = [], [], [], {}
    for column, values in zip([column for column in columns if column.is_input], x.T, strict=True):
        offset, is_missing = None, np.isnan(values)
        if column.missing and column.kind == "number":
            present = values[train][~is_missing[train]]
            filled[column.name] = dataclasses.replace(column, fill=float(np.median(present)) if len(present) else 0.0)
            values = np.where(is_missing, filled[column.name].fill, values)
        if column.kind == "number":
            values, offset = narrowed(values[:, None], known, f"the column {column.name!r}")
        packed.append(values.astype(np.float32, copy=False).ravel())
        widths.append(len(column.values))
        if column.name in filled:
            packed.append(is_missing)
            widths.append(0)
        offsets += [0.0 if offset is None else offset[0], *[0.0] * (len(column.feature_names) - 1)]
    return (
        OneHot(np.stack(packed, axis=1, dtype=np.float32), tuple(widths)),
        np.array(offsets) if any(offsets) else None,
        tuple(filled.get(column.name, column) for column in columns),
    )
