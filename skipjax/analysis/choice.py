"""Which topology to use, under each of a study's settings."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skipjax.analysis.cells import CellRuns
from skipjax.analysis.examples import ScoreTables, within_limits
from skipjax.analysis.failures import Failure, chance_of, failure_of, is_guessing
from skipjax.stats import Contest, Estimate, choose_on_examples, mean_of_table
from skipjax.store import Manifest, Run, StoredStudy
from skipjax.training import RATE_KEYS, rate_beside

_TUNED = {f"training.{key}" for key in RATE_KEYS}
_HELD_OUT = ("validation", "test")


@dataclass(frozen=True)
class Standing:
    """A topology, by its cell at its best rate. `more_seeds` is as in `Choice`, for one that is tied.

    `scores` has its mean on each held-out split, in which its `failures` count as chance. `untried_rates` lie beside
    its rate, and might be better.
    """

    cell: CellRuns
    scores: dict[str, Estimate]
    failures: Counter[Failure]
    untried_rates: list[float]
    tied: bool = False
    more_seeds: int | None = None

    @property
    def topology(self) -> str:
        return self.cell.entry.topology

    @property
    def name(self) -> str:
        """The topology, shortened if it is long."""
        return self.cell.label.removeprefix(self.cell.entry.setup).strip() or self.topology

    @property
    def rates(self) -> dict[str, Any]:
        return {key: value for key, value in self.cell.entry.settings.items() if key in _TUNED and value is not None}


@dataclass(frozen=True)
class Verdict:
    """The `standings`, best first, by the `score` on a `split`. One is `chosen` only on validation data or by search.

    `gain` is how much better the best's score is than the baseline's; after a search it is the winner's, even if that
    is not the best. `test_gain` is the same on test data. None is `recommended` if even the best only guesses.
    `shortfall` and `helps` are as in `Choice`.
    """

    setting: str
    score: str
    split: str
    seeds: int
    standings: list[Standing]
    baseline: Standing | None
    chosen: bool
    prefers_highest: bool
    gain: Estimate | None = None
    test_gain: Estimate | None = None
    recommended: Standing | None = None
    shortfall: float = math.nan
    helps: str | None = None

    @property
    def metric(self) -> str:
        return f"{self.split}_{self.score}"


def _by_setting(cells: list[CellRuns]) -> dict[str, list[CellRuns]]:
    """Cells that differ only in topology and rates, under the settings that set them apart from the rest."""
    keys = [key for key in cells[0].entry.settings if key not in (*_TUNED, "variant")]
    keys = [key for key in keys if len({str(cell.entry.settings[key]) for cell in cells}) > 1]
    groups: dict[str, list[CellRuns]] = {}
    for cell in cells:
        groups.setdefault(" ".join(f"{key}={cell.entry.settings[key]}" for key in keys), []).append(cell)
    return groups


def _untried_rates(cell: CellRuns, alike: list[CellRuns]) -> list[float]:
    """Those that its tuning left open, or the next beyond an end of the study's own grid if the cell lies there."""
    if tuned := [other.entry.tuned for other in alike if other.entry.tuned and other.entry.tuned_rate]:
        return tuned[0].untried_rates
    rates, own = {other.entry.rate for other in alike if other.entry.rate}, cell.entry.rate
    if len(rates) < 2 or own is None:
        return []
    return [rate_beside(own, side) for side, end in ((-1, min(rates)), (1, max(rates))) if own == end]


class _Field:
    """The cells of one setting, on the seeds that all have finished. In its tables, lower is better."""

    def __init__(self, setting: str, cells: list[CellRuns], seeds: list[int], manifest: Manifest) -> None:
        self.setting, self.cells, self.seeds, self.manifest = setting, cells, seeds, manifest
        self.sign = -1 if manifest.prefers_highest else 1
        chance = chance_of(cells[0].entry, manifest.score)
        self.chance = None if chance is None else self.sign * chance
        self.rivals: dict[Any, list[int]] = {}
        for place, cell in enumerate(cells):
            self.rivals.setdefault(cell.entry.topology, []).append(place)
        by_seed = [{run.result.seed: run for run in cell.runs} for cell in cells]
        self._runs = [[runs.get(seed) for seed in seeds] for runs in by_seed]
        self._failures = [[failure_of(run) if run else "diverged" for run in runs] for runs in self._runs]
        # Where nothing learnt, the runs keep their own scores, so that they can at least be shown.
        self.has_learner = any(None in failures for failures in self._failures)
        tables = {split: self._tables(split) for split in _HELD_OUT}
        self.tables = {split: found for split, found in tables.items() if np.isfinite(found.values).any()}
        self.contests = {split: Contest(found.values, self.chance, found.step) for split, found in self.tables.items()}

    def _sound(self, place: int) -> list[Run | None]:
        pairs = zip(self._runs[place], self._failures[place], strict=True)
        return [None if failure and self.has_learner else run for run, failure in pairs]

    def _tables(self, split: str) -> ScoreTables:
        rows = [self._sound(place) for place in range(len(self.cells))]
        values, step = self.cells[0].reader.tables(rows, f"{split}_{self.manifest.score}")
        return ScoreTables(self.sign * values, step)

    def standing(self, place: int) -> Standing:
        cell = self.cells[place]
        scores = {
            split: within_limits(
                mean_of_table(self.sign * contest.tables[place], contest.step), f"{split}_{self.manifest.score}"
            )
            for split, contest in self.contests.items()
        }
        alike = [self.cells[other] for other in self.rivals[cell.entry.topology]]
        return Standing(cell, scores, Counter(filter(None, self._failures[place])), _untried_rates(cell, alike))

    def has_learnt(self, place: int, split: str) -> bool:
        """Whether some run of this cell beats guessing, on its training examples and on these."""
        return self.has_learner and any(run and not is_guessing(run, split) for run in self._sound(place))

    def gain(self, split: str, winner: int, baseline: int, comparisons: int = 1) -> Estimate | None:
        if split not in self.contests:
            return None
        gain = self.contests[split].gain(winner, np.array([baseline]), comparisons)
        return within_limits(gain, f"{split}_{self.manifest.score}", is_difference=True)

    def verdict(self, split: str, standings: list[Standing], baseline: Standing | None, chosen: bool) -> Verdict:
        manifest, seeds = self.manifest, len(self.seeds)
        return Verdict(
            self.setting, manifest.score, split, seeds, standings, baseline, chosen, manifest.prefers_highest
        )


