"""A store read as a study's results. This needs neither the data nor the model's code."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skipjax.errors import SkipjaxError
from skipjax.store.batches import stored_batches
from skipjax.store.files import DamagedError
from skipjax.store.folder import Store, run_name

_METRICS = ("train_loss", "test_loss", "train_error", "test_error", "gap", "gap_std", "error_gap")
_VALIDATION = ("validation_loss", "validation_error")


@dataclass(frozen=True)
class Run:
    """A finished run: its cell in the manifest, its result.json and its measures.json."""

    name: str
    cell: dict[str, Any]
    result: dict[str, Any]
    measures: dict[str, Any]

    @property
    def ok(self) -> bool:
        return self.result["status"] == "ok"

    def history(self, name: str) -> np.ndarray:
        return np.array(self.result["history"][name], float)


class Results:
    """The finished runs of the study last run in a folder."""

    def __init__(self, folder: str | Path) -> None:
        self._store = Store(folder)
        self._manifest = self._store.manifest()
        self._runs: list[Run] = []
        self._damaged: dict[str, str] = {}
        for cell in self._manifest["cells"]:
            for name in (run_name(cell["id"], seed) for seed in self._manifest["seeds"]):
                if self._store.has(name):
                    try:
                        self._runs.append(Run(name, cell, self._store.result(name), self._store.measures(name)))
                    except DamagedError as error:
                        self._damaged[name] = str(error)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each run, as in results.csv."""
        varied = self._manifest["varied"]
        validated = any("validation_loss" in run.result["metrics"] for run in self._runs)
        metrics = _METRICS + _VALIDATION * validated
        rows = [
            {
                "topology": run.cell["topology"],
                "seed": run.result["seed"],
                "status": run.result["status"],
                **{key: run.cell["settings"].get(key) for key in varied},
                **{name: run.result["metrics"].get(name) for name in metrics},
                "skips": run.cell["skips"],
                **{name: run.measures.get("values", {}).get(key) for name, key in self._manifest["measures"].items()},
                "data": run.cell["data"],
                "run": run.name,
            }
            for run in self._runs
        ]
        numeric = [*metrics, "skips", *self._manifest["measures"]]
        table = pd.DataFrame(rows, columns=["topology", "seed", "status", *varied, *numeric, "data", "run"])
        return table.astype(dict.fromkeys(numeric, float))

    def weights(self, run: str, initial: bool = False) -> dict[str, Any]:
        """The final or initial Flax variables of the run with this name in the table's `run` column."""
        if not self._store.has(run):
            raise SkipjaxError(
                f"there is no finished run {run!r} in {self._store.root}; use a name from the run column"
            )
        try:
            return self._store.arrays(run, "init" if initial else "final")
        except DamagedError as error:
            raise SkipjaxError(f"run {run} is damaged ({error}); run the sweep again to redo it") from None


def run_states(store: Store) -> list[dict[str, Any]]:
    """Every run of the study, as done, diverged, running, failed, damaged or waiting, with the cause of any fault."""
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
            return "done" if store.result(run, verify=True)["status"] == "ok" else "diverged", ""
        except DamagedError as error:
            return "damaged", str(error)

    rows = []
    for cell in manifest["cells"]:
        for seed in manifest["seeds"]:
            name = run_name(cell["id"], seed)
            rows.append(
                {"run": name, "label": cell["label"], "seed": seed}
                | dict(zip(("state", "cause"), state(name), strict=True))
            )
    return rows
