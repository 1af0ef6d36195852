"""Examples in memory."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from skipjax._common.live import Live
from skipjax.data.columns import Column, describe_columns
from skipjax.data.features import wide_moments
from skipjax.data.notation import Notation
from skipjax.objectives import TASKS, Objective, OwnLoss, Regression

_MOST_LISTED = 256
_VALUES_AT_A_TIME = 2**20


class Split(NamedTuple):
    """Inputs as stored (images are NHWC, usually uint8) and their targets, a row for each example."""

    x: np.ndarray
    y: np.ndarray

    def take(self, indices: np.ndarray | slice) -> "Split":
        return Split(self.x[indices], self.y[indices])


class Stream(Protocol):
    """Training examples that are too many to hold, and are read as they are needed."""

    @property
    def digest(self) -> str: ...

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray) -> Split: ...


@dataclass(frozen=True, eq=False)
class Sampling:
    """How a data set's examples are related, which decides what a certificate may count.

    Attributes:
        counted: for each split, true for one example of each set. A held-out set that reaches into training has none.
        sets: for each split, a number for each example, which its copies and the rest of its group share.
        units: for each held-out split, a number from 0 for each example. Related ones share theirs.
        has_groups: whether the user named groups.
        in_sequence: whether the examples follow one another in time, or overlap.
        is_stratified: whether the test examples were drawn class by class.
        outsized_share: the share of one input that is too common to be taken for copies unasked, or 0.
        notes: what was found and done, in sentences.
    """

    counted: dict[str, np.ndarray]
    sets: dict[str, np.ndarray]
    units: dict[str, np.ndarray]
    has_groups: bool
    in_sequence: bool
    is_stratified: bool
    outsized_share: float
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data ready for training. A network sees `scale(x)`, which is (x - mean) / std for each channel.

    `classes` is the number of the network's outputs, and `class_names` says what each stands for: a class, a token or
    a regression target. If `vocabulary` is not 0, the inputs are tokens numbered below it, and are not scaled.

    `offset`, if any, was subtracted from the inputs as they were read, so that float32 could hold them; subtract it
    from new inputs too. `columns` says what was made of each column of a table, and `feature_names` names the features.
    `sampling` says how the examples are related, and `stored_shape` is an input's shape before any resizing.
    `notation` says how the raw inputs were written.

    Large data has a `stream`, from which training reads. `train` is then a sample of it, for scores and measures.
    """

    train: Split
    test: Split
    validation: Split | None
    classes: int
    mean: np.ndarray
    std: np.ndarray
    augment: bool | str | Live
    description: str
    class_names: tuple[str, ...] = ()
    offset: np.ndarray | None = None
    task: str = "classification"
    vocabulary: int = 0
    feature_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    sampling: Sampling | None = None
    stored_shape: tuple[int, ...] | None = None
    stream: Stream | None = None
    notation: Notation = field(default_factory=Notation)

    @property
    def training_examples(self) -> int:
        return len(self.stream or self.train.y)

    def scale(self, x: Any) -> Any:
        """Scale inputs as the network takes them.

        Args:
            x: a batch of inputs, as this data set holds them.

        Returns:
            (x - mean) / std for each channel. Tokens are returned as they are.
        """
        return x if self.vocabulary else (x.astype(np.float32) - self.mean) * (1 / self.std)

    def unscale(self, outputs: Any) -> Any:
        """Turn a network's outputs into predictions.

        Args:
            outputs: the network's outputs for a batch.

        Returns:
            For regression, the predictions in the targets' units. Otherwise the outputs as they are.
        """
        return objective_of(self).predictions(outputs)

    @property
    def splits(self) -> dict[str, Split]:
        every = {"train": self.train, "test": self.test, "validation": self.validation}
        return {name: split for name, split in every.items() if split is not None}

    @cached_property
    def digest(self) -> str:
        """Identifies the examples themselves, wherever they were read from."""
        digest = hashlib.sha256(self.stream.digest.encode() if self.stream else b"")
        for name, split in self.splits.items():
            for array in split:
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                rows = max(1, _VALUES_AT_A_TIME // math.prod(array.shape[1:]))
                for first in range(0, len(array), rows):
                    digest.update(np.ascontiguousarray(array[first : first + rows]).data)
        return digest.hexdigest()[:16]


def objective_of(data: Dataset, own: OwnLoss | None = None) -> Objective:
    """What the data's task trains for. Regression targets are standardised by the training examples' moments."""
    if data.task != Regression.task:
        return TASKS[data.task](own=own)
    mean, std = wide_moments(data.train.y)
    names = data.class_names or tuple(map(str, range(data.classes)))
    return Regression(mean=tuple(mean.tolist()), std=tuple(np.where(std > 0, std, 1).tolist()), names=names, own=own)


def describe_targets(data: Dataset) -> str:
    """What is predicted, in a line that shows whether the data was read as the user meant."""
    if data.task == "language":
        tokens = " + ".join(f"{(split.y >= 0).sum():,}" for split in data.splits.values())
        return f"{data.classes:,} different tokens; {tokens} to predict ({' + '.join(data.splits)})"
    if data.task == "regression":
        moments = zip(data.class_names, *wide_moments(data.train.y), strict=False)
        listed = [f"{name} (mean {mean:.5g}, deviation {std:.4g})" for name, mean, std in moments]
        return f"Regression on {', '.join(listed[:_MOST_LISTED])}"
    if data.task == "custom":
        return f"Your own task, with {data.train.y.dtype} targets of shape {data.train.y.shape[1:]}"
    return _describe_classes(data)


def describe_reading(data: Dataset) -> list[str]:
    """What was made of a table's columns, and what was done about related examples, a line for each."""
    return [*describe_columns(data.columns), *(data.sampling.notes if data.sampling else ())]


def _describe_classes(data: Dataset) -> str:
    counts = np.stack([np.bincount(split.y, minlength=data.classes) for split in data.splits.values()], axis=1)
    names = data.class_names or tuple(map(str, range(data.classes)))
    listed = [f"{name} {' + '.join(map(str, row))}" for name, row in zip(names[:_MOST_LISTED], counts, strict=False)]
    if len(rest := counts[_MOST_LISTED:, 0]):
        listed.append(f"and {len(rest):,} more, with {rest.min():,} to {rest.max():,} training examples")
    return f"{data.classes:,} classes ({' + '.join(data.splits)} examples): {', '.join(listed)}"
