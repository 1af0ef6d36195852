"""How much worse a network does near its training examples than on them.

A new example is like a training example that has been changed a little, so this estimates the gap from training data.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax.measures import passes
from skipjax.measures.declaration import measure
from skipjax.measures.function import Batch, Function
from skipjax.measures.needs import Need
from skipjax.measures.network import Network, training_batches
from skipjax.objectives import divergence, mistakes

DRAWS = 4
_SMALLEST_CLASS = 3


class LossAndError(NamedTuple):
    """`error` is NaN for a task that has none."""

    loss: float
    error: float


@jax.jit
def _score_sums(function: Function, x: Any, y: jax.Array) -> jax.Array:
    objective = function.objective
    outputs = function(x)
    losses = objective.losses(outputs, y)
    errors = mistakes(outputs, y) if objective.has_logits else losses * math.nan
    return passes.sums([losses, errors], objective.counted(y))


def mean_scores(network: Network, source: passes.BatchSource, step: passes.Step = _score_sums) -> LossAndError:
    """The means of a step's two scores. NaN if there are no batches, or if the network's outputs are."""
    if not passes.by_batch(network, step, source):
        return LossAndError(math.nan, math.nan)
    loss, error = passes.means(network, step, source).tolist()
    return LossAndError(loss, math.nan if math.isnan(loss) else error)


def _response(network: Network, changed: passes.BatchSource, unchanged: passes.BatchSource) -> LossAndError:
    """The scores on the changed examples, less those on the unchanged ones."""
    return LossAndError(*np.subtract(mean_scores(network, changed), mean_scores(network, unchanged)).tolist())


def _shifted(network: Network) -> Iterator[Batch]:
    """Each image moved by one pixel up, down, left and right, with its edge repeated."""
    axes = (2, 3) if network.model.channels_first else (1, 2)
    for x, y in training_batches(network):
        for axis, step in itertools.product(axes, (-1, 1)):
            yield np.take(np.asarray(x), np.arange(x.shape[axis]) + step, axis, mode="clip"), y


class _Blendable(NamedTuple):
    """The examples of every class that has three or more, and the size of a batch."""

    x: np.ndarray
    y: np.ndarray
    batch_size: int

    @property
    def slices(self) -> list[slice]:
        return [slice(start, start + self.batch_size) for start in range(0, len(self.y), self.batch_size)]


def _blendable(network: Network) -> _Blendable:
    batches = training_batches(network)
    x, y = (np.concatenate(part) for part in zip(*batches, strict=True))
    kept = np.bincount(y)[y] >= _SMALLEST_CLASS
    return _Blendable(x[kept], y[kept], len(batches[0][1]))


def partners(labels: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In each draw, the rows of two other examples of each example's class: its next two in a random ring of them."""
    generator = np.random.default_rng(seed)
    for _ in range(DRAWS):
        following = np.empty(len(labels), int)
        for label in np.unique(labels):
            ring = generator.permutation(np.flatnonzero(labels == label))
            following[ring] = np.roll(ring, -1)
        yield following, following[following]


def _unblended(network: Network) -> Iterator[Batch]:
    pool = network.once_for_cohort(_blendable)
    return ((pool.x[rows], pool.y[rows]) for rows in pool.slices)


def _blended(network: Network, own: float, first: float, second: float) -> Iterator[Batch]:
    """own x + first a + second b, for each example x and its partners a and b."""
    pool = network.once_for_cohort(_blendable)
    for a, b in partners(pool.y, network.data.seed):
        for rows in pool.slices:
            yield own * pool.x[rows] + first * pool.x[a[rows]] + second * pool.x[b[rows]], pool.y[rows]


def midpoints(network: Network) -> Iterator[Batch]:
    """(x + a) / 2, for another example a of x's class."""
    return _blended(network, own=0.5, first=0.5, second=0)


def _noisy(network: Network) -> Iterator[Batch]:
    """x + (a - b) / 2, for two other examples a and b of x's class."""
    return _blended(network, own=1, first=0.5, second=-0.5)


def _remixed(network: Network) -> Iterator[Batch]:
    """Pairs of inputs: the examples x, and their remixes x' = c + ((x - c) +- (a - c)) / sqrt(2).

    c is the mean of x's class and a another example of it. So remixes have the class's mean and covariance, as new
    examples do.
    """
    pool = network.once_for_cohort(_blendable)
    labels, class_of = np.unique(pool.y, return_inverse=True)
    centres = np.array([pool.x[pool.y == label].mean(0) for label in labels])
    for sign, (a, _) in zip(itertools.cycle((1, -1)), partners(pool.y, network.data.seed)):
        for rows in pool.slices:
            x, centre = pool.x[rows], centres[class_of[rows]]
            yield (x, centre + (x - centre + sign * (pool.x[a[rows]] - centre)) * 0.5**0.5), pool.y[rows]


@jax.jit
def _remix_sums(function: Function, pair: tuple[jax.Array, jax.Array], y: jax.Array) -> jax.Array:
    """The sums for `remix_loss` and `remix_error`. Their factor of 1/2 is empirical."""
    before, after = map(function, pair)
    for_loss = divergence(before, after) / 2 - function.objective.losses(before, y)
    return passes.sums([for_loss, mistakes(after, y) / 2 - mistakes(before, y)], None)


_of_shifts = functools.partial(measure, undefined_because="the outputs are not finite")
_of_blends = functools.partial(
    measure, undefined_because="no class has the three examples that blending takes, or the outputs are not finite"
)
_BLENDING: tuple[Need, ...] = ("batches", "classes", "numbers")


@_of_shifts("rise in loss when images move by a pixel", "batches", "images")
def shift_response(network: Network) -> float:
    return _response(network, _shifted, training_batches).loss


@_of_shifts("rise in error when images move by a pixel", "batches", "images", "logits")
def shift_error_response(network: Network) -> float:
    return _response(network, _shifted, training_batches).error


@_of_blends("rise in loss midway between examples of a class", *_BLENDING)
def mixup_response(network: Network) -> float:
    return _response(network, midpoints, _unblended).loss


@_of_blends("rise in error midway between examples of a class", *_BLENDING, "logits")
def mixup_error_response(network: Network) -> float:
    return _response(network, midpoints, _unblended).error


@_of_blends("rise in loss under noise that is shaped like the class", *_BLENDING)
def noise_response(network: Network) -> float:
    return _response(network, _noisy, _unblended).loss


@_of_blends("rise in error under noise that is shaped like the class", *_BLENDING, "logits")
def noise_error_response(network: Network) -> float:
    return _response(network, _noisy, _unblended).error


@_of_blends("how much predictions change on blends of two training examples of one class", *_BLENDING)
def remix_loss(network: Network) -> float:
    """KL(p(x) || p(x')) / 2 - loss(x), for the remix x' of x."""
    return mean_scores(network, _remixed, _remix_sums).loss


@_of_blends("how much the error rises on blends of two training examples of one class", *_BLENDING)
def remix_error(network: Network) -> float:
    """error(x') / 2 - error(x), for the remix x' of x."""
    return mean_scores(network, _remixed, _remix_sums).error
