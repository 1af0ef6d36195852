"""The classes that any function predicts, whether or not it is written in JAX."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from skipjax.bounds.counting import as_numbers, fingerprints_of
from skipjax.bounds.shift import statistics
from skipjax.data import MOST_COARSE_FEATURES
from skipjax.errors import SkipjaxError
from skipjax.layers import load

Predict = Callable[[Any], Any]
_COMPARED = 32
# Half precision moves scores by about a hundredth between batch sizes, and may flip a close call.
_SCORE_TOLERANCE, _MOST_FLIPS = 0.05, 1


class Predictions(NamedTuple):
    """What a classifier made of some inputs, and all that a bound needs to know of those.

    Attributes:
        classes: its class for each input.
        undefined: true where it gave a NaN.
        width: its number of scores for an input, or None if it gave classes.
        prints: each input's fingerprint.
        numbers: the inputs, if each is a few numbers.
        statistics: as in `shift.statistics`, if they are numbers of one `shape`.
    """

    classes: np.ndarray
    undefined: np.ndarray
    width: int | None
    prints: np.ndarray
    numbers: np.ndarray | None
    statistics: np.ndarray | None
    shape: tuple[int, ...] | None


class LabelledPredictions(NamedTuple):
    """A classifier's predictions, with the labels and any groups of its examples."""

    predictions: Predictions
    labels: np.ndarray
    groups: np.ndarray | None

    @property
    def wrong(self) -> np.ndarray:
        return (self.predictions.classes != self.labels) | self.predictions.undefined


def _as_array(value: Any) -> np.ndarray:
    array = np.asarray(load(value) if hasattr(value, "detach") else value)
    array = array.astype(np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array
    return array[:, 0] if array.shape[1:] == (1,) else array


def _is_fractional(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.nan_to_num(values) % 1).any())


def _outputs(predict: Predict, inputs: Any) -> np.ndarray:
    outputs = _as_array(predict(inputs))
    are_scores = outputs.ndim == 2 and outputs.dtype.kind in "biuf"
    if outputs.shape[:1] != (len(inputs),) or not (are_scores or outputs.ndim == 1):
        raise SkipjaxError(
            f"the classifier returned shape {outputs.shape} for {len(inputs):,} inputs; "
            "return a class for each, or a row of scores for each"
        )
    if not are_scores and _is_fractional(outputs):
        raise SkipjaxError("the classifier returned one fraction for each input; return its class, such as p > 0.5")
    return outputs


def _refuse_mixing(predict: Predict, inputs: Any, together: np.ndarray) -> None:
    rows = np.unique(np.linspace(0, len(together) - 1, _COMPARED).astype(int)).tolist()
    alone, together = np.concatenate([_outputs(predict, inputs[row : row + 1]) for row in rows]), together[rows]
    if together.ndim == 2:
        room = _SCORE_TOLERANCE * np.abs(together.astype(float)).max(initial=0, where=np.isfinite(together))
        differing = ~np.isclose(alone, together, rtol=0, atol=room, equal_nan=True).all(axis=1)
    else:
        differing = (alone != together) & (together == together)
    if differing.sum() > _MOST_FLIPS:
        raise SkipjaxError(
            "the classifier answers differently for an input alone and in a batch, so it is no fixed function; "
            "put it in evaluation mode, with dropout off and batch statistics frozen"
        )


def slices(inputs: Any, batch_size: int) -> Iterator[Any]:
    if isinstance(inputs, dict | tuple) or not len(inputs) or batch_size < 1:
        raise SkipjaxError("give the inputs as one array, list or table that is not empty, and a positive batch_size")
    return (inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size))


