"""What many classifiers say of the same inputs, kept in memory that does not grow with networks x classes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats

from skipjax.errors import SkipjaxError, blaming

# The best network's say is e^6 times the worst's. This was chosen on the zoos, where 4 to 8 did alike.
_STEEPNESS = 6.0
# Half precision rounds each probability by up to 0.4%.
_SUM_TOLERANCE = 0.02


def _checked(name: str, given: Any, shape: tuple[int, ...] | None) -> np.ndarray:
    with blaming(f"the probabilities of {name!r} are no array of numbers", "give one of shape (inputs, classes)"):
        p = np.asarray(given.detach().float().cpu() if hasattr(given, "detach") else given, np.float32)
    if p.ndim != 2 or not len(p) or p.shape[1] < 2 or p.shape != (shape or p.shape):
        wanted = f"{shape}, as the first has" if shape else "(inputs, classes), with two columns for two classes"
        raise SkipjaxError(f"the probabilities of {name!r} have shape {p.shape}; give {wanted}")
    is_sound = (np.abs(p @ np.ones(p.shape[1], np.float32) - 1) <= _SUM_TOLERANCE) & (p.min() >= 0 or (p >= 0).all(1))
    if not is_sound.all():
        raise SkipjaxError(
            f"row {is_sound.argmin()} of {name!r} is no set of probabilities, which are at least 0 and sum to 1; apply "
            "softmax to logits, and leave out a network that gives NaN"
        )
    return p


@dataclass(frozen=True, eq=False)
class Votes:
    """Network j gives input i the class `said[j][i]`, with probability `sure[j][i]`. `mean` is (inputs, classes)."""

    names: list[str]
    said: list[np.ndarray]
    sure: list[np.ndarray]
    mean: np.ndarray

    @classmethod
    def of(cls, members: Iterable[tuple[str, Any]]) -> Self:
        """Each member's probabilities are read once, and not kept."""
        said: dict[str, np.ndarray] = {}
        sure, total = [], None
        for name, given in members:
            if name in said:
                raise SkipjaxError(f"two networks are called {name!r}; give each its own name")
            p = _checked(name, given, None if total is None else total.shape)
            total = np.zeros(p.shape, np.float32) if total is None else total
            total += p
            said[name] = p.argmax(axis=1).astype(np.min_scalar_type(p.shape[1]))
            sure.append(p[np.arange(len(p)), said[name]].astype(np.float16))
        if total is None:
            raise SkipjaxError("there are no networks in the pool; give the probabilities of at least one")
        return cls(list(said), list(said.values()), sure, total / np.float32(len(said)))

    def backing(self, belief: np.ndarray, network: int) -> np.ndarray:
        """For each input, the probability that `belief` gives this network's class."""
        return np.take_along_axis(belief, self.said[network][:, None], axis=1)[:, 0]

    def _tally(self, sizes: Iterable[np.ndarray | float]) -> np.ndarray:
        """For each input and class, the sum of the `sizes` of the networks that say that class."""
        tally, rows = np.zeros_like(self.mean), np.arange(len(self.mean))
        for said, size in zip(self.said, sizes, strict=True):
            tally[rows, said] += size
        return tally

    def shares(self) -> np.ndarray:
        """a[i, c]: the share of the networks that give input i the class c."""
        return self._tally([1.0] * len(self.names)) / np.float32(len(self.names))

    def weighted(self) -> np.ndarray:
        """W[i, c]: a vote in which networks count for more if they are sure of what the others back.

        With s_j the mean of (network j's probability of its class) x (P of that class), and r_j the rank of s_j from
        the highest down, as a share of all networks, its weight is in proportion to exp(-6 r_j). It casts its
        probability for its own class, and the rest as P does.
        """
        backed = [np.mean(sure * self.backing(self.mean, at), dtype=float) for at, sure in enumerate(self.sure)]
        weights = np.exp(-_STEEPNESS * stats.rankdata(np.negative(backed)) / len(backed))
        weights = (weights / math.fsum(weights)).astype(np.float32)
        cast = self._tally(weight * sure.astype(np.float32) for weight, sure in zip(weights, self.sure, strict=True))
        return cast + self.mean * np.maximum(0, 1 - cast.sum(axis=1, keepdims=True))
