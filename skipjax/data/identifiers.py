"""Telling, by its values, a column that names rows or groups of rows from one that describes them."""

import re
from collections.abc import Sequence

import numpy as np

from skipjax._common.defaults import FIRST_EDITION
from skipjax._common.tables import UNNAMED
from skipjax.data.columns import Column, Input
from skipjax.data.keys import TableKeys
from skipjax.errors import SkipjaxError

_OF_AN_ID = {"id", "uuid", "guid", "mrn", "serial"}
_OF_A_GROUP = {
    *("patient", "subject", "participant", "person", "individual", "user", "customer", "client", "account"),
    *("speaker", "writer", "household", "session", "group"),
}
_OF_A_NUMBER = {"no", "nr", "num", "number", "code", "key", "name"}
_FEWEST_ROWS, _FEW_VALUES, _MANY_VALUES, _FEW_ROWS_EACH = 10, 20, 50, 30
_ROWS_COMPARED, _COLUMNS_COMPARED = 20_000, 16
# So many pairs of consecutive numbers come with about half as many ties, if the numbers are measurements.
_NEIGHBOURS_WITHOUT_A_TIE = 20


def _words(name: str) -> list[str]:
    """The words of "PatientID" or "patient_id"."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _is_named_an_id(name: str) -> bool:
    words = _words(name)
    return bool(words) and (words[-1] in _OF_AN_ID or words[0] == "id" or _is_named_a_group(name))


def _is_named_a_group(name: str) -> bool:
    words = [word.removesuffix("id") or word for word in _words(name)]
    named = [word for word in words if word not in _OF_AN_ID | _OF_A_NUMBER]
    return len(named) == 1 and named[0] in _OF_A_GROUP


def is_whole(values: np.ndarray) -> bool:
    # The first few values settle it for nearly any column of measurements.
    return not any((np.floor(part) < part).any() for part in (values[:100], values))


def is_counter(name: str, values: np.ndarray) -> bool:
    """Whether these numbers only tell the rows apart. The answer does not depend on the rows' order."""
    known = values[~np.isnan(values)]
    if not is_whole(known) or len(known) < max(2, 0.9 * len(values)):
        return False
    if UNNAMED.fullmatch(name):
        return len(np.unique(known)) > min(_FEW_VALUES, len(known) / 2)
    gaps = np.diff(np.sort(known))
    ties = np.count_nonzero(gaps == 0)
    if _is_named_an_id(name):
        return not ties
    # Ids may go up in tens.
    steps = gaps / max(1, np.gcd.reduce(np.minimum(gaps, 2**62).astype(np.int64)))
    neighbours = np.count_nonzero(steps == 1)
    if neighbours >= _NEIGHBOURS_WITHOUT_A_TIE:
        return bool(_NEIGHBOURS_WITHOUT_A_TIE * ties < neighbours)
    return not ties and len(known) >= _FEWEST_ROWS and bool(steps.mean() < 2)


def _follows_sorted_targets(values: np.ndarray, target: np.ndarray) -> bool:
    """Whether different whole numbers rise or fall down the file, as an id would, and the file is sorted by target."""
    steps = np.diff(values)
    is_monotone = len(values) >= _FEW_VALUES and is_whole(values) and ((steps > 0).all() or (steps < 0).all())
    return bool(is_monotone and np.count_nonzero(np.diff(target)) < len(np.unique(target)) <= _FEW_VALUES)


def tells_the_target(counter: np.ndarray, target: np.ndarray) -> bool:
    """Whether rows with neighbouring numbers have targets that are clearly more alike than others."""
    in_order = target[np.argsort(counter, kind="stable")].astype(float)
    return bool(np.square(np.diff(in_order)).mean() / 2 < (1 - 4 / np.sqrt(len(target))) * in_order.var())


def _sets_groups_apart(groups: np.ndarray, other: np.ndarray) -> bool:
    """Whether `other` is alike within each group, and about as different between neighbouring groups as between any.

    A real feature fails the second test: rows whose ages differ by one are as alike as rows of the same age.
    """
    other = np.nan_to_num(other, nan=np.nanmin(other, initial=0))
    counts = np.bincount(groups)
    means = np.bincount(groups, other) / counts
    variances = np.bincount(groups, np.square(other - means[groups])) / counts
    within = variances @ counts / (len(groups) - len(counts))
    between_neighbours = (np.square(np.diff(means)) + variances[1:] + variances[:-1]).mean() / 2
    return bool(within < 0.6 * between_neighbours and 0.25 < between_neighbours / other.var() < 1.4)


