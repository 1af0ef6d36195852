"""Ranking many classifiers and estimating their errors, once their probabilities are at hand."""

import tracemalloc

import numpy as np
from scipy import special

from benchmarks.timing import race
from skipjax.stats import Pool


def _whole_job(networks, inputs, classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=inputs)
    logits = 3 * np.eye(classes, dtype=np.float32)[labels] + rng.standard_normal((4, inputs, classes), np.float32)
    # Making them would take longer than pooling them, so four take turns.
    probabilities = special.softmax(logits, axis=2)

    def job():
        pool = Pool((str(at), probabilities[at % 4]) for at in range(networks))
        rows = pool.ask(100)
        return pool.consensus_error, pool.guess, pool.estimate(rows, labels[rows])

    return job


def run(networks=500, inputs=100_000):
    for classes in (10, 100):
        job = _whole_job(networks, inputs, classes)
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"{classes} classes", race({"pool": job}, repeats=3)["pool"] | {"peak_bytes": peak}
