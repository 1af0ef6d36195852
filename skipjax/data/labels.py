"""Targets as a task takes them: labels of any kind as class numbers from 0, and quantities in float32."""

from collections.abc import Mapping, Sequence

import numpy as np

from skipjax._common.tables import MISSING
from skipjax.data.features import narrowed_targets
from skipjax.data.source import TRAIN, rows_of
from skipjax.errors import SkipjaxError

MAX_CLASSES = 100_000
_MOST_FRACTIONAL_CLASSES = 20


def one_per_example(y: np.ndarray, count: int, name: str) -> np.ndarray:
    """A flat array of numbers or text, from that, a column or one-hot rows."""
    if y.ndim not in (1, 2) or len(y) != count or not y.size or y.dtype.kind not in "buifSU":
        raise SkipjaxError(f"{name} is {y.dtype} of shape {y.shape}; give one label for each of the {count} examples")
    if y.ndim == 2 and y.shape[1] > 1:
        faulty = ((y == 1).sum(axis=1) != 1) | ((y == 0).sum(axis=1) != y.shape[1] - 1)
        if faulty.any():
            raise SkipjaxError(f"row {faulty.argmax()} of {name} is not one-hot; give each example exactly one class")
        return y.argmax(axis=1)
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise SkipjaxError(f"row {np.isfinite(y).argmin()} of {name} is NaN or infinite; label or remove that example")
    y = np.char.decode(y.ravel(), "utf-8", "backslashreplace") if y.dtype.kind == "S" else y.ravel()
    if y.dtype.kind == "U" and (missing := np.isin(np.char.lower(y), list(MISSING))).any():
        raise SkipjaxError(f"row {missing.argmax()} of {name} has no label; label or remove that example")
    return y


def _name(label: np.generic) -> str:
    return str(int(label)) if isinstance(label, np.floating) and float(label).is_integer() else str(label)


def class_numbers(
    labels: np.ndarray, sizes: Mapping[str, int], origin: str, names: Sequence[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each example's class number, and the classes' names in sorted order. With `names`, labels are positions there.

    A label that only the data's own test or validation examples have is refused.
    """
    classes, numbers = np.unique(labels, return_inverse=True)
    fractional = classes.dtype.kind == "f" and (classes % 1).any()
    if len(classes) > (_MOST_FRACTIONAL_CLASSES if fractional else MAX_CLASSES):
        raise SkipjaxError(
            f"{origin} has {len(classes):,} different labels, which look like quantities and not classes; "
            'group them into classes, or set data.task = "regression"'
        )
    shown = list(names) or classes.tolist()
    parts = {part: np.unique(numbers[rows]) for part, rows in rows_of(sizes).items()}
    for part, present in parts.items():
        if len(unknown := np.setdiff1d(present, parts[TRAIN])):
            trained = [shown[number] for number in parts[TRAIN]]
            raise SkipjaxError(
                f"{origin} has the {part} label {shown[unknown[0]]!r}, but its training labels are {trained[:5]}"
                f"{' and more' if len(trained) > 5 else ''}; label both alike, or remove the examples of that class"
            )
    return numbers.astype(np.int32), tuple(names or map(_name, classes))


def real_targets(
    y: np.ndarray, task: str, origin: str, names: Sequence[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Targets that are no classes, and the name of each output."""
    if task == "regression" and y.ndim > 2:
        raise SkipjaxError(f"the targets of {origin} have shape {y.shape}; give one row each")
    columns = y.reshape(len(y), -1)
    names = tuple(names or map(str, range(columns.shape[1])))
    if task == "custom" and y.dtype.kind != "f" and (y == y.astype(np.int32)).all():
        return y.astype(np.int32), names
    small = narrowed_targets(columns, names)
    return (small if task == "regression" else small.reshape(y.shape)), names
