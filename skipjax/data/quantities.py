"""Numbers that are written with something more: prices, measurements, dates and times of day."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from skipjax._common.tables import Cells, number_pattern
from skipjax.data.notation import DateOrder
from skipjax.errors import SkipjaxError

_SPACE = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?"
_UNIT = r"\p{Sc}|[\p{L}°][\p{L}°²³/. ]{0,11}[23]?"
_QUANTITY = (
    rf"^(?P<open>\(?)(?P<sign>[-+\x{{2212}}]?)(?P<before>{_CURRENCY})?{_SPACE}"
    rf"(?P<number>(?:{number_pattern('.')}|{number_pattern(',')})%?){_SPACE}(?P<after>{_UNIT})?(?P<close>\)?)$"
)
_WRITTEN_WITH_A_POINT = ("$", "£", "¥", "US$")
_FEW_VALUES = 20

_CLOCK = r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
_TIME = rf"([T ,]+{_CLOCK} ?(Z|UTC|[+-]\d\d:?\d\d)?)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_YEAR_FIRST = rf"\d{{4}}([-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}|-(0[1-9]|1[0-2]))"
_YEAR_LAST = rf"(\d{{1,2}}[-/.]\d{{1,2}}[-/.]\d{{4}}|\d{{1,2}}/\d{{1,2}}/\d\d|\d\d[-.]\d\d[-.]\d\d){_TIME}"
_IN_WORDS = rf"(\d{{1,2}}[- ]{_MONTH}[- ,]+\d\d(\d\d)?|{_MONTH}[- ](\d{{1,2}},? )?\d{{4}}){_TIME}"
DAYS, HOURS = "a date, as days since 1970", "a time of day, in hours"


class Quantity(NamedTuple):
    """A column with only the numbers left in its cells, and the unit that stood beside them."""

    cells: Cells
    unit: str


class Times(NamedTuple):
    """Dates or times of day as numbers. Dates such as 01/02/2024 were read in this `order`."""

    values: np.ndarray
    unit: str
    order: DateOrder | None


def _is_most(marked: np.ndarray, cells: Cells) -> bool:
    return bool(2 * marked.sum() > (~cells.absent).sum())


def without_unit(cells: Cells) -> Quantity | None:
    """None unless most values are numbers with one unit or currency, such as "$1,200.50", "12 kg" or "(40)"."""
    values, codes = cells.distinct()
    found = pc.extract_regex(values.text, _QUANTITY)
    part = {field.name: array.fill_null("") for field, array in zip(found.type, found.flatten(), strict=True)}
    units, unit_of = values.with_text(pc.binary_join_element_wise(part["before"], part["after"], "")).distinct()
    named = [code for code in range(len(units)) if units[code]]
    is_quantity = found.is_valid().to_numpy(zero_copy_only=False)
    in_brackets = pc.and_(pc.equal(part["open"], "("), pc.equal(part["close"], ")"))
    if not (named or pc.any(in_brackets).as_py()) or not _is_most(is_quantity, values):
        return None
    if len(named) > 1:
        # With few values or many endings, these are names such as 1st, 2nd and 3rd, or 12A and 12B.
        is_coded = all(len(units[code]) == 1 and units[code].isupper() for code in named)
        if len(values) <= _FEW_VALUES or len(named) > 4 or is_coded:
            return None
        first, second = (values.quoted(int((unit_of == code).argmax())) for code in named[:2])
        raise SkipjaxError(
            f"{first} and {second} have different units; convert them to one, or list the column in data.categories"
        )
    # Accountants put a negative amount in brackets.
    sign = pc.if_else(in_brackets, "-", part["sign"])
    numbers = pc.if_else(is_quantity, pc.binary_join_element_wise(sign, part["number"], ""), values.text)
    bare, unit = cells.with_text(numbers.take(codes)), units[named[0]] if named else ""
    has_point = unit in _WRITTEN_WITH_A_POINT and not (np.isnan(bare.parsed(".")) & is_quantity[codes]).any()
    return Quantity(dataclasses.replace(bare, own_mark=".") if has_point else bare, unit)


def _days(text: list[str], day_first: bool) -> np.ndarray:
    """NaN for a date that does not exist in that order."""
    import pandas as pd

    series = pd.Series(text, dtype="string")
    if series.str.fullmatch(_YEAR_LAST).all():
        fields = series.str.extract(r"(\d+)\D(\d+)\D(\d+)[T ,]*(.*)")
        day, month = (fields[0], fields[1]) if day_first else (fields[1], fields[0])
        # As POSIX reads a year of two digits.
        century = np.where(fields[2].str.len() > 2, "", np.where(fields[2].astype(int) < 69, "20", "19"))
        series = (century + fields[2] + "-" + month + "-" + day + " " + fields[3]).str.strip()
    moments = pd.to_datetime(series, format="ISO8601", errors="coerce", utc=True)
    if (rest := moments.isna()).any():
        others = pd.to_datetime(series[rest], format="mixed", yearfirst=False, errors="coerce", utc=True)
        # The lenient parser would swap a month past 12 with the day.
        swapped = series[rest].str.match(r"\d{4}\D(1[3-9]|[2-9]\d)\D")
        moments = moments.astype(object).where(~rest, others.where(~swapped).astype(object))
    since = pd.to_datetime(moments, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (since / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def _in_either_order(values: Cells, is_date: np.ndarray, order: DateOrder | None, fix: str) -> Times:
    """Dates such as 01/02/2024, in the order that the study names or that they all allow."""
    text = values.text.filter(is_date).to_pylist()
    if order or all("." in date[:3] for date in text):
        return Times(_days(text, order != "month-first"), DAYS, order or "day-first")
    day_first, month_first = _days(text, True), _days(text, False)
    differs = day_first != month_first
    if differs.any() and not np.isnan(day_first + month_first).any():
        raise SkipjaxError(
            f"the date {values.quoted(np.flatnonzero(is_date)[differs.argmax()])} may have its day or its month "
            f"first; {fix}"
        )
    if np.isnan(month_first).sum() < np.isnan(day_first).sum():
        return Times(month_first, DAYS, "month-first")
    return Times(day_first, DAYS, "day-first" if differs.any() else None)


def as_times(cells: Cells, order: DateOrder | None, fix: str = "") -> Times | None:
    """None if most of the column's values are neither. `fix` mends a date, where there is no study to change."""
    values, codes = cells.distinct()
    is_clear, is_year_last = values.matches(f"{_YEAR_FIRST}|{_IN_WORDS}"), values.matches(_YEAR_LAST)
    numbers = np.full(len(values), np.nan)
    if _is_most(is_clear | is_year_last, values):
        unit = DAYS
        if is_clear.any():
            numbers[is_clear] = _days(values.text.filter(is_clear).to_pylist(), False)
        if is_year_last.any():
            how = fix or 'set data.dates to "day-first" or "month-first"'
            numbers[is_year_last], _, order = _in_either_order(values, is_year_last, order, how)
    elif _is_most(is_clock := values.matches(_CLOCK), values):
        unit = HOURS
        numbers[is_clock] = 24 * _days(
            [f"1970-01-01 {time}" for time in values.text.filter(is_clock).to_pylist()], False
        )
    else:
        return None
    if (unreadable := np.isnan(numbers) & ~values.absent).any():
        raise SkipjaxError(
            f"{values.quoted(int(unreadable.argmax()))} is not {unit.partition(',')[0]} like the others; correct it, "
            + (f"or {fix}" if fix else "add it to data.missing, or list the column in data.categories")
        )
    return Times(numbers[codes], unit, order)
