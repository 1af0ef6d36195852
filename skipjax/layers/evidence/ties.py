"""Tied weights: arrays that stand in a tree under several names."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from skipjax.layers.core.formulas import sources_of
from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.values import Stored, load, memory
from skipjax.layers.evidence.roles import Neighbourhood

_FIRST_VALUES = 64


class Tie(NamedTuple):
    """An array repeats the one named `original`, as it is or `transposed`."""

    original: str
    transposed: bool = False


def _bits(leaf: Leaf) -> np.ndarray:
    """The array's values, in an order that is the same for a matrix and its transpose, which exporters store."""
    values = np.asarray(leaf.value.read())
    bits = values.view(f"u{values.itemsize}")
    if bits.ndim == 2 and (len(bits), bits[0].tobytes()) < (len(bits.T), bits[:, 0].tobytes()):
        return bits.T
    return bits


def _is_in_file(leaf: Leaf) -> bool:
    return isinstance(leaf.value, Stored) and len(sources_of(leaf.term)) == 1


def _identity(leaf: Leaf) -> Hashable:
    """A key that is equal for tied arrays.

    A file does not record shared memory, so there equal values make a tie. Constant arrays, such as zeros, never do.
    """
    if not _is_in_file(leaf):
        return memory(leaf.value) if len(sources_of(leaf.term)) == 1 else leaf
    values = np.ascontiguousarray(_bits(leaf)).reshape(-1)
    if (values[:_FIRST_VALUES] == values[0]).all() and (values == values[0]).all():
        return leaf
    return hashlib.sha256(values.data).digest()


def _candidates(leaves: Sequence[Leaf]) -> list[list[Leaf]]:
    """Groups of matrices that may be tied. Sizes and first values tell most apart, which spares hashing them."""
    matrices = [leaf for leaf in leaves if len(leaf.shape) > 1]
    counts = Counter(leaf.size for leaf in matrices)
    groups = defaultdict(list)
    for leaf in matrices:
        if counts[leaf.size] > 1:
            start = _bits(leaf).flat[:_FIRST_VALUES].tobytes() if _is_in_file(leaf) else None
            groups[leaf.size, start].append(leaf)
    return [group for group in groups.values() if len(group) > 1]


def _is_transposed(repeat: Leaf, original: Leaf) -> bool:
    if repeat.value is original.value or repeat.shape != original.shape[::-1]:
        return False
    is_square = repeat.shape == original.shape
    return not is_square or not np.array_equal(load(repeat.value), load(original.value), equal_nan=True)


def find_ties(leaves: Sequence[Leaf], family: Neighbourhood) -> dict[str, Tie]:
    """For each repeat of a matrix, and the bias repeated with it, the array that comes first in `leaves`."""
    ties = {}
    for group in _candidates(leaves):
        first: dict[Hashable, Leaf] = {}
        for leaf in group:
            original = first.setdefault(_identity(leaf), leaf)
            if original is leaf:
                continue
            ties[leaf.name] = Tie(original.name, _is_transposed(leaf, original))
            bias = family.bias(leaf)
            if bias is None:
                continue
            for other in leaves:
                is_candidate = other is not bias and other.shape == bias.shape and other.name not in ties
                if is_candidate and _identity(other) == _identity(bias):
                    ties[bias.name] = Tie(other.name)
                    break
    return ties
