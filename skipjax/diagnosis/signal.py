"""What flows through a network, from its input to its output and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# SiLU and GELU only come near 0, so a unit counts as dead below this share of its layer's largest value.
_SILENT = 1e-6


class Outline(NamedTuple):
    """What the entries of a `Signal` stand for.

    `states` names the layer before each state, and `block_states` has the place of the state that each block reads.
    `watched` has each layer's number of units if a nonlinearity follows it, and otherwise 0.
    """

    states: tuple[str, ...]
    blocks: tuple[str, ...]
    block_states: tuple[int, ...]
    layers: tuple[str, ...]
    watched: tuple[int, ...]


class Signal(NamedTuple):
    """Each array has the states, the blocks or the layers along its last axis.

    `sizes` and `updates` are root mean squares. `spreads` is that of what differs from one example to the next.
    `gradients` has the norm of the loss's gradient in each layer's kernel, and `dead` its units that never fire.
    """

    sizes: np.ndarray
    spreads: np.ndarray
    updates: np.ndarray
    gradients: np.ndarray
    dead: np.ndarray

    def at(self, index: int) -> "Signal":
        """One entry of the first axis."""
        return Signal(*(array[index] for array in self))

    @classmethod
    def stacked(cls, signals: Sequence["Signal"]) -> "Signal":
        return cls(*map(np.stack, zip(*signals, strict=True)))


class BatchSignal(NamedTuple):
    """Of one batch: the squares of a `Signal`'s figures, and each watched layer's largest value for each unit."""

    examples: int
    sizes: Sequence[float]
    spreads: Sequence[float]
    updates: Sequence[float]
    gradients: Sequence[float]
    peaks: Sequence[np.ndarray | None]


def _dead(peaks: Sequence[np.ndarray | None]) -> int:
    if peaks[0] is None:
        return 0
    largest = np.max(np.array(peaks, float), axis=0)
    return int((largest <= _SILENT * largest.max()).sum()) if np.isfinite(largest).all() else 0


@np.errstate(invalid="ignore", divide="ignore")
def signal_of(batches: Sequence[BatchSignal]) -> Signal:
    """Each figure's root mean square over the batches. A unit is dead if it fires in none."""
    examples = np.array([batch.examples for batch in batches], float)

    def mean(squares: Sequence[Sequence[float]], weights: np.ndarray = examples) -> np.ndarray:
        return np.sqrt(weights @ np.array(squares, float) / weights.sum())

    # The variance of n examples about their own mean is too small by the factor (n - 1) / n.
    spreads = [np.multiply(batch.spreads, batch.examples / max(1, batch.examples - 1)) for batch in batches]
    return Signal(
        sizes=mean([batch.sizes for batch in batches]),
        spreads=mean([spread.tolist() for spread in spreads], examples - 1),
        updates=mean([batch.updates for batch in batches]),
        gradients=mean([batch.gradients for batch in batches]),
        dead=np.array([_dead(peaks) for peaks in zip(*(batch.peaks for batch in batches), strict=True)], float),
    )
