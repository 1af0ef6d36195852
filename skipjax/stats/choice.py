"""Which of several candidates is best, given each one's scores under the same seeds."""

import bisect
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skipjax.errors import SkipjaxError, suggest
from skipjax.stats.estimate import Estimate
from skipjax.stats.luck import RISK, Luck, by_unit, gain_of
from skipjax.stats.rows import Labels, label_codes

MOST_SEEDS = 1000
# The other candidates' variance counts as this many degrees of freedom.
_BORROWED = 4
# Only the leaders may rule others out, so that the work grows with the candidates and not with their pairs.
_LEADERS = 32
# A pair's variance is lent only up to the value that chance exceeds this rarely.
_OUTLYING = 0.01


@dataclass(frozen=True)
class Choice:
    """What `choose` and `choose_on_examples` find.

    Attributes:
        best: the candidate with the best mean.
        tied: `best`, then every other that may truly be the best. It holds the true best with probability 0.95.
        gain: how much better `best` is than the baseline, with a 95% interval that allows for its having been picked.
        more_seeds: for each rival in `tied`, about how many more seeds would rule it out if its present distance from
            `best` is real. None means over 1,000, or that one seed cannot tell.
        means: each candidate's mean, best first. A failed run counts as chance.
        rows: for each candidate, the row of its scores that was best.
        failures: how many runs of that row failed.
        recommended: the baseline if it is tied, and otherwise the cheapest of `tied`.
        shortfall: with probability 0.95, `recommended` is at most this much worse than the true best.
        helps: whether more "seeds" or more "examples" would narrow the comparison more. None if that is unknown.
    """

    best: Hashable
    tied: list[Hashable]
    gain: Estimate | None
    more_seeds: dict[Hashable, int | None]
    means: dict[Hashable, float]
    rows: dict[Hashable, int]
    failures: dict[Hashable, int]
    recommended: Hashable
    shortfall: float
    helps: Literal["seeds", "examples"] | None


