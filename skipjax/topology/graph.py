"""A skip graph: a frozen, hashable description of where a network's skips are."""

import itertools
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skipjax.errors import SkipjaxError
from skipjax.topology.families import NAMES, family_skips

MAX_ENUMERATED_SKIPS = 15

# The skip paper's Table 5. Its rows for 1,2,1(2) and 2,2,1(2) contradict their own names, and are
# replaced by the only graphs with those counts that the table does not otherwise list.
_NAMED = {
    "0,0,0": "none",
    "0,0,1": "3>4",
    "0,1,0(1)": "2>3",
    "0,1,0(2)": "2>4",
    "1,0,0(1)": "1>2",
    "1,0,0(2)": "1>3",
    "1,0,0(3)": "1>4",
    "1,1,1(1)": "1>2,2>3,3>4",
    "1,1,1(2)": "1>2,2>4,3>4",
    "1,1,1(3)": "1>3,2>3,3>4",
    "1,1,1(4)": "1>3,2>4,3>4",
    "1,1,1(5)": "1>4,2>3,3>4",
    "1,1,1(6)": "1>4,2>4,3>4",
    "1,2,1(1)": "1>2,2>3,2>4,3>4",
    "1,2,1(2)": "1>3,2>3,2>4,3>4",
    "1,2,1(3)": "1>4,2>3,2>4,3>4",
    "2,1,1(1)": "1>2,1>3,2>3,3>4",
    "2,1,1(2)": "1>2,1>3,2>4,3>4",
    "2,1,1(3)": "1>2,1>4,2>3,3>4",
    "2,1,1(4)": "1>2,1>4,2>4,3>4",
    "2,1,1(5)": "1>3,1>4,2>3,3>4",
    "2,1,1(6)": "1>3,1>4,2>4,3>4",
    "2,2,1(1)": "1>2,1>3,2>3,2>4,3>4",
    "2,2,1(2)": "1>2,1>4,2>3,2>4,3>4",
    "2,2,1(3)": "1>3,1>4,2>3,2>4,3>4",
    "3,2,1": "1>2,1>3,1>4,2>3,2>4,3>4",
}
_NAME_OF = {spelling: name for name, spelling in _NAMED.items()}
_SPELLING_OF = {f"{name}(1)": spelling for name, spelling in _NAMED.items() if "(" not in name} | _NAMED


def refuse_enumeration(possible: int) -> None:
    if possible > MAX_ENUMERATED_SKIPS:
        raise SkipjaxError(
            f"there are 2^{possible} topologies, past the limit of 2^{MAX_ENUMERATED_SKIPS}; list the ones you want"
        )


