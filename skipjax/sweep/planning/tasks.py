"""The data and the models behind a study's cells, each made once."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable

from skipjax._common.live import Live
from skipjax._common.settings import Settings
from skipjax._common.user_code import Loader
from skipjax.data import Dataset, DataSpec
from skipjax.models import Graph
from skipjax.studies import inputs_of, load_data, loader_for, traced_digest
from skipjax.sweep.planning.study import Cell, Study
from skipjax.training import RATE_KEYS, Task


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


def _without_test(data: Dataset) -> Dataset:
    assert data.validation is not None
    description = f"{data.description}; scored on validation only"
    return dataclasses.replace(data, test=data.validation, validation=None, description=description)


class Tasks:
    """Grids that share one of these share their data and compiled programs."""

    def __init__(self, load: Loader, read: Callable[[DataSpec], Dataset]) -> None:
        self.load, self._read, self.traced = load, read, functools.cache(traced_digest)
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

    def task(self, cell: Cell, graph: Graph | None) -> Task:
        key = program_key(cell), graph
        if key not in self._tasks:
            data = self._dataset(cell.setup.data)
            cell.architecture.refuse_inputs(inputs_of(data), data.task == "language")
            model = cell.architecture.build(data.classes, graph, inputs_of(data))
            self._tasks[key] = Task(model, data, cell.setup.training, self.load)
        return self._tasks[key]
