"""A column's cells as numbers, categories or labels, with what is missing among them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from skipjax._common.tables import MISSING, MISSING_OR_A_VALUE, Cells
from skipjax.errors import SkipjaxError

Markers = Sequence[str | int | float]
_NINES = re.compile(r"-?9{2,}(\.(0|9+|25))?")
_FAR = 3
UNKNOWN = -1
_WHOLE_WITH_A_MARK = re.compile(r"(?<=\d)[.,]0$")
_CODE = re.compile(r"(?!YES$|NO$|TRUE$|FALSE$)[A-Z]{2,5}")


def without_markers(cells: Cells, markers: Markers, mark: str) -> Cells:
    """With the cells emptied that the study calls missing. A number is matched by its value."""
    if not markers:
        return cells
    values, codes = cells.distinct()
    numbers = [marker for marker in markers if not isinstance(marker, str)]
    is_marker = values.among(map(str, markers)) | np.isin(values.parsed(mark), numbers)
    return cells.blanked(is_marker[codes])


def finite_numbers(cells: Cells, mark: str, fix: str) -> np.ndarray:
    """With NaN where a value is missing. `fix` is the advice for any other cell that is no finite number."""
    values = cells.numbers(mark, fix)
    if np.isinf(values).any():
        raise SkipjaxError(f"{cells.quoted(int(np.isinf(values).argmax()))} is not finite; {fix}")
    return values


def refuse_sentinel(cells: Cells, values: np.ndarray) -> None:
    """Ask about a number such as -999 that lies far from all the others, since it may stand for a missing value."""
    known = values[~np.isnan(values)]
    if not len(known):
        return
    for extreme in (known.min(), known.max()):
        rest = known[known != extreme] if _NINES.fullmatch(str(extreme)) else known[:0]
        if not len(rest) or not np.ptp(rest):
            continue
        if extreme < 0 <= rest.min() or np.abs(rest - extreme).min() > _FAR * np.ptp(rest):
            raise SkipjaxError(
                f"{cells.quoted(int((values == extreme).argmax()))} lies far from the other values, and may mean that "
                f"one is missing; if so, add {extreme:g} to data.missing, and if not, list the column in data.numbers"
            )


def _likeness(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold().rstrip(".")


def look_alikes(values: Sequence[str]) -> tuple[str, str] | None:
    """Two values that differ only in case, width or a closing full stop, if there are any."""
    spellings: dict[str, str] = {}
    for value in values:
        if (first := spellings.setdefault(_likeness(value), value)) != value:
            return first, value
    return None


def categories(cells: Cells, mark: str, missing: frozenset[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position among the column's different values, and those values in order.

    The words in `missing` all become the empty value, which comes first. Every other keeps its spelling, but that
    "1.0" is "1". Numbers are ordered by size, unless one has a leading 0.
    """
    different, codes = cells.distinct()
    spelt = ["" if cell.lower() in missing else unicodedata.normalize("NFC", cell) for cell in different.tolist()]
    parsed = different.parsed(mark)
    has_words = (np.isnan(parsed) & [bool(cell) for cell in spelt]).any()
    if has_words or different.matches(r"0\d.*|-?\d{17,}").any():
        numbers: dict[str, float] = {}
    else:
        spelt = [_WHOLE_WITH_A_MARK.sub("", cell) for cell in spelt]
        numbers = {cell: number for cell, number in zip(spelt, parsed.tolist(), strict=True) if cell}
    values = sorted(set(spelt), key=lambda cell: (numbers.get(cell, -np.inf), cell))
    position = {value: index for index, value in enumerate(values)}
    return np.array([position[cell] for cell in spelt], np.int32)[codes], tuple(values)


def _spellings(cells: Cells, mark: str) -> Iterator[list[Any]]:
    """Ways to tell what each cell is, from the strictest. A spreadsheet may save 007 as 7, and True as TRUE."""
    texts = [unicodedata.normalize("NFC", cell) for cell in cells.tolist()]
    yield texts
    yield [text.removeprefix("'") for text in texts]
    yield ["" if text.lower() in MISSING else _likeness(text) for text in texts]
    # Past 2^53, different whole numbers are one float.
    yield [number if abs(number) < 2**53 else object() for number in cells.parsed(mark).tolist()]


def positions_among(cells: Cells, known: Sequence[str], mark: str) -> np.ndarray:
    """Each row's position among the `known` values, or `UNKNOWN`. Another spelling counts if it fits only one."""
    different, codes = cells.distinct()
    positions = np.full(len(different), UNKNOWN, np.int32)
    as_cells = Cells(cells.name, pa.array(known, pa.string()), cells.place)
    for given, own in zip(_spellings(different, mark), _spellings(as_cells, mark), strict=True):
        times = Counter(own)
        position = {spelling: at for at, spelling in enumerate(own) if times[spelling] == 1}
        positions = np.where(positions == UNKNOWN, [position.get(spelling, UNKNOWN) for spelling in given], positions)
    return positions[codes]


def missing_labels(cells: Cells, mark: str, is_settled: bool) -> np.ndarray:
    """Which rows have no class. Unless the study has settled it, NA and a dash are judged by the other labels."""
    values, codes = cells.distinct()
    is_missing, in_doubt = values.among(MISSING), values.among(MISSING_OR_A_VALUE - {"none"})
    others = values.text.filter(~is_missing & ~in_doubt).to_pylist()
    if is_settled or not in_doubt.any():
        return is_missing[codes]
    if others and not np.isnan(values.parsed(mark)[~is_missing & ~in_doubt]).any():
        return (is_missing | in_doubt)[codes]
    for code in np.flatnonzero(in_doubt).tolist():
        is_code = values[code] == "NA" and all(map(_CODE.fullmatch, others))
        is_sign = values[code].lower() != "na" and any(not other.strip("+") for other in others)
        if not is_code and not is_sign:
            raise SkipjaxError(
                f"{values.quoted(code)} may be a class or a missing label; if it is missing, add {values[code]!r} to "
                "data.missing, and if it is a class, list the column in data.categories"
            )
    return is_missing[codes]
