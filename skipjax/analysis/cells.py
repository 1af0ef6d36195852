"""A study's runs grouped by cell, and their means over seeds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skipjax.analysis.examples import ExampleReader
from skipjax.analysis.failures import failure_of
from skipjax.stats import Estimate, mean_interval
from skipjax.store import CellEntry, Run


def summary(values: Iterable[Any]) -> Estimate:
    """The mean of stored numbers or arrays, with its t interval. None stands for a number that is not finite."""
    return mean_interval(np.array(list(values), float).ravel())


@dataclass(frozen=True)
class CellRuns:
    """A cell's entry in the manifest, its runs that trained, and how many diverged."""

    entry: CellEntry
    runs: list[Run]
    diverged: int
    reader: ExampleReader

    @property
    def label(self) -> str:
        return self.entry.label

    def metric(self, name: str) -> Estimate:
        """The mean over the runs. For a held-out score, its interval counts the luck of the examples too."""
        return self.reader.mean(self.runs, name)

    def measure(self, key: str) -> float:
        """The mean of the value stored under this key, or NaN if any run lacks it."""
        return float(np.array([run.measured.values.get(key) for run in self.runs] or [None], float).mean())

    def curve(self, name: str) -> np.ndarray:
        """The mean over the runs that did not blow up, unless all did."""
        tame = [run for run in self.runs if failure_of(run) != "blew up"]
        return np.mean([run.history(name) for run in tame or self.runs], axis=0)

    def mean_rho(self) -> np.ndarray:
        """The weight correlation at each logged epoch, as a mean over the layers and the runs."""
        return self.curve("rho").mean(axis=1)

    def correlation(self, pairing: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean R and its chance level, which is NaN where two layers cannot be compared."""
        stored = [run.measured.correlation[pairing] for run in self.runs if pairing in run.measured.correlation]
        if not stored:
            return None
        return np.array([entry.R for entry in stored], float).mean(axis=0), np.array(stored[0].chance, float)


def by_cell(runs: list[Run], reader: ExampleReader) -> list[CellRuns]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.cell.id, []).append(run)
    return [
        CellRuns(group[0].cell, [run for run in group if run.ok], sum(not run.ok for run in group), reader)
        for group in groups.values()
    ]
