"""What each skip does to the score, and what its learnt gate came to."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import cycle, islice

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
    setting, metric = (verdict.setting, verdict.metric) if verdict else (cells[0].entry.setup, "test_loss")
    prefers_highest = verdict is not None and verdict.prefers_highest
    if manifest.search and verdict:
        metric, graphs = f"validation_{verdict.score}", [trial.graph for trial in manifest.search.trials]
        tables = np.array([trial.short for trial in manifest.search.trials], float)[:, None, None]
    elif drawn:
        graphs, most = [graph for _, graph in drawn], max(len(cell.runs) + cell.diverged for cell, _ in drawn)
        # A graph with fewer finished seeds than another repeats its own.
        rows = [list(islice(cycle([*cell.runs, *[None] * cell.diverged]), most)) for cell, _ in drawn]
        tables = cells[0].reader.tables(rows, metric).values
    else:
        return None
    means = tables.mean(axis=2)
    if not np.isfinite(means).any():
        return None
    worst = np.nanmin(means) if prefers_highest else np.nanmax(means)
    skips, kinds = _estimated(graphs, np.nan_to_num(tables, nan=worst).mean(axis=1))
    gates = _gates(study, cells)
    if not skips and not gates:
        return None
    return Effects(setting, metric, graphs[0].states, len(graphs), skips, kinds, gates, prefers_highest)
