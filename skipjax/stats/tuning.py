"""Finding one network's best learning rate and merge in a few trials. This is the logic alone, and trains nothing.

Rates stand on a ladder, and *rung* 0 is where the search starts. Short trials find each merge's best rung cheaply.
Full ones then decide between the merges, unless one is far behind, and settle the better one's rung.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# The most that one network's trials may cost, in full runs.
MOST_RUNS = 5
FEWEST_RUNS_FOR_FULL_TRIALS = 2
SHORT_SHARE = 0.1
_MOST_RUNS_IN_SHORT_TRIALS = 2
# A merge gets a full trial if its best short one is within this share of the best of all.
_CLOSE = 0.15


class Probe(NamedTuple):
    merge: str | None
    rung: int
    is_short: bool


# Lower is better, and later entries break ties. A trial that diverged has infinities.
Score = tuple[float, ...]
Scores = Mapping[Probe, Score]


def _best(scores: Scores, merges: Sequence[str | None], is_short: bool) -> Probe | None:
    """Of equals, as when all diverged, the lowest rung."""
    probes = [probe for probe in scores if probe.merge in merges and probe.is_short == is_short]
    return min(probes, key=lambda probe: (scores[probe], probe.rung), default=None)


def _untried_sides(scores: Scores, probe: Probe) -> list[Probe]:
    sides = [probe._replace(rung=probe.rung + side) for side in (-1, 1)]
    return [side for side in sides if side not in scores]


@dataclass(frozen=True)
class Ladder:
    """The trials of one network. Without `has_rungs` its rate is fixed. They cost at most `allowance` full runs."""

    merges: Sequence[str | None]
    has_rungs: bool
    allowance: float = MOST_RUNS

    @property
    def _is_short_only(self) -> bool:
        return self.allowance < FEWEST_RUNS_FOR_FULL_TRIALS

    @property
    def most_runs(self) -> float:
        """What the trials may cost."""
        return self.allowance if self.has_rungs else len(self.merges) * (SHORT_SHARE if self._is_short_only else 1)

    @property
    def _short_trials(self) -> int:
        """The most for each merge. They leave room for a full one, if there is to be any."""
        if not self.has_rungs:
            return int(self._is_short_only)
        runs = self.allowance if self._is_short_only else min(_MOST_RUNS_IN_SHORT_TRIALS, self.allowance - 1)
        return max(1, int(round(runs / SHORT_SHARE, 6)) // len(self.merges))

    def _next_short(self, scores: Scores, merge: str | None) -> list[Probe]:
        left = self._short_trials - sum(probe.is_short and probe.merge == merge for probe in scores)
        best = _best(scores, [merge], is_short=True)
        if best is None:
            return [Probe(merge, rung, True) for rung in (0, 1, -1)][:left]
        return _untried_sides(scores, best)[:left]

    def _next_full(self, scores: Scores) -> list[Probe]:
        leads = [lead for merge in self.merges if (lead := _best(scores, [merge], is_short=True))]
        if not leads:
            return [probe for merge in self.merges if (probe := Probe(merge, 0, False)) not in scores]
        leads.sort(key=scores.__getitem__)
        least = scores[leads[0]][0]
        close = [lead._replace(is_short=False) for lead in leads if scores[lead][0] <= least + _CLOSE * abs(least)]
        if untried := [probe for probe in close if probe not in scores]:
            return untried
        # One side at a time, the higher first: if that is better, the lower needs no trial.
        return _untried_sides(scores, self.pick(scores))[-1:]

    def next_probes(self, scores: Scores) -> list[Probe]:
        """The trials to make now, given those so far. None is left once the rate is settled, or the runs spent."""
        if short := [probe for merge in self.merges for probe in self._next_short(scores, merge)]:
            return short
        if self._is_short_only:
            return []
        spent = sum(SHORT_SHARE if probe.is_short else 1 for probe in scores)
        return self._next_full(scores)[: int(round(self.allowance - spent, 6))]

    def pick(self, scores: Scores, merge: str | None = None) -> Probe:
        """The best full trial, or if there is none the best short one. With a `merge`, of that one alone."""
        merges = self.merges if merge is None else [merge]
        found = _best(scores, merges, is_short=False) or _best(scores, merges, is_short=True)
        assert found is not None
        return found

    def open_sides(self, scores: Scores, pick: Probe | None = None) -> list[int]:
        """The rungs beside the pick, by default the best, that no trial of either length has shown to be worse."""
        pick = pick or self.pick(scores)

        def is_worse(side: Probe) -> bool:
            tried, own = side._replace(is_short=True), pick._replace(is_short=True)
            return tried in scores and own in scores and scores[tried] >= scores[own]

        return [side.rung for side in _untried_sides(scores, pick) if self.has_rungs and not is_worse(side)]
