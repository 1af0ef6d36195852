"""skipjax's search on NAS-Bench-201, a table of trained cells, beside simpler searches and Optuna's TPE.

    python experiments/nas_bench.py TABLE.csv OUT.csv

The table has a column for the operation on each of six edges, then accuracy_200 and accuracy_12: CIFAR-10 validation
accuracy after schedules of 200 and of 12 epochs (Dong and Yang 2020). Every search may spend 2,000 epochs.
"""

import sys

import numpy as np
import optuna
import pandas as pd

from skipjax.stats import mean_interval
from skipjax.stats.search import two_stage_search

BUDGET, FULL, SHORT, REPEATS = 2000, 200, 12, 100
# Half of the budget for each kind of trial, as `skipjax search` has it.
FINALISTS = BUDGET // 2 // FULL
TRIALS = (BUDGET - FINALISTS * FULL) // SHORT


class Cells:
    """A candidate is a row's number."""

    def __init__(self, table):
        self.edges = table.iloc[:, :6]
        self.indicators = pd.get_dummies(self.edges).to_numpy(float)
        self.rows = {tuple(cell): row for row, cell in enumerate(self.edges.to_numpy())}
        self.short, self.full = table.accuracy_12.to_numpy(), table.accuracy_200.to_numpy()

    def draw(self, generator, parents):
        return generator.permutation(len(self.full)).tolist()

    def features(self, rows):
        return self.indicators[rows]

    def best_in_full(self, rows):
        return self.full[sorted(rows, key=lambda row: -self.short[row])[:FINALISTS]].max()


def ours(cells, seed):
    found = two_stage_search(
        cells, lambda rows: -cells.short[rows], lambda rows: -cells.full[rows], TRIALS, FINALISTS, seed
    )
    return -min(found.full.values())


def random_full(cells, seed):
    return cells.full[cells.draw(np.random.default_rng(seed), ())[: BUDGET // FULL]].max()


def random_short(cells, seed):
    return cells.best_in_full(cells.draw(np.random.default_rng(seed), ())[:TRIALS])


def tpe(cells, seed, accuracies, count):
    """A cell that was tried before, or that the table lacks, costs nothing."""
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    choices = {edge: sorted(set(column)) for edge, column in cells.edges.items()}
    tried = set()
    while len(tried) < count and len(study.get_trials(deepcopy=False)) < 10 * TRIALS:
        trial = study.ask()
        row = cells.rows.get(tuple(trial.suggest_categorical(*entry) for entry in choices.items()))
        if row is None:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
        else:
            study.tell(trial, accuracies[row])
            tried.add(row)
    return list(tried)


SEARCHES = {
    "random, full trials only": random_full,
    "TPE, full trials only": lambda cells, seed: cells.full[tpe(cells, seed, cells.full, BUDGET // FULL)].max(),
    "random short trials, then the best in full": random_short,
    "TPE's short trials, then the best in full": lambda cells, seed: cells.best_in_full(
        tpe(cells, seed, cells.short, TRIALS)
    ),
    "skipjax": ours,
}

if __name__ == "__main__":
    optuna.logging.disable_default_handler()
    cells, rows = Cells(pd.read_csv(sys.argv[1])), []
    for name, method in SEARCHES.items():
        mean = mean_interval([method(cells, seed) for seed in range(REPEATS)])
        rows.append({"search": name, "accuracy": mean.value, "low": mean.low, "high": mean.high})
        print(rows[-1], flush=True)
    pd.DataFrame(rows).round(3).to_csv(sys.argv[2], index=False)
