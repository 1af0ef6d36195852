"""How alike the filters of each convolution are."""

import numpy as np

from skipjax import measures
from skipjax.analysis.cells import CellRuns
from skipjax.layers import read_layers
from skipjax.store import StoredStudy


def filter_maps(study: StoredStudy, cell: CellRuns) -> dict[str, np.ndarray]:
    """For each convolution of the cell's first run, each filter's mean |cosine| with the others on its channel."""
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
