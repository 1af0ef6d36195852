"""Searching a space that is too large to try in full: short trials, a surrogate model, then full trials.

It knows nothing of networks, so that it can be checked on tables of others' results.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy import stats

Candidate = TypeVar("Candidate", bound=Hashable)
ROUND = 16
_PARENTS = 8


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
    """Bayesian ridge regression of the scores' ranks, so that a few failures cannot swamp the rest."""

    def __init__(self, space: Space[Candidate], scores: dict[Candidate, float]) -> None:
        from sklearn.linear_model import BayesianRidge

        self._space = space
        self._tried = list(scores)
        self._ranks = stats.rankdata(list(scores.values())) / len(scores)
        self._model = BayesianRidge().fit(space.features(self._tried), self._ranks)

    def best_tried(self) -> list[Candidate]:
        """By the mean of the seen and the fitted rank, since one short trial is noisy."""
        fitted = self._model.predict(self._space.features(self._tried))
        return [self._tried[index] for index in np.argsort(self._ranks + fitted, kind="stable")]

    def propose(self, pool: list[Candidate], generator: np.random.Generator) -> list[Candidate]:
        """Thompson sampling: each is the best under its own draw of the model's coefficients."""
        draws = generator.multivariate_normal(self._model.coef_, self._model.sigma_, ROUND, method="cholesky")
        predicted = draws @ self._space.features(pool).T
        picked: list[int] = []
        for row in predicted[: len(pool)]:
            row[picked] = np.inf
            picked.append(int(row.argmin()))
        return [pool[index] for index in picked]


def two_stage_search(
    space: Space[Candidate],
    short: Callable[[list[Candidate]], Sequence[float]],
    full: Callable[[list[Candidate]], Sequence[float]],
    trials: int,
    finalists: int,
    seed: int = 0,
    first: Sequence[Candidate] = (),
) -> SearchOutcome[Candidate]:
    """Give `trials` candidates a short trial, in rounds of 16 that begin with `first`, and the best a full one.

    `short` and `full` score candidates, with infinity for a failure. A round depends only on `seed` and earlier scores,
    so a search with more trials repeats a smaller one's before it goes on.
    """
    scores: dict[Candidate, float] = {}
    while len(scores) < trials:
        generator = np.random.default_rng([seed, len(scores)])
        surrogate = _Surrogate(space, scores) if len(scores) >= max(ROUND, len(first)) else None
        drawn = space.draw(generator, surrogate.best_tried()[:_PARENTS] if surrogate else ())
        pool = [candidate for candidate in dict.fromkeys([*first, *drawn]) if candidate not in scores]
        if not pool:
            break
        batch = (surrogate.propose(pool, generator) if surrogate else pool[:ROUND])[: trials - len(scores)]
        scores.update(zip(batch, short(batch), strict=True))
    best = _Surrogate(space, scores).best_tried()[:finalists]
    return SearchOutcome(scores, dict(sorted(zip(best, full(best), strict=True), key=lambda entry: entry[1])))
