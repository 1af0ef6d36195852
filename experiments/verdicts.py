"""The figures of docs/results/verdicts.md that no report holds. Run the studies that it names first, then:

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
from skipjax.stats import Estimate, associate, mean_interval, paired_difference
from skipjax.stats.partial import partial_spearman
from skipjax.sweep import Results
from skipjax.topology import Topology

NO_SKIPS, LONG_SKIP, GAPS = "0,0,0", (1, 4), ("gap", "error_gap")
RANKINGS = ("ranking-cifar10-reduced", "ranking-cifar100-reduced", "architectures-reduced")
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
        found = {}
        for pairing, matrix in R.items():
            chance = measures.chance_matrix(weights, pairing)
            found[f"adjacent {pairing}"] = np.diag(matrix, 1)[np.isfinite(np.diag(chance, 1))].mean()
            found[pairing] = (matrix / chance)[1:-1, 1:-1][hidden].mean() - 1
        return found

    runs = results.table[results.table.status == "ok"].reset_index(drop=True)
    return runs.join(pd.DataFrame(map(correlations, runs.run)))


def long_skip(runs):
    """What adding the skip from z_1 to z_4 changes, seed by seed: in the plain network, and on average in all."""
    graphs = set(map(Topology.parse, runs.topology))
    longer = {graph: Topology((*graph.skips, LONG_SKIP)) for graph in graphs if LONG_SKIP not in graph.skips}
    pairs = {graph.name: added.name for graph, added in longer.items() if added in graphs}
    for quantity in ("adjacent flow", "adjacent inputs", "gap", "error_gap", "train_loss"):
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
    """Over the topologies that were trained both ways."""
    runs = runs[runs.topology.isin(runs.topology[runs["model.batch_norm"]])]
    plain, normed = (change_in_R(runs[runs["model.batch_norm"] == flag]) for flag in (False, True))
    for name, changes in {"plain": plain, "batch norm": normed, "batch norm less plain": normed - plain}.items():
        for pairing, by_seed in changes.items():
            yield {"network": name, "pairing": pairing} | summary(by_seed)


def distance_to_point(R, width):
    """min over layers l of |rho - (R[l, l] + (1 - R[l, l]) / width)|, where rho is the mean of R off its diagonal."""
    within, between = np.diag(R), R[np.triu_indices(len(R), 1)].mean()
    return np.abs(between - within - (1 - within) / width).min()


def kendall(values, gap):
    tau = associate(values, gap)
    return Estimate(tau.n, tau.kendall, tau.kendall_low, tau.kendall_high)


def rows_of(estimates, **labels):
    for test, entry in estimates.items():
        yield labels | {"test": test, "value": entry.value, "low": entry.low, "high": entry.high}


def near_the_point(name, results):
    """Prop. 4.5: do gaps grow as the hidden layers' R nears Eq. 18's point? Networks with batch norm are left out."""

    def distance(run):
        weights = results.weights(run)
        R = np.asarray(measures.correlation_matrix(weights, "inputs"))[1:-1, 1:-1]
        return distance_to_point(R, measures.find_layers(weights).layers[1].units)

    runs = results.table[results.table.status == "ok"]
    runs = runs[runs.variant == "plain"] if "variant" in runs else runs
    means = runs.assign(nearness=-runs.run.map(distance)).groupby("topology").mean(numeric_only=True)
    for gap in GAPS:
        found = {
            "tau of nearness": kendall(means.nearness, means[gap]),
            "nearness at equal training loss": partial_spearman(means.nearness, means[gap], means.train_loss),
            "nearness at equal skips": partial_spearman(means.nearness, means[gap], means.skips),
        }
        yield from rows_of(found, study=name, gap=gap, nearest=-means.nearness.max(), farthest=-means.nearness.min())


def committed(name):
    return pd.read_csv(Path(__file__).parent / "results" / name / "results.csv")


def pairs(values, gap):
    """How many pairs of networks a measure puts in the gap's order, and how many in the other. A tie is neither."""
    agreement = np.sign(np.subtract.outer(values, values) * np.subtract.outer(gap, gap))
    return {"concordant": (agreement > 0).sum() // 2, "discordant": (agreement < 0).sum() // 2}


def architectures(name):
    """The last rows of J's Tables 2 and 4 and of S's Table 9, whose PBC and PBGC are sums over layers."""
    means = committed(name).groupby("variant").mean(numeric_only=True)
    for gap in GAPS:
        for measure in ("log_pfn", "log_psn", "parameters", "sosp", "pb", "pbc_total", "pbc", "pbgc_total", "wc"):
            found = {
                "tau": kendall(means[measure], means[gap]),
                "less that of pb": paired_difference(means[measure], means.pb, means[gap]),
            }
            counts = pairs(means[measure].to_numpy(), means[gap].to_numpy())
            yield from rows_of(found, study=name, gap=gap, measure=measure, **counts)


def topology_means(name):
    """Without batch norm. The full-size MLP's table has no totals, so they come from its five layers' terms."""
    runs = committed(name)
    means = (runs[runs.variant == "plain"] if "variant" in runs else runs).groupby("topology").mean(numeric_only=True)
    if "pbgc_total" in means:
        return means
    return means.assign(pbc_total=means.pb + 5 * means.wc_term, pbgc_total=means.pb + 5 * means.gwc_term)


def totals(name):
    """How pbgc_total ranks each gap: by itself, against its rivals, and at equal training loss."""
    means = topology_means(name)
    for gap in GAPS:
        ranked = ("pbgc_total", "pbgc", "pbc_total", "pb", "log_pfn", "log_psn", "skips", "train_loss")
        found = {f"tau of {measure}": kendall(means[measure], means[gap]) for measure in ranked}
        for rival in ("log_pfn", "log_psn", "pbc_total", "pb"):
            found[f"pbgc_total less {rival}"] = paired_difference(means.pbgc_total, means[rival], means[gap])
        found["pbgc_total at equal training loss"] = partial_spearman(means.pbgc_total, means[gap], means.train_loss)
        yield from rows_of(found, study=name, gap=gap)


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
        "near-the-point": lambda: (
            row for name in ("mlp-small", "cnn-reduced") for row in near_the_point(name, Results(arguments.runs / name))
        ),
        "totals": lambda: [*totals("mlp"), *totals("cnn-reduced"), *totals("resnet18-reduced")],
        "pairs": lambda: [row for name in RANKINGS for row in architectures(name)],
        "seconds": lambda: ({"network": name} | seconds_to_measure(spec) for name, spec in ARCHITECTURES.items()),
    }
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"unknown table {unknown.pop()!r}; choose from {', '.join(tables)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables or tables:
        pd.DataFrame(tables[name]()).to_csv(arguments.out / f"{name}.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
