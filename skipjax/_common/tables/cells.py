"""One column's cells as text, and the numbers that they spell."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skipjax.errors import SkipjaxError

DECIMAL_MARKS = {"point": ".", "comma": ","}
# Both sets are in lower case. Among numbers, all of these mean that the value is missing.
MISSING = frozenset(
    {"", "?", "n/a", "nan", "-nan", "null", "<na>", "nat", "#n/a", "#div/0!", "#num!", "#value!", "#ref!"}
)
MISSING_OR_A_VALUE = frozenset({"na", "none", "-", "--", "\N{EN DASH}", "\N{EM DASH}"})
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SIGNS = "-+\N{MINUS SIGN}"
_THOUSANDS = {".": ",", ",": "."}
_INFINITY = r"(?i)[+-]?inf(?:inity)?"
_LEADING_ZERO = re.compile(r"0\d")
_SAMPLE = 1000
Text: TypeAlias = pa.Array | pa.ChunkedArray


def number_pattern(mark: str) -> str:
    """A regular expression for a number with this decimal mark, and perhaps with its thousands set off."""
    whole = rf"[1-9]\d{{0,2}}(?:[{_THOUSANDS[mark]}{_SPACES}]\d{{3}})+|\d+"
    return rf"[{_SIGNS}]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"


def _as_numpy(array: Text) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def _encoded(text: Text) -> pa.DictionaryArray:
    encoded = text.dictionary_encode()
    return encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded


def _matches(text: Text, pattern: str) -> np.ndarray:
    return _as_numpy(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def _floats(text: Text, wanted: np.ndarray) -> np.ndarray:
    """Arrow's reading of the wanted cells, and NaN for the rest. Raises ArrowInvalid if one is no plain number."""
    return _as_numpy(pc.cast(text if wanted.all() else pc.if_else(pa.array(wanted), text, None), pa.float64()))


def _is_number(text: Text, mark: str) -> np.ndarray:
    return _matches(text, rf"{number_pattern(mark)}[{_SPACES}]*%?|{_INFINITY}")


@dataclass(frozen=True, eq=False)
class Cells:
    """A column's cells, without spaces round them. `place` says where the user finds a row.

    `own_mark` is a decimal mark that is certain whatever the rest of the table uses, as in a file that stores numbers.
    `splits_at_commas` means that a point cannot set off thousands, since a comma is then no decimal mark.
    """

    name: str
    text: Text
    place: Callable[[int], str]
    own_mark: str | None = None
    splits_at_commas: bool = True

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, row: int) -> str:
        return self.text[int(row)].as_py()

    def tolist(self) -> list[str]:
        return self.text.to_pylist()

    def with_text(self, text: Text) -> "Cells":
        return dataclasses.replace(self, text=text)

    def blanked(self, rows: np.ndarray) -> "Cells":
        """With nothing in the cells that are marked true."""
        return self.with_text(pc.if_else(pa.array(rows), "", self.text)) if rows.any() else self

    def quoted(self, row: int) -> str:
        """A cell and where it is, for a message."""
        return f"{self[row][:40]!r} in column {self.name!r} on {self.place(int(row))}"

    def matches(self, pattern: str) -> np.ndarray:
        """Which cells a regular expression matches whole."""
        return _matches(self.text, pattern)

    def among(self, words: Iterable[str]) -> np.ndarray:
        """Which cells are one of these words, in either case."""
        lowered = pa.array([word.lower() for word in words], pa.string())
        return _as_numpy(pc.is_in(pc.ascii_lower(self.text), lowered))

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return _encoded(self.text)

    def distinct(self) -> tuple["Cells", np.ndarray]:
        """Each different cell once, and for each row its position among those."""
        encoded = self._encoded
        codes = _as_numpy(encoded.indices)
        values = dataclasses.replace(
            self, text=encoded.dictionary, place=lambda code: self.place(int((codes == code).argmax()))
        )
        return values, codes

    @cached_property
    def absent(self) -> np.ndarray:
        """Which cells have no value, if the column holds numbers."""
        return self.among(MISSING | MISSING_OR_A_VALUE)

    @cached_property
    def _plain_values(self) -> np.ndarray | None:
        with contextlib.suppress(pa.ArrowInvalid):
            # Arrow is slow to fail on a long column.
            _floats(self.text[:_SAMPLE], ~self.absent[:_SAMPLE])
            return _floats(self.text, ~self.absent)
        return None

    @property
    def is_plain(self) -> bool:
        """Whether all numbers are written as a program writes them, which is far quicker to read."""
        return self._plain_values is not None

    def parsed(self, mark: str) -> np.ndarray:
        """Each cell's value with this decimal mark, and NaN where it is missing or is no float64 number."""
        mark = self.own_mark or mark
        if mark == "." and self._plain_values is not None:
            values = self._plain_values
        else:
            different, codes = self.distinct()
            bare = pc.replace_substring_regex(different.text, f"[{_THOUSANDS[mark]}{_SPACES}%]", "")
            bare = pc.replace_substring(pc.replace_substring(bare, mark, "."), "\N{MINUS SIGN}", "-")
            values = _floats(bare, _is_number(different.text, mark)) / np.where(different.matches(".*%"), 100, 1)
            values = values[codes]
        if np.isinf(values).any():
            values = np.where(np.isinf(values) & ~self.matches(_INFINITY), np.nan, values)
        return values

    def numbers(self, mark: str, fix: str = "correct it") -> np.ndarray:
        """The values, with NaN where missing. The first cell that is no number is refused."""
        values = self.parsed(mark)
        if (unreadable := np.isnan(values) & ~self.absent).any():
            raise SkipjaxError(f"{self.quoted(int(unreadable.argmax()))} is not a float64 number; {fix}")
        return values

    def is_text(self, mark: str) -> bool:
        """Whether most filled cells are not numbers."""
        words = np.isnan(self.parsed(mark)) & ~self.absent
        return bool(2 * words.sum() > (~self.absent).sum())

    def settings(self, mark: str) -> list[str | float]:
        """A column of settings, in which 0.1 and 0.10 are the same, 1 and 01 are not, and no digit is lost."""
        found: list[str | float] = []
        for cell, value, absent in zip(self.tolist(), self.parsed(mark).tolist(), self.absent, strict=True):
            is_name = cell.lower() == "none" or _LEADING_ZERO.match(cell) or (np.isnan(value) and not absent)
            is_long = abs(value) > 2**53 and cell.lstrip("-").isdigit()
            found.append(cell if is_name or is_long else value)
        return found


