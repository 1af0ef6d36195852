"""The leaderboard, and the figures on overconfidence. Sweep the held-out-* studies first, then:

python experiments/leaderboard.py runs experiments/results/leaderboard
"""

import argparse
from pathlib import Path

import pandas as pd

from skipjax._common.user_code import imported
from skipjax.analysis.findings import Findings
from skipjax.analysis.scoring import scoreboard
from skipjax.sweep.zoo import BUILT_IN, Zoo

RECOMMENDED = {"gap": "remix_loss", "error_gap": "remix_error", "test_error": "remix_error"}
HELD_OUT = ("held-out-mnist", "held-out-cifar10", "held-out-wide")


def quietly(_):
    pass


def measured(runs):
    for name in BUILT_IN:
        zoo = Zoo.built_in(name)
        zoo.train(quietly)
        yield name, zoo.measure(zoo.measurings(["all"], imported), quietly)
    for name in HELD_OUT:
        zoo = Zoo.stored(runs / name)
        yield name, zoo.measure(zoo.measurings(["fast"], imported), quietly)


def columns(name, estimate):
    return {name: estimate.value, f"{name} low": estimate.low, f"{name} high": estimate.high} if estimate else {}


def standings(study):
    """The lead is that of the target's recommended measure."""
    for target, recommended in RECOMMENDED.items():
        for name, entry in scoreboard(study, recommended).by_target[target].items():
            row = {"target": target, "measure": name, "sees": entry.sees}
            given = {"granulated": entry.conditional.granulated_kendall} if entry.conditional else {}
            yield (
                row
                | columns("tau", entry.tau)
                | columns("lead", entry.lead)
                | given
                | columns("at equal loss", entry.at_equal_loss)
            )


def overconfidence(study):
    found = Findings(study).calibration.comparison
    spreads = {"spread": found.spread, "calibrated spread": found.calibrated_spread}
    return spreads | columns("left", found.left) | columns("tau of temperature", found.tau)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds each study's output folder")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    studies = dict(measured(arguments.runs))
    tables = {
        "leaderboard": [{"zoo": name} | row for name, study in studies.items() for row in standings(study)],
        "overconfidence": [{"zoo": name} | overconfidence(study) for name, study in studies.items()],
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        pd.DataFrame(rows).to_csv(arguments.out / f"{name}.csv", index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
