"""The files in which a person labels the inputs that a `Pool` asks for. None is ever written over.

Each line has a ticket, which records how its input was drawn. So a file may be sorted, passed through a spreadsheet,
or used to score networks that were trained after it was written.
"""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skipjax._common.shown_tables import rows_to_csv
from skipjax._common.tables import MISSING, Cells, read_table
from skipjax.data import UNKNOWN, Encoded, positions_among
from skipjax.errors import SkipjaxError, suggest
from skipjax.prediction.predicted import beside
from skipjax.stats import Errors, Pool
from skipjax.store import write_bytes

NO_CLASS = "none of these"
_BLANK, _MOST_LINES, _CHECKED = -2, 1_000_000, 8
_TICKET = re.compile(r"t(\d{1,9})-(\d{1,12})-([1-9]\d{0,11})-([0-9a-f]+)")
# A weight is written as a whole number, so that it has no decimal mark.
_WEIGHT_UNITS = 100_000


class Line(NamedTuple):
    """The `order`-th input asked for, from 0. Its `label` is a class's position, `UNKNOWN` for none, or `_BLANK`."""

    order: int
    row: int
    weight: float
    label: int
    place: str


def _labels_in(cells: Cells, classes: Sequence[str]) -> np.ndarray:
    """Each cell's position among the classes. `NO_CLASS` gives `UNKNOWN`, and an empty cell less than that."""
    labels = positions_among(cells, classes, ".")
    is_other = labels == UNKNOWN
    is_blank = is_other & cells.among(MISSING)
    if (unreadable := is_other & ~is_blank & ~cells.among([NO_CLASS])).any():
        first = int(unreadable.argmax())
        raise SkipjaxError(
            f"{cells.quoted(first)} is no class of these networks; {suggest(cells[first], classes[:200])} "
            f'(an input of another class is labelled "{NO_CLASS}")'
        )
    return np.where(is_blank, _BLANK, labels)


def _named(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """As a pool takes them. `UNKNOWN` is -1, which picks the last."""
    return np.array([*classes, UNKNOWN], object)[labels]


def own_labels(inputs: Encoded, classes: Sequence[str]) -> np.ndarray | None:
    """Those in the inputs' own target column. None unless every input has one: who chose a few, and how, is unknown."""
    if inputs.labels is None:
        return None
    labels = _labels_in(inputs.labels, classes)
    return None if (labels == _BLANK).any() else _named(labels, classes)


class LabelFiles:
    """The file `first`, and those that continue it: NAME-2.csv, NAME-3.csv and so on.

    `lines` are all that they ask for, and `answered` those before the first that has no label. Any later ones cannot
    be used, since to skip the inputs that are hard to label would flatter the networks.
    """

    def __init__(self, first: Path, inputs: Encoded, classes: Sequence[str]) -> None:
        self._first, self._inputs, self._classes = first, inputs, classes
        self._check = inputs.digest[:_CHECKED]
        self.paths = list(itertools.takewhile(Path.exists, map(self._path, itertools.count(1))))
        self.lines = sorted(line for path in self.paths for line in self._read(path))
        for order, line in enumerate(self.lines):
            if line.order != order:
                fault = (
                    "is there twice; remove one" if line.order < order else "comes after one that is gone; put it back"
                )
                raise SkipjaxError(f"the ticket on {line.place} {fault}")
        self.answered = list(itertools.takewhile(lambda line: line.label != _BLANK, self.lines))

    @property
    def unused(self) -> int:
        """How many labels come after a line without one."""
        return sum(line.label != _BLANK for line in self.lines) - len(self.answered)

    def _path(self, number: int) -> Path:
        return self._first if number == 1 else self._first.with_name(f"{self._first.stem}-{number}.csv")

    def _read(self, path: Path) -> list[Line]:
        table = read_table(path, "ticket", _MOST_LINES)
        heading = next((name for name in table.columns if name.casefold() == "label"), "label")
        labels, lines = _labels_in(table[heading], self._classes), []
        for at, ticket in enumerate(table["ticket"].tolist()):
            place, parts = f"{table.place(at)} of {path}", _TICKET.fullmatch(ticket)
            if not parts:
                raise SkipjaxError(f"the ticket on {place} is not one that skipjax wrote; put it back as it was")
            if parts[4] != self._check or not 0 < int(parts[2]) <= len(self._inputs):
                raise SkipjaxError(
                    f"{path} was written for other inputs, or for these in another order; give those, or name a new "
                    "file with --labels"
                )
            lines.append(Line(int(parts[1]) - 1, int(parts[2]) - 1, int(parts[3]) / _WEIGHT_UNITS, labels[at], place))
        return lines

    def errors(self, pool: Pool) -> Errors | None:
        """None until there is a label."""
        if not self.answered:
            return None
        _, rows, weights, labels, _ = zip(*self.answered, strict=True)
        return pool.estimate(rows, _named(np.array(labels), self._classes), weights)

    def ask(self, pool: Pool, count: int) -> Path:
        """Write the next file, so that `count` labels are asked for in all."""
        rows, asked, path = pool.ask(count), len(self.lines), self._path(len(self.paths) + 1)
        if {line.row for line in self.lines} != set(rows[:asked]):
            raise SkipjaxError(
                f"other networks chose the inputs in {self._first}, so no more can be added; leave out --ask to use "
                "those, or name a new file with --labels"
            )
        if path.suffix.lower() != ".csv":
            raise SkipjaxError(f"{path} does not exist, and a new file of labels is a CSV file; end its name in .csv")
        rows = rows[asked:]
        weights = np.rint(pool.weights[rows] * _WEIGHT_UNITS).astype(int)
        tickets = [
            f"t{order}-{row + 1}-{weight}-{self._check}"
            for order, (row, weight) in enumerate(zip(rows, weights, strict=True), asked + 1)
        ]
        known = self._inputs.labels
        ours = {"row": (rows + 1).tolist(), "label": ["" if known is None else known[row] for row in rows]}
        shown = {heading: self._inputs.column(heading, rows) for heading in self._inputs.shown}
        columns = ours | beside(shown, [*ours, "ticket"]) | {"ticket": tickets}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, rows_to_csv([columns, *zip(*columns.values(), strict=True)]).encode())
        return path
