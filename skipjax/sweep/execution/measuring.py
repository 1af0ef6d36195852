"""Measures of stored runs. Adding one to a study computes it from the weights, without training again."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jax.tree_util import Partial

from skipjax.layers import ArrayRef, Inventory, terms_of
from skipjax.measures import (
    CATALOGUE,
    Cohort,
    Measure,
    MeasureData,
    MeasureOptions,
    Model,
    Network,
    Weights,
    pairings_of,
    values_of,
)
from skipjax.store import Correlation, Measured, Store
from skipjax.sweep.execution.example_scores import CLASS_SCORES, example_scores
from skipjax.sweep.execution.examples import TaskExamples
from skipjax.sweep.execution.jobs import Job, Requests

_LARGEST_COHORT = 4
# Larger networks, convolutions and text keep a device busy by themselves, and vmap would only cost memory.
_MOST_PARAMETERS_VMAPPED = 2**22
_examples = functools.lru_cache(maxsize=4)(TaskExamples)


@dataclass(frozen=True)
class Measuring:
    """The measures to take, each under the key of its stored value, and how many examples they may use.

    `example_scores` asks for each held-out example's scores too, which give a classifier's balanced error and AUC.
    """

    wanted: dict[str, Measure]
    pairing: str
    examples: int
    example_scores: bool

    def needs(self, need: str) -> bool:
        return any(need in measure.needs for measure in self.wanted.values())

    def only(self, is_kept: Callable[[Measure], bool]) -> "Measuring":
        kept = {key: measure for key, measure in self.wanted.items() if is_kept(measure)}
        return dataclasses.replace(self, wanted=kept)


def cohorts(requests: Requests) -> list[list[str]]:
    """The runs that are measured together, and are each other's peers: up to four seeds of one job."""
    by_job: dict[str, list[str]] = {}
    for run, request in requests.items():
        by_job.setdefault(request.job.id, []).append(run)
    parts = (np.array_split(runs, math.ceil(len(runs) / _LARGEST_COHORT)) for runs in by_job.values())
    return [cohort.tolist() for part in parts for cohort in part]


def _stored(store: Store, run: str) -> Measured:
    """A run's stored measures, without its matrices R if `wc`, the mean of their diagonal, was corrected since."""
    stored = store.measures(run)
    revision = CATALOGUE["wc"].revision
    if stored.revision == revision:
        return stored
    return Measured(values=stored.values, revision=revision, scores=stored.scores, examples=stored.examples)


def is_measured(store: Store, run: str, measuring: Measuring) -> bool:
    """Whether nothing is left to measure, as for a run that diverged."""
    stored = _stored(store, run)
    has_values = stored.values.keys() >= measuring.wanted.keys()
    has_scores = not measuring.example_scores or bool(store.example_scores(run, stored.examples))
    return (has_values and has_scores) or store.result(run).status != "ok"


def _correlation(network: Network, pairing: str) -> Correlation:
    if pairing != network.options.pairing:
        network = Network(network.model, MeasureOptions(pairing))
    return Correlation(
        R=np.asarray(network.correlations.R, float).round(6), chance=network.correlations.chance.round(6)
    )


def _correlations(network: Network) -> dict[str, Correlation]:
    """R under each pairing."""
    return {pairing: _correlation(network, pairing) for pairing in pairings_of(network.weights.inventory)}


def _models(store: Store, runs: list[str], job: Job) -> tuple[Model, ...]:
    """Each run's model. The topology is passed as gates, so that one compilation serves many jobs."""
    task = job.gated
    # Read `jitted` once: models can be stacked only if they share these objects, and another thread may replace them.
    apply, activations = (Partial(call, gates=job.gates) for call in task.jitted)
    layout = task.layers if task.is_own else None
    weights = (Weights(store.arrays(run, "final"), store.arrays(run, "init"), layout) for run in runs)
    return tuple(Model(of_run, apply, activations, task.objective) for of_run in weights)


def _data(job: Job, measuring: Measuring) -> MeasureData:
    """The examples that the wanted measures need."""
    examples = _examples(job.gated, measuring.examples)
    return MeasureData(
        training=examples.training if any(measure.runs_network for measure in measuring.wanted.values()) else None,
        unlabelled=examples.unlabelled if measuring.needs("unlabelled") else None,
        labelled=examples.labelled if measuring.needs("held out") else None,
    )


def _suits_vmap(inventory: Inventory, job: Job) -> bool:
    is_dense = all(layer.taps == 1 for layer in inventory.layers) and not job.gated.data.vocabulary
    return is_dense and inventory.parameters <= _MOST_PARAMETERS_VMAPPED


def _windows(inventory: Inventory) -> dict[str, str]:
    """The axes of the convolutions that are stored as they are used."""
    stored = {name for name, term in terms_of(inventory).items() if isinstance(term, ArrayRef)}
    return {layer.array: layer.axes for layer in inventory.layers if layer.taps > 1 and layer.array in stored}


def _measure(store: Store, run: str, network: Network, measuring: Measuring) -> None:
    stored = _stored(store, run)
    missing = {key: measure for key, measure in measuring.wanted.items() if key not in stored.values}
    if not missing:
        return
    # A value that a run cannot have is NaN, as a design's path_count is. The report counts those, so none is logged.
    values = values_of(list(missing.values()), network)
    # wc is missing if the pairing or the reading of the layers has changed, and the stored R is then stale too.
    is_r_current = stored.correlation and all(measure.name != "wc" for measure in missing.values())
    measured = Measured(
        values=stored.values | {key: values[measure.name] for key, measure in missing.items()},
        revision=stored.revision,
        layers=[layer.name for layer in network.weights.inventory.layers],
        windows=_windows(network.weights.inventory),
        correlation=stored.correlation if is_r_current else _correlations(network),
        scores=stored.scores,
        examples=stored.examples,
    )
    store.write_measures(run, measured)


def _score_examples(store: Store, run: str, job: Job) -> None:
    stored = _stored(store, run)
    if store.example_scores(run, stored.examples):
        return
    splits = example_scores(job.gated, store.arrays(run, "final"), job.gates)
    names = CLASS_SCORES if job.gated.data.task == "classification" else ()
    scores = {f"{split}_{name}": float(found.totals[name].mean()) for split, found in splits.items() for name in names}
    checksum = store.write_example_scores(run, splits)
    store.write_measures(run, stored.model_copy(update={"scores": scores, "examples": checksum}))


def measure_cohort(store: Store, runs: list[str], requests: Requests, measuring: Measuring) -> None:
    """Compute and store whichever measures these stored runs lack."""
    if all(is_measured(store, run, measuring) for run in runs):
        return
    job = requests[runs[0]].job
    trained = [run for run in runs if store.result(run).status == "ok"]
    if measuring.example_scores:
        for run in trained:
            _score_examples(store, run, job)
    if not measuring.wanted:
        return
    models = _models(store, trained, job)
    data = _data(job, measuring)
    cohort = Cohort(models) if len(models) > 1 and _suits_vmap(models[0].weights.inventory, job) else None
    for run, model in zip(trained, models, strict=True):
        options = MeasureOptions(measuring.pairing, seed=requests[run].seed, image_size=job.gated.data.train.x.shape[1])
        peers = tuple(other for other in models if other is not model)
        _measure(store, run, Network(model, options, data, job.graph, peers, cohort), measuring)
