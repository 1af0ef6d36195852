"""A shuffle of any length, of which only the part in use is ever computed."""

from collections.abc import Sequence

import numpy as np

from skipjax.data.repeats import fingerprints

_ROUNDS = 6


def permuted(places: np.ndarray, count: int, seed: Sequence[int]) -> np.ndarray:
    """The numbers at these places of one shuffle of 0, ..., count - 1.

    A Feistel network shuffles all numbers of so many bits. One that lands past the end goes through it again.
    """
    half = max(1, ((count - 1).bit_length() + 1) // 2)
    keys, mask = np.random.default_rng(seed).integers(2**62, size=_ROUNDS), (1 << half) - 1
    numbers, waiting = places.astype(np.int64).ravel(), np.arange(places.size)
    while len(waiting):
        left, right = numbers[waiting] >> half, numbers[waiting] & mask
        for key in keys:
            left, right = right, left ^ (fingerprints(right + key).view(np.int64) & mask)
        numbers[waiting] = left << half | right
        waiting = waiting[numbers[waiting] >= count]
    return numbers.reshape(places.shape)
