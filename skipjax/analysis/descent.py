"""Training with the decorrelation penalty against training without, seed by seed."""

import json
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skipjax.analysis.cells import CellRuns, summary
from skipjax.analysis.examples import ExampleReader, within_limits
from skipjax.stats import Estimate, mean_of_table
from skipjax.store import Run

STRENGTH = "training.decorrelation"
_PENALTY_KEYS = (STRENGTH, "training.decorrelation_every", "training.cross_layer", "variant")


@dataclass(frozen=True)
class Change:
    """One quantity without the penalty and with it, at the end or at matched training loss."""

    label: str
    when: Literal["end", "matched"]
    quantity: str
    without: Estimate
    penalised: Estimate
    difference: Estimate


@dataclass(frozen=True)
class Strength:
    """A candidate's validation score."""

    label: str
    validation: Estimate
    diverged: int
    chosen: bool


@dataclass(frozen=True)
class Descent:
    """`score` is the task's metric, or else "loss". Without a validation split there are no `strengths`."""

    score: str
    changes: list[Change]
    strengths: list[Strength]


def _series(run: Run, score: str) -> dict[str, np.ndarray]:
    series = {name: run.history(name) for name in (f"test_{score}", "test_loss", "rho", "train_loss")}
    return series | {"rho": series["rho"].mean(axis=1)}


def at_end(run: Run, score: str) -> dict[str, float]:
    return {name: values[-1] if name == "rho" else run.metric(name) for name, values in _series(run, score).items()}


def at_train_loss(run: Run, score: str, target: float) -> dict[str, float]:
    """Each quantity when the training loss first fell to `target`, interpolated between the logged epochs."""
    series = _series(run, score)
    loss = series["train_loss"]
    after = int(np.argmax(loss <= target))
    before = max(after - 1, 0)
    share = (loss[before] - target) / (loss[before] - loss[after]) if after else 0.0
    return {name: float(values[before] + share * (values[after] - values[before])) for name, values in series.items()}


def _estimates(reader: ExampleReader, pairs: list[tuple[Run, Run]], name: str, means: np.ndarray) -> list[Estimate]:
    """Without, with and their difference. `means` is (2, pairs). The examples' luck is that at the end."""
    if not name.startswith("test_") or not pairs:
        return [summary(values) for values in (*means, means[1] - means[0])]
    tables, step = reader.tables(list(zip(*pairs, strict=True)), name)
    without, with_it = tables - tables.mean(axis=2, keepdims=True) + means[..., None]
    sides = [within_limits(mean_of_table(table, step), name) for table in (without, with_it)]
    return [*sides, within_limits(mean_of_table(with_it - without, step), name, is_difference=True)]


def _changes(plain: CellRuns, penalised: CellRuns, score: str) -> list[Change]:
    by_seed = {run.result.seed: run for run in plain.runs}
    pairs = [(by_seed[run.result.seed], run) for run in penalised.runs if run.result.seed in by_seed]
    targets = [max(np.nanmin(run.history("train_loss")) for run in pair) for pair in pairs]
    moments: dict[Literal["end", "matched"], list[list[dict[str, float]]]] = {
        "end": [[at_end(run, score) for run in pair] for pair in pairs],
        "matched": [[at_train_loss(run, score, low) for run in pair] for pair, low in zip(pairs, targets, strict=True)],
    }
    changes = []
    for when, values in moments.items():
        for name in _series(penalised.runs[0], score):
            if (when, name) != ("matched", "train_loss"):
                means = np.array([[pair[side][name] for pair in values] for side in (0, 1)])
                changes.append(Change(penalised.label, when, name, *_estimates(plain.reader, pairs, name, means)))
    return changes


def descent_in(cells: list[CellRuns], score: str) -> Descent | None:
    """None, unless a study has the same setup with and without the penalty."""
    setups: dict[str, list[CellRuns]] = {}
    for cell in cells:
        if cell.runs and STRENGTH in cell.entry.settings:
            rest = {key: value for key, value in cell.entry.settings.items() if key not in _PENALTY_KEYS}
            setups.setdefault(json.dumps([cell.entry.topology, rest]), []).append(cell)
    changes, strengths, chooser = [], [], f"validation_{score}"
    for setup in setups.values():
        plain = next((cell for cell in setup if not cell.entry.settings[STRENGTH]), None)
        penalised = [cell for cell in setup if cell.entry.settings[STRENGTH]]
        if plain is None or not penalised:
            continue
        if chooser in plain.runs[0].result.metrics:
            penalised = [min(penalised, key=lambda cell: (cell.diverged, cell.metric(chooser).value))]
            strengths += [Strength(c.label, c.metric(chooser), c.diverged, c is penalised[0]) for c in setup]
        changes += [change for cell in penalised for change in _changes(plain, cell, score)]
    return Descent(score, changes, strengths) if changes else None
