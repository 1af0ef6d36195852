"""Axes on which one wild run does not flatten all the others."""

import statistics
from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

# Beyond the quartiles, in units of the distance between them.
_FENCE = 6
_FEWEST, _TIMES_HIGHER, _MARGIN = 5, 4, 0.08


def _limit(axes: Axes, axis: Literal["x", "y"], kept: np.ndarray, lost: int) -> None:
    margin = _MARGIN * np.ptp(kept)
    if lost and margin:
        axes.set(**{f"{axis}lim": (kept.min() - margin, kept.max() + margin)})
        axes.text(1, 1, f"{lost} off the scale", transform=axes.transAxes, ha="right", va="top", size=8, color="0.35")


def scale_to_most(axes: Axes, axis: Literal["x", "y"], values: ArrayLike) -> None:
    """Leave out values that lie far from the rest, and say so. A row of `values` stays or goes whole, by its first."""
    rows = np.asarray(values, float)
    rows = rows.reshape(len(rows), -1) if rows.size else np.empty((0, 1))
    rows = rows[np.isfinite(rows[:, 0])]
    if len(rows) >= _FEWEST:
        low, high = np.percentile(rows[:, 0], [25, 75])
        is_near = np.abs(rows[:, 0] - np.clip(rows[:, 0], low, high)) <= _FENCE * (high - low)
        kept = rows[is_near]
        _limit(axes, axis, kept[np.isfinite(kept)], int((~is_near).sum()))


def scale_to_most_curves(axes: Axes, curves: Sequence[ArrayLike]) -> None:
    """Leave out the top of any curve that rises several times as high as most do, and say so."""
    drawn = [own[np.isfinite(own)] for own in (np.ravel(curve) for curve in curves) if np.isfinite(own).any()]
    if drawn and (usual := statistics.median_low(own.max() for own in drawn)) > 0:
        tame = [own for own in drawn if own.max() <= _TIMES_HIGHER * usual]
        _limit(axes, "y", np.concatenate([*tame, [min(own.min() for own in drawn)]]), len(drawn) - len(tame))
