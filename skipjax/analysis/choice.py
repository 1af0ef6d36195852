"""Which topology to use, under each of a study's settings."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from skipjax.analysis.cells import CellRuns
from skipjax.analysis.examples import within_limits
from skipjax.analysis.failures import Failure
from skipjax.analysis.lineups import RATE_SETTINGS, Lineup
from skipjax.stats import Estimate, choose_on_examples, mean_of_table
from skipjax.store import StoredStudy
from skipjax.training import rate_beside

_ABOUT_AS_CHEAP = 1.05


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
        return {
            key: value for key, value in self.cell.entry.settings.items() if key in RATE_SETTINGS and value is not None
        }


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


def _untried_rates(cell: CellRuns, alike: list[CellRuns]) -> list[float]:
    """Those that its tuning left open, or the next beyond an end of the study's own grid if the cell lies there."""
    if tuned := [other.entry.tuned for other in alike if other.entry.tuned and other.entry.tuned_rate]:
        return tuned[0].untried_rates
    rates, own = {other.entry.rate for other in alike if other.entry.rate}, cell.entry.rate
    if len(rates) < 2 or own is None:
        return []
    return [rate_beside(own, side) for side, end in ((-1, min(rates)), (1, max(rates))) if own == end]


def _standing(lineup: Lineup, place: int) -> Standing:
    cell, score = lineup.cells[place], lineup.manifest.score
    scores = {
        split: within_limits(mean_of_table(lineup.sign * contest.tables[place], contest.step), f"{split}_{score}")
        for split, contest in lineup.contests.items()
    }
    alike = [lineup.cells[other] for other in lineup.rivals[cell.entry.topology]]
    return Standing(cell, scores, lineup.failures(place), _untried_rates(cell, alike))


def _verdict(lineup: Lineup, split: str, standings: list[Standing], baseline: Standing | None, chosen: bool) -> Verdict:
    manifest, seeds = lineup.manifest, len(lineup.seeds)
    return Verdict(lineup.setting, manifest.score, split, seeds, standings, baseline, chosen, manifest.prefers_highest)


def _compared(lineup: Lineup, operations: dict[str, float]) -> Verdict | None:
    """`operations` says what each cell costs, if that is known."""
    rivals, cells = lineup.rivals, lineup.cells
    if not lineup.tables:
        return None
    split = next(iter(lineup.tables))
    values, step = lineup.tables[split]
    baseline = lineup.baseline
    costs = {name: min(operations.get(cells[at].entry.id, math.inf) for at in own) for name, own in rivals.items()}
    if any(cell.entry.graph is None for cell in cells):
        # A design that saves a few operations is no simpler for that, as a graph with fewer skips is.
        costs = {name: max(cost, _ABOUT_AS_CHEAP * min(costs.values())) for name, cost in costs.items()}
    scores = {name: values[own] for name, own in rivals.items()}
    choice = choose_on_examples(scores, baseline=baseline, chance=lineup.chance, costs=costs, step=step)
    places = {name: rivals[name][row] for name, row in choice.rows.items()}
    chosen = split == "validation"
    is_sound = chosen and lineup.has_learnt(places[choice.best], split)
    standings = {
        name: replace(
            _standing(lineup, at), tied=is_sound and name in choice.tied, more_seeds=choice.more_seeds.get(name)
        )
        for name, at in places.items()
    }
    verdict = _verdict(lineup, split, list(standings.values()), standings.get(baseline), chosen)
    if not is_sound:
        return verdict
    gain = choice.gain and within_limits(choice.gain, verdict.metric, is_difference=True)
    best = str(choice.best)
    return replace(
        verdict,
        gain=lineup.gain(split, best) if cells[places[best]].entry.is_compared else gain,
        test_gain=lineup.gain("test", best),
        recommended=standings[choice.recommended],
        shortfall=choice.shortfall,
        helps=choice.helps,
    )


def _confirmed(lineup: Lineup) -> Verdict | None:
    """A search's winner takes the baseline's place if its gain is clear, or if it both gains and fails less often."""
    base, winner = 0, 1
    if not (gain := lineup.gain("test", lineup.cells[winner].entry.topology)):
        return None
    contest = lineup.contests["test"]
    wins = gain.low > 0 or base not in contest.eligible
    loses = gain.high < 0 or winner not in contest.eligible
    is_sound = lineup.has_learnt(winner if wins else base, "test")
    baseline = replace(_standing(lineup, base), tied=is_sound and not wins)
    found = replace(_standing(lineup, winner), tied=is_sound and not loses)
    standings = [found, baseline] if wins else [baseline, found]
    recommended = standings[0] if is_sound else None
    verdict = _verdict(lineup, "test", standings, baseline, chosen=True)
    return replace(verdict, gain=gain, test_gain=gain, recommended=recommended, helps=contest.helps)


def verdicts_in(study: StoredStudy, lineups: list[Lineup]) -> list[Verdict]:
    """One for each setting with several topologies."""
    operations = {cell: cost.operations or cost.parameters for cell, cost in study.store.costs().items()}
    contested = [lineup for lineup in lineups if len(lineup.rivals) > 1]
    verdicts = [_confirmed(one) if study.manifest.search else _compared(one, operations) for one in contested]
    return [verdict for verdict in verdicts if verdict]