def _of_one_batch(predict: Predict, inputs: Any, checks_mixing: bool) -> Predictions:
    # Taken first, since a classifier may change its inputs in place.
    numbers = as_numbers(load(inputs) if hasattr(inputs, "detach") else inputs)
    prints, found = fingerprints_of(inputs, numbers), None if numbers is None else statistics(numbers)
    few = numbers.copy() if numbers is not None and numbers[0].size <= MOST_COARSE_FEATURES else None
    outputs = _outputs(predict, inputs)
    if checks_mixing:
        _refuse_mixing(predict, inputs, outputs)
    return Predictions(
        classes=outputs.argmax(axis=1) if outputs.ndim == 2 else outputs,
        undefined=(outputs != outputs).reshape(len(outputs), -1).any(axis=1),
        width=outputs.shape[1] if outputs.ndim == 2 else None,
        prints=prints,
        numbers=few,
        statistics=found,
        shape=None if numbers is None else numbers.shape[1:],
    )


def predicted_classes(predict: Predict, batches: Iterable[Any]) -> Predictions:
    """Only one batch of inputs is held at a time."""
    parts = [_of_one_batch(predict, inputs, checks_mixing=number == 0) for number, inputs in enumerate(batches)]
    if not parts:
        raise SkipjaxError("there are no examples; give some, or an iterator that has not been used up")
    shapes = {part.shape for part in parts}

    def joined(arrays: list[Any]) -> np.ndarray | None:
        return None if len(shapes) > 1 or arrays[0] is None else np.concatenate(arrays)

    return Predictions(
        classes=np.concatenate([part.classes for part in parts]),
        undefined=np.concatenate([part.undefined for part in parts]),
        width=parts[0].width,
        prints=np.concatenate([part.prints for part in parts]),
        numbers=joined([part.numbers for part in parts]),
        statistics=joined([part.statistics for part in parts]),
        shape=parts[0].shape if len(shapes) == 1 else None,
    )


def _is_batch(value: Any) -> bool:
    is_sequence = isinstance(value, tuple | list) and len(value) in (2, 3)
    return is_sequence and all(hasattr(part, "__len__") and not isinstance(part, str) for part in value)


def _checked_labels(inputs: Any, given: Any) -> np.ndarray:
    labels = _as_array(given)
    if labels.shape != (len(inputs),) or _is_fractional(labels) or (labels != labels).any():
        raise SkipjaxError(
            f"{len(inputs):,} inputs and {labels.dtype} labels {labels.shape} do not pair; give one class each"
        )
    return labels


def labelled(predict: Predict, examples: Any, groups: Any, batch_size: int) -> LabelledPredictions:
    """`examples` is a pair of inputs and labels, or batches of such pairs, perhaps with groups as a third part."""
    is_pair = isinstance(examples, tuple | list) and len(examples) == 2 and not all(map(_is_batch, examples))
    if groups is not None and not is_pair:
        raise SkipjaxError("batches may come in any order; give each as (inputs, labels, groups), and leave groups out")
    labels, own_groups = [], [] if groups is None else [np.asarray(groups)]

    def batches() -> Iterator[Any]:
        for batch in [examples] if is_pair else examples:
            if not is_pair and not _is_batch(batch):
                raise SkipjaxError(f"a batch is a {type(batch).__name__}; give each as a pair (inputs, labels)")
            parts = slices(batch[0], batch_size) if len(batch[0]) or is_pair else ()
            labels.append(_checked_labels(batch[0], batch[1]))
            own_groups.extend(map(_as_array, batch[2:]))
            yield from parts

    found = predicted_classes(predict, batches())
    y = np.concatenate(labels)
    if (found.classes.dtype.kind in "biuf") != (y.dtype.kind in "biuf"):
        raise SkipjaxError("of the labels and the predictions, only one kind is numbers; name the classes alike")
    if found.width and not 0 <= y.min() <= y.max() < found.width:
        raise SkipjaxError(f"labels run from {y.min()} to {y.max()}; give class indices from 0 to {found.width - 1}")
    return LabelledPredictions(found, y, np.concatenate(own_groups) if own_groups else None)
