"""What to know before trusting a sweep's findings."""

from collections import Counter
from collections.abc import Iterator

from skipjax._common.wording import counted, some
from skipjax.analysis import Findings
from skipjax.measures import SHRUNK_MEASURES
from skipjax.store import Run

_MOST_NAMED = 3


def _among(runs: list[Run]) -> str:
    counts = Counter(run.cell.label for run in runs)
    return some((f"{label} ({count})" for label, count in counts.most_common()), _MOST_NAMED, "; ")


def of_the_runs(findings: Findings) -> Iterator[str]:
    cautions, finished, damaged = findings.cautions, len(findings.study.runs), findings.study.damaged
    if cautions.outdated:
        yield f"Corrected since they were stored: {', '.join(cautions.outdated)}. Sweep again to retake them."
    if finished < cautions.planned:
        yield f"Only {finished} of {cautions.planned} runs are finished; run the sweep again for the rest."
    if damaged:
        name, why = next(iter(damaged.items()))
        yield f"{counted(len(damaged), 'run is', 'runs are')} damaged and left out, such as {name} ({why})."
    failures = {
        "diverged, which leaves no scores": cautions.diverged,
        "blew up, to a training loss far above that of guessing": cautions.blown_up,
        "stayed at chance, and learnt nothing": cautions.guessing,
    }
    for how, runs in failures.items():
        if runs:
            yield f"{len(runs)} of {counted(finished, 'run')} {how}: {_among(runs)}."


def of_the_measures(findings: Findings) -> Iterator[str]:
    """These matter only to one who reads the measures."""
    cautions = findings.cautions
    if shrinkages := cautions.shrinkages:
        yield (
            f"In {counted(len(shrinkages), 'run')} the layers are more alike than the skip paper's formula allows. "
            f"There, as little as {min(shrinkages):.0%} of the likeness between layers counts in {SHRUNK_MEASURES}. "
            "Read those as rough."
        )
    if cautions.undefined:
        undefined = ", ".join(f"{name} ({count})" for name, count in cautions.undefined.items())
        yield f"These measures have no value in some runs (how many, in brackets): {undefined}."
