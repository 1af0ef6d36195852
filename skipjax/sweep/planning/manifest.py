"""What a report needs to know of a study, so that it can be drawn without the data or the models."""

import functools
import json
from collections import Counter
from collections.abc import Collection
from typing import Any

from skipjax import __version__
from skipjax._common.defaults import with_network_defaults
from skipjax._common.live import Live
from skipjax._common.settings import Settings
from skipjax.data import describe_reading, describe_targets
from skipjax.store import CellEntry, Configuration, Drawing, Length, Manifest, digest
from skipjax.studies import unused_keys
from skipjax.sweep.execution.jobs import Job
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.study import Cell, crossed_keys, drawing_of, is_baseline
from skipjax.topology import Topology
from skipjax.training import takes_rate

_LONGEST_NAME = 32


def _short_name(cell: Cell, drawing: Drawing | None) -> str:
    """A long list of skips, as their number and the start of a digest."""
    if drawing is None or len(cell.topology) <= _LONGEST_NAME or cell.topology != str(cell.graph):
        return cell.topology
    return f"{len(drawing.skips)} skips #{digest(cell.topology)[:6]}"


def _as_json(table: Settings, without: Collection[str] = ()) -> dict[str, Any]:
    """An object given from Python is stored as its name."""
    values = table.model_dump(exclude=set(without), exclude_none=True)
    return json.loads(json.dumps(values, default=lambda value: str(value if isinstance(value, Live) else Live(value))))


def _configuration(cell: Cell, edition: int) -> Configuration:
    setup = cell.setup
    return Configuration(
        data=_as_json(setup.data),
        model=with_network_defaults(_as_json(setup.model) | {"merge": cell.merge or setup.model.merge}, edition),
        training=_as_json(setup.training, without=unused_keys(setup.training)) | {"rate": setup.training.peak_rate},
        posterior=_as_json(setup.posterior) if setup.posterior else None,
    )


def manifest_of(grid: Grid, command: str) -> Manifest:
    study, cells = grid.study, grid.cells
    named = any(cell.variant for cell in cells)
    several = len({cell.topology for cell in cells}) > 1
    keys = [key for key in cells[0].settings if len({str(cell.settings[key]) for cell in cells}) > 1]
    short = Counter(key.rpartition(".")[2] for key in keys)
    crossed = crossed_keys(study)
    targets = functools.cache(describe_targets)
    chance = functools.cache(lambda objective, data: objective.chance(data.train.y))

    def setup_label(cell: Cell) -> str:
        # A named variant stands for its own settings.
        own = [key for key in keys if not cell.variant or key in crossed]
        names = [key if short[last := key.rpartition(".")[2]] > 1 else last for key in own]
        values = [(name, cell.settings[key]) for name, key in zip(names, own, strict=True)]
        parts = [str(value) if name == "name" else f"{name}={value}" for name, value in values if value is not None]
        return " ".join(filter(None, [cell.variant, *parts]))

    def entry(cell: Cell, job: Job) -> CellEntry:
        setup, data = setup_label(cell), job.static.data
        drawing = drawing_of(cell.graph) if isinstance(cell.graph, Topology) else None
        topology = _short_name(cell, drawing) if (several and cell.graph is not None) or not setup else ""
        tried = (
            [cell.merge, f"rate={cell.setup.training.peak_rate:g}", "short" if cell.stop else ""]
            if cell.is_trial
            else []
        )
        return CellEntry(
            id=job.id,
            label=" ".join(filter(None, [setup, topology, *tried])),
            setup=setup,
            topology=cell.topology,
            skips=None if drawing is None else len(drawing.skips),
            graph=drawing,
            settings=cell.settings | ({"variant": cell.variant} if named else {}),
            data=data.description,
            classes=data.classes,
            class_counts=targets(data),
            edges=str(cell.graph) if cell.graph is not None and cell.topology != str(cell.graph) else None,
            chance=chance(job.static.objective, data),
            configuration=_configuration(cell, study.edition),
            is_baseline=is_baseline(study, cell),
            is_compared=cell.is_compared,
            length=Length(
                steps=job.timeline.total,
                batch_size=job.static.batch_size,
                tokens_per_step=job.static.tokens_per_step,
                steps_per_epoch=job.static.steps_per_epoch,
            ),
            reading=describe_reading(data),
            tuned=cell.tuned,
            input_shape=list(data.train.x.shape[1:]),
            vocabulary=data.vocabulary,
            has_rate=takes_rate(cell.setup.training, job.static.load),
        )

    objective = grid.jobs[0].static.objective
    return Manifest(
        name=study.name,
        command=command,
        skipjax=__version__,
        edition=study.edition,
        seeds=study.seeds,
        varied=["variant", *cells[0].settings] if named else list(cells[0].settings),
        measures={measure.name: key for key, measure in grid.measuring.wanted.items()},
        sees={measure.name: measure.sees for measure in grid.measuring.wanted.values()},
        cells=list(map(entry, cells, grid.jobs)),
        task=objective.task,
        metric=objective.metric,
        score=grid.criterion.score,
        pairing=study.pairing,
        measure_examples=study.measure_examples,
        filter_heatmaps=study.filter_heatmaps,
        execution=_as_json(study.execution),
        prefers_highest=grid.criterion.prefers_highest,
    )
