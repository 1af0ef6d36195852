"""Tied weights: arrays that stand in a tree under several names."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from skipjax.layers.formulas import sources_of
from skipjax.layers.leaves import Leaf
from skipjax.layers.roles import Family
from skipjax.layers.values import Stored, memory

_GLIMPSE = 64


def _bits(leaf: Leaf) -> np.ndarray:
    values = np.ascontiguousarray(leaf.value.read()).reshape(-1)
    return values.view(f"u{values.itemsize}")


def _is_in_file(leaf: Leaf) -> bool:
    return isinstance(leaf.value, Stored) and len(sources_of(leaf.term)) == 1


def _identity(leaf: Leaf) -> Hashable:
    """A file forgets that two names shared memory, so there the values decide. Constant arrays are equal by chance."""
    if not _is_in_file(leaf):
        return memory(leaf.value) if len(sources_of(leaf.term)) == 1 else leaf
    values = _bits(leaf)
    if (values[:_GLIMPSE] == values[0]).all() and (values == values[0]).all():
        return leaf
    return hashlib.sha256(values.data).digest()


def find_ties(leaves: Sequence[Leaf], family: Family) -> dict[str, str]:
    """For each repeat of a matrix, and the bias repeated with it, the name under which it comes first in `leaves`."""
    matrices = [leaf for leaf in leaves if len(leaf.shape) > 1]
    counts, candidates = Counter(leaf.size for leaf in matrices), defaultdict(list)
    for leaf in (leaf for leaf in matrices if counts[leaf.size] > 1):
        # The first values tell most arrays apart, and spare hashing them.
        candidates[leaf.size, _is_in_file(leaf) and _bits(leaf)[:_GLIMPSE].tobytes()].append(leaf)
    ties = {}
    for alike in candidates.values():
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
