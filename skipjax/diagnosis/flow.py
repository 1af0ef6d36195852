"""A network as the list of its operations that depend on the input, whichever library runs them."""

import heapq
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

# A *source* is an input, or the rows that it looks up. A *sum* or a *join* (a concatenation) has several operands
# that depend on the input. A *scale* or a *shift* has one, and a *bend* is a nonlinearity. A *repeat* broadcasts.
Kind = Literal["source", "layer", "sum", "join", "scale", "shift", "bend", "repeat", "other"]


class Edge(NamedTuple):
    """The operand in this `slot` of the step with this number."""

    step: int
    slot: int


@dataclass(frozen=True)
class Step:
    """One result of one operation.

    Attributes:
        site: where the library finds it again, or None if it cannot.
        kind: what the operation does.
        operands: the numbers of earlier steps, and None for an operand that does not depend on the input.
        shape: the result's.
        is_real: whether it is floating point.
        unit_axis: the axis along which the last layer's units lie, if it still has one.
        example_axis: that of the examples, if it is known.
        layers: the names of the layers that it applies.
        weights: the number of trainable values in each array, or slice of a stack, that it reads.
        operations: how much arithmetic it takes.
    """

    site: Hashable
    kind: Kind
    operands: tuple[int | None, ...]
    shape: tuple[int, ...]
    is_real: bool
    unit_axis: int | None = None
    example_axis: int | None = None
    layers: tuple[str, ...] = ()
    weights: tuple[tuple[Hashable, int], ...] = ()
    operations: int = 0

    @property
    def parents(self) -> list[int]:
        return [operand for operand in self.operands if operand is not None]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Expense(NamedTuple):
    """Trainable values, and the operations on one batch."""

    parameters: int
    operations: int


@dataclass(frozen=True)
class Flow:
    """The `steps` in the order in which they run, and those that are `outputs`. `layers` has each one's units.

    A network that is wired by `connect` marks its own `states`, and its blocks' `updates`.
    """

    steps: Sequence[Step]
    outputs: Sequence[int]
    layers: Mapping[str, int]
    states: Sequence[int] = ()
    updates: Sequence[int] = ()

    def needed(self, cut: Iterable[Edge] = ()) -> list[int]:
        """The steps that the outputs depend on, without these edges."""
        edges, found = set(cut), set(self.outputs)
        for number in reversed(range(len(self.steps))):
            if number in found:
                found.update(parent for edge, parent in self.edges_into(number) if edge not in edges)
        return sorted(found)

    def edges_into(self, number: int) -> Iterator[tuple[Edge, int]]:
        for slot, parent in enumerate(self.steps[number].operands):
            if parent is not None:
                yield Edge(number, slot), parent

    @cached_property
    def readers(self) -> dict[int, list[Edge]]:
        """For each needed step in order, the edges that leave it. An output has one that leads nowhere."""
        found: dict[int, list[Edge]] = {number: [] for number in self.needed()}
        for number in found:
            for edge, parent in self.edges_into(number):
                found[parent].append(edge)
        for slot, output in enumerate(self.outputs):
            found[output].append(Edge(len(self.steps), slot))
        return found

    @cached_property
    def upstream(self) -> dict[int, int]:
        """For each step, the layers and sources that it depends on, as the bits of a number."""
        found: dict[int, int] = {}
        bits = {number: 1 << place for place, number in enumerate(self.origins)}
        for number in self.readers:
            found[number] = bits.get(number, 0)
            for parent in self.steps[number].parents:
                found[number] |= found[parent]
        return found

    @cached_property
    def origins(self) -> list[int]:
        """The steps that the bits of `upstream` stand for."""
        return [number for number in self.readers if self.steps[number].kind in ("source", "layer")]

    def only_feeding(self, last: int, since: int = 0) -> list[int]:
        """`last`, and the steps from `since` on that reach the outputs through it alone, in order."""
        found, waiting, reads = [], [-last], Counter[int]()
        while waiting:
            found.append(-heapq.heappop(waiting))
            for parent in self.steps[found[-1]].parents:
                reads[parent] += 1
                if parent >= since and reads[parent] == len(self.readers[parent]):
                    heapq.heappush(waiting, -parent)
        return found[::-1]

    def layers_in(self, numbers: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for number in numbers for name in self.steps[number].layers))

    def expense(self, cut: Iterable[Edge] = ()) -> Expense:
        """Of the network without these edges, and without all that only served them."""
        steps = [self.steps[number] for number in self.needed(cut)]
        weights = dict(weight for step in steps for weight in step.weights)
        return Expense(sum(weights.values()), sum(step.operations for step in steps))
