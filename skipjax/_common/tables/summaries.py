"""Rows that sum up other rows, such as a spreadsheet's "Total"."""

import re

import numpy as np

from skipjax._common.tables.table import RawTable
from skipjax.errors import SkipjaxError

# These words can also be a setting's value, such as a kind of pooling.
_AVERAGE = r"sum|means?|averages?|avg|medians?|std"
_SUMMARY = (
    rf"(?i)(grand |sub|overall )?(totals?|{_AVERAGE})( (of|over|across|for|all)\b.*| ?\(.*\))?:?"
    r"|(kendall|spearman).*|dcor:?"
)
_ROWS_AT_THE_END = 3


def _refuse(table: RawTable, name: str, rows: np.ndarray) -> None:
    if len(rows):
        raise SkipjaxError(
            f"{table.place(rows[0])} ({table[name][rows[0]]!r}) looks like a summary of other rows; remove or rename it"
        )


def refuse_summaries(table: RawTable, *, of_examples: bool = False) -> None:
    """Refuse a row that opens with a word such as Total, unless that is one of a few recurring values.

    A table `of_examples` may hold any word. There such a row must also be among the last, or have empty cells.
    """
    if "seed" in table.columns:
        _refuse(table, "seed", np.flatnonzero(table["seed"].matches(_SUMMARY)))
    columns = list(table.columns.values())
    empty_so_far = np.ones(len(table), bool)
    for position, cells in enumerate(columns):
        if not empty_so_far.any():
            return
        opening = np.flatnonzero(cells.matches(_SUMMARY) & empty_so_far)
        empty_so_far &= cells.among([""])
        if not len(opening):
            continue
        values, codes = cells.distinct()
        empty = np.array([other.among([""]) for other in columns])
        # A gap means nothing in a column that is mostly empty.
        blank = empty[:, opening] & (2 * empty.mean(axis=1, keepdims=True) <= 1 if of_examples else True)
        for code in np.unique(codes[opening]):
            own = codes[opening] == code
            recurs = (codes == code).sum() > 1 and 2 * len(values) <= len(table)
            if not of_examples:
                is_value = (
                    recurs
                    and not blank[position : position + 2, own].any()
                    and re.fullmatch(_AVERAGE, values[code], re.I)
                )
            elif blank[:, own].any(axis=0).all():
                is_value = False
            else:
                is_value = recurs or opening[own].max() < len(table) - _ROWS_AT_THE_END
            if not is_value:
                _refuse(table, cells.name, opening[own])
