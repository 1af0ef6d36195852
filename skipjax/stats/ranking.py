"""Rank every measure in a user's table against its gap."""

import fnmatch
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skipjax.errors import SkipjaxError, suggest
from skipjax.stats.association import Association, associate, label_codes
from skipjax.stats.conditional import Conditional, Design
from skipjax.stats.table import Table, read_table

_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class Ranking:
    """`measures` by falling Kendall's tau. `skipped` gives the reason for each column that was not ranked."""

    gap: str
    rows: int
    diverged: int
    group: str | None
    measures: dict[str, Association]
    conditional: dict[str, Conditional]
    skipped: dict[str, str]


def _matching(table: Table, patterns: Sequence[str]) -> list[str]:
    """The columns that names, comma-separated names or shell patterns select."""
    found: list[str] = []
    for given in [patterns] if isinstance(patterns, str) else patterns:
        for pattern in [given] if given in table.columns else [part.strip() for part in given.split(",")]:
            names = [pattern] if pattern in table.columns else fnmatch.filter(table.columns, pattern)
            if not names:
                raise SkipjaxError(f"no column matches {pattern!r}; {suggest(pattern, table.columns)}")
            found += names
    return list(dict.fromkeys(found))


def _measure_columns(
    table: Table, names: list[str], mark: str, required: bool
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    values, skipped = {}, {}
    for name in names:
        try:
            values[name] = table.numbers(name, mark)
        except SkipjaxError as error:
            if required:
                raise
            skipped[name] = "text" if table.is_text(name, mark) else str(error)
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
    """Read a CSV file and score each of its numeric columns, or the chosen `measures`, against the column `gap`.

    Rows that share a value of `group` are resampled together, or with `average` replaced by their mean. A sweep's
    results are grouped by topology, and rows whose status is "diverged" are left out.
    """
    if decimal not in (None, *_MARKS):
        raise SkipjaxError(f"unknown decimal mark {decimal!r}; choose point or comma")
    table = read_table(Path(path), gap)
    if group is None and {"topology", "seed"} <= set(table.columns):
        group = "topology"
    if average and group is None:
        raise SkipjaxError("there are no groups to average over; name their column with --group")
    settings, chosen = _matching(table, hyperparameters), _matching(table, measures)
    if test_size is not None and not settings:
        raise SkipjaxError("a test size only weighs the sign error; name the hyperparameter columns with --hyper")
    roles = {"seed": "seed"} if "seed" in table.columns and "seed" not in chosen else {}
    roles |= dict.fromkeys(settings, "hyperparameter") | ({group: "group"} if group else {})
    names = [name for name in chosen or table.columns if name != gap and name not in roles]
    mark = _MARKS[decimal] if decimal else table.decimal_mark([gap, *names])
    diverged = np.array([cell.lower() == "diverged" for cell in table.columns.get("status", [""] * len(table.lines))])
    target = np.where(diverged, np.nan, table.numbers(gap, mark))
    values, skipped = _measure_columns(table, names, mark, required=bool(chosen))
    groups = label_codes(table.labels(group, mark), len(target)) if group else None
    design = Design({name: table.labels(name, mark) for name in settings}) if settings else None
    conditional = {name: design.score(x, target, test_size=test_size) for name, x in values.items()} if design else {}

    def score(x: np.ndarray) -> Association:
        if average and groups is not None:
            return associate(*_group_means(x, target, groups), seed=seed, resamples=resamples)
        return associate(x, target, groups=groups, seed=seed, resamples=resamples)

    scores = {name: score(x) for name, x in values.items()}
    order = sorted(scores, key=lambda name: math.inf if math.isnan(scores[name].kendall) else -scores[name].kendall)
    ranked = {name: scores[name] for name in order}
    return Ranking(gap, len(target), int(diverged.sum()), group, ranked, conditional, roles | skipped)
