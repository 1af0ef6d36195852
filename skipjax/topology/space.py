"""The skip graphs that a search may try."""

import math
from collections.abc import Sequence

import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.topology.graph import Topology

MOST_STATES = 64
_POOL, _CHANGES = 512, 1.5


class GraphSpace:
    """Every graph within `whole`, but for the `rivals`."""

    def __init__(self, whole: Topology, *rivals: object) -> None:
        self.whole, self._rivals, self._states = whole, rivals, whole.depth - 1
        if not 2 <= self._states <= MOST_STATES:
            raise SkipjaxError(
                f"a search takes 2 to {MOST_STATES} hidden states, and this network has {self._states}; "
                "change model.depth, or compare some graphs with `skipjax sweep`"
            )
        self._skips = np.array(whole.skips)
        self._lengths = self._skips[:, 1] - self._skips[:, 0]

    def _graph(self, kept: np.ndarray) -> Topology:
        return self.whole.with_skips(map(tuple, self._skips[kept].tolist()))

    def _kept(self, graph: Topology) -> np.ndarray:
        return graph.adjacency()[tuple(self._skips.T - 1)] > 0

    def _afresh(self, generator: np.random.Generator) -> np.ndarray:
        """From one skip to three for each state, half of the time on top of most of the residuals."""
        expected = math.exp(generator.uniform(0, math.log(3 * self._states)))
        chances = np.full(len(self._skips), min(0.7, expected / len(self._skips)))
        if generator.random() < 0.5:
            chances[self._lengths == 1] = generator.uniform(0.7, 1)
        return generator.random(len(chances)) < chances

    def _changed(self, generator: np.random.Generator, kept: np.ndarray) -> np.ndarray:
        """With a skip or two removed, and as many added."""
        alike = np.where(kept, kept.sum(), (~kept).sum())
        return kept ^ (generator.random(len(kept)) < np.minimum(0.5, _CHANGES / alike))

    def draw(self, generator: np.random.Generator, parents: Sequence[Topology]) -> list[Topology]:
        drawn = [self._afresh(generator) for _ in range(_POOL)]
        for kept in map(self._kept, parents):
            drawn += [self._changed(generator, kept) for _ in range(_POOL // len(parents))]
        return [graph for graph in map(self._graph, drawn) if graph not in self._rivals]

    def _shortest_path(self, kept: np.ndarray) -> int:
        """The fewest blocks that lie between the first state and the last."""
        blocks = np.arange(self._states + 1) - 1
        for source, target in self._skips[kept].tolist():
            blocks[target:] = np.minimum(blocks[target:], blocks[source] + np.arange(len(blocks) - target))
        return int(blocks[-1])

    def features(self, candidates: Sequence[Topology]) -> np.ndarray:
        """Each skip; the count of each length; the states that get a skip; the total; and the shortest path."""
        kept = np.array([self._kept(graph) for graph in candidates])
        by_length = kept @ np.eye(self._states)[self._lengths]
        reached = (kept @ np.eye(self._states + 1)[self._skips[:, 1]] > 0).sum(axis=1)
        return np.column_stack([kept, by_length, reached, kept.sum(axis=1), list(map(self._shortest_path, kept))])
