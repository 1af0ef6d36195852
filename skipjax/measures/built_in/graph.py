"""The measures of the skip graph alone."""

import math
import sys
from typing import NamedTuple

from skipjax.measures.declaration import measure
from skipjax.measures.network import Network


class _Paths(NamedTuple):
    """How many paths there are, and how many layers they pass in all."""

    number: int
    layers: int


def _paths_to_last_state(network: Network) -> _Paths:
    graph = network.graph
    assert graph is not None
    sources: list[list[int]] = [[] for _ in range(graph.depth)]
    for source, target in graph.skips:
        sources[target].append(source)
    reaching = {1: _Paths(number=1, layers=1)}
    for state in range(2, graph.depth):
        before = reaching[state - 1]
        by_layer = _Paths(before.number, before.layers + before.number)
        ways = [by_layer, *(reaching[source] for source in sources[state])]
        reaching[state] = _Paths(sum(way.number for way in ways), sum(way.layers for way in ways))
    return reaching[max(reaching)]


@measure("the mean number of layers on a path from input to output", "graph")
def effective_depth(network: Network) -> float:
    paths = _paths_to_last_state(network)
    # Every path also passes the output layer.
    return 1 + paths.layers / paths.number


@measure(
    "the number of paths from input to output",
    "graph",
    undefined_because="there are more paths than a float can count",
)
def path_count(network: Network) -> float:
    number = _paths_to_last_state(network).number
    return float(number) if number <= sys.float_info.max else math.inf
