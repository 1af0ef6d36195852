"""What a sweep ran, and what to know before trusting its findings."""

from collections.abc import Iterable, Iterator
from typing import Any

from skipjax._common.shown_tables import facts
from skipjax._common.wording import counted, settings, some
from skipjax.analysis import Findings
from skipjax.report.page import Section
from skipjax.store import CellEntry, Run

_MOST_NAMED, _MOST_MODELS = 12, 4
_KINDS = {
    "mlp": "a fully connected network",
    "cnn": "a convolutional network",
    "compact": "a small convolutional network",
    "vit": "a vision transformer",
    "gpt": "a transformer for text",
}


def _range(values: Iterable[float | None], unit: str) -> str:
    known = sorted({round(value) for value in values if value})
    if len(known) > 1:
        return f"{known[0]:,} to {counted(known[-1], unit)}"
    return counted(known[0], unit) if known else ""


def _network(findings: Findings) -> str:
    manifest, runs = findings.manifest, findings.study.runs
    names = list(dict.fromkeys(cell.configuration.model["name"] for cell in manifest.cells))
    layers = _range((len(run.measured.layers or ()) for run in runs), "layer")
    parameters = _range((run.measured.values.get(manifest.measures["parameters"]) for run in runs), "parameter")
    size = " and ".join(filter(None, [layers, parameters]))
    kind = f"the networks {some(names, _MOST_MODELS)}" if names[1:] else _KINDS.get(names[0], names[0])
    return f"{kind} with {size}" if size else kind


def _tuning(cells: list[CellEntry]) -> str:
    keys = [key for key in ("rate", "merge") if any(cell.tuned and key in cell.tuned.keys for cell in cells)]
    if not keys:
        return ""
    names = {"rate": "learning rate", "merge": "merge (the way that skips are added up)"}
    found = " and ".join(names[key] for key in keys)
    tuned = f"Tuning on validation data found {'each' if cells[1:] else 'it'} its own {found}"
    return f"{tuned}. " if cells[1:] else f"{tuned}: {settings({key: getattr(cells[0], key) for key in keys})}. "


def what_was_run(findings: Findings) -> str:
    manifest, cells = findings.manifest, findings.manifest.cells
    topologies = len({cell.topology for cell in cells})
    network = _network(findings)
    training = f"from {counted(len(manifest.seeds), 'random seed')}"
    data = f"{_tuning(cells)}The data is {some(dict.fromkeys(cell.data for cell in cells), 2, '; ')}."
    if manifest.search:
        return (
            f"A search tried {len(manifest.search.trials)} topologies (ways to place skip connections) in {network}. "
            f"Its winner and the baseline were then trained afresh, {training}. {data}"
        )
    if len(cells) == 1:
        return f"One network, {network}, was trained {training}. {data}"
    if topologies == len(cells) and not manifest.varied:
        return (
            f"{topologies} topologies (ways to place skip connections) of {network} were each trained {training}. "
            f"{data}"
        )
    varied = [key for key in manifest.varied if len({str(cell.settings.get(key)) for cell in cells}) > 1]
    differences = [key for key in varied if key != "variant"]
    if topologies > 1:
        differences.insert(0, "topology")
    return (
        f"{len(cells)} configurations of {network} were each trained {training}. They differ in "
        f"{some(differences or varied)}. {data}"
    )


def _named(runs: list[Run]) -> str:
    return some((f"{run.cell.label} seed {run.result.seed}" for run in runs), _MOST_NAMED, "; ")


def warnings(findings: Findings) -> Iterator[str]:
    cautions = findings.cautions
    finished = len(findings.study.runs)
    if cautions.outdated:
        yield f"Corrected since they were stored: {', '.join(cautions.outdated)}. Sweep again to retake them."
    if finished < cautions.planned:
        yield f"Only {finished} of {cautions.planned} runs are finished; run the sweep again for the rest."
    for name, why in findings.study.damaged.items():
        yield f"Run {name} is damaged ({why}) and is left out."
    if diverged := cautions.diverged:
        yield f"{len(diverged)} of {finished} runs diverged and have no scores: {_named(diverged)}."
    if blown := cautions.blown_up:
        yield f"{len(blown)} runs blew up: their training loss ended far above that of guessing: {_named(blown)}."
    if guessing := cautions.guessing:
        yield (
            f"{len(guessing)} runs stayed at chance: they learnt nothing, so their small gaps mean little: "
            f"{_named(guessing)}."
        )
    if shrinkages := cautions.shrinkages:
        yield (
            f"In {len(shrinkages)} runs the layers are more alike than the skip paper's formula allows. There, "
            f"gwc_term, cross_term and pbgc count as little as {min(shrinkages):.1%} of the likeness between layers, "
            "so read those three as rough. Nothing else is affected."
        )
    if cautions.undefined:
        undefined = ", ".join(f"{name} ({count})" for name, count in cautions.undefined.items())
        yield f"These measures have no value in some runs (how many, in brackets): {undefined}."


def _shared(tables: list[dict[str, Any]]) -> str:
    """The settings on which all cells agree."""
    return settings({key: value for key, value in tables[0].items() if all(one.get(key) == value for one in tables)})


def section(findings: Findings) -> Section:
    manifest = findings.manifest
    segments = [segment for run in findings.study.runs for segment in run.result.execution]
    described: dict[str, list[str]] = {
        "command": [manifest.command],
        "data": [cell.data for cell in manifest.cells],
        "targets": [cell.class_counts for cell in manifest.cells],
        "reading": [line for cell in manifest.cells for line in cell.reading],
        "model": [_shared([cell.configuration.model for cell in manifest.cells])],
        "training": [_shared([cell.configuration.training for cell in manifest.cells])],
        "varied": [", ".join(manifest.varied) or "nothing but the topology"],
        "seeds": [", ".join(map(str, manifest.seeds))],
        "pairing": [manifest.pairing],
        "device": [f"{one.devices} x {one.device}, {one.runs_per_batch} runs in a batch" for one in segments],
        "versions": [", ".join(f"{name} {version}" for name, version in one.versions.items()) for one in segments],
    }
    return Section("What was run", [facts("provenance", described)])
