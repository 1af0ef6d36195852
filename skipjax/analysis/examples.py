"""Runs' scores as tables of seeds by examples, from which intervals count both kinds of luck."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skipjax.stats import Estimate, by_unit, mean_of_table
from skipjax.store import Run, Store

_SHARES = ("error", "balanced_error", "auc")
# More examples are pooled into this many columns, which leaves their variance as it is.
_MOST_COLUMNS = 2000


class ScoreTables(NamedTuple):
    """`values` is (tables, seeds, examples). `step` is how far one mistake moves a share, and 0 for another score."""

    values: np.ndarray
    step: float


def _split_and_score(name: str) -> tuple[str, str]:
    """A gap has the luck of its test score."""
    if name == "gap" or name.endswith("_gap"):
        return "test", name.removesuffix("gap").removesuffix("_") or "loss"
    split, _, score = name.partition("_")
    return split, score


def within_limits(estimate: Estimate, name: str, is_difference: bool = False) -> Estimate:
    """With an interval that the score, or a difference of two, can reach."""
    score, is_signed = _split_and_score(name)[1], is_difference or name.endswith("gap")
    if score in _SHARES:
        return estimate.within(-1 if is_signed else 0, 1)
    return estimate.within(0, math.inf) if score.startswith("rmse") and not is_signed else estimate


class ExampleReader:
    """Reads the scores of a store's runs on each held-out example."""

    def __init__(self, store: Store) -> None:
        self._read = functools.lru_cache(maxsize=64)(store.example_scores)

    def _deviations(self, run: Run, name: str) -> tuple[np.ndarray, float] | None:
        """Each column's distance from the run's score, and the score's step."""
        split, score = _split_and_score(name)
        found = self._read(run.name, run.measured.examples).get(split) if run.measured.examples else None
        if found is None or score not in found.totals:
            return None
        columns = by_unit(found.totals[score], found.positions, found.units % _MOST_COLUMNS)
        return columns - columns.mean(), 1 / int(found.positions.sum()) if score in _SHARES else 0.0

    def tables(self, rows: Sequence[Sequence[Run | None]], name: str) -> ScoreTables:
        """A table for each row of runs, with NaN for None. If a run lacks its examples, all have a single column.

        A run's mean is its reported score, which may be a mean over the last epochs. Its examples are the last one's.
        """
        means = np.array([[run.metric(name) if run else math.nan for run in row] for row in rows])[..., None]
        found = {run.name: self._deviations(run, name) for row in rows for run in row if run}
        known = {run: entry for run, entry in found.items() if entry}
        sizes = {(len(columns), step) for columns, step in known.values()}
        if len(known) < len(found) or len(sizes) != 1:
            return ScoreTables(means, 0.0)
        ((columns, step),) = sizes
        deviations = [[known[run.name][0] if run else np.zeros(columns) for run in row] for row in rows]
        return ScoreTables(means + np.array(deviations), step)

    def mean(self, runs: Sequence[Run], name: str) -> Estimate:
        """Over those of the runs that have this score."""
        scored = [run for run in runs if math.isfinite(run.metric(name))]
        if not scored:
            return Estimate(0, note="no run has this score")
        (table,), step = self.tables([scored], name)
        return within_limits(mean_of_table(table, step), name)
