"""A measure against the gap, with a third quantity held fixed."""

import numpy as np
from numpy.typing import ArrayLike

from skipjax.stats.estimate import Estimate
from skipjax.stats.resampling import Pairs
from skipjax.stats.rows import Labels, bootstrap_estimate, complete_rows, why_undefined

_FEWEST = 5
_NOTHING_LEFT = 1e-9


def partial_spearman(
    values: ArrayLike,
    gap: ArrayLike,
    control: ArrayLike,
    *,
    groups: Labels | None = None,
    settings: Labels | None = None,
    seed: int = 0,
    resamples: int = 1000,
) -> Estimate:
    """(r_xy - r_xz r_yz) / sqrt((1 - r_xz^2) (1 - r_yz^2)), for Spearman's r and the control z, with a bootstrap."""
    (x, y, z), units, _ = complete_rows(groups, settings, values, gap, control)
    if note := why_undefined(y, x, z) or (len(y) < _FEWEST and f"too few rows: {len(y)} of the {_FEWEST} needed"):
        return Estimate(len(y), note=note)
    pairs = Pairs(x, y), Pairs(x, z), Pairs(y, z)

    def partial(counts: np.ndarray) -> np.ndarray:
        xy, xz, yz = (pair.statistics(counts)[1] for pair in pairs)
        left = (1 - xz**2) * (1 - yz**2)
        return np.clip((xy - xz * yz) / np.sqrt(np.where(left > _NOTHING_LEFT, left, np.nan)), -1, 1)

    if np.isnan(partial(np.ones((len(y), 1)))[0]):
        return Estimate(len(y), note="in the same order as the control")
    return bootstrap_estimate(partial, len(y), units, resamples, seed)
