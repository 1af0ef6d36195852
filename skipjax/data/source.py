"""Examples as a reader gives them, before they are divided."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from skipjax.data.columns import Column
from skipjax.data.dataset import Split, Stream
from skipjax.data.keys import CommonKeys, SplitKeys
from skipjax.data.notation import Notation

TRAIN, VALIDATION, TEST = "train", "validation", "test"
# What people call each part, in the names of arrays, files and folders.
PART_WORDS = {
    TRAIN: ("train", "training"),
    TEST: ("test", "testing"),
    VALIDATION: ("val", "valid", "validation", "dev", "eval", "evaluation", "holdout"),
}
Part = TypeVar("Part")


@dataclass(frozen=True, eq=False)
class Source:
    """All of a data set's examples, one part after another.

    Attributes:
        x: the inputs. A table has one number for each input column, with NaN where it is missing.
        y: the targets, as the task takes them.
        sizes: how many examples each part has. Data that comes undivided has `TRAIN` alone.
        origin: where they came from, in words.
        class_names: what each output stands for.
        vocabulary: the number of different input tokens, or 0 if the inputs are no tokens.
        columns: what was made of each column of a table.
        groups: for each example, a number that those of one group share.
        times: for each example, when it was observed.
        is_stream: whether the examples are consecutive pieces of one text.
        takes_fifths: whether the test set is every fifth example of each class.
        stored_shape: the first image's shape before any resizing.
        stream: the training examples, if they are too many to hold. The parts are then final, and `TRAIN` is a sample.
        notation: how the inputs were written.
        notes: what the reader found and did, in sentences.
    """

    x: np.ndarray
    y: np.ndarray
    sizes: Mapping[str, int]
    origin: str
    class_names: tuple[str, ...]
    vocabulary: int = 0
    columns: tuple[Column, ...] = ()
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    is_stream: bool = False
    takes_fifths: bool = False
    stored_shape: tuple[int, ...] | None = None
    stream: Stream | None = None
    notation: Notation = field(default_factory=Notation)
    notes: tuple[str, ...] = ()

    @property
    def rows(self) -> dict[str, np.ndarray]:
        """The row numbers of each part."""
        return rows_of(self.sizes)


def rows_of(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    ends = np.cumsum(list(sizes.values()))
    return {part: np.arange(end - size, end) for (part, size), end in zip(sizes.items(), ends, strict=True)}


def with_test_set(parts: dict[str, Part], spec: SplitKeys) -> dict[str, Part]:
    """A lone held-out set is the test set whatever its name, unless the study says how to get one."""
    if VALIDATION in parts and TEST not in parts and not spec.test_path and not spec.test_share:
        return {TRAIN: parts[TRAIN], TEST: parts[VALIDATION]}
    return parts


def held_out_size(spec: CommonKeys, part: str, usual: int) -> int:
    """How many examples of data that is streamed the study wants in this part."""
    if part == TEST:
        return spec.test_size or usual
    return usual if spec.validation_size == "auto" else spec.validation_size or 0


def joined(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each part's array, one below the other. A lone one is not copied."""
    first, *others = arrays.values()
    return np.concatenate([first, *others]) if others else first


def pooled(splits: Mapping[str, Split]) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """The first three fields of a `Source`."""
    x = joined({part: split.x for part, split in splits.items()})
    y = joined({part: split.y for part, split in splits.items()})
    return x, y, {part: len(split.y) for part, split in splits.items()}
