"""How much of the differences between loss gaps is overconfidence."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from skipjax.analysis.ranking import FEWEST_CELLS, cell_means, crossing
from skipjax.stats import Estimate, kendall_tau, spread_ratio

PARTS = ["temperature", "overconfidence", "calibrated_gap"]


@dataclass(frozen=True)
class Comparison:
    """Over the cells: the standard deviations of the gap and of the calibrated gap, the second over the first, and
    Kendall's tau between temperature and gap.
    """

    spread: float
    calibrated_spread: float
    left: Estimate
    tau: Estimate


@dataclass(frozen=True)
class Calibration:
    """`means` has the gap and its `PARTS` for each cell. `validated` says if there was a validation split."""

    means: pd.DataFrame
    validated: bool
    comparison: Comparison | None


def calibration_in(runs: pd.DataFrame) -> Calibration | None:
    """None if no run has been calibrated."""
    if not set(PARTS) <= set(runs) or (runs := runs[np.isfinite(runs[PARTS]).all(axis=1)]).empty:
        return None
    means, comparison = cell_means(runs, PARTS), None
    if len(means) >= FEWEST_CELLS:
        gap, calibrated, labels = means["gap"], means["calibrated_gap"], crossing(means)
        left, tau = spread_ratio(calibrated, gap, **labels), kendall_tau(means["temperature"], gap, **labels)
        comparison = Comparison(gap.std(), calibrated.std(), left, tau)
    return Calibration(means, "validation_loss" in runs and bool(runs["validation_loss"].notna().all()), comparison)
