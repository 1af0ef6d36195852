"""Weights as a codeword: whole numbers times one step for each array, range-coded.

Stored certificates depend on every constant here, so none may change. Probabilities come from + - x / alone, which
all processors round alike. A codeword starts with its own length, so none is the start of another.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import constriction
import numpy as np

from skipjax.errors import SkipjaxError

__all__: list[str] = []

LARGEST = 127
MAX_WEIGHTS = 50_000_000
MAX_ROWS = 500_000
STEPS = np.array([math.ldexp(8 + index % 8, index // 8 - 26) for index in range(256)])
# An array's header picks one of each: the odds that a number is not 0,
_ODDS = np.array([0, *(math.ldexp(2 + index % 2, index // 2 - 27) for index in range(1, 64))])
# and the chance that a number which has reached some size is larger still.
_GROWTH = np.arange(1, 32, 2) / 32
_LENGTH_BYTES = 3
_WORD = np.dtype("<u4")
# Each unit of a number's size costs log2(32 / 31) bits or more, so only a damaged codeword holds more than this.
_UNITS_PER_BIT = 32
_PRECISION = 2**22
_COIN = constriction.stream.model.Bernoulli(perfect=True)

# Encoding and decoding run the same code, through a channel that takes flags and the chance of each. The encoder's
# channel writes the flags and returns them. The decoder's ignores them, and returns the flags that it reads.
_Channel = Callable[[np.ndarray, np.ndarray], np.ndarray]
Shape = tuple[int, ...]


class Quantised(NamedTuple):
    """The weights centre + step x counts. `centre` is 0 or 1, `step` is one of `STEPS`, and |counts| <= 127."""

    centre: int
    step: float
    counts: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return (self.centre + self.step * self.counts.astype(np.float64)).astype(np.float32)


def nearest_step(step: float) -> float:
    return float(STEPS[np.abs(STEPS - min(step, STEPS[-1])).argmin()])


def _long_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1) or (1,)


def fits(shapes: Sequence[Shape]) -> bool:
    rows = sum(math.prod(_long_axes(shape)[:-1]) for shape in shapes)
    return sum(map(math.prod, shapes)) <= MAX_WEIGHTS and rows <= MAX_ROWS


def refuse_too_large(shapes: Sequence[Shape]) -> None:
    if not fits(shapes):
        raise SkipjaxError(
            f"the network has {sum(map(math.prod, shapes)):,} weights, and a codeword holds at most {MAX_WEIGHTS:,}, "
            f"in {MAX_ROWS:,} rows; use a smaller network"
        )


def _flags(channel: _Channel, flags: np.ndarray, chance: np.ndarray | float) -> np.ndarray:
    """Pass flags through the channel, with their chances rounded to multiples of 1 / `_PRECISION`."""
    exact = np.clip(np.rint(np.broadcast_to(chance, flags.shape) * _PRECISION), 1, _PRECISION - 1) / _PRECISION
    return channel(flags.astype(np.int32), exact).astype(bool)


def _number(channel: _Channel, value: int, bits: int) -> int:
    places = np.arange(bits)
    return int(_flags(channel, value >> places & 1, 0.5) @ 2**places)


def _pattern(channel: _Channel, used: np.ndarray, odds: float) -> np.ndarray:
    """Which numbers are not 0, row by row.

    For each axis, the odds are multiplied by (found + 1) / (expected + 1), counted so far at the same index.
    """
    used = used.reshape(_long_axes(used.shape)).copy()
    share = odds / (1 + odds)
    found, expected = ([np.ones(size) for size in used.shape] for _ in range(2))
    for row in np.ndindex(used.shape[:-1]):
        here = odds * found[-1] / expected[-1]
        for axis, index in enumerate(row):
            here = here * (found[axis][index] / expected[axis][index])
        used[row] = flags = _flags(channel, used[row], here / (1 + here))
        found[-1] += flags
        expected[-1] += share
        for axis, index in enumerate(row):
            found[axis][index] += np.count_nonzero(flags)
            expected[axis][index] += share * len(flags)
    return used


def _array(channel: _Channel, given: Quantised, most_units: float) -> Quantised:
    """Pass one array through the channel: its header, where it is not 0, and the signs and sizes there."""
    sizes = np.abs(given.counts).ravel()
    used = int(np.count_nonzero(sizes))
    units = int(sizes.sum(dtype=np.int64))
    centre = _number(channel, given.centre, 1)
    nearest = 1 + int(np.abs(_ODDS[1:] - used / (sizes.size - used + 0.5)).argmin())
    odds = _ODDS[_number(channel, nearest if used else 0, 6)]
    if not odds:
        return Quantised(centre, 1.0, np.zeros(given.counts.shape, np.int8))
    step = STEPS[_number(channel, int(np.searchsorted(STEPS, given.step)), 8)]
    growth = _GROWTH[_number(channel, len(_GROWTH) * (units - used) // max(units, 1), 4)]
    places = np.flatnonzero(_pattern(channel, given.counts != 0, odds))
    counts = np.zeros(sizes.size, np.int8)
    growing = places
    negative = _flags(channel, given.counts.ravel()[places] < 0, 0.5)
    for size in range(1, LARGEST + 1):
        most_units -= len(growing)
        if most_units < 0:
            raise SkipjaxError("the codeword asks for more than its length can hold, so it is damaged; get a good copy")
        counts[growing] = size
        if size == LARGEST or not len(growing):
            break
        growing = growing[_flags(channel, sizes[growing] > size, growth)]
    counts[places[negative]] *= -1
    return Quantised(centre, float(step), counts.reshape(given.counts.shape))


def encode(arrays: Sequence[Quantised]) -> bytes:
    refuse_too_large([array.counts.shape for array in arrays])
    encoder = constriction.stream.queue.RangeEncoder()

    def write(flags: np.ndarray, chances: np.ndarray) -> np.ndarray:
        encoder.encode(flags, _COIN, chances)
        return flags

    for array in arrays:
        _array(write, array, math.inf)
    words = encoder.get_compressed()
    return len(words).to_bytes(_LENGTH_BYTES, "little") + words.astype(_WORD).tobytes()


def decode(codeword: bytes, shapes: Sequence[Shape]) -> list[Quantised]:
    """The arrays of these shapes that `encode` turns into exactly these bytes."""
    refuse_too_large(shapes)
    if len(codeword) != _LENGTH_BYTES + _WORD.itemsize * int.from_bytes(codeword[:_LENGTH_BYTES], "little"):
        raise SkipjaxError("the codeword is not as long as it says, so it is damaged; get a good copy")
    words = np.frombuffer(codeword, _WORD, offset=_LENGTH_BYTES).astype(np.uint32)
    decoder = constriction.stream.queue.RangeDecoder(words)
    units_left = _UNITS_PER_BIT * 8 * len(codeword)
    arrays = []
    foreign = SkipjaxError("the codeword is damaged, or belongs to another network; check the file and the model")
    try:
        for shape in shapes:
            blank = Quantised(0, 1.0, np.zeros(shape, np.int8))
            arrays.append(_array(lambda _, chances: decoder.decode(_COIN, chances), blank, units_left))
            units_left -= int(np.abs(arrays[-1].counts).sum(dtype=np.int64))
    except AssertionError:
        # That is how constriction says that no message has these words.
        raise foreign from None
    if encode(arrays) != codeword:
        raise foreign
    return arrays
