"""How much each class counts in the training loss."""

from collections.abc import Mapping

import numpy as np

from skipjax.data import Dataset
from skipjax.errors import SkipjaxError, suggest


def class_weights(data: Dataset, given: str | Mapping[str, float]) -> np.ndarray:
    """A weight for each class, scaled so that its mean over the training examples is 1.

    "balanced" is 1 / the class's count. Otherwise `given` has weights by class name, and a class that it lacks has 1.
    """
    if data.task != "classification":
        raise SkipjaxError(f"class_weights needs classes, and the task is {data.task}; remove it")
    counts = np.bincount(data.train.y, minlength=data.classes)
    if isinstance(given, str):
        weights = 1 / np.maximum(counts, 1)
    else:
        names = data.class_names or tuple(map(str, range(data.classes)))
        if unknown := [name for name in given if name not in names]:
            raise SkipjaxError(f"class_weights names {unknown[0]!r}, which is no class; {suggest(unknown[0], names)}")
        weights = np.array([given.get(name, 1.0) for name in names])
    return (weights * counts.sum() / (weights @ counts)).astype(np.float32)
