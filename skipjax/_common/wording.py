"""Numbers and lists as a reader wants them, in a message, a page or a terminal."""

import math
from collections.abc import Iterable
from typing import Protocol


class Bounded(Protocol):
    @property
    def value(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


def number(value: float, spec: str = ".3g") -> str:
    return format(value, spec) if math.isfinite(value) else "n/a"


def significant(value: float, digits: int = 3) -> str:
    """To so many significant digits, and without an exponent unless it saves a row of zeros."""
    rounded = f"{value:#.{digits}g}".replace(".e", "e")
    is_whole = value == 0 or 10 ** (digits - 1) <= abs(float(rounded)) < 1e9
    return f"{float(rounded):,.0f}" if is_whole else rounded


def interval(value: float, low: float, high: float, spec: str = "+.2f") -> str:
    """A value with its interval, if it has one."""
    return number(value, spec) + (f" [{low:{spec}}, {high:{spec}}]" if math.isfinite(low + high) else "")


def with_interval(estimate: Bounded, spec: str = "+.2f") -> str:
    return interval(estimate.value, estimate.low, estimate.high, spec)


def p_value(p: float) -> str:
    return number(p, ".2g")


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def some(names: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """The first `most` names, and the number of the rest."""
    names = list(names)
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def settings(table: dict[str, object]) -> str:
    """A study's table as it would be typed, without what is not set."""
    return ", ".join(f"{key} = {value}" for key, value in table.items() if value is not None)
