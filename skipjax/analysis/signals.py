"""The signals that runs recorded, and why those that failed did."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skipjax.analysis.failures import failure_of
from skipjax.diagnosis import Cause, Outline, Signal, cause_of_run
from skipjax.store import CellEntry, Run


class SignalHistory(NamedTuple):
    """A `signal` with a row for each of the `epochs`."""

    outline: Outline
    epochs: np.ndarray
    signal: Signal


class Trouble(NamedTuple):
    """The `runs` that failed for one kind of cause, and need one remedy. The finding is the first run's."""

    cause: Cause
    runs: list[Run]


def signal_history(run: Run) -> SignalHistory | None:
    """None for a run from before signals were recorded."""
    if (record := run.result.signal) is None:
        return None
    outline = Outline(**{name: tuple(entries) for name, entries in record.outline.items()})
    signal = Signal(**{name: np.array(rows, float) for name, rows in record.figures.items()})
    return SignalHistory(outline, run.history("epoch"), signal)


def typical_history(runs: Iterable[Run]) -> SignalHistory | None:
    """The median over the runs that went on longest, of those that did not diverge if there are any."""
    found = [(run.ok, history) for run in runs if (history := signal_history(run))]
    if not found:
        return None
    best = max((is_ok, len(history.epochs)) for is_ok, history in found)
    kept = [history for is_ok, history in found if (is_ok, len(history.epochs)) == best]
    medians = (np.median(arrays, axis=0) for arrays in Signal.stacked([history.signal for history in kept]))
    return kept[0]._replace(signal=Signal(*medians))


def in_study_terms(cause: Cause, cell: CellEntry) -> Cause:
    """With a remedy that names the study's keys, where one of them is the cure."""
    can_balance = cell.merge not in (None, "balanced")
    balance = 'use merge = "balanced" under [model], or leave merge out to have it tuned'
    rate = f"training.rate from {cell.rate}, or leave it out to have it tuned"
    remedies = {
        "growing": balance if can_balance else None,
        "fading": f'add skips, as with topologies = ["residual"], and {balance}' if can_balance else None,
        "growing gradient": 'add skips, as with topologies = ["residual"]' if cell.graph else None,
        "rate too high": f"lower {rate}" if cell.rate else None,
        "rate too low": f"train for longer, or raise {rate}" if cell.rate else None,
    }
    return replace(cause, remedy=remedies.get(cause.kind) or cause.remedy)


def cause_of(run: Run) -> Cause | None:
    """None for a run that learnt, or whose start was not recorded."""
    failure, history = failure_of(run), signal_history(run)
    if failure is None or history is None or np.isnan(history.signal.dead[0]).any():
        return None
    start, end = history.signal.at(0), history.signal.at(-1)
    return in_study_terms(cause_of_run(history.outline, start, end, failure != "at chance"), run.cell)


def troubles_in(runs: Iterable[Run]) -> list[Trouble]:
    alike = defaultdict(list)
    for run in runs:
        if cause := cause_of(run):
            alike[cause.kind, cause.remedy].append((cause, run))
    return [Trouble(found[0][0], [run for _, run in found]) for found in alike.values()]
