"""A sketch of the inputs that a certificate rests on, by which other inputs can be seen to come from elsewhere."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from skipjax.errors import SkipjaxError

_PROJECTIONS, _MOST_FEATURES = 24, 64
_CUTS = (-1.5, -0.75, -0.25, 0.25, 0.75, 1.5)
# The chance of refusing inputs that do come from the same distribution, and the least difference that is refused.
_FALSE_ALARM, _LEAST_DIFFERENCE = 1e-4, 0.05


@dataclass(frozen=True)
class Sketch:
    """Of `examples` inputs: the share that the classifier gives to each of its `classes`, and how they are spread.

    Each row of `shares` has the shares of the inputs for which one of `statistics` is at most that row's `cuts`. Both
    are empty, and `shape` is None, for inputs that are not made of numbers.
    """

    examples: int
    classes: dict[str, float]
    shape: list[int] | None
    cuts: list[list[float]]
    shares: list[list[float]]


@functools.lru_cache(maxsize=1)
def _directions(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, _PROJECTIONS), np.float32) / math.sqrt(width)


def statistics(inputs: np.ndarray) -> np.ndarray:
    """For each input: its mean, deviation and roughness, fixed random projections, and if it has few, its features."""
    rows = np.nan_to_num(inputs.reshape(len(inputs), -1).astype(np.float32), posinf=0, neginf=0)
    width = rows.shape[1]
    roughness = np.abs(np.diff(rows, axis=1)).sum(axis=1) / width
    own = rows if width <= _MOST_FEATURES else rows[:, :0]
    return np.column_stack([rows.mean(axis=1), rows.std(axis=1), roughness, rows @ _directions(width), own])


def _class_shares(classes: np.ndarray) -> dict[str, float]:
    # True, 1 and 1.0 are one class.
    names, counts = np.unique(
        classes.astype(float) if classes.dtype.kind in "biuf" else classes.astype(str), return_counts=True
    )
    return {str(name): count / len(classes) for name, count in zip(names.tolist(), counts.tolist(), strict=True)}


def _shares_below(found: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return np.stack([(found <= cut).mean(axis=0) for cut in cuts.T], axis=1)


def sketch_of(classes: np.ndarray, found: np.ndarray | None, shape: tuple[int, ...] | None) -> Sketch:
    """From the classifier's classes for the inputs, and their `statistics`."""
    if found is None or shape is None:
        return Sketch(len(classes), _class_shares(classes), None, [], [])
    mean, deviation = found.mean(axis=0, dtype=float), found.std(axis=0, dtype=float)
    # A statistic that varies only by rounding must show no difference.
    spread = np.maximum(deviation, 1e-5 * (np.abs(mean) + deviation).max())
    cuts = mean[:, None] + spread[:, None] * _CUTS
    return Sketch(len(classes), _class_shares(classes), list(shape), cuts.tolist(), _shares_below(found, cuts).tolist())


def refuse_shift(sketch: Sketch, classes: np.ndarray, found: np.ndarray | None, shape: tuple[int, ...] | None) -> None:
    """Refuse inputs for which some share differs from the sketch's by more than chance allows.

    For k comparisons of n inputs with m, that is sqrt(log(2 k / alarm) (n + m) / 2nm), as in the two-sample KS test.
    """
    now = _class_shares(classes)
    pairs = {
        f"get the class {name.removesuffix('.0')} from the reference": (sketch.classes.get(name, 0), now.get(name, 0))
        for name in sketch.classes | now
    }
    if found is not None and shape is not None and sketch.shape == list(shape):
        shares = _shares_below(found, np.array(sketch.cuts))
        names = ["a mean", "a deviation", "a roughness", *["a projection"] * _PROJECTIONS]
        for row, (before, after) in enumerate(zip(np.array(sketch.shares), shares, strict=True)):
            at = np.abs(before - after).argmax()
            name = names[row] if row < len(names) else f"feature {row - len(names)}"
            pairs[f"have {name} of at most {sketch.cuts[row][at]:.4g}"] = before[at], after[at]
    sizes = (sketch.examples + len(classes)) / (2 * sketch.examples * len(classes))
    allowed = max(_LEAST_DIFFERENCE, math.sqrt(math.log(2 * len(pairs) / _FALSE_ALARM) * sizes))
    what, (before, after) = max(pairs.items(), key=lambda pair: abs(pair[1][0] - pair[1][1]))
    if abs(before - after) > allowed:
        raise SkipjaxError(
            f"these inputs are not from the distribution of the reference's examples: {after:.0%} of them {what}, "
            f"against {before:.0%} of those. Its bound does not hold under that shift; label some of these inputs, and "
            "use certify_held_out"
        )