def _compared(field: _Field, operations: dict[str, float]) -> Verdict | None:
    """`operations` says what each cell costs, if that is known."""
    rivals, cells = field.rivals, field.cells
    if len(rivals) < 2 or not field.tables:
        return None
    split = next(iter(field.tables))
    values, step = field.tables[split]
    baseline = next((name for name, own in rivals.items() if cells[own[0]].entry.is_baseline), None)
    costs = {name: min(operations.get(cells[at].entry.id, math.inf) for at in own) for name, own in rivals.items()}
    scores = {name: values[own] for name, own in rivals.items()}
    choice = choose_on_examples(scores, baseline=baseline, chance=field.chance, costs=costs, step=step)
    places = {name: rivals[name][row] for name, row in choice.rows.items()}
    chosen = split == "validation"
    is_sound = chosen and field.has_learnt(places[choice.best], split)
    standings = {
        name: replace(field.standing(at), tied=is_sound and name in choice.tied, more_seeds=choice.more_seeds.get(name))
        for name, at in places.items()
    }
    verdict = field.verdict(split, list(standings.values()), standings.get(baseline), chosen)
    if not is_sound:
        return verdict
    gain = test_gain = choice.gain and within_limits(choice.gain, verdict.metric, is_difference=True)
    if gain and baseline != choice.best:
        # A lucky seed is lucky on both splits, so this too allows for the choice.
        comparisons = len(rivals[baseline]) * (len(cells) - len(rivals[baseline]))
        test_gain = field.gain("test", places[choice.best], places[baseline], comparisons)
    return replace(
        verdict,
        gain=gain,
        test_gain=test_gain,
        recommended=standings[choice.recommended],
        shortfall=choice.shortfall,
        helps=choice.helps,
    )


def _confirmed(field: _Field) -> Verdict | None:
    """A search's winner takes the baseline's place if its gain is clear, or if it both gains and fails less often."""
    base, winner = 0, 1
    if len(field.cells) < 2 or not (gain := field.gain("test", winner, base)):
        return None
    contest = field.contests["test"]
    wins = gain.low > 0 or base not in contest.eligible
    loses = gain.high < 0 or winner not in contest.eligible
    is_sound = field.has_learnt(winner if wins else base, "test")
    baseline = replace(field.standing(base), tied=is_sound and not wins)
    found = replace(field.standing(winner), tied=is_sound and not loses)
    standings = [found, baseline] if wins else [baseline, found]
    recommended = standings[0] if is_sound else None
    verdict = field.verdict("test", standings, baseline, chosen=True)
    return replace(verdict, gain=gain, test_gain=gain, recommended=recommended, helps=contest.helps)


def verdicts_in(study: StoredStudy, cells: list[CellRuns]) -> list[Verdict]:
    """One for each setting with several topologies, from the seeds that all of them have finished."""
    if not cells:
        return []
    finished = {(run.cell.id, run.result.seed) for run in study.runs}
    operations = {cell: cost.operations or cost.parameters for cell, cost in study.store.costs().items()}
    verdicts = []
    for setting, group in _by_setting(cells).items():
        seeds = [seed for seed in study.manifest.seeds if all((cell.entry.id, seed) in finished for cell in group)]
        if seeds and len({cell.entry.topology for cell in group}) > 1:
            field = _Field(setting, group, seeds, study.manifest)
            verdicts.append(_confirmed(field) if study.manifest.search else _compared(field, operations))
    return [verdict for verdict in verdicts if verdict]
