"""What one more skip of some kind does to a score, from a sample of graphs."""

import functools

import numpy as np
from scipy import stats

from skipjax.stats.estimate import Estimate

FEWEST_GRAPHS = 12
_FEWEST_EACH_WAY = 4
_SPARE_ROWS = 10


def _slopes(columns: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Least squares with an intercept: slopes, their errors and the degrees of freedom. None if columns coincide.

    An error is the larger of the classical one and HC3, since a few graphs that fail to train can spoil either. To that
    is added the luck of the examples: how a slope varies over them, beyond what the graphs' own noise explains.
    """
    by_example, scores = scores, scores.mean(axis=1)
    design = np.column_stack([np.ones(len(scores)), columns])
    if np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    solver = np.linalg.pinv(design)
    freedom = len(scores) - design.shape[1]
    residuals = scores - design @ (solver @ scores)
    leverage = np.einsum("ij,ji->i", design, solver)
    classical = np.square(solver).sum(axis=1) * (residuals @ residuals) / freedom
    robust = np.square(solver) @ np.square(residuals / np.maximum(1 - leverage, 1e-9))
    deviations = by_example - scores[:, None]
    slopes, examples = solver @ deviations, deviations.shape[1]
    noise = np.square(solver).sum(axis=1) * np.square(deviations - design @ slopes).sum() / freedom
    of_examples = np.maximum(0, np.square(slopes).sum(axis=1) - noise) / max(1, examples * (examples - 1))
    return (solver @ scores)[1:], np.sqrt(np.maximum(classical, robust) + of_examples)[1:], freedom


@functools.lru_cache(maxsize=16)
def _critical_t(intervals: int, freedom: int) -> float:
    """Student's t at which this many intervals hold all at once with probability 0.95."""
    return float(stats.t.isf(0.025 / intervals, freedom))


def marginal_effects(counts: np.ndarray, scores: np.ndarray) -> list[Estimate]:
    """The change in score for one more of each column of `counts`, which has a row for each graph.

    `scores` has one for each graph, or a row with one for each independent example.

    With ten more graphs than columns, each is held fixed for the others. With fewer, only the others' total is. The
    intervals hold all at once with probability 0.95. A column that hardly varies gets no estimate.
    """
    graphs = len(scores)
    scores = scores.reshape(graphs, -1)
    departures = np.array([graphs - np.bincount(column).max() for column in counts.T])
    varying, tested = np.flatnonzero(departures), np.flatnonzero(departures >= _FEWEST_EACH_WAY)
    joint = _slopes(counts[:, varying], scores) if graphs >= len(varying) + _SPARE_ROWS else None
    found = [Estimate(graphs, note="too few graphs differ in it")] * counts.shape[1]
    totals = counts.sum(axis=1)
    for column in tested:
        own = counts[:, column]
        at = int(np.searchsorted(varying, column)) if joint else 0
        rest = [totals - own] if np.ptp(totals - own) else []
        if fit := joint or _slopes(np.column_stack([own, *rest]), scores):
            slopes, errors, freedom = fit
            slope = slopes[at]
            reach = errors[at] * _critical_t(len(tested), freedom)
            found[column] = Estimate(graphs, float(slope), float(slope - reach), float(slope + reach))
        else:
            found[column] = Estimate(graphs, note="it always comes with other skips")
    return found
