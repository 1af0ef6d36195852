"""A study made ready to run: data loaded, models built, and a job for every cell."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from skipjax._common.defaults import FIRST, departures
from skipjax.errors import SkipjaxError
from skipjax.measures import resolve
from skipjax.models import ResidualDesign
from skipjax.store import run_name
from skipjax.studies import data_identity, holds_live_code, recipe_identity
from skipjax.sweep.execution.jobs import Job, Request
from skipjax.sweep.planning.criteria import criterion_of
from skipjax.sweep.planning.measuring import GROUPS, measuring_of
from skipjax.sweep.planning.study import Cell, Study, cells_of
from skipjax.sweep.planning.tasks import Tasks, program_key
from skipjax.topology import Topology, union
from skipjax.training import Task, rates_of

# A program may gate this many skips, or twice as many as its fullest graph has. Past that, compiling is cheaper.
_MOST_GATED = 64


def _sharing(graphs: list[Topology]) -> Iterator[list[Topology]]:
    """The graphs in turn, in groups whose union is small enough to gate."""
    group: list[Topology] = []
    joined, fullest = set[tuple[int, int]](), 0
    for graph in graphs:
        skips = set(graph.skips)
        if len(joined | skips) > max(_MOST_GATED, 2 * fullest, 2 * len(skips)):
            yield group
            group, joined, fullest = [], set(), 0
        group, joined, fullest = [*group, graph], joined | skips, max(fullest, len(skips))
    yield group


class Grid:
    """Everything that a study asks for. Bad settings, data or measures are refused here, before anything is written.

    `cells` and `jobs` go together. Of cells that would compute the same, only the first is kept, and `job_ids` has the
    job of each one that was given. By default the cells are the study's, as it is written.

    Graphs share a program by gating their union, which takes in those of `among` too. `within` is a graph to gate in
    its place. Either lets later grids use the same program.
    """

    def __init__(
        self,
        study: Study,
        tasks: Tasks | None = None,
        cells: Sequence[Cell] | None = None,
        *,
        among: Sequence[Cell] = (),
        within: Topology | None = None,
    ) -> None:
        self.study = study
        self._tasks = tasks or Tasks.of(study)
        self._load = self._tasks.load
        cells = cells or cells_of(study, self._load)
        for name in (name for name in study.measures if name not in GROUPS):
            resolve(name, self._load)
        if len(kinds := dict.fromkeys(cell.setup.data.task for cell in cells)) > 1:
            raise SkipjaxError(f"the study mixes the tasks {' and '.join(kinds)}; write a study for each")

        def fits(cell: Cell) -> bool:
            return within is not None and cell.architecture.shapes(within) == cell.architecture.shapes(cell.graph)

        unions = self._unions([cell for cell in (*among, *cells) if not fits(cell)])
        kept: dict[str, tuple[Cell, Job]] = {}
        self.job_ids: list[str] = []
        for cell in cells:
            job = self._job(cell, within if fits(cell) else unions.get((program_key(cell), cell.graph)))
            kept.setdefault(job.id, (cell, job))
            self.job_ids.append(job.id)
        self.cells, self.jobs = [cell for cell, _ in kept.values()], [job for _, job in kept.values()]
        self.criterion = criterion_of(study, [job.static for job in self.jobs])
        self.measuring = measuring_of(study, self.jobs, study.measures, self._load)
        self.runs = {run_name(job.id, seed): Request(job, seed) for job in self.jobs for seed in study.seeds}

    @staticmethod
    def _unions(cells: list[Cell]) -> dict[Hashable, Topology]:
        """For each program and graph that shares it, the graph that is compiled."""
        alike: dict[tuple[Hashable, Hashable], dict[Topology, None]] = {}
        for cell in cells:
            if isinstance(cell.graph, Topology):
                alike.setdefault((program_key(cell), cell.architecture.shapes(cell.graph)), {})[cell.graph] = None
        groups = [(key, group) for (key, _), graphs in alike.items() for group in _sharing(list(graphs))]
        joined = [(key, group, union(group)) for key, group in groups if len(group) > 1]
        return {(key, graph): whole for key, group, whole in joined for graph in group}

    def _identity(self, cell: Cell, task: Task, gated: Task) -> dict[str, Any]:
        setup = cell.setup
        identity: dict[str, Any] = {
            "data": data_identity(task.data),
            "model": cell.architecture.identity(cell.graph),
            "topology": "none" if cell.graph is None else cell.graph.name,
            "training": recipe_identity(setup.training, task),
        }
        if cell.stop:
            identity["stop"] = cell.stop
        if setup.posterior is not None:
            identity["posterior"] = departures(setup.posterior.model_dump(), FIRST["sweep"]["posterior"])
        if treated := self._tasks.treatment(gated):
            identity["treatment"] = treated
        is_live_wiring = isinstance(cell.graph, ResidualDesign) and cell.graph.instance is not None
        if is_live_wiring or holds_live_code(setup.model, setup.training, setup.data):
            identity["traced"] = self._tasks.traced(task)
        return identity

    def _job(self, cell: Cell, shared: Topology | None) -> Job:
        static = self._tasks.task(cell, cell.graph)
        graph = cell.graph if isinstance(cell.graph, Topology) else None
        gated, gates = static, None
        # Under a budget of operations, each graph has its own number of steps.
        if shared is not None and graph is not None and not cell.setup.training.operations:
            gated, gates = self._tasks.task(cell, shared), graph.adjacency().astype(np.float32)
        posterior = cell.setup.posterior
        identity, rates = self._identity(cell, static, gated), rates_of(cell.setup.training)
        return Job(identity, static, gated, gates, rates, graph, posterior, cell.is_trial, cell.stop, bool(cell.tuned))
