"""Labelled examples in memory."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class Split(NamedTuple):
    """Inputs as stored (images are NHWC, usually uint8) and their int32 labels."""

    x: np.ndarray
    y: np.ndarray

    def take(self, indices: np.ndarray | slice) -> "Split":
        return Split(self.x[indices], self.y[indices])


class Source(NamedTuple):
    """A data set as read, with a description of where it came from."""

    train: Split
    test: Split
    origin: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data ready for training. A network sees `scale(x)`, which is (x - mean) / std for each channel."""

    train: Split
    test: Split
    validation: Split | None
    classes: int
    mean: np.ndarray
    std: np.ndarray
    augment: bool
    description: str

    def scale(self, x: Any) -> Any:
        return (x.astype(np.float32) - self.mean) * (1 / self.std)

    @property
    def splits(self) -> dict[str, Split]:
        every = {"train": self.train, "test": self.test, "validation": self.validation}
        return {name: split for name, split in every.items() if split is not None}

    @cached_property
    def digest(self) -> str:
        """Identifies the examples themselves, wherever they were read from."""
        digest = hashlib.sha256()
        for name, split in self.splits.items():
            for array in split:
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