def _first_marked(cells: Cells) -> dict[tuple[str, bool], str]:
    """The first number with each decimal mark that could have no other (True), and the first that could (False)."""
    text = cells.text
    if cells.is_plain and (_is_number(text[:_SAMPLE], ".") & ~_is_number(text[:_SAMPLE], ",")).any():
        # These prove a point, and the rest of a plain column can prove nothing else.
        text = text[:_SAMPLE]
    marked = np.flatnonzero(_as_numpy(pc.match_substring(text, ".")) | _as_numpy(pc.match_substring(text, ",")))
    encoded = _encoded(text.take(marked))
    codes = _as_numpy(encoded.indices)
    point, comma = (_is_number(encoded.dictionary, mark)[codes] for mark in ".,")
    if 2 * (~point & ~comma).sum() > len(marked):
        return {}  # Labels, such as a topology's name.
    has_comma = _matches(encoded.dictionary, ".*,.*")[codes]
    kinds = {
        (".", True): point & ~comma,
        (",", True): comma & ~point,
        (",", False): point & comma & has_comma,
        (".", False): point & comma & ~has_comma & (not cells.splits_at_commas),
    }
    first = {kind: int(marked[rows.argmax()]) for kind, rows in kinds.items() if rows.any()}
    return {kind: f"{cells[row]!r} on {cells.place(row)}" for kind, row in first.items()}


def decimal_mark(columns: Iterable[Cells], setting: str, stated: str | None = None) -> str:
    """The one decimal mark that these columns' numbers allow. `setting` is how the user can name it.

    If they allow both, and have only the mark that was `stated` for another table of their source, it is that.
    """
    seen: dict[tuple[str, bool], str] = {}
    for cells in columns:
        if not cells.own_mark:
            seen = _first_marked(cells) | seen
    proof = {mark: cell for (mark, is_certain), cell in seen.items() if is_certain}
    fix = f"say which the table uses with {setting} point or comma"
    if len(proof) == 2:
        raise SkipjaxError(f"{proof['.']} has a decimal point but {proof[',']} a decimal comma; {fix}")
    doubtful = [seen[mark, False] for mark in ",." if (mark, False) in seen and mark != stated]
    if not proof and doubtful:
        raise SkipjaxError(f"the mark in {doubtful[0]} may set off decimals or thousands; {fix}")
    return next(iter(proof), stated if stated and seen else ".")
