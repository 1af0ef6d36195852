"""One model out of a state that was saved with its device axis, and so repeats along the first axis of every array."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from skipjax.layers.core.formulas import Formula
from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.values import has_values, load


def _repeats(leaf: Leaf) -> bool:
    values = np.asarray(load(leaf.value))
    return all(np.array_equal(part, values[0], equal_nan=True) for part in values[1:].astype(np.float64))


def _are_replicated(reals: Sequence[Leaf]) -> bool:
    """Whether these arrays, the smallest first, all repeat along a first axis of one size."""
    counts = {leaf.shape[0] for leaf in reals}
    if len(reals) < 2 or len(counts) > 1 or min(counts) < 2 or max(len(leaf.shape) for leaf in reals) < 3:
        return False
    if any(len(leaf.shape) < 2 or leaf.stated or leaf.formula or not has_values(leaf.value) for leaf in reals):
        return False
    if not all(map(_repeats, reals)):
        return False
    # A constant kernel repeats along every axis, so it takes a bias or norm with that axis, or values that vary.
    has_vector = any(leaf.last in ("bias", "scale", "b") for leaf in reals)
    return has_vector or bool(np.ptp(np.float64(load(reals[-1].value))))


def _first_replica(leaf: Leaf) -> Leaf:
    return dataclasses.replace(leaf, formula=Formula(lambda array: array[0], (leaf.term,), leaf.shape[1:], leaf.name))


def without_replicas(leaves: list[Leaf]) -> tuple[list[Leaf], list[str]]:
    """The leaves of the first replica and a warning or, if there are no replicas, the same leaves."""
    reals = sorted((leaf for leaf in leaves if "float" in leaf.dtype and leaf.shape), key=lambda leaf: leaf.size)
    if not _are_replicated(reals):
        return leaves, []
    count = reals[0].shape[0]
    warning = f"every array repeats {count} times along its first axis, as replicas on devices do; one is measured"
    first = {leaf: _first_replica(leaf) for leaf in reals}
    return [first.get(leaf, leaf) for leaf in leaves], [warning]
