"""The classes that any function predicts, whether or not it is written in JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers.values import load

Predict = Callable[[Any], Any]
_COMPARED = 32
# Half precision moves scores by about a hundredth between batch sizes, and may flip a close call.
_SCORE_TOLERANCE, _MOST_FLIPS = 0.05, 1


class Predictions(NamedTuple):
    """`undefined` marks inputs with a NaN. `width` is the number of scores for each, or None if classes were given."""

    classes: np.ndarray
    undefined: np.ndarray
    width: int | None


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


def predicted_classes(predict: Predict, inputs: Any, batch_size: int) -> Predictions:
    if isinstance(inputs, dict | tuple) or not len(inputs) or batch_size < 1:
        raise SkipjaxError("give the inputs as one array, list or table that is not empty, and a positive batch_size")
    classes, undefined = [], []
    for start in range(0, len(inputs), batch_size):
        batch = inputs[start : start + batch_size]
        outputs = _outputs(predict, batch)
        if not start:
            _refuse_mixing(predict, batch, outputs)
        classes.append(outputs.argmax(axis=1) if outputs.ndim == 2 else outputs)
        undefined.append((outputs != outputs).reshape(len(outputs), -1).any(axis=1))
    width = outputs.shape[1] if outputs.ndim == 2 else None
    return Predictions(np.concatenate(classes), np.concatenate(undefined), width)


def mistaken(predict: Predict, examples: tuple[Any, Any], batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each example's prediction is wrong or NaN, and the labels as an array."""
    inputs, labels = examples[0], _as_array(examples[1])
    if labels.shape != (len(inputs),) or _is_fractional(labels) or (labels != labels).any():
        raise SkipjaxError(
            f"{len(inputs):,} inputs and {labels.dtype} labels {labels.shape} do not pair; give one class each"
        )
    found = predicted_classes(predict, inputs, batch_size)
    if (found.classes.dtype.kind in "biuf") != (labels.dtype.kind in "biuf"):
        raise SkipjaxError("of the labels and the predictions, only one kind is numbers; name the classes alike")
    if found.width and not 0 <= labels.min() <= labels.max() < found.width:
        raise SkipjaxError(
            f"labels run from {labels.min()} to {labels.max()}; give class indices from 0 to {found.width - 1}"
        )
    return (found.classes != labels) | found.undefined, labels
