"""Following an array's axes through the operations that only rearrange it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skipjax.layers.core.formulas import Formula

# Pairs of a stored axis and the index that was taken along it, which is None if it is not known.
Picks = tuple[tuple[int, int | None], ...]


class AxisPart(NamedTuple):
    """A stored axis or, after a reshape has divided it, one of its factors."""

    axis: int
    size: int


@dataclass(frozen=True, eq=False)
class ViewedArray:
    """The stored array `name` or, with a `formula`, its slice `picks` after an elementwise change."""

    name: str
    shape: tuple[int, ...]
    formula: Formula | None = None
    picks: Picks = ()


@dataclass(frozen=True)
class View:
    """A rearranged array. For each of its axes, `axes` lists the parts of `base` in it; a broadcast axis has none."""

    base: ViewedArray
    axes: tuple[tuple[AxisPart, ...], ...]
    picks: Picks = ()

    @classmethod
    def of(cls, base: ViewedArray) -> "View":
        return cls(base, tuple((AxisPart(axis, size),) for axis, size in enumerate(base.shape)))

    @property
    def size(self) -> int:
        return math.prod(part.size for parts in self.axes for part in parts)

    def arranged(self, sources: Sequence[int | None]) -> "View":
        """Axis k of the result is axis sources[k] of this, or a new one."""
        return dataclasses.replace(self, axes=tuple(() if axis is None else self.axes[axis] for axis in sources))

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """The view after a reshape, or None if a new axis would cut across a stored one."""
        if self.size != math.prod(shape):
            return None
        left = [part for parts in self.axes for part in parts]
        axes = []
        for size in shape:
            taken = [left.pop(0)] if size == 1 and left and left[0].size == 1 else []
            while size > 1:
                part = left.pop(0)
                if part.size > size and part.size % size == 0:
                    left.insert(0, AxisPart(part.axis, part.size // size))
                    part = AxisPart(part.axis, size)
                if size % part.size:
                    return None
                taken.append(part)
                size //= part.size
            axes.append(tuple(taken))
        return dataclasses.replace(self, axes=tuple(axes))

    def sliced(self, before: Sequence[int], after: Sequence[int], starts: Sequence[int | None]) -> "View | None":
        """The view after slicing shape `before` to `after`, or None if one cut runs along several stored axes."""
        axes = list(self.axes)
        picks = dict(self.picks)
        for position, (old, new, start) in enumerate(zip(before, after, starts, strict=True)):
            parts = [part for part in axes[position] if part.size > 1]
            if old == new or not parts:
                continue
            if len(parts) > 1:
                return None
            axes[position] = (AxisPart(parts[0].axis, new),)
            if new == 1:
                picks[parts[0].axis] = start if old == self.base.shape[parts[0].axis] else None
        return View(self.base, tuple(axes), tuple(picks.items()))

    def letters(self, roles: Mapping[int, str]) -> str | None:
        """A letter for each axis of the base, given one for each axis of this view.

        None if that is no kernel, or if a stored axis has two meanings.
        """
        found: dict[int, set[str]] = {axis: set() for axis in range(len(self.base.shape))}
        for position, parts in enumerate(self.axes):
            for part in parts:
                is_sliced_away = part.size == 1 < self.base.shape[part.axis]
                if not is_sliced_away:
                    found[part.axis].add(roles[position])
        if any(len(meanings) > 1 for meanings in found.values()):
            return None
        picked = dict(self.picks)
        letters = [min(found[axis], default="s" if axis in picked else "") for axis in found]
        for axis in found:
            # An axis of size 1 that was squeezed away takes the letter that is still missing.
            if not letters[axis]:
                letters[axis] = next((letter for letter in "io" if letter not in letters), "i")
        return "".join(letters) if {"i", "o"} <= set(letters) else None
