"""The settings that change a measure's value."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MeasureOptions:
    """`compute` describes each."""

    pairing: str = "inputs"
    sample: int | None = None
    seed: int = 0
    cap: float | None = None
    image_size: int = 32
