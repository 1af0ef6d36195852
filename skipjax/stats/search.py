"""Searching a space that is too large to try in full: short trials, a surrogate model, then full trials.

It knows nothing of networks, so that it can be checked on tables of others' results.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy import linalg, stats
from scipy.spatial import distance

Candidate = TypeVar("Candidate", bound=Hashable)
ROUND = 16
_PARENTS = 8
# The share of the ranks' variance that is taken for noise, and how many deviations of hope a candidate gets.
_NOISE, _OPTIMISM = 0.1, 2.0


class Space(Protocol[Candidate]):
    def draw(self, generator: np.random.Generator, parents: Sequence[Candidate]) -> list[Candidate]:
        """Many candidates in random order. Some may resemble `parents`, the best so far."""

    def features(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """A row of numbers for each."""


@dataclass(frozen=True)
class SearchOutcome(Generic[Candidate]):
    """The scores of the short trials in their order, and of the full ones best first. Lower is better."""

    short: dict[Candidate, float]
    full: dict[Candidate, float]


class _Surrogate(Generic[Candidate]):
    """A Gaussian process of the scores' normal ranks, so that a few failures cannot swamp the rest.

    Its kernel is exp(-d / D), where d sums two candidates' absolute differences, and D is its mean in the first round.
    """

    def __init__(self, space: Space[Candidate], scores: dict[Candidate, float]) -> None:
        self._space, self._tried = space, list(scores)
        self._features = space.features(self._tried)
        first = distance.pdist(self._features[:ROUND], "cityblock")
        self._scale = first.mean() if first.any() else 1.0
        ranks = stats.norm.ppf((stats.rankdata(list(scores.values())) - 0.5) / len(scores))
        self._among_tried = self._kernel(self._features, self._features)
        self._factor = linalg.cho_factor(self._among_tried + _NOISE * np.eye(len(scores)))
        self._weights = linalg.cho_solve(self._factor, ranks)

    def _kernel(self, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.exp(-distance.cdist(ones, others, "cityblock") / self._scale)

    def best_tried(self) -> list[Candidate]:
        """By the fitted rank, since one short trial is noisy."""
        return [self._tried[index] for index in np.argsort(self._among_tried @ self._weights, kind="stable")]

    def propose(self, pool: list[Candidate]) -> list[Candidate]:
        """Each has the lowest mean - 2 x deviation, where the deviation allows for those before it (Desautels 2014)."""
        features = self._space.features(pool)
        across = self._kernel(self._features, features)
        mean, explained = self._weights @ across, linalg.cho_solve(self._factor, across)
        variance = 1 - (across * explained).sum(axis=0)
        picked: list[int] = []
        learnt = np.zeros((0, len(pool)))
        for _ in range(min(ROUND, len(pool))):
            hopes = mean - _OPTIMISM * np.sqrt(variance.clip(0))
            hopes[picked] = np.inf
            picked.append(pick := int(hopes.argmin()))
            covariance = self._kernel(features[[pick]], features)[0] - across[:, pick] @ explained
            row = (covariance - learnt[:, pick] @ learnt) / np.sqrt(variance[pick] + _NOISE)
            learnt, variance = np.vstack([learnt, row]), variance - row**2
        return [pool[index] for index in picked]


def two_stage_search(
    space: Space[Candidate],
    short: Callable[[list[Candidate]], Sequence[float]],
    full: Callable[[list[Candidate]], Sequence[float]],
    trials: int,
    finalists: int,
    seed: int = 0,
    first: Sequence[Candidate] = (),
    favourites: Sequence[Candidate] = (),
) -> SearchOutcome[Candidate]:
    """Give `trials` candidates a short trial, in rounds of 16 that begin with `first`, and the best a full one.

    `short` and `full` score candidates, with infinity for a failure. A round depends only on `seed` and earlier scores,
    so a search with more trials repeats a smaller one's before it goes on. `favourites` count as the best.
    """
    scores: dict[Candidate, float] = {}
    while len(scores) < trials:
        generator = np.random.default_rng([seed, len(scores)])
        surrogate = _Surrogate(space, scores) if len(scores) >= ROUND else None
        drawn = space.draw(generator, surrogate.best_tried()[:_PARENTS] if surrogate else ())
        pool = [candidate for candidate in dict.fromkeys(drawn) if candidate not in scores]
        waiting = [candidate for candidate in first if candidate not in scores]
        proposed = surrogate.propose(pool) if surrogate and pool else pool
        if not (batch := list(dict.fromkeys([*waiting, *proposed]))[: min(ROUND, trials - len(scores))]):
            break
        scores.update(zip(batch, short(batch), strict=True))
    best = list(dict.fromkeys([*favourites, *_Surrogate(space, scores).best_tried()]))[:finalists]
    return SearchOutcome(scores, dict(sorted(zip(best, full(best), strict=True), key=lambda entry: entry[1])))
