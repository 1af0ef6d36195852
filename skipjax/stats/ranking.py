"""Rank every measure in a user's table against its gap."""

import fnmatch
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skipjax._common.tables import DECIMAL_MARKS, UNNAMED, RawTable, decimal_mark, read_table, refuse_summaries
from skipjax.errors import SkipjaxError, suggest
from skipjax.stats.association import Association, associate
from skipjax.stats.conditional import Conditional, Design
from skipjax.stats.rows import MAX_ROWS, label_codes

_VARIED = re.compile(r"variant|(data|model|training|posterior)\..+")
_HELD_OUT = "uses the held-out data, as the gap does"
_CALIBRATION = ("temperature", "calibrated_gap", "overconfidence")
_NO_MEASURE = {
    "seed": re.compile("seed"),
    "index": re.compile(f"index|{UNNAMED.pattern}"),
    _HELD_OUT: re.compile(
        r"(test|val|valid|validation)[._ ]?(loss|err|error|acc|accuracy|rmse|auc|balanced_error)"
        r"|(error_|rmse_)?gap(_std)?",
        re.I,
    ),
}


@dataclass(frozen=True)
class Ranking:
    """`measures` by falling Kendall's tau. `skipped` gives the reason for each column that was not ranked.

    `settings` are the columns that were resampled, or averaged apart, beside `group`.
    """

    gap: str
    rows: int
    diverged: int
    group: str | None
    measures: dict[str, Association]
    conditional: dict[str, Conditional]
    skipped: dict[str, str]
    settings: tuple[str, ...] = ()
    note: str = ""


def _matching(table: RawTable, patterns: Sequence[str]) -> list[str]:
    """The columns that names, comma-separated names or shell patterns select."""
    found: list[str] = []
    if isinstance(patterns, str):
        patterns = [patterns]
    for given in patterns:
        parts = [given] if given in table.columns else [part.strip() for part in given.split(",")]
        for pattern in parts:
            names = [pattern] if pattern in table.columns else fnmatch.filter(table.columns, pattern)
            if not names:
                raise SkipjaxError(f"no column matches {pattern!r}; {suggest(pattern, table.columns)}")
            found += names
    return list(dict.fromkeys(found))


