"""Tied weights: arrays that stand in a tree under several names."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from skipjax.layers.leaves import Leaf, Stored, memory
from skipjax.layers.roles import Family


def _identity(leaf: Leaf) -> Hashable:
    """A file forgets that two names shared memory, so there the values decide. Constant arrays are equal by chance."""
    if not isinstance(leaf.value, Stored):
        return memory(leaf.value)
    values = np.ascontiguousarray(leaf.value.read()).reshape(-1)
    values = values.view(f"u{values.itemsize}")
    if (values[:64] == values[0]).all() and (values == values[0]).all():
        return leaf.position
    return hashlib.sha256(values.data).digest()


def find_ties(leaves: Sequence[Leaf], family: Family) -> dict[str, str]:
    """For each repeat of a matrix, and the bias repeated with it, the name under which it comes first in `leaves`."""
    by_size = defaultdict(list)
    for leaf in leaves:
        if len(leaf.shape) > 1:
            by_size[leaf.size].append(leaf)
    ties = {}
    for alike in by_size.values():
        first: dict[Hashable, Leaf] = {}
        for leaf in alike if len(alike) > 1 else ():
            original = first.setdefault(_identity(leaf), leaf)
            if original is leaf:
                continue
            ties[leaf.name] = original.name
            if (bias := family.bias(leaf)) is not None:
                twins = (other for other in leaves if other.shape == bias.shape and other.name not in ties)
                twin = next(
                    (other for other in twins if other is not bias and _identity(other) == _identity(bias)), None
                )
                ties |= {bias.name: twin.name} if twin else {}
    return ties
