"""The table of cells: each drawn, beside its R, with details of whichever one or two the reader picks."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from skipjax.analysis.cells import CellRuns
from skipjax.analysis.findings import Findings
from skipjax.report.page import COLOURS, Section, Widget, interval, number
from skipjax.report.scores import format_of, headline, spoken
from skipjax.report.tables import Table
from skipjax.strict_json import plain

_PAIRINGS = ("inputs", "flow")
_MEASURES = ("wc", "pbc", "pbgc", "cross_term")
_RAMP = LinearSegmentedColormap.from_list("chance", [COLOURS[0], "#f7f7f7", COLOURS[1]])
_MOST_NUMBERED_LAYERS = 8
_MOST_POINTS = 100


def _heatmap(excess: np.ndarray, reach: float) -> str:
    """A PNG with a pixel for each entry, transparent where it is undefined."""
    buffer = io.BytesIO()
    Image.fromarray(_RAMP(np.clip(excess / reach, -1, 1) / 2 + 0.5, bytes=True)).save(buffer, "png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _curves(cell: CellRuns, scores: list[str]) -> dict[str, Any]:
    names = ["epoch", *(f"{split}_{score}" for score in scores for split in ("train", "test")), "rho"]
    points = np.unique(np.geomspace(1, len(cell.curve("epoch")) - 1, _MOST_POINTS).round().astype(int))
    return {name: plain(cell.curve(name)[points].T.round(4)) for name in names}


def section(findings: Findings, scores: list[str]) -> Section:
    """`scores` are the loss and the task's metric."""
    cells, keys = findings.cells, {name: findings.manifest.measures[name] for name in _MEASURES}
    gaps = [f"{score}_gap" for score in scores[1:]]
    title, spec, values = headline(findings)
    headlines = dict(zip((cell.entry.id for cell in findings.trained), values, strict=True))
    matrices = [{pairing: found for pairing in _PAIRINGS if (found := cell.correlation(pairing))} for cell in cells]
    # The entries between layers set the scale: the first layer's own correlation would drown them.
    between = [(R / chance - 1)[np.triu_indices(len(R), 1)] for entry in matrices for R, chance in entry.values()]
    excesses = np.concatenate([[0.01], *between])
    reach = max(0.01, float(np.nanquantile(np.abs(excesses), 0.95)))

    def row(cell: CellRuns, correlations: dict[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
        gap = cell.metric("gap")
        others = [(cell.metric(name).value, format_of(name)) for name in gaps]
        others += [(headlines.get(cell.entry.id, np.nan), spec), *((cell.measure(key), ".4g") for key in keys.values())]
        columns = [
            (gap.value, interval(gap.value, gap.low, gap.high, ".3f")),
            *((value, number(value, form)) for value, form in others),
            (len(cell.runs), f"{len(cell.runs)}" + f" (+{cell.diverged} diverged)" * bool(cell.diverged)),
        ]
        return {
            "label": cell.label,
            "graph": cell.entry.graph,
            "columns": columns,
            "heatmaps": {pairing: _heatmap(R / chance - 1, reach) for pairing, (R, chance) in correlations.items()},
            "details": {
                "curves": _curves(cell, scores) if cell.runs else None,
                "matrices": {
                    pairing: {"R": plain(R.round(4)), "chance": plain(chance.round(4))}
                    for pairing, (R, chance) in correlations.items()
                    if len(R) <= _MOST_NUMBERED_LAYERS
                },
            },
        }

    rows = [row(cell, correlations) for cell, correlations in zip(cells, matrices, strict=True)]
    header = ["loss gap", *map(spoken, gaps), title, *keys, "seeds"]
    table = Table(
        "cells", ["configuration", *header], [[row["label"], *(text for _, text in row["columns"])] for row in rows]
    )
    text = (
        "Means over seeds; the gap has a 95% t interval. In a drawing, dots are hidden states and arcs are skips. "
        "R has a row and a column for each layer, first at top left. Its inputs pairing compares layers that read "
        "vectors of one shape; flow compares what one layer writes with what a later one reads. "
        "Click a heading to sort, and tick one or two rows to see them in full below."
    )
    data = {"header": header, "rows": rows, "pairings": _PAIRINGS, "reach": reach, "scores": scores}
    return Section("Topologies and their R", [text, Widget("explorer.html", data, table)])
