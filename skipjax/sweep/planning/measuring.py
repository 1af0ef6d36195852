"""Which measures a study's runs get."""

import itertools
from collections.abc import Sequence

from skipjax._common.user_code import Loader
from skipjax.errors import SkipjaxError
from skipjax.layers import has_formulas
from skipjax.measures import CALIBRATION, CATALOGUE, PAPERS, Measure, lacking, resolve
from skipjax.store import digest, measure_key
from skipjax.sweep.execution.examples import has_activations, met_by
from skipjax.sweep.execution.jobs import Job
from skipjax.sweep.execution.measuring import Measuring
from skipjax.sweep.planning.study import Study

ALL = "all"
GROUPS = {ALL: list(CATALOGUE), "fast": [name for name, measure in CATALOGUE.items() if not measure.slow]}


def _needs_met(study: Study, jobs: list[Job], asked: list[Measure]) -> set[str]:
    """The needs of measures that a study meets."""
    tasks = list(dict.fromkeys(job.gated for job in jobs))
    of_the_data = set.intersection(*map(met_by, tasks))
    # Finding the activations takes a trace of each model, so it waits until a measure asks.
    wants_activations = any("activations" in measure.needs for measure in asked)
    others = {
        "activations": wants_activations and all(map(has_activations, tasks)),
        "graph": any(job.graph for job in jobs),
        "peers": len(study.seeds) > 1,
        "jax": True,
        "plain weights": not any(task.is_own and has_formulas(task.layers) for task in tasks),
    }
    return of_the_data | {need for need, holds in others.items() if holds}


def _key(study: Study, measure: Measure, load: Loader, is_traced: bool) -> str:
    """The key of a measure's stored value, which names all that the value depends on besides the run."""
    sources = [load(measure.name).digest] if ":" in measure.name else []
    if is_traced:
        sources.append("traced")
    if "peers" in measure.needs:
        sources.append(f"seeds {digest(study.seeds)[:16]}")
    examples = study.measure_examples if measure.runs_network or "unlabelled" in measure.needs else None
    return measure_key(measure.name, study.pairing, examples, " ".join(sources) or None, measure.revision)


def measuring_of(study: Study, jobs: list[Job], names: Sequence[str], load: Loader) -> Measuring:
    """The papers' measures, those in `names`, and a classifier's calibration.

    A measure that cannot apply is refused if it is named, and is otherwise left out.
    """
    is_classifier = jobs[0].static.data.task == "classification"
    usual = CALIBRATION if is_classifier else ()
    extra = itertools.chain.from_iterable(GROUPS.get(name, [name]) for name in names)
    asked = [resolve(name, load) for name in dict.fromkeys([*PAPERS, *extra, *usual])]
    met = _needs_met(study, jobs, asked)
    is_traced = any(job.gated.is_own for job in jobs)
    wanted = {}
    for measure in asked:
        reason = lacking(measure.name, measure.needs, met)
        if not reason:
            wanted[_key(study, measure, load, is_traced)] = measure
        elif measure.name in names:
            raise SkipjaxError(f"{reason}, which the study {study.name!r} does not have; leave that measure out")
    return Measuring(wanted, study.pairing, study.measure_examples, example_scores=True)