def _looks_like_groups(
    name: str, values: np.ndarray, is_category: bool, others: Sequence[np.ndarray], target: np.ndarray
) -> bool:
    """Whether rows that share a value may be related, as one patient's visits are. `others` are the other inputs."""
    if not is_whole(values):
        return False
    rows = np.flatnonzero(~np.isnan(values))
    kinds = np.unique(values[rows])
    if len(kinds) == len(rows):
        return False
    if len(kinds) <= _FEW_VALUES:
        return len(kinds) > 5 and _is_named_a_group(name) and _words(name) != ["group"]
    rows_each = len(rows) / len(kinds)
    is_thin = rows_each < (_FEW_ROWS_EACH if len(kinds) > _MANY_VALUES else 2)
    if _is_named_an_id(name) or (is_category and is_thin):
        return True
    if rows_each < 2:
        return False
    # The first groups will do, and they are the same in any order of the rows.
    rows = rows[values[rows] <= kinds[: max(_FEW_VALUES, int(_ROWS_COMPARED / rows_each))][-1]]
    groups = np.searchsorted(kinds, values[rows])
    compared = others[:_COLUMNS_COMPARED]
    apart = sum(_sets_groups_apart(groups, other[rows]) for other in compared)
    if apart >= max(2, len(compared) / 4):
        return True
    return len(kinds) > _MANY_VALUES and rows_each < _FEW_ROWS_EACH and _sets_groups_apart(groups, target[rows])


def _names_rows(
    column: Column, values: np.ndarray, others: list[np.ndarray], target: np.ndarray, spec: TableKeys
) -> bool:
    """Whether a column is an identifier: one that differs in every row, but for rows that are copied whole."""
    if not is_whole(values):
        return False
    known = np.flatnonzero(~np.isnan(values))
    if not UNNAMED.fullmatch(column.name) and 100 * (np.ptp(values[known]) + 1 if len(known) else 0) < len(known):
        return False
    kinds, first, positions = np.unique(values[known], return_index=True, return_inverse=True)
    original = known[first][positions]
    are_copies = len(kinds) < len(known) and all(
        np.array_equal(other[known], other[original], equal_nan=True) for other in [target, *others]
    )
    # In a table of coarse values, everything may follow from one real feature.
    if are_copies and len(kinds) > _FEW_VALUES and not all(map(is_whole, others)):
        values, target, known = values[known[first]], target[known[first]], first
    if column.kind == "category":
        return len(kinds) == len(known) > _FEW_VALUES or len(kinds) == len(values) > _FEW_VALUES / 2
    if not is_counter(column.name, values):
        return False
    # The first edition kept counters, which did no harm unless they gave the target away.
    return spec.edition != FIRST_EDITION or tells_the_target(values, target)


def judged_inputs(inputs: list[Input], target: np.ndarray, spec: TableKeys, rows: int) -> list[Column]:
    """The columns, with identifiers left out. One that may name groups is refused. Only the first `rows` rows count."""
    columns, target = [], target[:rows].astype(float)
    for column, whole in inputs:
        name, values, is_category = column.name, whole[:rows], column.kind == "category"
        is_settled = name in (*(spec.numbers or ()), *(spec.categories or ())) or column.detail or not column.is_input
        if is_settled:
            columns.append(column)
            continue
        others = [other[:rows] for described, other in inputs if described is not column and described.is_input]
        if is_category and column.missing:
            values = np.where(values == 0, np.nan, values)
        if _names_rows(column, values, others, target, spec):
            columns.append(Column(name, "left out", "it only tells the rows apart"))
            continue
        key = "data.categories" if is_category else "data.numbers"
        if not is_category and _follows_sorted_targets(values, target):
            raise SkipjaxError(
                f"the column {name!r} runs in order down a table that is sorted by its target, so if it numbers the "
                f"rows it gives the answer away; list it in data.ignore, or if it is a real feature in {key}"
            )
        if _looks_like_groups(name, values, is_category, others, target):
            count = len(np.unique(values[~np.isnan(values)]))
            raise SkipjaxError(
                f"the column {name!r} has {count:,} values in {rows:,} rows, and may name groups such as patients. If "
                f"rows that share a value are related, set data.group = {name!r} to keep each group on one side; if "
                f"it is a real feature, list it in {key}; if it is neither, list it in data.ignore"
            )
        columns.append(column)
    return columns
