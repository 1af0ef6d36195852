"""Examples that share part of one sequence: sliding windows, and passages that a text repeats."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skipjax._common.counting import evenly_spaced
from skipjax.data.repeats import fingerprints

PASSAGE = 64
_LEAST_OVERLAP, _FEWEST_WINDOWS = 4, 8
_ROWS_TRIED, _OFFSETS_TRIED = 128, 256
_BETWEEN_PASSAGES, _COVERED = 16, 0.25
_TOKENS_TRIED, _LONGEST_PHRASE = 20_000, 1000


def _strides(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """For each pair, the least shift at which `later` begins with the end of `earlier`; their length if none does."""
    length = earlier.shape[1]
    least = min(_LEAST_OVERLAP, max(2, length - 1))
    strides = np.full(len(earlier), length)
    for stride in range(1, length - least + 1):
        pairs = np.flatnonzero(strides == length)
        # The first few values rule out nearly all pairs, at little cost.
        for width in (least, length - stride):
            equal = earlier[pairs, stride : stride + width] == later[pairs, :width]
            pairs = pairs[equal.all(axis=tuple(range(1, equal.ndim)))]
        strides[pairs] = stride
    return strides


def window_starts(x: np.ndarray) -> np.ndarray | None:
    """Where each example starts, if they are overlapping windows of a sequence along their first axis, in order."""
    if len(x) < _FEWEST_WINDOWS:
        return None
    rows = evenly_spaced(len(x) - 1, _ROWS_TRIED)
    strangers = np.random.default_rng(0).integers(len(x), size=len(rows))
    # Plain or sparse examples overlap any other, so neighbours must do so far more often than strangers.
    by_neighbours, by_chance = ((_strides(x[rows], x[other]) < x.shape[1]).mean() for other in (rows + 1, strangers))
    if by_neighbours < 0.5 or by_neighbours < min(by_chance + 0.4, 2 * by_chance):
        return None
    return np.concatenate([[0], np.cumsum(_strides(x[:-1], x[1:]))])


def are_shuffled_windows(x: np.ndarray) -> bool:
    """Whether, for most examples, some other begins with a half of it."""
    half = x.shape[1] // 2
    if half < _LEAST_OVERLAP or len(x) < _FEWEST_WINDOWS:
        return False
    openings = np.unique(fingerprints(x[:, :half]))
    if len(openings) < 0.9 * len(x):
        return False

    def continued(rows: np.ndarray) -> float:
        offsets = range(1, min(half, _OFFSETS_TRIED) + 1)
        halves = np.stack([fingerprints(rows[:, offset : offset + half]) for offset in offsets])
        found = openings[np.minimum(np.searchsorted(openings, halves), len(openings) - 1)] == halves
        return float(found.any(axis=0).mean())

    rows = x[evenly_spaced(len(x), _ROWS_TRIED)]
    # Read backwards, a row is continued only by chance.
    return continued(rows) > continued(rows[:, ::-1]) + 0.5


def _passages(tokens: np.ndarray, step: int) -> np.ndarray:
    """A digest of the passage that starts at every `step`-th token."""
    if len(tokens) < PASSAGE:
        return np.zeros(0, np.uint64)
    weights = fingerprints(np.arange(PASSAGE))
    return np.einsum(
        "ij,j->i", sliding_window_view(tokens, PASSAGE)[::step], weights, dtype=np.uint64, casting="unsafe"
    )


def rows_repeating(rows: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Which consecutive `rows` of a text consist in good part of passages that `held_out` has too."""
    is_shared = np.isin(_passages(rows.ravel(), _BETWEEN_PASSAGES), _passages(held_out.ravel(), 1))
    covered = np.zeros(rows.size, bool)
    starts = np.flatnonzero(is_shared) * _BETWEEN_PASSAGES
    for offset in range(PASSAGE):
        covered[starts + offset] = True
    return covered.reshape(rows.shape).mean(axis=1) > _COVERED


def is_one_phrase(rows: np.ndarray) -> bool:
    """Whether a text only says a few lines over and over, so that it has nothing new to hold out."""
    return len(np.unique(_passages(rows.ravel()[:_TOKENS_TRIED], 1))) <= _LONGEST_PHRASE
