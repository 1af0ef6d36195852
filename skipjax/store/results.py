"""A store read as a study's results. This needs neither the data nor the model's code."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skipjax.errors import SkipjaxError
from skipjax.store.batches import stored_batches
from skipjax.store.files import DamagedError
from skipjax.store.folder import Store, run_name
from skipjax.store.records import CellEntry, Manifest, Measured, RunResult
from skipjax.training import SAMPLED


@dataclass(frozen=True)
class Run:
    """A finished run: its cell in the manifest, its result.json and its measures.json."""

    name: str
    cell: CellEntry
    result: RunResult
    measured: Measured

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"

    def metric(self, name: str) -> float:
        """NaN if the run has no such number."""
        value = self.result.metrics.get(name, self.measured.scores.get(name))
        return math.nan if value is None else value

    def history(self, name: str) -> np.ndarray:
        """One kind of value throughout. A run of a fixed length scores a sample until its last log, which is whole.

        The sample's score then takes that place. Release 0.2 kept none, and its curves end with NaN.
        """
        values = np.array(self.result.history[name], float)
        if self.cell.is_scored_on_samples and name not in ("epoch", "rho"):
            values[-1:] = np.array(self.result.history.get(SAMPLED + name, [None])[-1:], float)
        return values


class StoredStudy:
    """The study last run in a folder: its finished `runs`, and why each of the `damaged` ones cannot be read.

    A `manifest` stands in for the folder's own.
    """

    def __init__(self, folder: str | Path, manifest: Manifest | None = None) -> None:
        self.store = Store(folder)
        self.manifest = manifest or self.store.manifest()
        if self.manifest.stage:
            raise SkipjaxError(
                f"the study in {folder} is unfinished ({self.manifest.stage}); wait for it, or give its command again"
            )
        self.runs: list[Run] = []
        self.damaged: dict[str, str] = {}
        for cell in self.manifest.cells:
            for name in filter(self.store.has, (run_name(cell.id, seed) for seed in self.manifest.seeds)):
                try:
                    self.runs.append(Run(name, cell, self.store.result(name), self.store.measures(name)))
                except DamagedError as error:
                    self.damaged[name] = str(error)

    def _metric_names(self) -> list[str]:
        """The loss, the task's metric and any others on each split, with the gaps before the validation split's."""
        stored = dict.fromkeys(name for run in self.runs for name in run.result.metrics)
        usual = ["loss", *filter(None, [self.manifest.metric])]
        scores = dict.fromkeys([*usual, *(name.removeprefix("train_") for name in stored if name.startswith("train_"))])
        return [
            *(f"{split}_{score}" for score in scores for split in ("train", "test")),
            *("gap", "gap_std", *(f"{metric}_gap" for metric in usual[1:])),
            *(f"validation_{score}" for score in scores if "validation_loss" in stored),
            *(
                name
                for name in dict.fromkeys(name for run in self.runs for name in run.measured.scores)
                if name not in stored
            ),
        ]

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each run, as in results.csv."""
        varied, measures, metrics = self.manifest.varied, self.manifest.measures, self._metric_names()
        rows = [
            {
                "topology": run.cell.topology,
                "seed": run.result.seed,
                "status": run.result.status,
                **{key: run.cell.settings.get(key) for key in varied},
                **{name: run.metric(name) for name in metrics},
                "skips": run.cell.skips,
                **{name: run.measured.values.get(key) for name, key in measures.items()},
                "rate": run.cell.rate,
                "merge": run.cell.merge,
                "edges": run.cell.edges,
                "data": run.cell.data,
                "run": run.name,
            }
            for run in self.runs
        ]
        numeric = [*metrics, "skips", *measures, "rate"]
        edges = ["edges"] if any(cell.edges for cell in self.manifest.cells) else []
        table = pd.DataFrame(
            rows, columns=["topology", "seed", "status", *varied, *numeric, "merge", *edges, "data", "run"]
        )
        table = table.astype(dict.fromkeys(numeric, float))
        if "calibrated_gap" in measures:
            after = list(table.columns).index("calibrated_gap") + 1
            table.insert(after, "overconfidence", table["gap"] - table["calibrated_gap"])
        return table

    def weights(self, run: str, initial: bool = False) -> dict[str, Any]:
        if not self.store.has(run):
            raise SkipjaxError(f"there is no finished run {run!r} in {self.store.root}; use a name from the run column")
        try:
            return self.store.arrays(run, "init" if initial else "final")
        except DamagedError as error:
            raise SkipjaxError(f"run {run} is damaged ({error}); run the sweep again to redo it") from None


class RunState(NamedTuple):
    """`state` is done, diverged, running, failed, damaged or waiting, and `cause` is that of any fault."""

    run: str
    label: str
    seed: int
    state: str
    cause: str


def run_states(store: Store) -> list[RunState]:
    """Every run of the study, finished or not."""
    manifest = store.manifest()
    unfinished: dict[str, tuple[str, str]] = {}
    for batch in stored_batches(store):
        if all(map(store.has, batch.runs)):
            continue
        if batch.is_running(store):
            unfinished |= dict.fromkeys(batch.runs, ("running", ""))
        elif cause := batch.failure(store):
            unfinished = dict.fromkeys(batch.runs, ("failed", cause)) | unfinished

    def state(run: str) -> tuple[str, str]:
        if not store.has(run):
            return unfinished.get(run, ("waiting", ""))
        try:
            return "done" if store.result(run, verify=True).status == "ok" else "diverged", ""
        except DamagedError as error:
            return "damaged", str(error)

    named = [(run_name(cell.id, seed), cell.label, seed) for cell in manifest.cells for seed in manifest.seeds]
    return [RunState(name, label, seed, *state(name)) for name, label, seed in named]


def refuse_unfinished(store: Store) -> None:
    if missing := sum(run.state not in ("done", "diverged") for run in run_states(store)):
        raise SkipjaxError(
            f"{missing} of the runs in {store.root} are unfinished or damaged; run its sweep again first"
        )
