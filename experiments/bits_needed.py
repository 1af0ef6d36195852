"""At equal training error, do skips or weight-correlation descent change the bits that a network needs?

    python experiments/bits_needed.py NETWORK OUT

NETWORK is mlp or compact. Each variant is compressed at several pressures from each seed, and its bits at one training
error are read off a line through log(bits) and log(error). OUT gets runs.csv, from which it resumes, and summary.csv.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import stats

from skipjax.bounds import compress, decompress
from skipjax.data import DataSpec
from skipjax.measures import compute
from skipjax.models import ModelSpec
from skipjax.models.compact import fixed_features
from skipjax.regularizers import decorrelation_penalty


class Design(NamedTuple):
    """`variants` are pairs of a topology and a strength of decorrelation. The first is the baseline."""

    model: ModelSpec
    resize: int | None
    variants: list[tuple[str, float]]
    seeds: int


GRAPHS = ("none", "1>4", "residual", "dense")
DESIGNS = {
    "mlp": Design(
        ModelSpec(name="mlp", width=32),
        14,
        [*((graph, 0.0) for graph in GRAPHS), ("none", 1e-5), ("none", 1e-4), ("dense", 1e-4)],
        4,
    ),
    "compact": Design(ModelSpec(name="compact", depth=4), None, [("none", 0.0), ("residual", 0.0)], 3),
}
PRESSURES, STEPS = (1.5, 3.0, 6.0), 6000


def in_blocks(function, x):
    return np.concatenate([function(block) for block in np.split(x, len(x) // 100)])


def run(model, x, y, strength, pressure, seed):
    start = jax.jit(model.init)(jax.random.key(seed), x[:1])
    penalty = (lambda weights: strength * decorrelation_penalty(weights)) if strength else None
    codeword = compress(model.apply, start, (x, y), steps=STEPS, pressure=pressure, penalty=penalty, seed=seed)
    weights = decompress(codeword, start)
    logits = in_blocks(jax.jit(lambda block: model.apply(weights, block)), x)
    used = [np.count_nonzero(layer["kernel"]) for layer in weights["params"].values()]
    return {
        "bits": 8 * len(codeword),
        "error": np.mean(logits.argmax(axis=1) != y),
        "wc": compute("wc", weights)["wc"],
        "weights_by_layer": " ".join(map(str, used)),
    }


def summary(runs):
    """Each variant's bits at the baseline's median error, and their ratio to the baseline's, with a t interval.

    The slope is shared by a variant's seeds. `reaches` says whether the variant's errors lie on both sides of that one.
    """
    variants = list(runs.groupby(["topology", "decorrelation"], sort=False))
    target, rows, baseline = variants[0][1]["error"].median(), [], None
    for (topology, strength), own in variants:
        logs = np.log(own[["bits", "error"]])
        means = logs.groupby(own["seed"]).mean()
        centred = logs - logs.groupby(own["seed"]).transform("mean")
        # Pressure moves both, and both are noisy, so the slope is the ratio of their trends with it.
        pressure = np.log(own["pressure"]) - np.log(own["pressure"]).mean()
        slope = (centred["bits"] @ pressure) / (centred["error"] @ pressure)
        at_target = means["bits"] + slope * (np.log(target) - means["error"])
        baseline = at_target if baseline is None else baseline
        change = at_target - baseline
        margin = stats.t.ppf(0.975, len(change) - 1) * change.sem()
        ratios = np.exp([change.mean(), change.mean() - margin, change.mean() + margin])
        rows.append(
            {"topology": topology, "decorrelation": strength, "error": target, "bits": np.exp(at_target.mean())}
            | dict(zip(("ratio", "low", "high"), ratios, strict=True))
            | {"reaches": own["error"].min() <= target <= own["error"].max(), "wc": own["wc"].mean()}
        )
    return pd.DataFrame(rows)


def main(network, out):
    design, file = DESIGNS[network], Path(out) / "runs.csv"
    data = DataSpec(name="fashion-mnist", resize=design.resize).load()
    x = data.scale(data.train.x)
    x = in_blocks(jax.jit(fixed_features), x) if network == "compact" else x
    file.parent.mkdir(parents=True, exist_ok=True)
    rows = pd.read_csv(file).to_dict("records") if file.exists() else []
    plan = [(seed, *variant, p) for seed in range(design.seeds) for variant in design.variants for p in PRESSURES]
    for seed, topology, strength, pressure in plan[len(rows) :]:
        model = design.model.build(data.classes, topology)
        model = model.clone(prepared=True) if network == "compact" else model
        settings = {"topology": topology, "decorrelation": strength, "pressure": pressure, "seed": seed}
        rows.append(settings | run(model, x, data.train.y, strength, pressure, seed))
        pd.DataFrame(rows).to_csv(file, index=False, float_format="%.5g")
    table = summary(pd.DataFrame(rows))
    table.to_csv(file.with_name("summary.csv"), index=False, float_format="%.5g")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
