"""Skip graphs that a name gives at any depth. Hidden states are numbered from 1, and a skip is (source, target)."""

import itertools
import re
from collections.abc import Callable

import numpy as np

from skipjax.errors import SkipjaxError

Skips = list[tuple[int, int]]

_PLAIN: dict[str, Callable[[int], Skips]] = {
    "dense": lambda states: list(itertools.combinations(range(1, states + 1), 2)),
    "unet": lambda states: [(source, states + 1 - source) for source in range(1, states // 2 + 1)],
    "from-first": lambda states: [(1, target) for target in range(2, states + 1)],
    "to-last": lambda states: [(source, states) for source in range(1, states)],
}
NAMES = ("residual", "residual:STRIDE", *_PLAIN, "random:COUNT")
_OPTIONS = r"(?::(\d*\.?\d+)(?::(\d{1,9}))?)?"
_ONE_RANDOM = re.compile(rf"random-(\d{{1,9}}){_OPTIONS}")
MANY_RANDOM = re.compile(rf"\brandom:(\d{{1,9}})({_OPTIONS})(?=$|\+)")


def _random(states: int, number: int, density: float | None, seed: int) -> Skips:
    """Each possible skip with probability `density`. By default there are as many, on average, as residuals."""
    if density is not None and not 0 < density <= 1:
        raise SkipjaxError(f"a random graph's density is {density:g}; give a probability above 0 and up to 1")
    possible = _PLAIN["dense"](states)
    draws = np.random.default_rng([seed, number]).random(len(possible))
    return list(itertools.compress(possible, draws < (density or 2 / states)))


def family_skips(name: str, states: int) -> Skips | None:
    """The skips that one family's name stands for, or None if it is no such name."""
    if name in _PLAIN:
        return _PLAIN[name](states)
    if found := re.fullmatch(r"residual(?::(\d{1,9}))?", name):
        stride = int(found[1] or 1)
        if found[1] and not 1 <= stride < states:
            raise SkipjaxError(f"{name} does not fit {states} hidden states; give a stride from 1 to {states - 1}")
        return [(source, source + stride) for source in range(1, states - stride + 1, stride)]
    if found := _ONE_RANDOM.fullmatch(name):
        return _random(states, int(found[1]), float(found[2]) if found[2] else None, int(found[3] or 0))
    return None
