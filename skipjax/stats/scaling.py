"""A gain across sizes: its course, and what the baseline would have to spend to match it."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from skipjax.stats.estimate import Estimate
from skipjax.stats.luck import RISK

Course = Literal["grows", "holds", "shrinks", "cannot be told"]
FEWEST_FOR_A_LAW = 3
_EXPONENTS = np.geomspace(0.003, 5, 600)
_DRAWS = 2000
# A gain holds if it changes by less than this share of itself.
_LITTLE = 0.5


class PowerLaw(NamedTuple):
    """loss = floor + scale x cost^-exponent. Each array has an entry for each set of losses."""

    floor: np.ndarray
    scale: np.ndarray
    exponent: np.ndarray


def fit_power_law(costs: np.ndarray, losses: np.ndarray) -> PowerLaw:
    """By least squares, with a floor of 0 or more. `losses` is (sets, sizes), and costs count from the least."""
    powers = (costs / costs.min()) ** -_EXPONENTS[:, None]
    centred, mean = powers - powers.mean(axis=1, keepdims=True), losses.mean(axis=1, keepdims=True)
    scales = losses @ centred.T / np.square(centred).sum(axis=1)
    floors = mean - scales * powers.mean(axis=1)
    scales = np.where(floors < 0, losses @ powers.T / np.square(powers).sum(axis=1), scales)
    floors = np.maximum(floors, 0)
    misses = np.square(floors[..., None] + scales[..., None] * powers - losses[:, None]).sum(axis=2)
    sets, best = np.arange(len(losses)), misses.argmin(axis=1)
    return PowerLaw(floors[sets, best], scales[sets, best], _EXPONENTS[best])


def _plausible_means(tables: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draws of what the true means may be, as (draws, sizes), by giving each seed and each example a random weight.

    The seeds' part follows Student's t, since with few seeds their spread is itself unsure.
    """
    (_, seeds, examples), means = tables.shape, tables.mean(axis=(1, 2))
    rows, columns = tables.mean(axis=2) - means[:, None], tables.mean(axis=1) - means[:, None]
    of_seeds = generator.standard_normal((_DRAWS, seeds)) @ rows.T
    of_seeds /= np.sqrt(seeds * generator.chisquare(max(1, seeds - 1), (_DRAWS, 1)))
    of_examples = generator.standard_normal((_DRAWS, examples)) @ columns.T / math.sqrt(examples * max(1, examples - 1))
    return means + of_seeds + of_examples


class BaselineLaw:
    """The baseline's loss against its cost. `tables` is (sizes, seeds, examples), with one cost for each size."""

    def __init__(self, costs: np.ndarray, tables: np.ndarray) -> None:
        generator, self._costs = np.random.default_rng(0), costs
        # Row 0 is what was measured, and the rest are draws.
        self._losses = np.vstack([tables.mean(axis=(1, 2)), _plausible_means(tables, generator)])
        self._noise = np.append(0, generator.standard_normal(_DRAWS))
        self._law = fit_power_law(costs, self._losses)

    def speedup(self, size: int, gain: Estimate, cost: float) -> Estimate:
        """((L - E) / (L' - E))^(1 / b) x C / C', for a design of `cost` C' and loss L' = L - gain at this size.

        The baseline has the cost C and the loss L there, and the law E + A C^-b. There is no value unless its losses
        bracket L'. The interval resamples the losses through the fit, and the gain within its own interval.
        """
        measured, (floor, scale, exponent) = self._losses[0], self._law
        if not measured.min() <= measured[size] - gain.value <= measured.max():
            return Estimate(gain.n, note="no run of the baseline is that good, or none is that bad")
        spread = (gain.high - gain.low) / 2 / special.ndtri(1 - RISK / 2)
        above = self._losses[:, size] - floor
        left = above - gain.value - np.nan_to_num(spread) * self._noise
        with np.errstate(all="ignore"):
            ratios = np.where(left > 0, (above / left) ** (1 / exponent), math.inf) * self._costs[size] / cost
        is_law = (scale > 0) & (above > 0)
        if not is_law[0] or not math.isfinite(ratios[0]):
            return Estimate(gain.n, note="the baseline's loss does not fall with its cost as a power law")
        if math.isnan(spread):
            return Estimate(gain.n, float(ratios[0]), note=gain.note)
        # A draw without a law might mean anything, so it widens both ends.
        low = np.quantile(np.where(is_law, ratios, 0)[1:], RISK / 2, method="lower")
        high = np.quantile(np.where(is_law, ratios, math.inf)[1:], 1 - RISK / 2, method="higher")
        return Estimate(gain.n, float(ratios[0]), float(low), float(high))


def line_weights(sizes: np.ndarray, at: float) -> np.ndarray:
    """w, for which w . y is the value at the size `at` of the least-squares line of y against log size."""
    logs = np.log(sizes)
    centred = logs - logs.mean()
    return 1 / len(sizes) + (math.log(at) - logs.mean()) * centred / np.square(centred).sum()


def course_of(change: Estimate, mean_gain: Estimate) -> Course:
    """`change` is from the smallest size to the largest. Only a clear gain can hold."""
    if change.low > 0 or change.high < 0:
        return "grows" if change.low > 0 else "shrinks"
    is_clear = mean_gain.low > 0 or mean_gain.high < 0
    is_steady = max(-change.low, change.high) < _LITTLE * abs(mean_gain.value)
    return "holds" if is_clear and is_steady else "cannot be told"
