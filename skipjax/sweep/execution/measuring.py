"""Measures of stored runs. Adding one to a study computes it from the weights, without training again."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from jax.tree_util import Partial

from skipjax import measures
from skipjax.layers import Inventory, Source, terms_of
from skipjax.measures import Measure, Network, values_of
from skipjax.store.folder import Store
from skipjax.store.records import Correlation, Measured
from skipjax.sweep.execution.class_scores import class_scores
from skipjax.sweep.execution.examples import Examples
from skipjax.sweep.execution.jobs import Job, Requests

_LARGEST_COHORT = 4
# Larger networks, convolutions and text keep a device busy by themselves, and vmap would only cost memory.
_MOST_PARAMETERS_VMAPPED = 2**22
_examples = functools.lru_cache(maxsize=4)(Examples)


@dataclass(frozen=True)
class Measuring:
    """The measures to take, each under the key of its stored value, and how many examples they may use.

    `class_scores` asks for a classifier's balanced error and AUC too.
    """

    wanted: dict[str, Measure]
    pairing: str
    examples: int
    class_scores: bool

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
    """R is kept while `wc`, the mean of its diagonal, keeps its revision."""
    stored, revision = store.measures(run), measures.available()["wc"].revision
    return (
        stored
        if stored.revision == revision
        else Measured(values=stored.values, revision=revision, scores=stored.scores)
    )


def is_measured(store: Store, run: str, measuring: Measuring) -> bool:
    stored = _stored(store, run)
    is_whole = stored.values.keys() >= measuring.wanted.keys() and bool(stored.scores or not measuring.class_scores)
    return is_whole or store.result(run).status != "ok"


def _correlations(measured: Network) -> dict[str, Correlation]:
    networks = {
        pairing: measured
        if pairing == measured.pairing
        else Network(measured.variables, pairing=pairing, layout=measured.inventory)
        for pairing in (("inputs", "flow") if measured.inventory.ordered else ("inputs",))
    }
    return {
        pairing: Correlation(R=np.asarray(network.R, float).round(6), chance=network.chance.round(6))
        for pairing, network in networks.items()
    }


def _networks(store: Store, seeds: dict[str, int], job: Job, measuring: Measuring) -> list[Network]:
    """The network of each run. With its topology as gates, one compilation serves many runs."""
    task, examples = job.gated, _examples(job.gated, measuring.examples)
    # A cohort must share these very objects, and another thread may replace a cached property between two readings.
    apply, activations = (Partial(call, gates=job.gates) for call in task.jitted)
    network = functools.partial(
        Network,
        apply=apply,
        batches=examples.training if any(measure.needs_data for measure in measuring.wanted.values()) else None,
        pairing=measuring.pairing,
        layout=task.layers if task.is_own else None,
        image_size=task.data.train.x.shape[1],
        objective=task.objective,
        graph=job.graph,
        activations=activations,
        unlabelled=examples.unlabelled if measuring.needs("unlabelled") else None,
        labelled=examples.labelled if measuring.needs("held out") else None,
    )
    return [network(store.arrays(run, "final"), store.arrays(run, "init"), seed=seed) for run, seed in seeds.items()]


def _suits_vmap(network: Network, job: Job) -> bool:
    dense = all(layer.taps == 1 for layer in network.inventory.layers) and not job.gated.data.vocabulary
    return dense and network.inventory.parameters <= _MOST_PARAMETERS_VMAPPED


def _windows(inventory: Inventory) -> dict[str, str]:
    """The axes of the convolutions that are stored as they are used."""
    stored = {name for name, term in terms_of(inventory).items() if isinstance(term, Source)}
    return {layer.array: layer.axes for layer in inventory.layers if layer.taps > 1 and layer.array in stored}


def _measure(store: Store, run: str, network: Network, measuring: Measuring) -> None:
    stored = _stored(store, run)
    missing = {key: measure for key, measure in measuring.wanted.items() if key not in stored.values}
    if not missing:
        return
    # The report counts the runs that lack a value, such as those of a design, which has no skip graph.
    values = values_of(missing.values(), network, warn=lambda _: None)
    is_reread = any(measure.name == "wc" for measure in missing.values())
    measured = Measured(
        values=stored.values | {key: values[measure.name] for key, measure in missing.items()},
        revision=stored.revision,
        layers=[layer.name for layer in network.inventory.layers],
        windows=_windows(network.inventory),
        correlation=stored.correlation if stored.correlation and not is_reread else _correlations(network),
        scores=stored.scores,
    )
    store.write_measures(run, measured)


def _score_classes(store: Store, run: str, job: Job) -> None:
    stored = _stored(store, run)
    if not stored.scores:
        variables, outputs = jax.device_put(store.arrays(run, "final")), job.gated.jitted[0]
        scores = class_scores(lambda x: np.asarray(outputs(variables, x, gates=job.gates)), job.gated.data)
        store.write_measures(run, stored.model_copy(update={"scores": scores}))


def measure_cohort(store: Store, runs: list[str], requests: Requests, measuring: Measuring) -> None:
    """Compute and store whichever measures these stored runs lack."""
    if all(is_measured(store, run, measuring) for run in runs):
        return
    job, trained = requests[runs[0]].job, [run for run in runs if store.result(run).status == "ok"]
    for run in trained if measuring.class_scores else ():
        _score_classes(store, run, job)
    if not measuring.wanted:
        return
    networks = _networks(store, {run: requests[run].seed for run in trained}, job, measuring)
    for network in networks:
        network.peers.extend(other for other in networks if other is not network)
        network.cohort.extend(networks if _suits_vmap(networks[0], job) else ())
    try:
        for run, network in zip(trained, networks, strict=True):
            _measure(store, run, network, measuring)
    finally:
        # They refer to each other, so their arrays would otherwise wait for the garbage collector.
        for network in networks:
            network.peers.clear()
            network.cohort.clear()