@dataclass(frozen=True)
class Topology:
    """The skips of a network of `depth` weight layers, whose hidden states are z_1 to z_(depth-1).

    A skip (k, l) adds z_k to z_l after the activation: z_l = relu(W_l z_(l-1)) + sum of z_k.
    """

    skips: tuple[tuple[int, int], ...] = ()
    depth: int = 5

    def __post_init__(self) -> None:
        if self.depth < 2:
            raise SkipjaxError(f"a depth of {self.depth} leaves no hidden state; use a depth of 2 or more")
        skips = sorted({(operator.index(source), operator.index(target)) for source, target in self.skips})
        for source, target in skips:
            if not 1 <= source < target < self.depth:
                raise SkipjaxError(
                    f"the skip {source}>{target} is impossible; a skip goes from an earlier hidden state to a later "
                    f"one, and at depth {self.depth} they are numbered 1 to {self.depth - 1}"
                )
        object.__setattr__(self, "skips", tuple(skips))

    @classmethod
    def parse(cls, name: str, depth: int = 5) -> Self:
        """Read a graph's name.

        Args:
            name: a list of skips ("1>4,2>3"), "none", one of the skip paper's names ("1,0,0(3)"), a family ("residual",
                "residual:2", "dense", "unet", "from-first", "to-last", "random-7"), or several of those joined by "+".
            depth: the number of weight layers.

        Returns:
            The graph.

        Examples:
            >>> Topology.parse("residual + 1>4").skips
            ((1, 2), (1, 4), (2, 3), (3, 4))
        """
        text = re.sub(r"\s*([,>()+:])\s*", r"\1", name.strip())
        if "+" in text:
            return cls(tuple(skip for part in text.split("+") for skip in cls.parse(part, depth).skips), depth)
        if depth == 5:
            text = _SPELLING_OF.get(text, text)
        if depth >= 2 and (skips := family_skips(text, depth - 1)) is not None:
            return cls(tuple(skips), depth)
        if text == "none":
            return cls((), depth)
        if re.fullmatch(r"\d{1,9}>\d{1,9}(,\d{1,9}>\d{1,9})*", text):
            return cls(tuple((int(k), int(to)) for k, to in re.findall(r"(\d+)>(\d+)", text)), depth)
        variants = [known for known in _NAMED if depth == 5 and known.split("(")[0] == text.split("(")[0]]
        if variants:
            raise SkipjaxError(f"unknown topology {name!r}; with those counts there are {' and '.join(variants)}")
        names = "one of the paper's names such as '1,0,0(3)', " if depth == 5 else ""
        raise SkipjaxError(
            f"unknown topology {name!r} at depth {depth}; use {names}skips such as '1>2,1>3', 'none', "
            f"or a family ({', '.join(NAMES)})"
        )

    @classmethod
    def from_adjacency(cls, matrix: ArrayLike) -> Self:
        """The inverse of `adjacency`.

        Args:
            matrix: a square matrix of 0s and 1s over the hidden states.

        Returns:
            The graph with a skip from z_(i+1) to z_(j+1) wherever matrix[i, j] is 1.
        """
        table = np.asarray(matrix)
        if table.ndim != 2 or table.shape[0] != table.shape[1] or not np.isin(table, (0, 1)).all():
            raise SkipjaxError("this is not an adjacency matrix; give a square of 0s and 1s, a row per hidden state")
        return cls(tuple((source + 1, target + 1) for source, target in np.argwhere(table)), len(table) + 1)

    @classmethod
    def named(cls) -> tuple[Self, ...]:
        """The graphs that the skip paper names.

        Returns:
            26 graphs of depth 5, in the paper's order.
        """
        return tuple(cls.parse(name) for name in _NAMED)

    @classmethod
    def all(cls, depth: int = 5) -> tuple[Self, ...]:
        """Every graph of one depth.

        Args:
            depth: the number of weight layers.

        Returns:
            The graphs, from the fewest skips up. There are 64 at depth 5.
        """
        refuse_enumeration((depth - 1) * (depth - 2) // 2)
        possible = list(itertools.combinations(range(1, depth), 2))
        return tuple(
            cls(skips, depth) for count in range(len(possible) + 1) for skips in itertools.combinations(possible, count)
        )

    @property
    def name(self) -> str:
        """The paper's name if there is one, else the list of skips."""
        spelling = ",".join(f"{source}>{target}" for source, target in self.skips) or "none"
        return _NAME_OF.get(spelling, spelling) if self.depth == 5 else spelling

    def with_skips(self, skips: Iterable[tuple[int, int]]) -> "Topology":
        """Another graph over the same states, spelt in the same way if it can be.

        Args:
            skips: its skips, as pairs (k, l).

        Returns:
            The graph with exactly those skips.
        """
        return Topology(tuple(skips), self.depth)

    def adjacency(self) -> NDArray[np.int32]:
        """The graph as a matrix.

        Returns:
            A square matrix over the hidden states, with 1 at [k - 1, l - 1] for the skip (k, l).
        """
        matrix = np.zeros((self.depth - 1, self.depth - 1), np.int32)
        for source, target in self.skips:
            matrix[source - 1, target - 1] = 1
        return matrix

    def __str__(self) -> str:
        return self.name


def union(graphs: Sequence[Topology]) -> Topology:
    """The graph with every skip that any of these has. They are of one depth."""
    return graphs[0].with_skips(skip for graph in graphs for skip in graph.skips)
