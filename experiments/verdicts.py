"""The figures of docs/verdicts.md that no report holds. Run the studies that it names first, then:

python experiments/verdicts.py runs experiments/results/verdicts
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from skipjax import measures
from skipjax.models import ModelSpec
from skipjax.stats import mean_interval
from skipjax.sweep import Results
from skipjax.topology import Topology

NO_SKIPS, LONG_SKIP = "0,0,0", (1, 4)
ARCHITECTURES = {
    "ResNet50": ModelSpec(name="resnet50"),
    "DenseNet121": ModelSpec(name="densenet121"),
    "VGG16": ModelSpec(name="vgg16", head="imagenet", batch_norm=True),
    "WRN50": ModelSpec(name="wide-resnet50"),
}


def summary(by_seed):
    found = mean_interval(by_seed)
    return {"mean": found.value, "low": found.low, "high": found.high, "seeds": found.n}


def with_correlations(results):
    """The runs, with the mean of R between adjacent layers, and between hidden layers relative to chance."""

    def correlations(run):
        weights = results.weights(run)
        R = {pairing: np.asarray(measures.correlation_matrix(weights, pairing)) for pairing in ("inputs", "flow")}
        hidden = np.triu_indices(len(R["flow"]) - 2, 1)
        return {"adjacent flow": np.diag(R["flow"], 1).mean()} | {
            pairing: (matrix / measures.chance_matrix(weights, pairing))[1:-1, 1:-1][hidden].mean() - 1
            for pairing, matrix in R.items()
        }

    runs = results.table[results.table.status == "ok"].reset_index(drop=True)
    return runs.join(pd.DataFrame(map(correlations, runs.run)))


def long_skip(runs):
    """What adding the skip from z_1 to z_4 changes, seed by seed: in the plain network, and on average in all."""
    graphs = set(map(Topology.parse, runs.topology))
    longer = {graph: Topology((*graph.skips, LONG_SKIP)) for graph in graphs if LONG_SKIP not in graph.skips}
    pairs = {graph.name: added.name for graph, added in longer.items() if added in graphs}
    for quantity in ("adjacent flow", "gap", "error_gap", "train_loss"):
        table = runs.pivot(index="seed", columns="topology", values=quantity)
        for label, bases in (("no skips", [NO_SKIPS]), (f"each of {len(pairs)} topologies", sorted(pairs))):
            change = table[[pairs[base] for base in bases]].to_numpy() - table[bases].to_numpy()
            facts = {"added to": label, "quantity": quantity, "without": table[bases].to_numpy().mean()}
            yield facts | summary(change.mean(axis=1)) | {"topologies lowered": (change.mean(axis=0) < 0).sum()}


def change_in_R(runs):
    """R between hidden layers, relative to chance: its mean over the topologies with skips, less that without."""
    changes = {}
    for pairing in ("inputs", "flow"):
        table = runs.pivot(index="seed", columns="topology", values=pairing)
        changes[pairing] = table.drop(columns=NO_SKIPS).mean(axis=1, skipna=False) - table[NO_SKIPS]
    return pd.DataFrame(changes)


def batch_norm(runs):
    plain, normed = (change_in_R(runs[runs["model.batch_norm"] == flag]) for flag in (False, True))
    for name, changes in {"plain": plain, "batch norm": normed, "batch norm less plain": normed - plain}.items():
        for pairing, by_seed in changes.items():
            yield {"network": name, "pairing": pairing} | summary(by_seed)


def seconds_to_measure(spec):
    """The least of two timings of each measure by itself, at full width and on random weights."""
    generator = np.random.default_rng(0)
    shapes = jax.eval_shape(spec.build(100).init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    final, init = (jax.tree.map(lambda leaf: generator.random(leaf.shape, np.float32) - 0.5, shapes) for _ in range(2))

    def seconds(name):
        began = time.perf_counter()
        measures.compute(name, final, init=init)
        return time.perf_counter() - began

    return {name: min(seconds(name), seconds(name)) for name in ("log_pfn", "log_psn", "pb", "pbc", "pbgc")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds each study's output folder")
    parser.add_argument("out", type=Path)
    parser.add_argument("tables", nargs="*", help="default: all")
    arguments = parser.parse_args()

    def study(name):
        return with_correlations(Results(arguments.runs / name))

    tables = {
        "long-skip": lambda: long_skip(study("mlp")),
        "long-skip-reduced": lambda: long_skip(study("mlp-all-topologies")),
        "batch-norm": lambda: batch_norm(study("cnn-reduced")),
        "seconds": lambda: ({"network": name} | seconds_to_measure(spec) for name, spec in ARCHITECTURES.items()),
    }
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"unknown table {unknown.pop()!r}; choose from {', '.join(tables)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables or tables:
        pd.DataFrame(tables[name]()).to_csv(arguments.out / f"{name}.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
