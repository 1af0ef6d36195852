"""New inputs, in the form in which a data set holds its own."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skipjax._common.tables import Cells


@dataclass(frozen=True, eq=False)
class Encoded:
    """Inputs that are encoded, but not yet scaled.

    Attributes:
        x: a row for each input, in an array or a `OneHot`.
        shown: what a person needs to see of each input, by heading: a table's cells, a file's name or a text.
        identifying: the headings among those that tell the inputs apart, such as a column of ids.
        labels: the target's column, if the inputs are a table that has it.
        lengths: for rows of tokens, how many of each row's are real. The rest fill it up.
        unknown: for a table, true where a column of `x.packed` holds a category that training did not have.
        notes: what was found and done, in sentences.
    """

    x: Any
    shown: Mapping[str, Sequence[str] | Cells] = field(default_factory=dict)
    identifying: tuple[str, ...] = ()
    labels: Cells | None = None
    lengths: np.ndarray | None = None
    unknown: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.x)

    def column(self, heading: str, rows: np.ndarray | None = None) -> list[str]:
        """One of `shown`, for these rows or all."""
        own = self.shown[heading]
        if rows is not None:
            return [own[row] for row in rows]
        return own.tolist() if isinstance(own, Cells) else list(own)

    def batch(self, rows: np.ndarray, mean: Sequence[float]) -> np.ndarray:
        """Some rows as an array. An unknown category gets its features' `mean`: it is each known one in part."""
        x = np.asarray(self.x[rows])
        if self.unknown is None:
            return x
        return np.where(
            np.repeat(self.unknown[rows], np.maximum(self.x.widths, 1), axis=1), np.array(mean, np.float32), x
        )

    @property
    def digest(self) -> str:
        """Changes if any input does, or their order."""
        return hashlib.sha256(np.ascontiguousarray(getattr(self.x, "packed", self.x)).data).hexdigest()
