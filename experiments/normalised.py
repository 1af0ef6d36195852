"""The skip paper's Figs. 5 and 6: each measure and the loss gap, scaled to run from 0 to 1, from a study's table.

python experiments/normalised.py experiments/results/resnet18-reduced topology
python experiments/normalised.py experiments/results/architectures-reduced variant
"""

import sys
from pathlib import Path

import pandas as pd

from skipjax.analysis.ranking import normalised
from skipjax.report.figures import normalised_figure


def main(folder, column):
    means = pd.read_csv(Path(folder, "results.csv")).groupby(column).mean(numeric_only=True)
    figure = normalised_figure(normalised(means), {name: name for name in means.index})
    figure.savefig(Path(folder, "normalised.png"), dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
