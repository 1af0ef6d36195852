"""The data and the models behind a study's cells, each made once."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable

from skipjax._common.live import Live
from skipjax._common.settings import Settings
from skipjax._common.user_code import Loader
from skipjax.data import Dataset, DataSpec
from skipjax.models import Graph
from skipjax.studies import inputs_of, load_data, loader_for, traced_digest, treatment
from skipjax.sweep.planning.study import Cell, Study
from skipjax.training import LENGTH_KEYS, RATE_KEYS, Task, in_steps


def _key(table: Settings | None, without: Iterable[str] = ()) -> Hashable:
    """Equal for tables that are. A live object equals only itself."""
    entries = [(name, value) for name, value in table or () if name not in without]
    return tuple((name, id(value.value) if isinstance(value, Live) else repr(value)) for name, value in entries)


def program_key(cell: Cell) -> Hashable:
    """Equal for cells that differ only in their graph and their rates."""
    return contest_key(cell), cell.setup.model.merge


def contest_key(cell: Cell) -> Hashable:
    """Equal for cells that compete: they differ only in their graph, their rates and their merge."""
    setup = cell.setup
    return _key(setup.data), _key(setup.model, ["merge"]), _key(setup.training, RATE_KEYS), _key(setup.posterior)


def family_key(cell: Cell) -> Hashable:
    """Equal for one topology at all sizes and lengths."""
    setup = cell.setup
    model = _key(setup.model, ["width", "depth", "heads"])
    return cell.topology, _key(setup.data), model, _key(setup.training, [*LENGTH_KEYS, "epochs"])


def _without_test(data: Dataset) -> Dataset:
    assert data.validation is not None
    description = f"{data.description}; scored on validation only"
    return dataclasses.replace(data, test=data.validation, validation=None, description=description)


class Tasks:
    """Grids that share one of these share their data and compiled programs."""

    def __init__(self, load: Loader, read: Callable[[DataSpec], Dataset]) -> None:
        self.load, self._read, self.traced = load, read, functools.cache(traced_digest)
        self.treatment = functools.cache(treatment)
        self._data: dict[Hashable, Dataset] = {}
        self._tasks: dict[Hashable, Task] = {}

    @classmethod
    def of(cls, study: Study) -> "Tasks":
        return cls(loader_for(study), functools.partial(load_data, study))

    def blind(self) -> "Tasks":
        """The same code and arrays, but the validation examples take the test examples' place and name."""
        return Tasks(self.load, lambda spec: _without_test(self._dataset(spec)))

    def _dataset(self, spec: DataSpec) -> Dataset:
        if (key := _key(spec)) not in self._data:
            self._data[key] = self._read(spec)
        return self._data[key]

    def _built(self, cell: Cell, graph: Graph | None) -> Task:
        data = self._dataset(cell.setup.data)
        cell.architecture.refuse_inputs(inputs_of(data), data.task == "language")
        return Task(cell.architecture.build(data.classes, graph, inputs_of(data)), data, cell.setup.training, self.load)

    def task(self, cell: Cell, graph: Graph | None) -> Task:
        def plain() -> Task:
            """Its parameters set the length, so that all topologies see the same tokens."""
            summed = cell.at(None, "sum" if cell.architecture.options.get("merge") else None)
            return self._built(summed, cell.architecture.topologies(None)[0].graph)

        key = program_key(cell), graph
        if key not in self._tasks:
            self._tasks[key] = in_steps(self._built(cell, graph), plain)
        return self._tasks[key]
