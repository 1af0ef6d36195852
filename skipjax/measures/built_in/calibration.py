"""How much of the loss gap is overconfidence, which one number can mend: a temperature T that divides the logits.

This uses held-out labels, so it explains a gap and predicts none.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

from skipjax.measures import passes
from skipjax.measures.data import checked_batches
from skipjax.measures.declaration import measure
from skipjax.measures.function import Batch, Function
from skipjax.measures.needs import Need
from skipjax.measures.network import Network

COLDEST, HOTTEST = 1 / 16, 64
# The loss is smooth in log T, so one pass at these nodes gives it at every T, however large the data.
_RANGE = np.log([COLDEST, HOTTEST])
_NODES = _RANGE.mean() + np.ptp(_RANGE) / 2 * chebyshev.chebpts2(33)
_CANDIDATES = np.linspace(_RANGE[0], _RANGE[1], 2**13)


class _TemperatureFit(NamedTuple):
    temperature: float
    gap: float


@jax.jit
def _loss_sums(function: Function, x: Any, y: jax.Array) -> jax.Array:
    """For the even rows and for the odd ones: the total loss at each node, and the number of positions."""
    objective = function.objective
    logits = function(x)
    mask = objective.counted(y)
    counted = jnp.ones(y.shape, bool) if mask is None else mask
    losses = jax.lax.map(lambda log_t: objective.losses(logits * jnp.exp(-log_t), y), _NODES.astype(logits.dtype))
    by_row = jnp.concatenate([losses, counted[None]]).reshape(len(_NODES) + 1, len(y), -1).sum(-1)
    return jnp.stack([by_row[:, 0::2].sum(1), by_row[:, 1::2].sum(1)])


def _train(network: Network) -> Iterator[Batch]:
    assert network.data.labelled is not None
    return checked_batches(network.model, network.data.labelled.train)


def _test(network: Network) -> Iterator[Batch]:
    assert network.data.labelled is not None
    return checked_batches(network.model, network.data.labelled.test)


def _validation(network: Network) -> Iterator[Batch]:
    assert network.data.labelled is not None and network.data.labelled.validation is not None
    return checked_batches(network.model, network.data.labelled.validation)


def _loss_curve(totals: np.ndarray) -> Chebyshev:
    """The mean loss as a function of log T."""
    return Chebyshev.fit(_NODES, totals[:-1] / totals[-1], len(_NODES) - 1)


def _best_log_temperature(totals: np.ndarray) -> float:
    return float(_CANDIDATES[np.argmin(_loss_curve(totals)(_CANDIDATES))])


def _fit_temperature(network: Network) -> _TemperatureFit:
    """The T that minimises the validation loss, and the test loss less the training loss at that T.

    Without validation examples, each half of the test examples is scored at the T of the other half.
    """
    assert network.data.labelled is not None
    halves = functools.partial(passes.total, network, _loss_sums)
    train = halves(_train).sum(0)
    test = halves(_test)
    if network.data.labelled.validation is None:
        fitted_on, scored_on = test[::-1], test
    else:
        fitted_on, scored_on = halves(_validation).sum(0, keepdims=True), test.sum(0, keepdims=True)
    every = np.vstack([train, fitted_on, scored_on])
    if not np.isfinite(every).all() or not every[:, -1].all():
        return _TemperatureFit(math.nan, math.nan)
    fitted = [_best_log_temperature(totals) for totals in fitted_on]
    gaps = [
        _loss_curve(totals)(log_t) - _loss_curve(train)(log_t) for totals, log_t in zip(scored_on, fitted, strict=True)
    ]
    return _TemperatureFit(math.exp(np.mean(fitted)), float(np.average(gaps, weights=scored_on[:, -1])))


_NEEDS: tuple[Need, ...] = ("batches", "cross-entropy", "held out")


@measure("the number by which to divide the logits for the lowest loss on new examples", *_NEEDS)
def temperature(network: Network) -> float:
    return network.once(_fit_temperature).temperature


@measure("the loss gap that is left once the logits are scaled for the lowest loss on new examples", *_NEEDS)
def calibrated_gap(network: Network) -> float:
    return network.once(_fit_temperature).gap
