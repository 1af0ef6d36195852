"""Whether a choice's stated probabilities hold on real runs.

    python experiments/choice_coverage.py runs/four-graphs OUT.csv

This trains four-graphs.toml, and a graph without skips, on more seeds. Those seeds and all held-out examples then stand
for the truth. Each trial draws a few seeds and a validation set from them, with replacement, and makes its choice.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from skipjax.stats import choose, choose_on_examples
from skipjax.store import StoredStudy
from skipjax.sweep import Study, sweep

SEEDS, EXAMPLES, TRIALS, BASELINE = 16, 800, 1000, "residual"


def mistakes_in(folder):
    """For each topology, an array of (seeds, examples)."""
    stored, found = StoredStudy(folder), {}
    for run in stored.runs:
        splits = stored.store.example_scores(run.name, run.measured.examples).values()
        found.setdefault(run.cell.topology, []).append(np.concatenate([split.totals["error"] for split in splits]))
    return {name: np.array(rows, float) for name, rows in found.items()}


def holds(choice, truth):
    gain = truth[BASELINE] - truth[choice.best]
    return {
        "true best is tied": min(truth, key=truth.get) in choice.tied,
        "recommendation within its limit": truth[choice.recommended] - min(truth.values()) <= choice.shortfall,
        "gain covered": choice.gain.low <= gain <= choice.gain.high,
        "mean tied": len(choice.tied),
    }


def trials(mistakes, seeds):
    generator, truth = np.random.default_rng(0), {name: table.mean() for name, table in mistakes.items()}
    rows, columns = mistakes[BASELINE].shape
    for _ in range(TRIALS):
        drawn = np.ix_(generator.integers(rows, size=seeds), generator.integers(columns, size=EXAMPLES))
        tables = {name: table[drawn] for name, table in mistakes.items()}
        means = {name: table.mean(axis=1) for name, table in tables.items()}
        yield {"counts": "seeds"} | holds(choose(means, baseline=BASELINE), truth)
        yield {"counts": "seeds and examples"} | holds(choose_on_examples(tables, baseline=BASELINE), truth)


def pair(mistakes, seeds, other):
    """The interval of one named difference, whichever way it falls."""
    generator, (rows, columns) = np.random.default_rng(0), mistakes[BASELINE].shape
    truth = {name: mistakes[name].mean() for name in (BASELINE, other)}
    for _ in range(TRIALS):
        drawn = np.ix_(generator.integers(rows, size=seeds), generator.integers(columns, size=EXAMPLES))
        tables = {name: mistakes[name][drawn] for name in truth}
        worse = max(tables, key=lambda name: tables[name].mean())
        gain = truth[worse] - sum(value for name, value in truth.items() if name != worse)
        means = {name: table.mean(axis=1) for name, table in tables.items()}
        found = {
            "seeds": choose(means, baseline=worse),
            "seeds and examples": choose_on_examples(tables, baseline=worse),
        }
        for counts, choice in found.items():
            yield {"counts": counts, "gain covered": choice.gain.low <= gain <= choice.gain.high}


if __name__ == "__main__":
    folder, out = sys.argv[1:]
    study = Study.from_toml(Path(__file__).with_name("four-graphs.toml"))
    four = study.topologies
    sweep(study.model_copy(update={"topologies": [*four, "none"], "seeds": list(range(SEEDS))}), folder, page=False)
    mistakes, rows = mistakes_in(folder), []
    for seeds in (3, 4, 5, 10, 20):
        among_four = trials({name: mistakes[name] for name in four}, seeds)
        rows += [{"among": "the four", "seeds": seeds} | row for row in among_four]
        for other in ("unet", "none"):
            rows += [{"among": f"{BASELINE} and {other}", "seeds": seeds} | row for row in pair(mistakes, seeds, other)]
    table = pd.DataFrame(rows).set_index(["among", "counts", "seeds"]).astype(float)
    table.groupby(level=[0, 1, 2]).mean().round(3).to_csv(out)
