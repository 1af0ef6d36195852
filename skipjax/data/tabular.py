"""A table as examples: its target columns are predicted from the rest."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skipjax.data.arrays import targets
from skipjax.data.dataset import Source, Split
from skipjax.data.features import narrowed
from skipjax.data.images import refuse_if_huge
from skipjax.data.labels import numbered
from skipjax.data.splitting import held_out_rows
from skipjax.errors import SkipjaxError
from skipjax.tables import DECIMAL_MARKS, INDEX, Table

logger = logging.getLogger("skipjax")
MAX_ROWS, MAX_CATEGORIES = 1_000_000, 1000
_MANY = 20
_ROWS_OF_TOTALS = 3


@dataclass(frozen=True)
class Columns:
    """What the study says of a table's columns. `decimal` is "point", "comma" or None."""

    targets: Sequence[str]
    ignore: Sequence[str] = ()
    categories: Sequence[str] = ()
    decimal: str | None = None


def _missing(table: Table, name: str, row: int) -> SkipjaxError:
    return SkipjaxError(
        f"the column {name!r} has no value on {table.place(row)}, only {table.cells(name)[row]!r}; "
        "fill it in, remove the row, or list the column in data.ignore"
    )


def _numbers(table: Table, name: str, mark: str) -> np.ndarray:
    values = table.numbers(name, mark)
    if not np.isfinite(values).all():
        raise _missing(table, name, int(np.isfinite(values).argmin()))
    return values


def _labels(table: Table, name: str, mark: str) -> np.ndarray:
    """Numbers if all are, so that 10 sorts after 9 and 1.0 is 1; otherwise the text."""
    if (row := table.first_blank(name)) is not None:
        raise _missing(table, name, row)
    labels = table.labels(name, mark)
    if not any(isinstance(label, str) for label in labels):
        return np.array(labels)
    composed = {cell: unicodedata.normalize("NFC", cell) for cell in dict.fromkeys(table.cells(name))}
    spellings: dict[str, str] = {}
    for value in composed.values():
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)) != value:
            logger.warning(f"{first!r} and {value!r} in column {name!r} count as different; if not, spell them alike")
            break
    return np.array([composed[cell] for cell in table.cells(name)])


def _indicators(table: Table, name: str, mark: str) -> dict[str, np.ndarray]:
    """A feature of 0s and 1s for each category."""
    kinds, numbers = np.unique(_labels(table, name, mark), return_inverse=True)
    if len(kinds) > min(MAX_CATEGORIES, max(_MANY, len(numbers) // 2)):
        raise SkipjaxError(
            f"the column {name!r} has {len(kinds):,} different values, such as {table.cells(name)[0][:40]!r}, so it "
            "holds names or dates and not categories; list it in data.ignore, or turn it into numbers"
        )
    refuse_if_huge(len(numbers), 8 * len(kinds))
    return {f"{name} = {kind}": numbers == number for number, kind in enumerate(kinds)}


def _classes(table: Table, name: str, mark: str, origin: str) -> tuple[np.ndarray, tuple[str, ...]]:
    if not table.is_text(name, mark) and len(set(table.cells(name))) > _MANY:
        # Names a stray word among quantities, which would otherwise turn them all into classes.
        _numbers(table, name, mark)
    labels = _labels(table, name, mark)
    numbers, _, names = numbered(labels, labels[:0], f"the column {name!r} of {origin}")
    if labels.dtype.kind == "f" and len(names) > _MANY:
        logger.warning(
            f'{name!r} is taken as {len(names):,} classes; if it is a quantity, set data.task = "regression"'
        )
    return numbers, names


def read_tabular(table: Table, columns: Columns, origin: str, task: str, share: float | None, seed: int) -> Source:
    """Numbers as they are, text as categories, and a seeded random share of the rows for testing."""
    for name in (*columns.targets, *columns.ignore, *columns.categories):
        table.cells(name)
    table.refuse_summaries(last=_ROWS_OF_TOTALS)
    names = [name for name in table.columns if name not in (*columns.targets, *columns.ignore)]
    for name in [name for name in names if INDEX.fullmatch(name)]:
        logger.warning(f"the column {name!r} of {origin} looks like row numbers, and is left out; rename it to keep it")
        names.remove(name)
    if not names:
        raise SkipjaxError(f"{origin} has no column to predict from; add one, or shorten data.ignore")
    mark = DECIMAL_MARKS.get(columns.decimal or "") or table.decimal_mark([*columns.targets, *names], "data.decimal")
    features: dict[str, np.ndarray] = {}
    for name in names:
        is_category = name in columns.categories or table.is_text(name, mark)
        features |= _indicators(table, name, mark) if is_category else {name: _numbers(table, name, mark)}
    refuse_if_huge(len(table.lines), 8 * len(features))
    x, held = np.column_stack(list(features.values())).astype(float), held_out_rows(len(table.lines), share, seed)
    if task == "classification":
        y, outputs = _classes(table, columns.targets[0], mark, origin)
        y_train, y_test = y[~held], y[held]
    else:
        y = np.column_stack([_numbers(table, name, mark) for name in columns.targets])
        y_train, y_test, outputs = targets(y[~held], y[held], task, origin, columns.targets)
    x_train, x_test, offset = narrowed(x[~held], x[held], origin)
    return Source(
        Split(x_train, y_train), Split(x_test, y_test), origin, outputs, offset, feature_names=tuple(features)
    )
