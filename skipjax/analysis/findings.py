"""All that a study's finished runs show. Each finding is computed when it is first asked for."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skipjax import measures
from skipjax.analysis.calibration import Calibration, calibration_in
from skipjax.analysis.cells import by_cell
from skipjax.analysis.choice import Verdict, verdicts_in
from skipjax.analysis.claims import AtEqualLoss, Claims, at_equal_loss, claims_in, networks_like_the_papers
from skipjax.analysis.descent import Descent, descent_in
from skipjax.analysis.effects import Effects, effects_in
from skipjax.analysis.examples import ExampleReader
from skipjax.analysis.failures import failure_of
from skipjax.analysis.filters import filter_maps
from skipjax.analysis.gains import Gain, gains_of
from skipjax.analysis.lineups import Lineup, lineups_in
from skipjax.analysis.posterior import Posteriors, posteriors_in
from skipjax.analysis.ranking import (
    FEWEST_CELLS,
    TargetRanking,
    cell_means,
    crossing,
    ok_runs,
    predictors,
    targets_in,
    without_twins,
)
from skipjax.analysis.recovery import Recovery, recovery_in
from skipjax.analysis.scale import SizeSeries, series_in
from skipjax.analysis.signals import SignalHistory, Trouble, troubles_in, typical_history
from skipjax.analysis.trust import Trust, trust_in
from skipjax.stats import Estimate, kendall_tau
from skipjax.store import Run, StoredStudy, revision_in

_MOST_SETUPS_RANKED_APART = 6
_MOST_FILTER_MAPS = 8
_TAKEN_ALONG = {"remix_loss", "remix_error"}


@dataclass(frozen=True)
class Cautions:
    """What a reader must know first. `shrinkages` are the factors that matter, and `undefined` counts runs."""

    planned: int
    diverged: list[Run]
    blown_up: list[Run]
    guessing: list[Run]
    outdated: list[str]
    undefined: dict[str, int]
    shrinkages: list[float]


class Findings:
    """`cells` are those with a finished run, and `trained` those in which one did not diverge."""

    def __init__(self, study: StoredStudy) -> None:
        self.study = study
        self.manifest = study.manifest
        self.cells = by_cell(study.runs, ExampleReader(study.store))
        self.trained = [cell for cell in self.cells if cell.runs]
        self.labels = {cell.entry.id: cell.label for cell in self.trained}
        self._runs = ok_runs(study)
        self._sees = without_twins(predictors(study.manifest), study.runs)
        self._names = list(self._sees)

    @cached_property
    def _lineups(self) -> list[Lineup]:
        return lineups_in(self.study, self.cells)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return verdicts_in(self.study, self._lineups)

    @cached_property
    def best_verdict(self) -> Verdict | None:
        """Of those that choose, the one whose recommendation scores best."""

        def score(verdict: Verdict) -> float:
            found = verdict.recommended.scores[verdict.split].value if verdict.recommended else None
            return math.inf if found is None else -found if verdict.prefers_highest else found

        return min((verdict for verdict in self.verdicts if verdict.chosen), key=score, default=None)

    @cached_property
    def is_about_the_gap(self) -> bool:
        """Whether it names measures to rank, or compares networks as the papers do and cannot choose among them.

        A study with one choice to make may take the two usual measures along, as the quick one does.
        """
        named = self.manifest.measures.keys() - {*measures.PAPERS, *measures.CALIBRATION}
        is_asked = bool(named - _TAKEN_ALONG if self.best_verdict and len(self.verdicts) == 1 else named)
        is_like_the_papers = networks_like_the_papers(self.manifest) >= FEWEST_CELLS and not self.best_verdict
        return (is_asked or is_like_the_papers) and self.ranking is not None

    @cached_property
    def series(self) -> list[SizeSeries]:
        return series_in(self._lineups, self.manifest, self.study.store.costs())

    @cached_property
    def gains(self) -> list[Gain]:
        """Of every topology, under each setting in which the baseline has a rival."""
        priced = {gain.cell.entry.id: gain for one in self.series for gains in one.gains.values() for gain in gains}
        plain = [gain for lineup in self._lineups if len(lineup.rivals) > 1 for gain in gains_of(lineup)]
        return [priced.get(gain.cell.entry.id, gain) for gain in plain]

    @cached_property
    def effects(self) -> list[Effects]:
        """For each setting, if there are only a few. A network without a rival may still have gates to show."""
        few = self.verdicts if len(self.verdicts) <= _MOST_SETUPS_RANKED_APART else []
        found = [effects_in(self.study, [one.cell for one in verdict.standings], verdict) for verdict in few]
        if not self.verdicts:
            found += [effects_in(self.study, [cell], None) for cell in self.cells[:_MOST_SETUPS_RANKED_APART]]
        return [effects for effects in found if effects]

    @cached_property
    def ranking(self) -> TargetRanking | None:
        """Against the loss gap. None if there are too few cells."""
        return TargetRanking.of(self._runs, self._sees) if len(self.trained) >= FEWEST_CELLS else None

    @cached_property
    def rankings(self) -> list[TargetRanking]:
        """`ranking`, then the one against the gap in the task's metric, and last the one against the test score."""
        if not self.ranking:
            return []
        others = (TargetRanking.of(self._runs, self._sees, target) for target in targets_in(self._runs)[1:])
        return [self.ranking, *others]

    @cached_property
    def gap_against_test(self) -> Estimate:
        """Kendall's tau between the true gap and the test score, if there are `rankings`."""
        gap, test = self.rankings[-2:]
        return kendall_tau(gap.means[gap.target], gap.means[test.target], **crossing(gap.means))

    @cached_property
    def rankings_within(self) -> dict[str, TargetRanking]:
        """For each setup that has enough topologies, if there are only a few setups."""
        setups = Counter(cell.entry.setup for cell in self.trained)
        return {
            setup: TargetRanking.of(self._runs[self._runs["setup"] == setup], self._sees)
            for setup, count in setups.items()
            if count >= FEWEST_CELLS and 1 < len(setups) <= _MOST_SETUPS_RANKED_APART
        }

    @cached_property
    def trust(self) -> Trust | None:
        return trust_in(self._runs, self._names) if self.ranking else None

    @cached_property
    def calibration(self) -> Calibration | None:
        return calibration_in(self._runs)

    @cached_property
    def claims(self) -> Claims | None:
        """None, unless the study ranks networks as the papers do."""
        is_relevant = networks_like_the_papers(self.manifest) >= FEWEST_CELLS
        return (
            claims_in(cell_means(self._runs, list(predictors(self.manifest))))
            if is_relevant and self.ranking and self.ranking.measures
            else None
        )

    @cached_property
    def at_equal_loss(self) -> AtEqualLoss | None:
        return at_equal_loss(self.ranking.means, self._names) if self.ranking and self.ranking.measures else None

    @cached_property
    def recovery(self) -> dict[str, Recovery]:
        return recovery_in(self.trained) if networks_like_the_papers(self.manifest) else {}

    @cached_property
    def descent(self) -> Descent | None:
        return descent_in(self.cells, self.manifest.metric or "loss")

    @cached_property
    def posteriors(self) -> Posteriors:
        return posteriors_in(self.study.runs, f"test_{self.manifest.metric or 'loss'}")

    @cached_property
    def filter_maps(self) -> dict[str, dict[str, np.ndarray]]:
        """By their label, for the first few cells that have convolutions."""
        maps = ((cell.label, layers) for cell in self.trained if (layers := filter_maps(self.study, cell)))
        return dict(itertools.islice(maps, _MOST_FILTER_MAPS))

    @cached_property
    def signals(self) -> dict[str, SignalHistory]:
        """By their label, for the cells whose runs recorded one, diverged or not."""
        runs = defaultdict(list)
        for run in self.study.runs:
            runs[run.cell.label].append(run)
        return {label: history for label, own in runs.items() if (history := typical_history(own))}

    @cached_property
    def troubles(self) -> list[Trouble]:
        return troubles_in(self.study.runs)

    @cached_property
    def cautions(self) -> Cautions:
        built_in = measures.available()
        keys = self.manifest.measures
        runs = self.study.runs
        return Cautions(
            len(self.manifest.cells) * len(self.manifest.seeds),
            [run for run in runs if not run.ok],
            [run for run in runs if failure_of(run) == "blew up"],
            [run for run in runs if failure_of(run) == "at chance"],
            [name for name, key in keys.items() if name in built_in and revision_in(key) < built_in[name].revision],
            {str(name): count for name, count in self._runs[self._names].isna().sum().items() if count},
            [factor for factor in self._runs["shrinkage"] if factor < measures.NOTABLE_SHRINKAGE],
        )
