"""A network's skips and blocks, from where its values are added up or concatenated."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from skipjax.diagnosis.flow import Edge, Flow

_MOST_NAMED = 4


@dataclass(frozen=True)
class Part:
    """A skip or a block. To cut it is to put zeros on its `edges`.

    It leaves the step `source`, ends with the step `last` and enters the step `merge`. `steps` serve it alone.
    `layers` are a block's own, and those that a skip goes round.
    """

    kind: Literal["block", "skip"]
    name: str
    edges: tuple[Edge, ...]
    source: int
    last: int
    merge: int
    steps: tuple[int, ...]
    layers: tuple[str, ...]


@dataclass(frozen=True)
class _Term:
    """One of the values that a merge joins, which is the step `last`. `steps` serve it alone, and read `source`."""

    edge: Edge
    last: int
    steps: tuple[int, ...]
    layers: tuple[str, ...]
    source: int


def name_of(layers: Sequence[str], every: Collection[str]) -> str:
    """The module that holds just these layers, or else their names."""
    if len(layers) > 1:
        prefix = os.path.commonprefix(list(layers))  # noqa: RUF071
        prefix = prefix[: max(prefix.rfind("/"), prefix.rfind(".")) + 1]
        if prefix and sum(name.startswith(prefix) for name in every) == len(layers):
            return prefix[:-1]
    return ", ".join(layers) if len(layers) <= _MOST_NAMED else f"{layers[0]} to {layers[-1]}"


class _Finder:
    def __init__(self, flow: Flow) -> None:
        self._flow, self._steps = flow, flow.steps
        self._carriers: set[int] = set()
        for number in flow.readers:
            step = flow.steps[number]
            # A mask that is made from the tokens is real too, but carries no features.
            if step.is_real and (step.kind in ("source", "layer") or self._carriers.intersection(step.parents)):
                self._carriers.add(number)
        self._merges: dict[int, list[_Term]] = {}
        for number in flow.readers:
            if flow.steps[number].kind in ("sum", "join") and number in self._carriers:
                self._merges[number] = [term for edge in flow.edges_into(number) for term in self._terms(*edge)]

    def _term(self, edge: Edge, last: int) -> _Term:
        steps = self._flow.only_feeding(last) if len(self._flow.readers[last]) == 1 else []
        read = {parent for number in steps for parent in self._steps[number].parents}.difference(steps)
        source = max(read, key=lambda number: (self._steps[number].size, -number), default=last)
        return _Term(edge, last, tuple(steps), self._flow.layers_in(steps), source)

    def _unscaled(self, number: int) -> int:
        while self._steps[number].kind in ("scale", "shift"):
            number = self._steps[number].parents[0]
        return number

    def _terms(self, edge: Edge, last: int) -> list[_Term]:
        """The term on an edge or, if it is just a part of a longer sum, the terms of that."""
        term, inner = self._term(edge, last), self._unscaled(last)
        is_sum = self._steps[edge.step].kind == self._steps[inner].kind == "sum"
        if is_sum and inner in term.steps and inner in self._merges:
            owned = {layer for own in self._merges[inner] for layer in own.layers}
            if owned.issuperset(term.layers):
                return self._merges.pop(inner)
        return [term]

    def _passed(self, term: _Term, others: Sequence[_Term]) -> tuple[str, ...]:
        """The layers that a term goes round: those in the other terms that come after all it is made from."""
        upstream, shape = self._flow.upstream, self._steps[term.edge.step].shape
        is_repeated = any(self._steps[number].kind == "repeat" for number in term.steps) or (
            self._steps[term.edge.step].kind == "sum" and self._steps[term.last].shape != shape
        )
        if is_repeated or term.last not in self._carriers:
            return ()
        own, beyond = upstream[term.source if term.layers else term.last], 0
        for other in others:
            if other is not term and not own & ~upstream[other.last]:
                beyond |= upstream[other.last] & ~own
        return self._flow.layers_in(number for place, number in enumerate(self._flow.origins) if beyond >> place & 1)

    def _skips(self, merge: int) -> dict[_Term, tuple[str, ...]]:
        """A merge's skips, each with the layers that it goes round."""
        terms = self._merges[merge]
        plain = {term: passed for term in terms if not term.layers and (passed := self._passed(term, terms))}
        if plain or self._steps[merge].kind == "join":
            return plain
        # Where a block of several layers changes the shape, its skip has one layer too.
        longer = [term for term in terms if len(term.layers) > 1]
        projected = {term: self._passed(term, longer) for term in terms if len(term.layers) == 1}
        return {term: passed for term, passed in projected.items() if passed}

    def _shared_blocks(self, merges: Collection[int]) -> Iterator[Part]:
        """Blocks that several merges read, and nothing else, as in a DenseNet."""
        terms = defaultdict(list)
        for merge, own in self._merges.items():
            for term in own:
                if not term.layers:
                    terms[term.source].append((merge, term))
        for last, found in terms.items():
            edges = tuple(term.edge for _, term in found)
            within = {number for _, term in found for number in term.steps}
            merge, first = found[0]
            is_merged = all(edge in edges or edge.step in within for edge in self._flow.readers[last])
            is_new = merge in merges and not self._passed(first, self._merges[merge])
            if is_merged and is_new and self._unscaled(last) not in merges:
                steps = self._flow.only_feeding(last)
                if layers := self._flow.layers_in(steps):
                    yield Part("block", "", edges, first.source, last, merge, tuple(steps), layers)

    def _trailing_bias(self, merge: int) -> tuple[Edge, ...]:
        """In x + h W + b, the bias of the block is added after the merge."""
        (edge, *others), steps = self._flow.readers[merge], self._steps
        is_bias = edge.step < len(steps) and steps[edge.step].kind == "shift" and steps[edge.step].weights
        return (Edge(edge.step, 1 - edge.slot),) if is_bias and not others else ()

    def parts(self) -> Iterator[Part]:
        skips = {merge: found for merge in self._merges if (found := self._skips(merge))}
        for merge, passed in skips.items():
            blocks = [term for term in self._merges[merge] if term.layers and term not in passed]
            for term in blocks:
                lacks_bias = len(blocks) == 1 and self._steps[term.last].kind == "layer"
                edges = (term.edge, *(self._trailing_bias(merge) if lacks_bias else ()))
                yield Part("block", "", edges, term.source, term.last, merge, term.steps, term.layers)
            for term, layers in passed.items():
                yield Part("skip", "", (term.edge,), term.source, term.last, merge, term.steps, layers)
        yield from self._shared_blocks(skips)


def _named(part: Part, flow: Flow) -> str:
    layers = name_of(part.layers, flow.layers)
    if part.kind == "block":
        return layers
    later = [place for place, state in enumerate(flow.states, 1) if state >= part.merge]
    if part.source in flow.states and later:
        return f"{flow.states.index(part.source) + 1}>{later[0]} around {layers}"
    return f"around {layers}"


def parts_of(flow: Flow) -> list[Part]:
    """From input to output, each under a name of its own.

    A *skip* is a term of a merge that goes round some layer of another term. A *block* is a term beside a skip, with
    the layers that serve it alone.
    """
    seen, named = Counter[tuple[str, str]](), []
    for part in sorted(_Finder(flow).parts(), key=lambda part: (part.merge, part.kind)):
        name = _named(part, flow)
        seen[part.kind, name] += 1
        named.append(replace(part, name=name if seen[part.kind, name] == 1 else f"{name} #{seen[part.kind, name]}"))
    return named
