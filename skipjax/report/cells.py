"""A study's runs grouped by cell, and their means over seeds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skipjax.stats import Estimate, mean_interval
from skipjax.store.results import Results, Run


@dataclass(frozen=True)
class CellRuns:
    """A cell's entry in the manifest, its runs that trained, and how many diverged."""

    entry: dict[str, Any]
    runs: list[Run]
    diverged: int

    @property
    def label(self) -> str:
        return self.entry["label"]

    def metric(self, name: str) -> Estimate:
        return mean_interval([run.result["metrics"][name] for run in self.runs])

    def curve(self, name: str) -> np.ndarray:
        return np.mean([run.history(name) for run in self.runs], axis=0)

    def correlation(self, pairing: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean R and its chance level, which is NaN where two layers cannot be compared."""
        stored = [
            run.measures["correlation"][pairing] for run in self.runs if pairing in run.measures.get("correlation", ())
        ]
        if not stored:
            return None
        return np.array([entry["R"] for entry in stored], float).mean(axis=0), np.array(stored[0]["chance"], float)


def by_cell(results: Results) -> list[CellRuns]:
    runs: dict[str, list[Run]] = {}
    for run in results._runs:
        runs.setdefault(run.cell["id"], []).append(run)
    return [
        CellRuns(group[0].cell, [run for run in group if run.ok], sum(not run.ok for run in group))
        for group in runs.values()
    ]
