"""The examples on which measures run a network, and the checks that they pass first."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers import load
from skipjax.measures.calling import on_device
from skipjax.measures.function import Batch, Model
from skipjax.objectives import PADDING, Language, Objective, Regression


class LabelledSplits(NamedTuple):
    """The batches of each split. Only a measure that needs "held out" may read these."""

    train: Iterable[Batch]
    test: Iterable[Batch]
    validation: Iterable[Batch] | None


@dataclass(frozen=True, eq=False)
class MeasureData:
    """The examples as they were given.

    Attributes:
        training: batches of inputs and targets.
        unlabelled: batches of new inputs, each with a mask of the positions that count, or None if all do.
        labelled: the splits on which a temperature is fitted and scored.
        seed: draws the partners with which examples are blended.
    """

    training: Iterable[Batch] | None = None
    unlabelled: Sequence[Batch] | None = None
    labelled: LabelledSplits | None = None
    seed: int = 0


def _checked_labels(y: np.ndarray, shape: tuple[int, ...], may_pad: bool) -> jax.Array:
    """Under jit, a label out of range would give a wrong value and no error."""
    are_whole_numbers = y.shape == shape[:-1] and y.dtype.kind in "iu" and y.size > 0
    if not are_whole_numbers or (y.min() < 0 and not may_pad) or y.max() >= shape[-1]:
        raise SkipjaxError(
            f"labels of shape {y.shape} and type {y.dtype} do not fit logits of shape {shape}; "
            f"give one whole number from 0 to {shape[-1] - 1} for each example"
        )
    return jnp.maximum(jnp.asarray(y, jnp.int32), PADDING)


def checked_targets(y: np.ndarray, shape: tuple[int, ...], objective: Objective) -> jax.Array:
    """The targets as the objective takes them, if they fit outputs of this shape."""
    if objective.has_logits:
        return _checked_labels(y, shape, may_pad=isinstance(objective, Language))
    if isinstance(objective, Regression):
        if y.shape[:1] != shape[:1] or y.size != math.prod(shape):
            raise SkipjaxError(f"targets of shape {y.shape} do not fit outputs of shape {shape}; give one for each")
        # A row of targets would broadcast against a column of outputs.
        return jnp.asarray(y.reshape(shape), float)
    return jnp.asarray(y)


def as_pairs(batches: Iterable[Any]) -> Iterator[tuple[Any, np.ndarray]]:
    """Each batch's inputs, on the device, and its targets."""
    is_empty = True
    for batch in batches:
        is_empty = False
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise SkipjaxError("a batch is not a pair (inputs, labels); pass a list of pairs, such as [(x, y)]")
        yield on_device(batch[0]), np.asarray(load(batch[1]))
    if is_empty:
        raise SkipjaxError("there are no batches; pass a list of (inputs, labels)")


def checked_batches(model: Model, batches: Iterable[Any]) -> Iterator[Batch]:
    """The batches on the device, with their targets checked against the model's outputs."""
    return ((x, checked_targets(y, model.output_shape(x), model.objective)) for x, y in as_pairs(batches))


def counted_positions(objective: Objective, batches: list[Batch]) -> np.ndarray:
    """Whether each position of the batches counts, as one flat array. Padding does not."""
    masks = []
    for _, y in batches:
        mask = objective.counted(np.asarray(y))
        masks.append(np.ravel(np.ones(objective.positions(y), bool) if mask is None else mask))
    return np.concatenate(masks)
