"""How well two depths predicted each design's gain at the third, against two simpler guesses.

python experiments/design_predictions.py PREDICTED.csv GAINS.csv

The first file is the trends.csv that `designs.toml` exported before its depths 8 and 12 were trained. The second is the
gains.csv of the whole study.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats


def scored(predicted, gains):
    value, reach = predicted["predicted gain"].str.lstrip("'").str.split(" ± ", expand=True).astype(float).T.to_numpy()
    at = {depth: own.set_index("topology").loc[predicted.topology] for depth, own in gains.groupby("model.depth")}
    measured = at[8].gain.to_numpy()
    guesses = {"a line through depths 2 and 4": value, "the gain at depth 4": at[4].gain.to_numpy()}
    rows = [
        {"guess": name, "mean miss": np.abs(guess - measured).mean(), "tau": stats.kendalltau(guess, measured)[0]}
        for name, guess in guesses.items()
    ]
    # Both the prediction and the measurement are unsure.
    allowed = np.hypot(reach, (at[8].high - at[8].low).to_numpy() / 2)
    rows[0] |= {"within both intervals": (np.abs(value - measured) <= allowed).sum(), "designs": len(value)}
    return pd.DataFrame([*rows, {"guess": "no gain", "mean miss": np.abs(measured).mean()}])


if __name__ == "__main__":
    print(scored(*map(pd.read_csv, sys.argv[1:])).to_csv(index=False, float_format="%.3g"), end="")
