"""The verdict of mlp-balanced.toml, by the criterion at the top of that file.

python experiments/spread_left.py experiments/results/mlp-balanced
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from skipjax.stats import kendall_tau, spread_ratio

QUANTITIES = ("gap", "pbgc", "calibrated_gap", "test_error")


def rows(runs):
    for quantity in QUANTITIES:
        by_cell = runs.groupby(["variant", "topology"])[quantity]
        means, noise = by_cell.mean().unstack(0), by_cell.var() / by_cell.count()
        gaps = runs.groupby(["variant", "topology"]).gap.mean().unstack(0)
        for variant in ("paper", "balanced", "tuned"):
            left, tau = spread_ratio(means[variant], means["paper"]), kendall_tau(means[variant], gaps[variant])
            yield {
                "quantity": quantity,
                "variant": variant,
                "mean": means[variant].mean(),
                "deviation": means[variant].std(),
                "deviation from seeds alone": np.sqrt(noise[variant].mean()),
                **{"left": left.value, "left low": left.low, "left high": left.high},
                **{"tau with the gap": tau.value, "tau low": tau.low, "tau high": tau.high},
            }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    runs = pd.read_csv(folder / "results.csv")
    pd.DataFrame(rows(runs[runs.status == "ok"])).round(4).to_csv(folder / "spread.csv", index=False)
