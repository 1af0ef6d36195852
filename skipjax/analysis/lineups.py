"""The topologies that compete under one of a study's settings, with their scores as tables of seeds by examples."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from skipjax.analysis.cells import CellRuns
from skipjax.analysis.examples import ScoreTables, within_limits
from skipjax.analysis.failures import Failure, chance_of, failure_of, is_guessing
from skipjax.stats import Contest, Estimate
from skipjax.store import Manifest, Run, StoredStudy
from skipjax.training import RATE_KEYS

RATE_SETTINGS = {f"training.{key}" for key in RATE_KEYS}
_HELD_OUT = ("validation", "test")


class Lineup:
    """Cells that differ only in topology and rates, on the seeds that all have finished. Lower scores are better here.

    `settings` sets it apart from the study's other lineups, and `rivals` has the places of each topology's cells.
    """

    def __init__(self, settings: dict[str, Any], cells: list[CellRuns], seeds: list[int], manifest: Manifest) -> None:
        self.settings, self.cells, self.seeds, self.manifest = settings, cells, seeds, manifest
        self.sign = -1 if manifest.prefers_highest else 1
        chance = chance_of(cells[0].entry, manifest.score)
        self.chance = None if chance is None else self.sign * chance
        self.rivals: dict[Any, list[int]] = {}
        for place, cell in enumerate(cells):
            self.rivals.setdefault(cell.entry.topology, []).append(place)
        self.baseline = next((cell.entry.topology for cell in cells if cell.entry.is_baseline), None)
        by_seed = [{run.result.seed: run for run in cell.runs} for cell in cells]
        self._runs = [[runs.get(seed) for seed in seeds] for runs in by_seed]
        self._failures = [[failure_of(run) if run else "diverged" for run in runs] for runs in self._runs]
        # Where nothing learnt, the runs keep their own scores, so that they can at least be shown.
        self.has_learner = any(None in failures for failures in self._failures)

    @property
    def setting(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items())

    def _sound(self, place: int) -> list[Run | None]:
        pairs = zip(self._runs[place], self._failures[place], strict=True)
        return [None if failure and self.has_learner else run for run, failure in pairs]

    def failures(self, place: int) -> Counter[Failure]:
        return Counter(filter(None, self._failures[place]))

    @cached_property
    def tables(self) -> dict[str, ScoreTables]:
        """For each held-out split that has scores. The first is the one to choose on."""
        rows = [self._sound(place) for place in range(len(self.cells))]
        found = {split: self.cells[0].reader.tables(rows, f"{split}_{self.manifest.score}") for split in _HELD_OUT}
        kept = {split: tables for split, tables in found.items() if np.isfinite(tables.values).any()}
        return {split: ScoreTables(self.sign * values, step) for split, (values, step) in kept.items()}

    @cached_property
    def contests(self) -> dict[str, Contest]:
        return {split: Contest(found.values, self.chance, found.step) for split, found in self.tables.items()}

    @cached_property
    def best_places(self) -> dict[str, int]:
        """Each topology's cell at its best rate."""
        places = next(iter(self.contests.values())).best_of([cell.entry.topology for cell in self.cells])
        return {topology: places[topology] for topology in self.rivals}

    def has_learnt(self, place: int, split: str) -> bool:
        """Whether some run of this cell beats guessing, on its training examples and on these."""
        return self.has_learner and any(run and not is_guessing(run, split) for run in self._sound(place))

    def comparisons(self, topology: str) -> int:
        """Among how many the comparison of this topology with the baseline may have been picked.

        A lucky seed is lucky on both splits, so a gain on test data allows for the choice too.
        """
        own, baselines = self.rivals[topology], len(self.rivals[self.baseline])
        return baselines * (len(own) if self.cells[own[0]].entry.is_compared else len(self.cells) - baselines)

    def gain(self, split: str, topology: str) -> Estimate | None:
        """Over the baseline, with each at its best rate."""
        if split not in self.contests or self.baseline is None:
            return None
        if topology == self.baseline:
            return Estimate(len(self.seeds), 0.0, 0.0, 0.0)
        baseline = np.array([self.best_places[self.baseline]])
        gain = self.contests[split].gain(self.best_places[topology], baseline, self.comparisons(topology))
        return within_limits(gain, f"{split}_{self.manifest.score}", is_difference=True)


def lineups_in(study: StoredStudy, cells: list[CellRuns]) -> list[Lineup]:
    keys = [key for key in study.manifest.varied if key not in (*RATE_SETTINGS, "variant")]
    keys = [key for key in keys if len({str(cell.entry.settings[key]) for cell in cells}) > 1]
    groups: dict[tuple[str, ...], list[CellRuns]] = {}
    for cell in cells:
        groups.setdefault(tuple(str(cell.entry.settings[key]) for key in keys), []).append(cell)
    finished = {(run.cell.id, run.result.seed) for run in study.runs}
    lineups = []
    for group in groups.values():
        seeds = [seed for seed in study.manifest.seeds if all((cell.entry.id, seed) in finished for cell in group)]
        if seeds:
            lineups.append(Lineup({key: group[0].entry.settings[key] for key in keys}, group, seeds, study.manifest))
    return lineups
