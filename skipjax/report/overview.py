"""What a sweep ran."""

from collections.abc import Iterable
from typing import Any

from skipjax._common.live import is_own
from skipjax._common.shown_tables import facts
from skipjax._common.wording import counted, settings, some
from skipjax.analysis import Findings
from skipjax.report.networks import described
from skipjax.report.page import Section
from skipjax.store import CellEntry

_MOST_MODELS = 4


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
    kind = f"the networks {some(names, _MOST_MODELS)}" if names[1:] else described(names[0])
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


def _applying(cell: CellEntry) -> dict[str, Any]:
    """Its [training] table without the keys that had no effect."""
    table = cell.configuration.training
    idle = {
        ("epochs", "tail_epochs", "log_every"): cell.is_scored_on_samples,
        ("decorrelation", "decorrelation_every", "cross_layer"): not table.get("decorrelation"),
        ("beta2",): table["optimizer"] == "sgd",
        ("momentum", "beta2"): is_own(table["optimizer"]),
        ("rate", "tail_rate", "schedule", "warmup_steps"): not cell.has_rate,
    }
    unused = {key for keys, is_idle in idle.items() if is_idle for key in keys}
    return {key: value for key, value in table.items() if key not in unused}


def _shared(tables: list[dict[str, Any]]) -> str:
    """The settings on which all cells agree."""
    return settings({key: value for key, value in tables[0].items() if all(one.get(key) == value for one in tables)})


def section(findings: Findings) -> Section:
    manifest = findings.manifest
    segments = [segment for run in findings.study.runs for segment in run.result.execution]
    known: dict[str, list[str]] = {
        "command": [manifest.command],
        "data": [cell.data for cell in manifest.cells],
        "targets": [cell.class_counts for cell in manifest.cells],
        "reading": [line for cell in manifest.cells for line in cell.reading],
        "model": [_shared([cell.configuration.model for cell in manifest.cells])],
        "training": [_shared([_applying(cell) for cell in manifest.cells])],
        "varied": [", ".join(manifest.varied) or "nothing but the topology"],
        "seeds": [", ".join(map(str, manifest.seeds))],
        "pairing": [manifest.pairing],
        "device": [f"{one.devices} x {one.device}" for one in segments],
        "batches": [_range((one.runs_per_batch for one in segments), "run")],
        "versions": [", ".join(f"{name} {version}" for name, version in one.versions.items()) for one in segments],
    }
    return Section("What was run", [facts("provenance", known)])
