"""Where a scanned skip graph keeps the states that later skips read. A scan can carry only arrays of a fixed shape."""

import functools
from typing import NamedTuple

import numpy as np

from skipjax.topology import Topology


class Shelf(NamedTuple):
    """Block i, counted from 0, reads state i + 1 and makes state i + 2. A *far* skip is one from an earlier state.

    Only a state that a far skip leaves has a slot, so a residual network needs none. State k has the number
    `slots[k]`, and every other state shares slot 0. Row i of `sources` lists the states whose far skips enter block
    i's sum, and is filled up with 0, which is no state.
    """

    slots: np.ndarray
    sources: np.ndarray


@functools.lru_cache(maxsize=64)
def shelf_of(topology: Topology) -> Shelf:
    arriving: list[list[int]] = [[] for _ in range(topology.depth - 2)]
    for source, target in topology.skips:
        if source < target - 1:
            arriving[target - 2].append(source)
    sources = np.zeros((len(arriving), max(map(len, arriving), default=0)), np.int32)
    for row, own in zip(sources, arriving, strict=True):
        row[: len(own)] = own
    is_kept = np.isin(np.arange(topology.depth), sources[sources > 0])
    return Shelf(np.where(is_kept, np.cumsum(is_kept), 0).astype(np.int32), sources)
