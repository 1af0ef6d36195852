"""Following an array's axes through the operations that only rearrange it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skipjax.layers.formulas import Formula

# An index along a stored axis, or None for one that is not known.
Picks = tuple[tuple[int, int | None], ...]


class Atom(NamedTuple):
    """A stored axis, or a factor of it."""

    axis: int
    size: int


@dataclass(frozen=True, eq=False)
class Base:
    """The array `name` or, with a `formula`, an elementwise change of its slice at `picks`."""

    name: str
    shape: tuple[int, ...]
    formula: Formula | None = None
    picks: Picks = ()


@dataclass(frozen=True)
class View:
    """Each axis of a value, as the atoms of `base` that it runs through. One that was broadcast has none."""

    base: Base
    axes: tuple[tuple[Atom, ...], ...]
    picks: Picks = ()

    @classmethod
    def of(cls, base: Base) -> "View":
        return cls(base, tuple((Atom(axis, size),) for axis, size in enumerate(base.shape)))

    @property
    def size(self) -> int:
        return math.prod(atom.size for atoms in self.axes for atom in atoms)

    def arranged(self, sources: Sequence[int | None]) -> "View":
        """Axis k of the result is axis sources[k] of this, or a new one."""
        return dataclasses.replace(self, axes=tuple(() if axis is None else self.axes[axis] for axis in sources))

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """None if a new axis would cut across a stored one."""
        if self.size != math.prod(shape):
            return None
        left, axes = [atom for atoms in self.axes for atom in atoms], []
        for size in shape:
            taken = [left.pop(0)] if size == 1 and left and left[0].size == 1 else []
            while size > 1:
                atom = left.pop(0)
                if atom.size > size and atom.size % size == 0:
                    left.insert(0, Atom(atom.axis, atom.size // size))
                    atom = Atom(atom.axis, size)
                if size % atom.size:
                    return None
                taken.append(atom)
                size //= atom.size
            axes.append(tuple(taken))
        return dataclasses.replace(self, axes=tuple(axes))

    def sliced(self, before: Sequence[int], after: Sequence[int], starts: Sequence[int | None]) -> "View | None":
        """None if the cut is along several stored axes at once."""
        axes, picks = list(self.axes), dict(self.picks)
        for position, (old, new, start) in enumerate(zip(before, after, starts, strict=True)):
            atoms = [atom for atom in axes[position] if atom.size > 1]
            if old == new or not atoms:
                continue
            if len(atoms) > 1:
                return None
            axes[position] = (Atom(atoms[0].axis, new),)
            if new == 1:
                picks[atoms[0].axis] = start if old == self.base.shape[atoms[0].axis] else None
        return View(self.base, tuple(axes), tuple(picks.items()))

    def letters(self, roles: Mapping[int, str]) -> str | None:
        """A letter for each axis of the base, given one for each axis of this view.

        None if that is no kernel, or if a stored axis has two meanings.
        """
        found: dict[int, set[str]] = {axis: set() for axis in range(len(self.base.shape))}
        for position, atoms in enumerate(self.axes):
            for atom in atoms:
                is_sliced_away = atom.size == 1 < self.base.shape[atom.axis]
                found[atom.axis] |= set() if is_sliced_away else {roles[position]}
        if any(len(meanings) > 1 for meanings in found.values()):
            return None
        picked = dict(self.picks)
        letters = [min(found[axis], default="s" if axis in picked else "") for axis in found]
        for axis in (axis for axis, letter in enumerate(letters) if not letter):
            letters[axis] = next((letter for letter in "io" if letter not in letters), "i")
        return "".join(letters) if {"i", "o"} <= set(letters) else None
