"""Small sums on whole numbers."""

import numpy as np


def largest_divisor(number: int, most: int) -> int:
    """The largest number up to `most` that divides `number`, and at least 1."""
    return max((count for count in range(1, min(number, most) + 1) if number % count == 0), default=1)


def evenly_spaced(length: int, most: int) -> np.ndarray:
    """At most so many places in a sequence of that length, from the first to the last."""
    return np.linspace(0, length - 1, min(most, length)).astype(int)
