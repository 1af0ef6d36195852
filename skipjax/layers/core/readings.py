"""A reading gives a letter to each axis of a stored kernel: i input, o output, t tap or s stack."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from skipjax.errors import SkipjaxError
from skipjax.layers.core.leaves import Leaf


class Reading(NamedTuple):
    """The `axes` that the evidence `basis` chose, and the `others` that it allows as well.

    `axes` is empty if the evidence chose none.
    """

    axes: str
    basis: str
    others: tuple[str, ...] = ()
    groups: int = 1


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
