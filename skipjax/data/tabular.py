"""A table as examples: its target columns are predicted from the rest."""

import dataclasses
import logging
import re
from collections.abc import Mapping

import numpy as np

from skipjax._common.defaults import FIRST_EDITION
from skipjax._common.tables import MISSING, UNNAMED, RawTable, refuse_summaries, stacked
from skipjax._common.wording import counted, some
from skipjax.data.column_reader import ColumnReader
from skipjax.data.columns import Column
from skipjax.data.identifiers import judged_inputs
from skipjax.data.keys import TableKeys
from skipjax.data.labels import real_targets
from skipjax.data.source import TRAIN, Source
from skipjax.data.values import categories
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
MAX_ROWS, MAX_CATEGORIES = 1_000_000, 10_000
_INDEX_OF_FIRST_EDITION = re.compile(rf"index|{UNNAMED.pattern}")


def _refuse_unnamed_total(table: RawTable, name: str, values: np.ndarray) -> None:
    """A row of sums need not say so."""
    others, has_gaps = values[:-1], any(not cells[len(table) - 1] for cells in table.columns.values())
    if has_gaps and len(others) > 2 and values[-1] > others.max() and np.isclose(values[-1], others.sum(), rtol=1e-3):
        raise SkipjaxError(f"{table.place(len(table) - 1)} holds the sum of the column {name!r}; remove that row")


def _unread(table: RawTable, spec: TableKeys) -> dict[str, Column]:
    """The columns that are no inputs whatever they hold."""
    unread = {name: Column(name, "left out", "the index of a pandas table") for name in table.index}
    if spec.edition == FIRST_EDITION:
        indices = filter(_INDEX_OF_FIRST_EDITION.fullmatch, table.columns)
        unread |= {name: Column(name, "left out", "named as an index") for name in indices}
    for name in (*(spec.numbers or ()), *(spec.categories or ())):
        unread.pop(name, None)
    unread |= {name: Column(name, "left out", "as data.ignore says") for name in spec.ignore or ()}
    unread |= {name: Column(name, "target") for name in spec.target or ()}
    unread |= {spec.group: Column(spec.group, "group")} if spec.group else {}
    return unread | ({spec.time: Column(spec.time, "time")} if spec.time else {})


def _one_table(tables: Mapping[str, tuple[str, RawTable]], spec: TableKeys, needed: list[str]) -> RawTable:
    (_, first), *others = tables.values()
    for _, table in tables.values():
        refuse_summaries(table, of_examples=True)
    return stacked(list(tables.values()), needed) if others else first


def _warn_of_losses(columns: list[Column], unlabelled: int, spec: TableKeys, origin: str) -> None:
    if unlabelled:
        logger.warning(f"left out {counted(unlabelled, 'row')} of {origin} without a target")
    lost = [column for column in columns if column.kind == "left out" and column.name not in (spec.ignore or ())]
    if lost:
        logger.warning(
            f"left out of {origin}: {some(f'{column.name!r} ({column.detail})' for column in lost)}; to keep a column, "
            "list it in data.numbers or data.categories"
        )


def read_tabular(tables: Mapping[str, tuple[str, RawTable]], spec: TableKeys, origin: str) -> Source:
    """`tables` has each part's file name and table."""
    first, targets = tables[TRAIN][1], spec.target or []
    per_column = spec.missing if isinstance(spec.missing, dict) else {}
    for name in (*targets, *(spec.ignore or ()), *(spec.categories or ()), *(spec.numbers or ()), *per_column):
        first[name]
    unread = _unread(first, spec)
    names = [name for name in first.columns if name not in unread]
    needed = [*names, *(name for name, column in unread.items() if column.kind != "left out")]
    table = _one_table(tables, spec, needed)
    reader, sizes = ColumnReader(table, spec, needed), {part: len(own) for part, (_, own) in tables.items()}
    unlabelled = reader.unlabelled()
    if unlabelled.any():
        parts = np.split(~unlabelled, np.cumsum(list(sizes.values()))[:-1])
        sizes = {part: int(labelled.sum()) for part, labelled in zip(sizes, parts, strict=True)}
        if empty := [tables[part][0] for part, size in sizes.items() if not size]:
            raise SkipjaxError(f"no row of {empty[0]} has a value for {targets[0]!r}; name another target or file")
        reader.keep(np.flatnonzero(~unlabelled))
    if spec.task == "classification":
        y, outputs = reader.classes(targets[0], sizes, origin)
    else:
        numbers = np.column_stack([reader.numbers(name)[0] for name in targets])
        _refuse_unnamed_total(RawTable(reader.cells, reader.cells[targets[0]].place), targets[0], numbers[:, 0])
        y, outputs = real_targets(numbers, spec.task, origin, targets)
    inputs = [reader.input(name) for name in names]
    judged = judged_inputs(inputs, y.reshape(len(y), -1)[:, 0], spec, sizes[TRAIN])
    kept = [values for column, (_, values) in zip(judged, inputs, strict=True) if column.is_input]
    by_name = unread | {column.name: column for column in judged}
    by_name[targets[0]] = dataclasses.replace(by_name[targets[0]], missing=int(unlabelled.sum()))
    columns = [by_name[name] for name in first.columns]
    _warn_of_losses(columns, int(unlabelled.sum()), spec, origin)
    if not kept:
        raise SkipjaxError(f"{origin} has no column to predict from; add one, or list one in data.numbers")
    for column in columns:
        if len(column.values) > MAX_CATEGORIES:
            raise SkipjaxError(
                f"the column {column.name!r} has {len(column.values):,} values, over the limit of {MAX_CATEGORIES:,} "
                "for a category; list it in data.ignore, or turn it into numbers"
            )
    groups = times = None
    if spec.group:
        reader.complete(spec.group, reader.cells[spec.group].among(MISSING), "group")
        groups = categories(reader.cells[spec.group], reader.mark, frozenset())[0]
    if spec.time:
        times = reader.numbers(spec.time)[0]
        reader.complete(spec.time, np.isnan(times), "time")
    x = np.stack(kept, dtype=np.float64).T
    return Source(
        x, y, sizes, origin, outputs, columns=tuple(columns), groups=groups, times=times, notation=reader.notation
    )
