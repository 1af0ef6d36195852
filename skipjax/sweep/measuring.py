"""Measures of stored runs. Adding one to a study computes it from the weights, without training again."""

import functools
from typing import Any

import numpy as np
from jax.tree_util import Partial

from skipjax import __version__, measures
from skipjax.imports import source_digest
from skipjax.measures.catalogue import PAPERS
from skipjax.measures.registry import resolve
from skipjax.store.folder import Store
from skipjax.sweep.study import Study
from skipjax.training.steps import Task

_EXAMPLES_PER_BATCH = 256


def measure_keys(study: Study) -> dict[str, str]:
    """Each measure's name, and a key for its stored value that holds whatever else the value depends on."""
    extra = [name for entry in study.measures for name in (measures.available() if entry == "all" else [entry])]
    keys = {}
    for name in dict.fromkeys([*PAPERS, *extra]):
        examples = [study.measure_examples] * resolve(name).needs_data
        source = [source_digest(name)] if ":" in name else []
        keys[name] = "|".join(map(str, [name, study.pairing, *examples, *source]))
    return keys


def _stored(store: Store, run: str) -> dict[str, Any]:
    """Values from another release are not reused: it may have corrected a formula."""
    stored = store.measures(run)
    return stored if stored.get("skipjax") == __version__ else {"skipjax": __version__, "values": {}}


def is_measured(store: Store, run: str, keys: dict[str, str]) -> bool:
    return _stored(store, run)["values"].keys() >= set(keys.values()) or store.result(run)["status"] != "ok"


@functools.lru_cache(maxsize=4)
def _batches(task: Task, examples: int) -> list[tuple[np.ndarray, np.ndarray]]:
    train = task.data.train
    rows = np.random.default_rng(0).permutation(len(train.y))[:examples]
    blocks = [rows[first : first + _EXAMPLES_PER_BATCH] for first in range(0, len(rows), _EXAMPLES_PER_BATCH)]
    return [(task.data.scale(train.x[block]), train.y[block]) for block in blocks]


def measure_run(
    store: Store, run: str, task: Task, gates: np.ndarray | None, study: Study, keys: dict[str, str]
) -> None:
    """Compute and store whichever measures the run lacks. With its topology as `gates`, one compilation serves all."""
    if is_measured(store, run, keys):
        return
    stored = _stored(store, run)
    missing = [name for name, key in keys.items() if key not in stored["values"]]
    final, init = store.arrays(run, "final"), store.arrays(run, "init")
    needs_data = any(resolve(name).needs_data for name in missing)
    values = measures.compute(
        missing,
        final,
        init=init,
        apply=Partial(task.logits, gates=gates),
        batches=_batches(task, study.measure_examples) if needs_data else None,
        pairing=study.pairing,
        seed=store.result(run)["seed"],
        image_size=task.data.train.x.shape[1],
    )
    stored["values"] |= {keys[name]: value for name, value in values.items()}
    if "layers" not in stored:
        inventory = measures.find_layers(final)
        stored["layers"] = [layer.name for layer in inventory.layers]
        stored["correlation"] = {
            pairing: {
                "R": np.asarray(measures.correlation_matrix(final, pairing), float).round(6),
                "chance": measures.chance_matrix(final, pairing).round(6),
            }
            for pairing in (("inputs", "flow") if inventory.ordered else ("inputs",))
        }
    store.write_measures(run, stored)
