"""How well stats.Pool ranks networks and estimates their errors. Sweep the held-out-* and unseen-* studies, then:

pip install ppi_python
python experiments/estimates.py runs experiments/results/estimates
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import ppi_py
from scipy import ndimage, stats

from skipjax.stats import Pool
from skipjax.sweep import Results
from skipjax.sweep.zoo import BUILT_IN, Zoo

DEVELOPED_ON = ("held-out-mnist", "held-out-cifar10", "held-out-wide")
UNSEEN = ("unseen-diamonds", "unseen-cifar100", "unseen-turned", "unseen-turned-far")
# By how many degrees the test digits are turned. The second was added once the first had been scored, to see a
# mistake that all the networks share.
TURNS = {"unseen-turned": 25, "unseen-turned-far": 60}
TRIALS = 400
RANDOM_COUNTS = (25, 50, 100, 200, 400, 800, 1600, 2800)


@dataclass
class Sweep:
    """Probabilities are (runs, inputs, classes). `cells` numbers each run's configuration."""

    test: np.ndarray
    labels: np.ndarray
    validation: np.ndarray
    validation_wrong: np.ndarray
    training_error: np.ndarray
    cells: np.ndarray

    def __post_init__(self):
        self.wrong = self.test.argmax(axis=2) != self.labels
        self.error = self.wrong.mean(axis=1)

    def means(self, values):
        return np.bincount(self.cells, values) / np.bincount(self.cells)

    def tau(self, values):
        """Over means of seeds. Values that all tie put nothing in order."""
        return np.nan_to_num(stats.kendalltau(self.means(values), self.means(self.error)).statistic)


def load(folder, degrees):
    results = Results(folder)
    table = results.table[results.table.status == "ok"]
    cells = pd.factorize(table.run.str.rsplit("-", n=1).str[0])[0]
    varied, data = [key for key in table if key.startswith("data.")], {}
    test, validation, validation_wrong = [], [], []
    for _, run in table.iterrows():
        key = tuple(run[varied])
        own = data[key] = data.get(key) or results.data(run.run)
        x = ndimage.rotate(own.test.x, degrees, axes=(1, 2), reshape=False, order=1) if degrees else own.test.x
        predictor = results.predictor(run.run)
        test.append(predictor.predict(np.asarray(x)).probabilities)
        validation.append(predictor.predict(np.asarray(own.validation.x)).probabilities)
        validation_wrong.append(validation[-1].argmax(axis=1) != own.validation.y)
    arrays = map(np.array, (test, own.test.y, validation, validation_wrong, table.train_error))
    return Sweep(*arrays, cells)


def thresholded_confidence(sweep):
    """ATC (Garg et al. 2022): the share of inputs under the confidence that gives the right share on validation."""
    sure, errors = sweep.validation.max(axis=2), sweep.validation_wrong.mean(axis=1)
    thresholds = np.array([np.quantile(own, error) for own, error in zip(sure, errors, strict=True)])
    return (sweep.test.max(axis=2) < thresholds[:, None]).mean(axis=1)


def agreement_on_the_line(sweep):
    """ALine-D (Baek et al. 2022): accuracies follow the line that pairs' agreements follow, on the probit scale."""
    first, second = np.triu_indices(len(sweep.test), 1)
    said = (p.argmax(axis=2) for p in (sweep.validation, sweep.test))
    agreements = np.array([np.array([(own == row).mean(axis=1) for row in own])[first, second] for own in said])
    kept = ((agreements >= 0.05) & (agreements <= 0.98)).all(axis=0)
    (old, new), first, second = stats.norm.ppf(agreements[:, kept]), first[kept], second[kept]
    accuracy, one = stats.norm.isf(sweep.validation_wrong.mean(axis=1)), np.eye(len(sweep.test))
    wanted = new + stats.linregress(old, new).slope * ((accuracy[first] + accuracy[second]) / 2 - old)
    return stats.norm.sf(np.linalg.lstsq((one[first] + one[second]) / 2, wanted)[0])


def in_order(pool, by_name):
    return np.array([by_name[name] for name in pool.names])


