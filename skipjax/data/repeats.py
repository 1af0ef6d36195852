"""Which examples are related: copies of one another, or members of one group."""

import hashlib
from typing import Literal

import numpy as np

from skipjax.errors import SkipjaxError

# What equal inputs are: copies of one observation, or independent observations that happen to agree.
Repeats = Literal["copies", "independent"]
MOST_COARSE_FEATURES = 64
_VALUES_AT_A_TIME, _MOST_VALUES_MIXED = 2**17, 64
_FEW_VALUES, _FEW_INPUTS, _MANY_REPEATS = 20, 16, 10
# Features that depend on each other agree more often than independent ones would, by up to about this factor.
_EXCESS_OF_DEPENDENCE = 3
_LARGE_SHARE, _OUTSIZED = 0.02, 10


def _mixed(words: np.ndarray) -> np.ndarray:
    """A digest of each row of 64-bit words, by the finaliser of SplitMix64."""
    digests = np.zeros(len(words), np.uint64)
    for column in words.T:
        digests += column + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            digests ^= digests >> np.uint64(shift)
            digests *= np.uint64(factor)
    return digests


def _hashed(rows: np.ndarray) -> np.ndarray:
    digests = [hashlib.blake2b(row.data, digest_size=8).digest() for row in rows]
    return np.frombuffer(b"".join(digests), "<u8")


def fingerprints(x: np.ndarray) -> np.ndarray:
    """A 64-bit digest of each example. The order of a user's examples, and so their split, depends on it."""
    found = []
    for block in np.array_split(x, min(max(1, len(x)), 1 + x.size // _VALUES_AT_A_TIME)):
        if block.dtype.kind == "f":
            # Both 0 and NaN have several bit patterns.
            block = np.where(np.isnan(block), np.nan, block + 0)
        rows = np.ascontiguousarray(block).reshape(len(block), -1)
        # A call for each row is quick only if the rows are long.
        is_short = rows.itemsize > 1 and rows.shape[1] <= _MOST_VALUES_MIXED
        found.append(_mixed(rows.view(f"u{rows.itemsize}").astype(np.uint64)) if is_short else _hashed(rows))
    return np.concatenate(found)


def _repeat_by_chance(x: np.ndarray, y: np.ndarray | None, inputs: np.ndarray) -> bool:
    """Whether the inputs are so coarse that independent observations would agree about as often as these do.

    `inputs` numbers the different inputs. If feature j takes the value v with share p[j, v], and features are
    independent, then two observations agree with probability prod_j sum_v p[j, v]^2.
    """
    if x[0].size > MOST_COARSE_FEATURES or 2 * (inputs.max() + 1) > len(x):
        return False
    _, first, counts = np.unique(inputs, return_index=True, return_counts=True)
    chance, all_whole = 1.0, True
    for feature in x[first].reshape(len(first), -1).T:
        values, positions = np.unique(feature, return_inverse=True)
        is_whole = not np.nan_to_num(values.astype(float) % 1).any()
        if len(values) > _FEW_VALUES and not is_whole:
            return False
        chance *= np.square(np.bincount(positions, counts) / len(x)).sum()
        all_whole &= is_whole
    if all_whole and x.ndim <= 2 and len(counts) <= _FEW_INPUTS and len(x) >= _MANY_REPEATS * len(counts):
        return True
    agreeing = (counts * (counts - 1.0)).sum() / (len(x) * (len(x) - 1))
    examples = inputs if y is None else fingerprints(y) + inputs.astype(np.uint64)
    is_multiplied = np.gcd.reduce(np.unique(examples, return_counts=True)[1]) > 1
    return bool(agreeing <= _EXCESS_OF_DEPENDENCE * chance and not is_multiplied)


def copy_sets(prints: np.ndarray, x: np.ndarray | None, y: np.ndarray | None, repeats: Repeats | None) -> np.ndarray:
    """A number for each example, which its copies share.

    Unless `repeats` says what they are, equal inputs are copies if chance does not explain them. `prints` are the
    inputs' fingerprints, and `x` is None for inputs that are not made of numbers.
    """
    inputs = np.unique(prints, return_inverse=True)[1]
    if repeats == "independent" or (repeats is None and x is not None and _repeat_by_chance(x, y, inputs)):
        return np.arange(len(prints))
    return inputs


def outsized_share(copies: np.ndarray) -> float:
    """The share of the examples in the largest set of copies, if it is so large that it may be no copies; else 0."""
    counts = np.bincount(copies)
    is_outsized = counts.max() > max(_LARGE_SHARE * len(copies), _OUTSIZED * np.median(counts))
    return float(counts.max() / len(copies)) if is_outsized else 0.0


def refuse_outsized(share: float, setting: str) -> None:
    """A bound that counts a common input once would understate the errors on it."""
    if share:
        raise SkipjaxError(
            f"{share:.0%} of the examples have one and the same input, and the bound depends on why; set {setting} to "
            '"copies" if they are one observation, or to "independent" if that input really is so common'
        )


def related_sets(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number for each example, which all that are linked to it by copies or groups share."""
    if groups is None:
        return copies
    groups = np.unique(groups, return_inverse=True)[1]
    if copies.max() == len(copies) - 1:
        return groups
    from scipy.sparse import coo_array, csgraph

    nodes = int(groups.max() + copies.max()) + 2
    links = coo_array((np.ones(len(groups), bool), (groups, groups.max() + 1 + copies)), shape=(nodes, nodes))
    return csgraph.connected_components(links, directed=False)[1][groups]


def one_of_each(sets: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Of the rows in `order`, the first of each set, in that order."""
    own, positions = sets[order], np.arange(len(order))
    first = np.full(sets.max() + 1, len(order))
    np.minimum.at(first, own, positions)
    return order[first[own] == positions]
