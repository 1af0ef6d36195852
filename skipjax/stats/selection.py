"""Choosing a measure on one half of a study and scoring it on the other, so that the choice cannot flatter it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from skipjax.stats.estimate import Estimate
from skipjax.stats.resampling import Pairs
from skipjax.stats.units import percentiles

SEED_SPLITS = 8
GROUP_SPLITS = 25


@dataclass(frozen=True)
class Selection:
    """Kendall's tau on the held-out halves: its mean, and the middle 95% of the splits.

    `procedure` scores whichever measure each split chose, and `chosen` is the share of splits that chose each.
    `seeds` predicts the held-out gaps from the same cells' gaps in the other seeds.
    """

    procedure: Estimate
    chosen: dict[str, float]
    measures: dict[str, Estimate]
    yardsticks: dict[str, Estimate]
    seeds: Estimate


def _over_splits(taus: np.ndarray) -> Estimate:
    taus = taus[np.isfinite(taus)]
    return Estimate(len(taus), float(taus.mean()), *percentiles(taus)) if len(taus) else Estimate(0, note="constant")


def _taus(values: np.ndarray, gap: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Tau among the cells of each column of `members`."""
    if not np.isfinite(values).all():
        return np.full(members.shape[1], np.nan)
    return Pairs(values, gap).kendall(members.astype(float))


def held_out_selection(
    measures: Mapping[str, np.ndarray],
    gaps: np.ndarray,
    groups: np.ndarray,
    yardsticks: Mapping[str, np.ndarray],
    seed: int = 0,
    settings: np.ndarray | None = None,
) -> Selection:
    """Halve both the groups and the seeds at random. Choose the highest tau on one part, and score it on the other.

    `measures`, `gaps` and `yardsticks`, which are scored but never chosen, are finite and of shape (cells, seeds).
    `groups` numbers the cells' topologies from 0. The two parts share neither a topology nor a seed, nor, if
    `settings` numbers the cells' other settings, one of those.
    """
    generator = np.random.default_rng(seed)
    seeds = gaps.shape[1]

    def halves(labels: np.ndarray) -> np.ndarray:
        count = int(labels.max()) + 1
        return np.stack([generator.permutation(count)[labels] < count // 2 for _ in range(GROUP_SPLITS)], axis=1)

    choosing, scoring, beside = [], [], []
    for _ in range(SEED_SPLITS):
        first = generator.permutation(seeds) < seeds // 2
        sides = np.array([halves(labels) for labels in (groups, settings) if labels is not None])
        members = np.logical_and.reduce(sides)
        others = ~np.logical_or.reduce(sides)
        known, held_out = gaps[:, first].mean(1), gaps[:, ~first].mean(1)
        choosing.append([_taus(values[:, first].mean(1), known, members) for values in measures.values()])
        scoring.append([_taus(values[:, ~first].mean(1), held_out, others) for values in measures.values()])
        simple = [values[:, ~first].mean(1) for values in yardsticks.values()]
        beside.append([_taus(values, held_out, others) for values in (*simple, known)])
    fitted, scores, (*by_yardstick, by_seeds) = (np.hstack(part) for part in (choosing, scoring, beside))
    splits = np.flatnonzero(np.isfinite(fitted).any(axis=0))
    best = np.nanargmax(fitted[:, splits], axis=0)
    names = list(measures)
    return Selection(
        _over_splits(scores[best, splits]),
        {names[index]: times / len(splits) for index, times in Counter(best.tolist()).most_common()},
        dict(zip(names, map(_over_splits, scores), strict=True)),
        dict(zip(yardsticks, map(_over_splits, by_yardstick), strict=True)),
        _over_splits(by_seeds),
    )