def without_labels(sweep, pool):
    guesses = {
        "guess": in_order(pool, pool.guess),
        "consensus error": in_order(pool, pool.consensus_error),
        "training error": sweep.training_error,
        "ATC": thresholded_confidence(sweep),
        "agreement on the line": agreement_on_the_line(sweep),
        "validation error": sweep.validation_wrong.mean(axis=1),
    }
    for method, values in guesses.items():
        yield {"method": method, "tau": sweep.tau(values), "miss": np.abs(values - sweep.error).mean()}


def methods(sweep, pool):
    """Each takes a count and a seed, and gives every run's estimate, low end and high end."""
    expected = 1 - sweep.test.mean(axis=0)[np.arange(pool.inputs), sweep.test.argmax(axis=2)].astype(float)

    def at_random(count, seed):
        return np.random.default_rng(seed).permutation(pool.inputs)[:count]

    def pooled(rows, weights=None):
        found = in_order(pool, pool.estimate(rows, sweep.labels[rows], weights))
        return np.array([[one.value, one.low, one.high] for one in found]).T

    def counted(count, seed):
        """With Jeffreys's interval."""
        wrong = sweep.wrong[:, at_random(count, seed)].sum(axis=1)
        return wrong / count, *stats.beta.interval(0.95, wrong + 0.5, count - wrong + 0.5)

    def prediction_powered(count, seed):
        """PPI++, with the pool's mean probabilities as its predictions."""
        rows, ends = at_random(count, seed), []
        for wrong, own in zip(sweep.wrong, expected, strict=True):
            ends.append(ppi_py.ppi_mean_ci(wrong[rows].astype(float), own[rows], np.delete(own, rows), alpha=0.05))
        low, high = np.array(ends)[..., 0].T
        return (low + high) / 2, low, high

    return {
        "Pool": lambda count, seed: pooled(pool.ask(count, seed)),
        "Pool, random labels": lambda count, seed: pooled(at_random(count, seed), 1),
        "ppi_py": prediction_powered,
        "random labels": counted,
    }


def scored(sweep, method, count, trials):
    value, low, high = np.array([method(count, seed) for seed in range(trials)]).swapaxes(0, 1)
    covered = (low <= sweep.error) & (sweep.error <= high)
    return {
        "tau": np.mean([sweep.tau(own) for own in value]),
        "rmse": np.sqrt(np.mean((value - sweep.error) ** 2)),
        "coverage": covered.mean(),
        "coverage of the best": covered[np.arange(trials), value.argmin(axis=1)].mean(),
        "width": np.mean(np.minimum(high, 1) - np.maximum(low, 0)),
    }


def with_labels(sweep, pool, trials):
    """A worth is the number of random labels that do as well, and stops at the ends of RANDOM_COUNTS."""
    known = methods(sweep, pool)
    curve = pd.DataFrame([scored(sweep, known["random labels"], count, trials) for count in RANDOM_COUNTS])
    for name, method in known.items():
        for count in (50, 100):
            found = scored(sweep, method, count, trials)
            by_tau = np.interp(found["tau"], curve.tau, np.log(RANDOM_COUNTS))
            by_rmse = np.interp(-np.log(found["rmse"]), -np.log(curve.rmse), np.log(RANDOM_COUNTS))
            worths = {"worth for ranking": round(np.exp(by_tau)), "worth for the error": round(np.exp(by_rmse))}
            yield {"method": name, "labels": count} | found | worths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds each study's output folder")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    zoos = {name: Zoo.built_in(name) for name in BUILT_IN}
    for zoo in zoos.values():
        if zoo.untrained:
            zoo.train(lambda _: None)
    folders = {name: arguments.runs / name.removesuffix("-far") for name in (*UNSEEN, *DEVELOPED_ON)}
    tables = {"without-labels": [], "with-labels": []}
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, folder in (folders | {name: zoo.folder for name, zoo in zoos.items()}).items():
        sweep = load(folder, TURNS.get(name, 0))
        pool = Pool((str(at), p) for at, p in enumerate(sweep.test))
        about = {"sweep": name, "error": sweep.error.mean(), "spread": sweep.means(sweep.error).std()}
        tables["without-labels"] += [about | row for row in without_labels(sweep, pool)]
        if name in UNSEEN:
            tables["with-labels"] += [about | row for row in with_labels(sweep, pool, TRIALS)]
        for table, rows in tables.items():
            pd.DataFrame(rows).to_csv(arguments.out / f"{table}.csv", index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
