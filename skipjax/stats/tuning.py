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
    rung: float
    is_short: bool


# Lower is better, and later entries break ties. A trial that diverged has infinities.
Score = tuple[float, ...]
Scores = Mapping[Probe, Score]


def _best(scores: Scores, merges: Sequence[str | None], is_short: bool) -> Probe | None:
    """Of equals, as when all diverged, the lowest rung."""
    probes = [probe for probe in scores if probe.merge in merges and probe.is_short == is_short]
    return min(probes, key=lambda probe: (scores[probe], probe.rung), default=None)


def _untried_sides(scores: Scores, probe: Probe) -> list[Probe]:
    """One between two rungs was tried only after both."""
    sides = [] if probe.rung % 1 else [probe._replace(rung=probe.rung + side) for side in (-1, 1)]
    return [side for side in sides if side not in scores]


def _between(scores: Scores, best: Probe) -> list[Probe]:
    """Half a rung from the best, if the parabola through it and its two sides is lower there."""
    if best.rung % 1:
        return []
    below, above = (scores[best._replace(rung=best.rung + side)][0] - scores[best][0] for side in (-1, 1))
    halves = [side for side, near, far in ((-0.5, below, above), (0.5, above, below)) if far > 3 * near]
    return [probe for side in halves if (probe := best._replace(rung=best.rung + side)) not in scores]


@dataclass(frozen=True)
class Ladder:
    """The trials of one network. Without `has_rungs` its rate is fixed. They cost at most `allowance` full runs.

    If it `is_centred`, rung 0 is a smaller network's best, which is a better guide than short trials are. If it
    `is_language`, short trials favour too high a rate, so full ones start a rung lower. The loss is
    then also smooth enough for a last trial between two rungs.
    """

    merges: Sequence[str | None]
    has_rungs: bool
    allowance: float = MOST_RUNS
    is_centred: bool = False
    is_language: bool = False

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
        if not self.has_rungs or self.is_centred:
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
            close = [Probe(merge, 0, False) for merge in self.merges]
        else:
            leads.sort(key=scores.__getitem__)
            least = scores[leads[0]][0]
            leads = [lead for lead in leads if scores[lead][0] <= least + _CLOSE * abs(least)]
            close = [Probe(lead.merge, lead.rung - self.is_language, False) for lead in leads]
        if untried := [probe for probe in close if probe not in scores]:
            return untried
        if not self.has_rungs:
            return []
        best = self.pick(scores)
        # One side at a time, the higher first: if that is better, the lower needs no trial.
        return _untried_sides(scores, best)[-1:] or (_between(scores, best) if self.is_language else [])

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

    def open_sides(self, scores: Scores, pick: Probe | None = None) -> list[float]:
        """The rungs beside the pick, by default the best, that no trial of either length has shown to be worse."""
        pick = pick or self.pick(scores)

        def is_worse(side: Probe) -> bool:
            tried, own = side._replace(is_short=True), pick._replace(is_short=True)
            return tried in scores and own in scores and scores[tried] >= scores[own]

        return [side.rung for side in _untried_sides(scores, pick) if self.has_rungs and not is_worse(side)]
