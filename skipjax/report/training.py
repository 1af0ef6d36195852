"""The section on how training went."""

import numpy as np

from skipjax import measures
from skipjax.analysis.cells import CellRuns
from skipjax.analysis.findings import Findings
from skipjax.layers import read_layers
from skipjax.plots import COLOURS, filter_figure
from skipjax.report import figures
from skipjax.report.page import Block, Plot, Section
from skipjax.report.scores import scores_of
from skipjax.store.results import StoredStudy


def _filter_maps(study: StoredStudy, cell: CellRuns) -> dict[str, np.ndarray]:
    windows = cell.runs[0].measured.windows
    if windows == {}:
        return {}
    weights = study.weights(cell.runs[0].name)
    layers = read_layers(weights, measures.Layout(include=[*windows], axes=windows) if windows else None).layers
    return {
        layer.name: np.asarray(measures.filter_correlations(layer.kernel(weights)))
        for layer in layers
        if layer.taps > 1
    }


def _filters(findings: Findings) -> Section:
    cells = findings.trained[: len(COLOURS)]
    maps = {cell.label: found for cell in cells if (found := _filter_maps(findings.study, cell))}
    caption = "How alike each filter is to the others on the same input channel (mean |cosine|), in the first seed."
    return Section("Filters", [Plot("filters", filter_figure(maps), caption) if maps else "There are no convolutions."])


def section(findings: Findings) -> Section:
    cells, scores = findings.trained, scores_of(findings.manifest)
    wide, narrow = (figures.curves_figure(cells, scores, columns) for columns in (3, 1))
    blocks: list[Block] = [Plot("curves", wide, "Means over seeds, with a line for each configuration.", narrow)]
    if len(cells) <= len(COLOURS):
        wide, narrow = (figures.layers_figure(cells, columns) for columns in (3, 1))
        caption = "Weight correlation in each layer, from the first (dark) to the last (light)."
        blocks.append(Plot("layers", wide, caption, narrow))
    if findings.manifest.study["filter_heatmaps"]:
        blocks.append(_filters(findings))
    return Section("How training went", blocks)
