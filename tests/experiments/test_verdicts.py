import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def verdicts():
    return runpy.run_path(Path(__file__).parents[2] / "experiments/verdicts.py")


def runs(values, *quantities):
    rows = [(topology, seed, value) for topology, by_seed in values.items() for seed, value in enumerate(by_seed)]
    table = pd.DataFrame(rows, columns=["topology", "seed", "value"])
    return table.assign(**dict.fromkeys(quantities, table.value))


def test_the_long_skip_is_compared_with_the_same_graph_and_seed(verdicts):
    values = {"0,0,0": [10, 20], "1,0,0(3)": [9, 17], "0,0,1": [5, 5], "1>4,3>4": [9, 11], "0,1,0(1)": [99, 99]}
    plain, every, *_ = verdicts["long_skip"](
        runs(values, "adjacent flow", "adjacent inputs", "gap", "error_gap", "train_loss")
    )
    assert (plain["without"], plain["mean"], plain["topologies lowered"]) == (15, -2, 1)
    assert (every["added to"], every["mean"], every["topologies lowered"]) == ("each of 2 topologies", 1.5, 1)


def test_the_change_in_R_is_compared_with_and_without_batch_norm(verdicts):
    plain = runs({"0,0,0": [1, 2], "0,0,1": [2, 3], "3,2,1": [2, 5]}, "inputs", "flow")
    normed = runs({"0,0,0": [0, 0], "0,0,1": [4, 4], "3,2,1": [6, 8]}, "inputs", "flow")
    both = pd.concat([table.assign(**{"model.batch_norm": table is normed}) for table in (plain, normed)])
    assert [row["mean"] for row in verdicts["batch_norm"](both)][::2] == [1.5, 5.5, 4]


def test_the_distance_is_to_the_nearest_layers_point(verdicts):
    # With r = 8, the three points are 0.2125, 0.3875 and 0.5625.
    R = np.full((3, 3), 0.35) + np.diag([-0.25, -0.05, 0.15])
    assert verdicts["distance_to_point"](R, 8) == pytest.approx(0.0375)


def test_pairs_are_counted_as_in_the_weight_correlation_papers_table_2(verdicts):
    pbc = np.array([1.14e5, 1.24e5, 3.41e4, 3.73e4, 4.26e4, 1.34e5, 1.30e5, 1.62e7, 1.04e9])
    gap = np.array([2.056, 2.354, 0.929, 0.553, 0.678, 2.681, 2.552, 2.807, 1.437])
    assert verdicts["pairs"](pbc, gap) == {"concordant": 29, "discordant": 7}
    assert verdicts["pairs"](np.array([1, 1, 2]), np.array([1, 2, 3])) == {"concordant": 2, "discordant": 0}
