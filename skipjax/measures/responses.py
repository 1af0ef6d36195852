"""How much worse a network does near its training examples than on them.

A new example is like a training example that has been changed a little, so this estimates the gap from training data.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax.measures import passes
from skipjax.measures.function import Batch, Function, batches_of, training
from skipjax.measures.network import Network
from skipjax.objectives import divergence, mistakes

DRAWS = 4
_SMALLEST_CLASS = 3


class Scores(NamedTuple):
    """`error` is NaN for a task that has none."""

    loss: float
    error: float


@jax.jit
def _score_sums(function: Function, x: Any, y: jax.Array) -> jax.Array:
    outputs, objective = function(x), function.objective
    losses = objective.losses(outputs, y)
    errors = mistakes(outputs, y) if objective.has_logits else losses * math.nan
    return passes.sums([losses, errors], objective.counted(y))


def scores(network: Network, source: passes.Source, step: passes.Step = _score_sums) -> Scores:
    """The means of a step's two scores. NaN if there are none, or if the network's outputs are."""
    if not passes.by_batch(network, step, source):
        return Scores(math.nan, math.nan)
    loss, error = passes.means(network, step, source).tolist()
    return Scores(loss, math.nan if math.isnan(loss) else error)


def _response(network: Network, changed: passes.Source, unchanged: passes.Source) -> Scores:
    return Scores(*np.subtract(scores(network, changed), scores(network, unchanged)).tolist())


def _shifted(network: Network) -> Iterator[Batch]:
    for x, y in network.once(batches_of):
        for axis, step in itertools.product((2, 3) if network.channels_first else (1, 2), (-1, 1)):
            yield np.take(np.asarray(x), np.arange(x.shape[axis]) + step, axis, mode="clip"), y


def shift(network: Network) -> Scores:
    """Each image is moved by one pixel up, down, left and right, and its edge repeated."""
    return _response(network, _shifted, training)


class _Pool(NamedTuple):
    """The examples of every class that has three or more, and the size of a batch."""

    x: np.ndarray
    y: np.ndarray
    size: int

    @property
    def slices(self) -> list[slice]:
        return [slice(start, start + self.size) for start in range(0, len(self.y), self.size)]


def _pool(network: Network) -> _Pool:
    batches = network.once(batches_of)
    x, y = (np.concatenate(part) for part in zip(*batches, strict=True))
    kept = np.bincount(y)[y] >= _SMALLEST_CLASS
    return _Pool(x[kept], y[kept], len(batches[0][1]))


def partners(labels: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In each draw, the rows of two other examples of each example's class: its next two in a random ring of them."""
    generator = np.random.default_rng(seed)
    for _ in range(DRAWS):
        following = np.empty(len(labels), int)
        for label in np.unique(labels):
            ring = generator.permutation(np.flatnonzero(labels == label))
            following[ring] = np.roll(ring, -1)
        yield following, following[following]


def _pooled(network: Network) -> Iterator[Batch]:
    pool = network.once(_pool)
    return ((pool.x[rows], pool.y[rows]) for rows in pool.slices)


def _blended(network: Network, own: float, first: float, second: float) -> Iterator[Batch]:
    pool = network.once(_pool)
    for a, b in partners(pool.y, network.data_seed):
        for rows in pool.slices:
            yield own * pool.x[rows] + first * pool.x[a[rows]] + second * pool.x[b[rows]], pool.y[rows]


def mixed(network: Network) -> Iterator[Batch]:
    return _blended(network, 0.5, 0.5, 0)


def _noisy(network: Network) -> Iterator[Batch]:
    return _blended(network, 1, 0.5, -0.5)


def mixup(network: Network) -> Scores:
    """x becomes (x + a) / 2, for another example a of its class."""
    return _response(network, mixed, _pooled)


def noise(network: Network) -> Scores:
    """x becomes x + (a - b) / 2, for two other examples a and b of its class."""
    return _response(network, _noisy, _pooled)


def _remixed(network: Network) -> Iterator[Batch]:
    """Pairs of inputs: the examples, and their remixes."""
    pool = network.once(_pool)
    labels, own = np.unique(pool.y, return_inverse=True)
    centres = np.array([pool.x[pool.y == label].mean(0) for label in labels])
    for sign, (a, _) in zip(itertools.cycle((1, -1)), partners(pool.y, network.data_seed)):
        for rows in pool.slices:
            x, centre = pool.x[rows], centres[own[rows]]
            yield (x, centre + (x - centre + sign * (pool.x[a[rows]] - centre)) * 0.5**0.5), pool.y[rows]


@jax.jit
def _remix_sums(function: Function, pair: tuple[jax.Array, jax.Array], y: jax.Array) -> jax.Array:
    before, after = map(function, pair)
    for_loss = divergence(before, after) / 2 - function.objective.losses(before, y)
    return passes.sums([for_loss, mistakes(after, y) / 2 - mistakes(before, y)], None)


def remix(network: Network) -> Scores:
    """For the loss gap, KL(p(x) || p(x')) / 2 - loss(x). For the error gap, error(x') / 2 - error(x).

    The remix of x is x' = c + ((x - c) +- (a - c)) / sqrt(2), where c is the mean of its class and a another example of
    that class. So remixes have the class's mean and covariance, as new examples do. The factor 1/2 is empirical.
    """
    return scores(network, _remixed, _remix_sums)
