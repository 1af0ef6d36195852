"""The README's picture, from the committed results of the 24-layer search's winner and its simple rivals.

python experiments/search_picture.py experiments/results/searches.png
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from skipjax.plots.style import COLOURS
from skipjax.topology import Topology

DEPTH = 24
NAMES = {
    "residual": "balanced residual",
    "winner": "found by a search",
    "rezero": "residual, with ReZero",
    "layerscale": "residual, with LayerScale",
}


def draw_graph(axes, graph, colour):
    turn, last = np.linspace(0, np.pi, 40), graph.depth - 2
    for source, target in graph.skips:
        radius = (target - source) / 2
        x, height = source - 1 + radius * (1 - np.cos(turn)), np.sqrt(2 * radius / last)
        axes.plot(x / last, height * np.sin(turn), color=colour, linewidth=1)
    axes.plot(np.linspace(0, 1, last + 1), np.zeros(last + 1), "o-", color="0.2", markersize=3, linewidth=0.8)
    axes.set(ylim=(-0.12, 1.05), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def main(out):
    runs = pd.read_csv(Path(__file__).parent / "results/search-mlp-24-rivals/results.csv")
    # Each wiring is shown at the rate that is best on validation data.
    best = runs.groupby(["topology", "rate"]).validation_error.mean().groupby("topology").idxmin()
    runs = runs.set_index(["topology", "rate"]).loc[best].reset_index()
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    grid = figure.subplots(len(NAMES), 2, sharex="col")
    for (topology, name), (graph, errors) in zip(NAMES.items(), grid, strict=True):
        own, colour = runs[runs.topology == topology], "0.45" if topology == "residual" else COLOURS[0]
        draw_graph(graph, Topology.parse(own.edges.iloc[0] if topology == "winner" else "residual", DEPTH), colour)
        graph.set_ylabel(name, rotation=0, ha="right", va="center", color=colour)
        errors.plot(own.test_error, np.zeros(len(own)), "o", color=colour, alpha=0.55)
        errors.text(own.test_error.mean(), 0.35, f"mean {own.test_error.mean():.2%}", ha="center", color=colour)
        errors.set(ylim=(-0.6, 1), yticks=[], xmargin=0.12)
        errors.spines[["top", "left", "right"]].set_visible(False)
        errors.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        errors.locator_params("x", nbins=4)
    grid[0, 0].set_title(f"{DEPTH} layers: each arc is a skip connection", fontsize=11)
    grid[0, 1].set_title(f"Test error, from {runs.seed.nunique()} random starts", fontsize=11)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1])
