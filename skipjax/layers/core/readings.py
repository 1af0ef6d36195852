"""A reading gives a letter to each axis of a stored kernel: i input, o output, t tap or s stack."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from skipjax.errors import SkipjaxError
from skipjax.layers.core.layout import NOT_A_LAYER
from skipjax.layers.core.leaves import Leaf


class Known(IntEnum):
    """Which figures all readings of an array agree on. Each level includes those before it."""

    NOTHING = 0
    # How many trainable values it has, and what they are.
    COUNT = 1
    VALUES = 2
    # The layers that it makes: their Frobenius norms, their singular values, and then their units too.
    LENGTHS = 3
    SPECTRA = 4
    ALL = 5


class Reading(NamedTuple):
    """The `axes` that the evidence `basis` allows, and any `others` that it allows as well.

    `axes` is empty if it allows none.
    """

    axes: str
    basis: str
    others: tuple[str, ...] = ()
    groups: int = 1
    # Less may be known for another reason than its axes.
    at_most: Known = Known.ALL


def agreement(readings: Sequence[str], shape: tuple[int, ...]) -> Known:
    """What these readings of a trainable array have in common."""
    if len(readings) == 1:
        return Known.ALL
    if NOT_A_LAYER in readings:
        return Known.VALUES

    def having(axes: str, letters: str) -> frozenset[int]:
        return frozenset(axis for axis, letter in enumerate(axes) if letter in letters and shape[axis] > 1)

    if len({having(axes, "s") for axes in readings}) > 1:
        return Known.VALUES
    matrices = {frozenset([having(axes, "o"), having(axes, "it")]) for axes in readings}
    return Known.SPECTRA if len(matrices) == 1 else Known.LENGTHS


def sizes(shape: tuple[int, ...], axes: str, letter: str) -> tuple[int, ...]:
    """The sizes of the axes that have this letter."""
    return tuple(size for size, axis in zip(shape, axes, strict=True) if axis == letter)


def folded_groups(axes: str, groups: int) -> int:
    """How many groups share the stored input axis.

    PyTorch's transposed convolutions store (in, out / groups, ...). All others store in / groups, which gives 1.
    """
    return groups if axes.lstrip("s").startswith("iot") else 1


def spell_out(axes: str, leaf: Leaf) -> str:
    """The user's `axes` as one letter for each axis of `leaf`."""
    taps = "t" * (len(leaf.shape) - 2)
    letters = {"flax": taps + "io", "torch": "oi" + taps}.get(axes, axes)
    if len(letters) != len(leaf.shape):
        raise SkipjaxError(
            f"axes {axes!r} do not fit {leaf.name!r} of shape {leaf.shape}; give one letter for each axis, "
            "or narrow the pattern"
        )
    return letters


def distinct(readings: Iterable[str], leaf: Leaf) -> list[str]:
    """Drop each reading that differs from an earlier one only in axes of size 1, and so gives the same numbers."""
    by_effect: dict[tuple[str, ...], str] = {}
    for axes in readings:
        by_effect.setdefault(tuple(letter for letter, size in zip(axes, leaf.shape, strict=True) if size > 1), axes)
    return list(by_effect.values())


def _bias_shape(axes: str, shape: tuple[int, ...]) -> list[int]:
    """The shape of the bias under a reading. A stack's axis has the same place in the bias as in the kernel."""
    expected = list(sizes(shape, axes, "o"))
    for axis, letter in enumerate(axes):
        if letter == "s":
            expected.insert(axis, shape[axis])
    return expected


def fitting(readings: Sequence[str], leaf: Leaf, bias: Leaf | None) -> list[str]:
    """The readings under which the bias has one value for each unit of each layer."""
    if bias is None:
        return list(readings)

    def fits(expected: list[int]) -> bool:
        is_same = [size for size in expected if size > 1] == [size for size in bias.shape if size > 1]
        return is_same and len(expected) <= max(len(bias.shape), 1)

    return [axes for axes in readings if fits(_bias_shape(axes, leaf.shape))]
