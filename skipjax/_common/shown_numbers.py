"""The numbers in a table's cells, so that it can be sorted, or saved for a program to read."""

import re
from collections.abc import Sequence
from decimal import Decimal

_NUMBER = r"[+-]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e[+-]?\d+)?|inf)%?"
_CELL = re.compile(
    rf"(?P<value>{_NUMBER})"
    rf"(?: \[(?P<low>{_NUMBER}), (?P<high>{_NUMBER})\]| ± (?P<reach>{_NUMBER})| \+- (?P<error>{_NUMBER}))?"
)
_EMPTY = ("", "n/a")
_PARTS = ("", "low", "high", "standard error", "note")


def _plain(text: str) -> Decimal:
    """Decimal, so that 14.3% is 0.143 and nothing longer."""
    number = Decimal(text.replace(",", "").removesuffix("%"))
    return number.scaleb(-2) if text.endswith("%") else number


def _parts(cell: str) -> dict[str, float | int | str]:
    if not (match := _CELL.fullmatch(cell)):
        return {} if cell in _EMPTY else {"note": cell}
    found = {name: _plain(text) for name, text in match.groupdict().items() if text}
    if "reach" in found:
        found |= {"low": found["value"] - found["reach"], "high": found["value"] + found["reach"]}
    names = {"value": "", "low": "low", "high": "high", "error": "standard error"}
    return {
        names[name]: int(number) if number.as_tuple().exponent == 0 else float(number)
        for name, number in found.items()
        if name in names
    }


def value_in(cell: str) -> float | None:
    """The number that a cell shows, without its interval."""
    value = _parts(cell).get("")
    return None if value is None else float(value)


def as_numbers(heading: str, cells: Sequence[str]) -> list[list[float | int | str]]:
    """A column as one or more, each led by its heading: the values, any bounds, and any words that stood for a value.

    A percentage becomes a fraction. A column with no number stays as it is.
    """
    rows = list(map(_parts, cells))
    if not any("" in row for row in rows):
        return [[heading, *cells]]
    present = [part for part in _PARTS if any(part in row for row in rows)]
    return [[f"{heading} {part}".strip(), *(row.get(part, "") for row in rows)] for part in present]
