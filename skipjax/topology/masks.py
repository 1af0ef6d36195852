"""A residual network's graph, spelt with a digit for each shortcut."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from skipjax.errors import SkipjaxError
from skipjax.topology.graph import Topology, refuse_enumeration


@dataclass(frozen=True, init=False, repr=False)
class Mask(Topology):
    """A `Topology` that is spelt as the shortcuts that it keeps, in groups, such as "00-11-11-00".

    Shortcut number k is the skip from z_k to z_(k+1).
    """

    digits: str = ""

    def __init__(self, name: str) -> None:
        """Read a mask.

        Args:
            name: a 1 for each shortcut that is kept and a 0 for each that is not, with a dash between groups.
        """
        if not re.fullmatch(r"[01]+(-[01]+)*", name):
            raise SkipjaxError(f"unknown topology {name!r}; write a mask of 0s and 1s such as '00-11-11-00'")
        object.__setattr__(self, "digits", name)
        super().__init__(tuple((k, k + 1) for k, kept in enumerate(self.kept, 1) if kept), len(self.kept) + 2)

    @classmethod
    def full(cls, groups: tuple[int, ...]) -> Self:
        """The mask that keeps every shortcut.

        Args:
            groups: how many shortcuts each group has, such as (2, 2, 2, 2) for ResNet-18.

        Returns:
            A mask of ones.
        """
        return cls("-".join("1" * size for size in groups))

    @classmethod
    def all(cls, groups: tuple[int, ...]) -> tuple[Self, ...]:  # type: ignore[override]
        """Every mask with groups of these sizes.

        Args:
            groups: how many shortcuts each group has, such as (2, 2, 2, 2) for ResNet-18.

        Returns:
            2^n masks, for n shortcuts in all.
        """
        refuse_enumeration(sum(groups))
        choices = [["".join(digits) for digits in itertools.product("01", repeat=size)] for size in groups]
        return tuple(cls("-".join(parts)) for parts in itertools.product(*choices))

    @property
    def groups(self) -> tuple[int, ...]:
        """The number of shortcuts in each group."""
        return tuple(len(part) for part in self.name.split("-"))

    @property
    def kept(self) -> tuple[bool, ...]:
        """For each shortcut in order, whether it is kept."""
        return tuple(digit == "1" for digit in self.name.replace("-", ""))

    @property
    def name(self) -> str:
        """The digits."""
        return self.digits

    def with_skips(self, skips: Iterable[tuple[int, int]]) -> Topology:
        """Another graph over the same states.

        Args:
            skips: its skips, as pairs (k, l).

        Returns:
            A mask with the same groups, unless one of the skips is no shortcut.
        """
        graph = super().with_skips(skips)
        if any(target != source + 1 for source, target in graph.skips):
            return graph
        digits = iter("1" if (k, k + 1) in graph.skips else "0" for k in range(1, self.depth - 1))
        return Mask("-".join("".join(itertools.islice(digits, size)) for size in self.groups))

    def __repr__(self) -> str:
        return f"Mask({self.name!r})"
