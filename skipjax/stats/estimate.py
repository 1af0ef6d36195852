"""A value with its 95% interval."""

import math
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A value from `n` rows with its 95% interval, and a p-value where there is a test. `note` explains a NaN."""

    n: int
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    note: str = ""

    def within(self, least: float, most: float) -> "Estimate":
        """Cut the interval to the values that are possible.

        Args:
            least: the lowest possible value.
            most: the highest.

        Returns:
            The same estimate, with neither end beyond those.
        """
        return replace(self, low=float(np.maximum(self.low, least)), high=float(np.minimum(self.high, most)))


def ends(estimate: Estimate | None) -> dict[str, float] | None:
    """For JSON."""
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high} if estimate else None
