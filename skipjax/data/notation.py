"""How a data set's inputs were written, which is what it takes to read new ones alike."""

from dataclasses import dataclass, field
from typing import Literal

DateOrder = Literal["day-first", "month-first"]


@dataclass(frozen=True)
class Notation:
    """What the reader was told, or found out. Each kind of data fills in its own part.

    Attributes:
        decimal_mark: that of a table's numbers.
        is_mark_stated: whether the study named that mark.
        missing: for a column, the further words or numbers that stand for a missing value.
        dates: for a column of dates such as 01/02/2024, their order.
        stored_type: the NumPy type of an image's or an array's numbers, before they were made float32.
        left_out: the places of the features of an array that are no inputs.
        unit: "characters" or "bytes", if those are a text's tokens.
        tokenizer: the content of the tokenizer.json that made a text's tokens.
    """

    decimal_mark: str = "."
    is_mark_stated: bool = False
    missing: dict[str, list[str | int | float]] = field(default_factory=dict)
    dates: dict[str, DateOrder] = field(default_factory=dict)
    stored_type: str = "float32"
    left_out: tuple[int, ...] = ()
    unit: str | None = None
    tokenizer: str | None = None
