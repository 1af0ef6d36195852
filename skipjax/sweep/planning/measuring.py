"""Which measures a study's runs get."""

import itertools
from collections.abc import Sequence

from skipjax._common.user_code import Loader
from skipjax.errors import SkipjaxError
from skipjax.layers import has_formulas
from skipjax.measures import CALIBRATION, CATALOGUE, PAPERS, Measure, lacking, resolve
from skipjax.store.files import digest
from skipjax.store.folder import measure_key
from skipjax.sweep.execution.examples import has_activations, met_by
from skipjax.sweep.execution.jobs import Job
from skipjax.sweep.execution.measuring import Measuring
from skipjax.sweep.planning.study import Study

ALL = "all"
GROUPS = {ALL: list(CATALOGUE), "fast": [name for name, measure in CATALOGUE.items() if not measure.slow]}


def _met(study: Study, jobs: list[Job], asked: list[Measure]) -> set[str]:
    tasks = list(dict.fromkeys(job.gated for job in jobs))
    met = set.intersection(*map(met_by, tasks))
    if any("activations" in measure.needs for measure in asked):
        met |= {"activations"} if all(map(has_activations, tasks)) else set()
    further = {"graph": any(job.graph for job in jobs), "peers": len(study.seeds) > 1, "jax": True}
    further["plain weights"] = not any(task.is_own and has_formulas(task.layers) for task in tasks)
    return met | {need for need, holds in further.items() if holds}


def _key(study: Study, measure: Measure, load: Loader, is_traced: bool) -> str:
    sources = [load(measure.name).digest] if ":" in measure.name else []
    if is_traced:
        sources.append("traced")
    if "peers" in measure.needs:
        sources.append(f"seeds {digest(study.seeds)[:16]}")
    examples = study.measure_examples if measure.needs_data or "unlabelled" in measure.needs else None
    return measure_key(measure.name, study.pairing, examples, " ".join(sources) or None, measure.revision)


def measuring_of(study: Study, jobs: list[Job], names: Sequence[str], load: Loader) -> Measuring:
    """The papers' measures, those in `names`, and a classifier's calibration.

    A measure that cannot apply is refused if it is named, and is otherwise left out.
    """
    is_classifier = jobs[0].static.data.task == "classification"
    usual = CALIBRATION if is_classifier else ()
    extra = itertools.chain.from_iterable(GROUPS.get(name, [name]) for name in names)
    asked = [resolve(name, load) for name in dict.fromkeys([*PAPERS, *extra, *usual])]
    met, wanted = _met(study, jobs, asked), {}
    for measure in asked:
        if (reason := lacking(measure.name, measure.needs, met)) and measure.name in names:
            raise SkipjaxError(f"{reason}, which the study {study.name!r} does not have; leave that measure out")
        if not reason:
            wanted[_key(study, measure, load, any(job.gated.is_own for job in jobs))] = measure
    return Measuring(wanted, study.pairing, study.measure_examples, class_scores=is_classifier)
