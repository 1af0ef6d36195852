"""A table's features, held without spelling out the 0s and 1s of its categories."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_MOST_BYTES_SPELT_OUT, _ROWS_AT_A_TIME = 2**26, 2**13


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OneHot:
    """Stands for a float32 array of shape (examples, features) that would be almost all 0s.

    Picking rows gives another of these, in NumPy or inside `jit`. `astype` and `numpy.asarray` give the array itself.

    Attributes:
        packed: a column for each number, and for each category the position of its value.
        widths: for each of those columns, how many values its category has, or 0 for a number.
    """

    packed: Any
    widths: tuple[int, ...] = field(metadata={"static": True})
    dtype = np.dtype(np.float32)
    ndim = 2

    def __len__(self) -> int:
        return len(self.packed)

    @property
    def shape(self) -> tuple[int, int]:
        return self.packed.shape[0], sum(max(1, width) for width in self.widths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        if isinstance(index, int | np.integer):
            return np.asarray(self[[index]])[0]
        return dataclasses.replace(self, packed=self.packed[index])

    def astype(self, dtype: Any) -> Any:
        widths = np.array(self.widths)
        starts = (np.cumsum(np.maximum(widths, 1)) - np.maximum(widths, 1)).astype(np.int32)[None]
        library = np if isinstance(self.packed, np.ndarray) else jnp
        # Each column sets one feature of its own: a number to itself, and a category to 1.
        rows, features = (
            np.arange(len(self))[:, None],
            starts + library.where(widths[None] > 0, self.packed, 0).astype(np.int32),
        )
        values, dense = library.where(widths[None] > 0, 1, self.packed).astype(dtype), library.zeros(self.shape, dtype)
        if library is jnp:
            return dense.at[rows, features].set(values, unique_indices=True)
        dense[rows, features] = values
        return dense

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dense = np.empty(self.shape, dtype or self.dtype)
        for first in range(0, len(self), _ROWS_AT_A_TIME):
            rows = slice(first, first + _ROWS_AT_A_TIME)
            dense[rows] = self[rows].astype(dense.dtype)
        return dense

    @property
    def saves_memory(self) -> bool:
        """Whether the array itself would be large, and mostly 0s."""
        return 4 * math.prod(self.shape) > max(_MOST_BYTES_SPELT_OUT, 2 * self.packed.nbytes)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and deviation, in float64."""
        means, deviations = [], []
        for column, width in zip(self.packed.T, self.widths, strict=True):
            if width:
                shares = np.bincount(column.astype(int), minlength=width) / len(column)
                means.append(shares)
                deviations.append(np.sqrt(shares * (1 - shares)))
            else:
                means.append(column.mean(dtype=np.float64, keepdims=True))
                deviations.append(column.std(dtype=np.float64, keepdims=True))
        return np.concatenate(means), np.concatenate(deviations)
