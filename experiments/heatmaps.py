"""The skip paper's Figs. 2 and 4: R between hidden layers. Run mlp-small.toml and cnn-reduced.toml first, then:

python experiments/heatmaps.py runs OUT.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from skipjax import measures
from skipjax.plots.matrices import draw_correlation
from skipjax.sweep import Results

NETWORKS = {
    "MLP": ("mlp-small", None),
    "CNN": ("cnn-reduced", "plain"),
    "CNN, batch norm": ("cnn-reduced", "batch norm"),
}
TOPOLOGIES = {"0,0,0": "no skips", "1,0,0(3)": "one long skip", "1,1,1(1)": "residual", "3,2,1": "dense"}


def above_chance(results, runs, pairing):
    """R over its level for random weights, between layers 2 to 4, as a mean over seeds."""
    ratios = [
        measures.correlation_matrix(weights, pairing) / measures.chance_matrix(weights, pairing)
        for weights in map(results.weights, runs)
    ]
    return np.mean(ratios, axis=0)[1:-1, 1:-1]


def main(folder, out):
    figure, scale = Figure(figsize=(15, 6), layout="constrained"), CenteredNorm(1, 0.5)
    for half, pairing in zip(figure.subfigures(1, 2), ("inputs", "flow"), strict=True):
        half.suptitle(f"Pairing: {pairing}")
        grid = half.subplots(len(NETWORKS), len(TOPOLOGIES))
        for row, (network, (study, variant)) in zip(grid, NETWORKS.items(), strict=True):
            results = Results(folder / study)
            table = results.table[results.table.variant == variant] if variant else results.table
            row[0].set_ylabel(network)
            for axes, (topology, title) in zip(row, TOPOLOGIES.items(), strict=True):
                if (runs := table.run[table.topology == topology]).empty:
                    axes.set_axis_off()
                    continue
                ratio = above_chance(results, runs, pairing)
                image = draw_correlation(axes, ratio, ratio, ["2", "3", "4"], norm=scale, colours="coolwarm")
                axes.tick_params(rotation=0)
                axes.set_title(title, fontsize=9)
    half.colorbar(image, ax=grid, label="R between layers, over its level for random weights", extend="both")
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
