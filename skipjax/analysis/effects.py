"""What each skip does to the score, and what its learnt gate came to."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from skipjax.analysis.cells import CellRuns, summary
from skipjax.analysis.choice import Verdict
from skipjax.stats import FEWEST_GRAPHS, Estimate, marginal_effects
from skipjax.store import Drawing, StoredStudy

Skip = tuple[int, int]
_KINDS = {
    "length": lambda source, target: target - source,
    "source": lambda source, _: source,
    "target": lambda _, to: to,
}


@dataclass(frozen=True)
class Effects:
    """The change in `metric` from adding each skip, and by `kinds` one of each length, source and target.

    Both are empty for too few graphs. `gates` has the mean of each learnt gate, over the runs that have its skip.
    """

    setting: str
    metric: str
    states: int
    graphs: int
    skips: dict[Skip, Estimate]
    kinds: dict[str, dict[int, Estimate]]
    gates: dict[Skip, Estimate]
    prefers_highest: bool


def _estimated(
    graphs: list[Drawing], scores: np.ndarray
) -> tuple[dict[Skip, Estimate], dict[str, dict[int, Estimate]]]:
    seen = sorted({skip for graph in graphs for skip in graph.skips})
    if len(graphs) < FEWEST_GRAPHS or not seen:
        return {}, {}
    present = np.array([[skip in own for skip in seen] for own in (set(graph.skips) for graph in graphs)], int)
    kinds = {}
    for name, kind_of in _KINDS.items():
        values, columns = np.unique([kind_of(*skip) for skip in seen], return_inverse=True)
        counts = present @ np.eye(len(values), dtype=int)[columns]
        kinds[name] = dict(zip(values.tolist(), marginal_effects(counts, scores), strict=True))
    return dict(zip(seen, marginal_effects(present, scores), strict=True)), kinds


def _gates(study: StoredStudy, cells: list[CellRuns]) -> dict[Skip, Estimate]:
    values = defaultdict(list)
    for cell in cells:
        skips = cell.entry.graph.skips if cell.entry.graph else []
        if not skips or cell.entry.configuration.model.get("gates") != "learnt":
            continue
        for run in cell.runs:
            for skip, gate in zip(skips, study.weights(run.name)["params"]["wiring"]["gates"], strict=True):
                values[skip].append(gate)
    return {skip: summary(values[skip]) for skip in sorted(values)}


def effects_in(study: StoredStudy, cells: list[CellRuns], verdict: Verdict | None) -> Effects | None:
    """From a search's short trials, or else from the graphs among `cells`. A run that diverged gets the worst score."""
    manifest, drawn = study.manifest, [(cell, cell.entry.graph) for cell in cells if cell.entry.graph]
    setting, metric = (verdict.setting, verdict.metric) if verdict else ("", "test_loss")
    if manifest.search and verdict:
        metric, graphs = f"validation_{verdict.score}", [trial.graph for trial in manifest.search.trials]
        rows = [np.array([trial.short], float) for trial in manifest.search.trials]
    else:
        graphs = [graph for _, graph in drawn]
        rows = [np.array([*(run.metric(metric) for run in c.runs), *[math.nan] * c.diverged]) for c, _ in drawn]
    finite = [value for row in rows for value in row if math.isfinite(value)]
    if not finite:
        return None
    prefers_highest = verdict is not None and verdict.prefers_highest
    worst = min(finite) if prefers_highest else max(finite)
    skips, kinds = _estimated(graphs, np.array([np.nan_to_num(row, nan=worst).mean() for row in rows]))
    gates = _gates(study, cells)
    if not skips and not gates:
        return None
    return Effects(setting, metric, graphs[0].states, len(graphs), skips, kinds, gates, prefers_highest)