def scored_as_chance(tables: np.ndarray, chance: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The tables with each failed run at `chance`, or at the worst run's mean, and each table's count of failures.

    Lower is better. A failure never scores better than its table's worst run.
    """
    is_good = np.isfinite(tables).all(axis=2)
    means = np.where(is_good, np.where(is_good[..., None], tables, 0).mean(axis=2), -math.inf)
    penalties = np.maximum(means.max() if chance is None else chance, means.max(axis=1))
    return np.where(is_good[..., None], tables, penalties[:, None, None]), (~is_good).sum(axis=1)


class Contest:
    """Tables of scores, as (tables, seeds, examples), of which lower is better. `step` is as in `Luck.of`."""

    def __init__(self, tables: np.ndarray, chance: float | None = None, step: float = 0.0) -> None:
        self.tables, self.failures = scored_as_chance(tables, chance)
        self.step = step
        self.means = self.tables.mean(axis=(1, 2))
        self.seeds = tables.shape[1]
        self.order = np.lexsort((self.means, self.failures == self.seeds))
        # Another table is not worth having if it fails more often than the best, and its mean is worse too.
        self.eligible = self.order[self.failures[self.order] <= self.failures[self.order[0]]]
        self.risk = RISK / max(1, len(self.eligible) - 1)

    def best_of(self, owners: Sequence[Hashable]) -> dict[Hashable, int]:
        """Each owner's best table, where `owners` names one for each table. An eligible table comes first."""
        best: dict[Hashable, int] = {}
        for table in (*self.eligible, *self.order):
            best.setdefault(owners[table], int(table))
        return best

    @cached_property
    def _lent_variance(self) -> float:
        """The mean over the leaders' pairs of the variance between seeds. One wild table cannot swamp it."""
        runs, freedom = self.tables[self.eligible[:_LEADERS]].mean(axis=2), self.seeds - 1
        pairs = np.array([np.var(one - other, ddof=1) for one, other in itertools.combinations(runs, 2)])
        limit = np.median(pairs) * stats.chi2.isf(_OUTLYING, freedom) / stats.chi2.median(freedom)
        return float(np.minimum(pairs, limit or math.inf).mean())

    @cached_property
    def _rounding_variance(self) -> float:
        """That of a difference, if scores were rounded to the least distance between any two."""
        distances = np.diff(np.unique(self.tables.mean(axis=2)))
        return float(distances.min()) ** 2 / 6 if len(distances) else 0.0

    def differences(self, ones: np.ndarray | int, other: int) -> Luck:
        """Of these tables less the `other`."""
        luck = Luck.of(self.tables[ones] - self.tables[other], self.step)
        is_still = (luck.of_seeds == 0) & (luck.from_examples + luck.floor == 0)
        luck = replace(luck, of_seeds=np.where(is_still, self._rounding_variance, luck.of_seeds))
        lenders = len(self.eligible) - 2
        if self.seeds < 2 or lenders < 1:
            return luck
        borrowed = luck.borrowing(self._lent_variance, _BORROWED, min(_BORROWED, lenders * (self.seeds - 1)))
        # A table that fails varies far more than those that lend.
        is_alike = np.isin(ones, self.eligible) & (other in self.eligible)
        return borrowed if is_alike.all() else luck

    @cached_property
    def tied(self) -> np.ndarray:
        """Best first, down to the last table that no other clearly beats."""
        is_beaten = np.zeros(len(self.eligible), bool)
        for leader in self.eligible[:_LEADERS]:
            luck = self.differences(self.eligible, leader)
            is_beaten |= luck.mean > luck.reach(self.risk)
        return self.eligible[: np.flatnonzero(~is_beaten)[-1] + 1]

    def more_seeds(self, table: int) -> int | None:
        luck = self.differences(table, self.order[0])

        def is_enough(more: int) -> bool:
            return bool(luck.mean > luck.reach(self.risk, more))

        more = bisect.bisect_left(range(MOST_SEEDS + 1), True, lo=1, key=is_enough)
        return more if more <= MOST_SEEDS and self.seeds > 1 else None

    def shortfall(self, table: int) -> float:
        """The true best is among the tied, so this is the most by which any of those may be better."""
        luck = self.differences(self.tied[self.tied != table], table)
        return float((luck.reach(self.risk) - luck.mean).max(initial=0))

    @property
    def helps(self) -> Literal["seeds", "examples"] | None:
        rivals = self.order[1 : max(2, len(self.tied))]
        if self.tables.shape[2] < 2 or not len(rivals):
            return None
        luck = self.differences(rivals, self.order[0])
        return "examples" if self.seeds > 1 and np.median(luck.from_examples - luck.from_seeds) > 0 else "seeds"

    def gain(self, winner: int, baselines: np.ndarray, comparisons: int = 1) -> Estimate:
        """How far the winner's mean lies below the least of the baselines'."""
        gain = gain_of(self.differences(baselines, winner), comparisons)
        return gain.within(-1, 1) if self.step else gain


def _as_tables(
    scores: Mapping[Hashable, ArrayLike], axes: int, needed: str
) -> tuple[list[tuple[Hashable, int]], np.ndarray]:
    """Each candidate's settings in turn, and whose they are. One setting's scores have so many `axes`."""
    try:
        arrays = {name: np.asarray(values, float) for name, values in scores.items()}
        stacks = {name: array[None] if array.ndim == axes else array for name, array in arrays.items()}
        tables = np.concatenate(list(stacks.values()))
        if tables.ndim != axes + 1 or not all(stack.size for stack in stacks.values()):
            raise ValueError
    except (ValueError, TypeError):
        raise SkipjaxError(f"give each candidate {needed}") from None
    return [(name, row) for name, stack in stacks.items() for row in range(len(stack))], tables


def _choice(
    contest: Contest,
    owners: list[tuple[Hashable, int]],
    sign: int,
    baseline: Hashable | None,
    costs: Mapping[Hashable, float] | None,
) -> Choice:
    names = [name for name, _ in owners]
    if baseline is not None and baseline not in names:
        raise SkipjaxError(f"the baseline {baseline!r} has no scores; {suggest(str(baseline), map(str, {*names}))}")
    best_tables = contest.best_of(names)
    first = contest.order[0]
    best = names[first]
    needs: dict[Hashable, list[int | None]] = {}
    for table in contest.tied:
        if names[table] != best:
            needs.setdefault(names[table], []).append(contest.more_seeds(table))
    tied = [best, *needs]
    gain = None
    if baseline == best:
        gain = Estimate(contest.seeds, 0.0, 0.0, 0.0)
    elif baseline is not None:
        is_own = np.array([name == baseline for name in names])
        usable = np.flatnonzero(is_own & (contest.failures <= contest.failures[best_tables[baseline]]))
        gain = contest.gain(first, usable, len(usable) * int((~is_own).sum()))
    recommended = baseline if baseline in tied else min(tied, key=lambda name: (costs or {}).get(name, math.inf))
    ranked = {names[table]: table for table in contest.order if best_tables[names[table]] == table}
    return Choice(
        best=best,
        tied=tied,
        gain=gain,
        more_seeds={name: None if None in counts else max(filter(None, counts)) for name, counts in needs.items()},
        means={name: float(sign * contest.means[table]) for name, table in ranked.items()},
        rows={name: owners[table][1] for name, table in ranked.items()},
        failures={name: int(contest.failures[table]) for name, table in ranked.items()},
        recommended=recommended,
        shortfall=contest.shortfall(best_tables[recommended]),
        helps=contest.helps,
    )


def _contest(tables: np.ndarray, sign: int, chance: float | None, step: float) -> Contest:
    if not np.isfinite(tables).all(axis=2).any():
        raise SkipjaxError("no score is finite, so there is nothing to choose; give the scores of runs that trained")
    return Contest(sign * tables, None if chance is None else sign * chance, step)


def choose(
    scores: Mapping[Hashable, ArrayLike],
    *,
    baseline: Hashable | None = None,
    higher_is_better: bool = False,
    chance: float | None = None,
    costs: Mapping[Hashable, float] | None = None,
) -> Choice:
    """Pick the best candidate, and say which others cannot be told from it.

    Of c candidates, i is ruled out if some j beats it in a one-sided paired t test at the level 0.05 / (c - 1):
    mean(x_i - x_j) > t x sqrt(v / seeds) (Nelson et al. 2001). v is the variance of x_i - x_j, moved toward its mean
    over all pairs with the weight of 4 degrees of freedom. A candidate stays if a worse one does.

    This counts only the luck of the seeds. Use `choose_on_examples` if you have each example's score.

    Args:
        scores: each candidate's score for each seed, in one order of seeds. A table with a row for each setting, such
            as a learning rate, lets it be judged at its best one. A score that is not finite is a failed run.
        baseline: the candidate to report the gain over.
        higher_is_better: true for an accuracy, and false for a loss.
        chance: the score of guessing, which a failed run gets. By default, the worst score of any run. A candidate
            that fails more often than the best is never tied with it.
        costs: any number for each candidate, of which less is cheaper. It decides among ties.

    Returns:
        The best, those tied with it, its gain over the baseline, and a recommendation.

    Examples:
        >>> choose({"a": [1.0, 2.0, 3.0], "b": [1.2, 1.9, 3.1], "c": [2.0, 3.1, 3.9]}).tied
        ['a', 'b']
    """
    owners, tables = _as_tables(scores, 1, "one number for each seed, with the same seeds for all")
    sign = -1 if higher_is_better else 1
    return _choice(_contest(tables[..., None], sign, chance, 0.0), owners, sign, baseline, costs)


def choose_on_examples(
    scores: Mapping[Hashable, ArrayLike],
    *,
    baseline: Hashable | None = None,
    higher_is_better: bool = False,
    chance: float | None = None,
    costs: Mapping[Hashable, float] | None = None,
    groups: Labels | None = None,
    step: float | None = None,
) -> Choice:
    """As `choose`, but allowing also for the luck of the examples on which all candidates were scored.

    For two candidates' differences over k seeds and n examples, let v be the variance of the seeds' means, u that of
    the examples' means, and e the mean square that is left. Their mean has the variance v / k + max(0, u - e / k) / n.

    Args:
        scores: for each candidate an array of (seeds, examples), such as losses, or 1 for a mistake and 0 otherwise.
            It may have a first axis for settings. A run with a score that is not finite has failed.
        baseline: the candidate to report the gain over.
        higher_is_better: true for an accuracy, and false for a loss.
        chance: as in `choose`.
        costs: as in `choose`.
        groups: a label for each example. Those that share one, such as a patient's visits, count as one draw.
        step: if the scores are shares, how far one mistake moves a run's mean. Scores of 0 and 1 need none.

    Returns:
        As `choose`, with whether more seeds or more examples would help.

    Examples:
        >>> import numpy as np
        >>> draws = np.random.default_rng(0).random((2, 5, 1000))
        >>> choose_on_examples({"new": draws[0] < 0.1, "old": draws[1] < 0.2}, baseline="old").recommended
        'new'
    """
    owners, tables = _as_tables(scores, 2, "an array of (seeds, examples), with the same seeds and examples for all")
    if step is None:
        is_mistakes = np.isin(tables[np.isfinite(tables)], (0, 1)).all()
        step = 1 / tables.shape[2] if is_mistakes else 0.0
    if groups is not None:
        units = label_codes(groups, tables.shape[2])
        if not units.any():
            raise SkipjaxError("all the examples are in one group, so their luck cannot be told; give several groups")
        with np.errstate(invalid="ignore"):
            tables = np.apply_along_axis(by_unit, 2, tables, np.ones(len(units)), units)
    sign = -1 if higher_is_better else 1
    return _choice(_contest(tables, sign, chance, step), owners, sign, baseline, costs)