def _measure_columns(
    table: RawTable, names: list[str], mark: str, required: bool
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    values, skipped = {}, {}
    for name in names:
        try:
            values[name] = table[name].numbers(mark)
        except SkipjaxError as error:
            if required:
                raise
            skipped[name] = "text" if table[name].is_text(mark) else str(error)
    if not values:
        reason = next((reason for reason in skipped.values() if reason != "text"), "add one column per measure")
        raise SkipjaxError(f"the table has no column of numbers besides the gap; {reason}")
    return values, skipped


def _group_means(values: np.ndarray, gap: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both columns' means over each group's rows that have both."""
    keep = np.isfinite(values) & np.isfinite(gap)
    size = groups.max() + 1
    counts = np.bincount(groups[keep], minlength=size)
    means = []
    for column in (values, gap):
        # Taken about one member, a group of equal values keeps that value exactly, and its ties with other groups.
        anchor = np.full(size, np.nan)
        anchor[groups[keep]] = column[keep]
        means.append(anchor + np.bincount(groups[keep], (column - anchor[groups])[keep], size) / np.maximum(counts, 1))
    return means[0], means[1]


def _is_a_sweeps(table: RawTable) -> bool:
    return {"run", "status"} <= set(table.columns)


def _varied_settings(table: RawTable) -> list[str]:
    """The columns of a sweep's results that hold what it varied besides the topology."""
    return list(filter(_VARIED.fullmatch, table.columns)) if _is_a_sweeps(table) else []


def _roles(table: RawTable, chosen: list[str]) -> dict[str, str]:
    """Why a column is no measure, unless it is asked for."""
    roles = {name: role for name in table.columns for role, known in _NO_MEASURE.items() if known.fullmatch(name)}
    roles |= dict.fromkeys(table.index, "index")
    # A sweep gives each of the user's own metrics a column for every split.
    own = [name for name in table.columns if re.sub("^(test|validation)_", "train_", name) in {*table.columns} - {name}]
    own += [name for name in _CALIBRATION if _is_a_sweeps(table) and name in table.columns]
    roles |= dict.fromkeys(own, _HELD_OUT) | dict.fromkeys(_varied_settings(table), "a varied setting")
    roles |= {name: "a setting" for name in ("rate", "merge") if _is_a_sweeps(table) and name in table.columns}
    return {name: role for name, role in roles.items() if name not in chosen}


def _combined(table: RawTable, names: Sequence[str], mark: str) -> np.ndarray:
    """A code for each combination of these columns' values."""
    rows = len(table)
    columns = [table[name].tolist() if name == "topology" else table[name].settings(mark) for name in names]
    coded = [label_codes(column, rows) for column in columns]
    return label_codes(list(zip(*coded, strict=True)), rows) if names else np.zeros(rows, int)


def _unnamed_setting(table: RawTable, settings: Sequence[str], mark: str) -> str:
    """A sentence, if two rows are the same run as far as the known columns tell."""
    first: dict[int, int] = {}
    for row, run in enumerate(_combined(table, ["topology", "seed", *settings], mark)):
        if first.setdefault(run, row) != row:
            return (
                f"{table.place(first[run])} and {table.place(row)} share a topology and a seed, so something else "
                "varies; name its column with --hyper, or pool over it with --group topology"
            )
    return ""


def rank_table(
    path: str | os.PathLike[str],
    gap: str,
    *,
    measures: Sequence[str] = (),
    hyperparameters: Sequence[str] = (),
    group: str | None = None,
    average: bool = False,
    decimal: str | None = None,
    test_size: int | None = None,
    seed: int = 0,
    resamples: int = 1000,
) -> Ranking:
    """What `skipjax rank` prints: how well each column of a table orders its rows by their gap.

    A table with the columns `topology` and `seed` is grouped by topology and crossed with its other settings: the
    `hyperparameters`, and whatever a sweep varied. Rows whose status is "diverged" are left out.

    Args:
        path: a CSV, Excel or Parquet file with a row for each network.
        gap: the column to predict.
        measures: names or shell patterns of the columns to rank. By default, every column of numbers.
        hyperparameters: the same for columns of settings, which add the scores of `Design.score`.
        group: a column. Rows that share its value are resampled together.
        average: replace each group by its mean.
        decimal: "point" or "comma", for a table that could be read either way.
        test_size: the number of test examples, if the gap is one of error rates.
        seed: for the resampling.
        resamples: how many resamples make an interval.

    Returns:
        Each column's statistics, from the highest Kendall's tau down.
    """
    if decimal not in (None, *DECIMAL_MARKS):
        raise SkipjaxError(f"unknown decimal mark {decimal!r}; choose point or comma")
    table = read_table(Path(path), gap, MAX_ROWS)
    refuse_summaries(table)
    by_topology = group is None and {"topology", "seed"} <= set(table.columns)
    group = "topology" if by_topology else group
    if average and group is None:
        raise SkipjaxError("there are no groups to average over; name their column with --group")
    hyper, chosen = _matching(table, hyperparameters), _matching(table, measures)
    if test_size is not None and not hyper:
        raise SkipjaxError("a test size only weighs the sign error; name the hyperparameter columns with --hyper")
    roles = _roles(table, chosen) | dict.fromkeys(hyper, "hyperparameter") | ({group: "group"} if group else {})
    roles.pop(gap, None)
    names = [name for name in chosen or table.columns if name != gap and name not in roles]
    mark = DECIMAL_MARKS[decimal] if decimal else decimal_mark([table[name] for name in (gap, *names)], "--decimal")
    diverged = table["status"].among(["diverged"]) if "status" in table.columns else np.zeros(len(table), bool)
    target = np.where(diverged, np.nan, table[gap].numbers(mark))
    values, skipped = _measure_columns(table, names, mark, required=bool(chosen))
    known = dict.fromkeys([*_varied_settings(table), *hyper]) if by_topology else {}
    crossed = tuple(name for name in known if name not in ("topology", "seed"))
    note = _unnamed_setting(table, crossed, mark) if by_topology else ""
    if note and average:
        raise SkipjaxError(note)
    groups = _combined(table, [group], mark) if group else np.arange(len(target))
    settings = _combined(table, crossed, mark)
    cells = label_codes(list(zip(groups, settings, strict=True)), len(target))
    design = Design({name: table[name].settings(mark) for name in hyper}) if hyper else None
    conditional = {name: design.score(x, target, test_size=test_size) for name, x in values.items()} if design else {}

    def score(x: np.ndarray) -> Association:
        rows = np.unique(cells, return_index=True)[1] if average else slice(None)
        columns = _group_means(x, target, cells) if average else (x, target)
        return associate(*columns, groups=groups[rows], settings=settings[rows], seed=seed, resamples=resamples)

    scores = {name: score(x) for name, x in values.items()}
    order = sorted(scores, key=lambda name: math.inf if math.isnan(scores[name].kendall) else -scores[name].kendall)
    ranked = {name: scores[name] for name in order}
    return Ranking(gap, len(target), int(diverged.sum()), group, ranked, conditional, roles | skipped, crossed, note)
