"""A study: what to train, as the user writes it."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from skipjax._common.defaults import LATEST_EDITION, defaults_of, filled
from skipjax._common.live import Code, Live, kept_whole
from skipjax._common.settings import Settings
from skipjax._common.user_code import Loader
from skipjax.data import DataSpec, Names
from skipjax.errors import SkipjaxError, suggest
from skipjax.models import Architecture, Graph, LabelledGraph, ModelSpec, architecture_of
from skipjax.store import Drawing, Tuned
from skipjax.studies import Data, Model, StudyFile, Topologies
from skipjax.sweep.execution.jobs import Execution
from skipjax.sweep.execution.posterior import PosteriorSpec
from skipjax.sweep.execution.slurm import Slurm
from skipjax.topology import Topology
from skipjax.training import MAX_SEED, Recipe, takes_rate

MAX_RUNS = 100_000
_TABLES = ("data", "model", "training", "posterior")
_OF_ARGUMENTS = ("args", "model.args", "optimizer_args", "training.optimizer_args")


def _with_a_sweeps_defaults(recipe: Recipe) -> Recipe:
    return filled(recipe, defaults_of(LATEST_EDITION)["sweep"]["training"])


class Setup(Settings):
    """The settings that a study can vary."""

    topologies: Topologies | None = Field(None, min_length=1)
    data: Data = DataSpec()
    model: Model = ModelSpec()
    training: Annotated[Recipe, AfterValidator(_with_a_sweeps_defaults)] = _with_a_sweeps_defaults(Recipe())
    posterior: PosteriorSpec | None = None


@dataclass(frozen=True)
class Cell:
    """One topology under one setup. It is trained once for each seed. `settings` holds the values of what varies.

    `open_keys` has those of "rate" and "merge" that are left to be tuned, and `tuned` says how they were. A trial is a
    cell at one setting of those, which may `stop` after so many steps.
    """

    setup: Setup
    architecture: Architecture
    topology: str
    graph: Graph | None
    variant: str | None
    settings: dict[str, Any]
    is_named_baseline: bool
    is_compared: bool = False
    open_keys: frozenset[str] = frozenset()
    tuned: Tuned | None = None
    is_trial: bool = False
    stop: int | None = None

    @property
    def merge(self) -> str | None:
        return self.architecture.merge(self.graph)

    def at(self, rate: float | None, merge: str | None) -> "Cell":
        """The cell at this rate and merge. None leaves one as it is."""
        setup, architecture = self.setup, self.architecture
        if rate:
            setup = setup.model_copy(update={"training": setup.training.model_copy(update={"rate": rate})})
        if merge and merge != self.merge:
            setup = setup.model_copy(update={"model": setup.model.model_copy(update={"merge": merge})})
            architecture = replace(architecture, options=architecture.options | {"merge": merge})
        return replace(self, setup=setup, architecture=architecture)


class SearchSpec(Settings):
    """A study's [search] table. `docs/guides/search.md` explains every setting."""

    budget: int = Field(60, ge=6, le=10_000)
    short: float = Field(0.1, ge=0.001, lt=1)
    fresh_seeds: int | None = Field(None, ge=2)
    seed: NonNegativeInt = 0


def _dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """{"model": {"width": 8}} and {"model.width": 8} alike as the latter."""
    flat = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and key in (*_TABLES, *_OF_ARGUMENTS):
            flat.update({f"{key}.{inner}": item for inner, item in _dotted(value).items()})
        else:
            flat[key] = value
    return flat


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, last = key.split(".")
        node = table
        for parent in parents:
            node = node.setdefault(parent, {})
            if not isinstance(node, dict):
                raise SkipjaxError(f"unknown key {key!r}; {parent} is a value and has no keys below it")
        node[last] = value
    return table


class Study(Setup, StudyFile):
    """Every variant, under every combination in `vary`, with every topology and seed. See `docs/guides/studies.md`."""

    seeds: list[int] = Field([0, 1, 2, 3], min_length=1)
    measures: Names = []
    measure_examples: PositiveInt = 1024
    pairing: Literal["inputs", "flow"] = "inputs"
    filter_heatmaps: bool = False
    vary: dict[str, Any] = {}
    variants: list[dict[str, Any]] = []
    execution: Execution = Execution()
    slurm: Slurm = Slurm()
    baseline: Code | None = None
    compare: str | None = None
    choose_by: str | None = None
    prefer: Literal["lowest", "highest"] | None = None
    tune: bool = True
    search: SearchSpec = SearchSpec()

    _keep_whole = field_validator("baseline", mode="before")(kept_whole)

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, value: Any) -> Any:
        if type(value) is int and 1 <= value <= MAX_RUNS:
            return list(range(value))
        if not isinstance(value, list) or not all(type(seed) is int and 0 <= seed <= MAX_SEED for seed in value):
            raise SkipjaxError(f"give a count from 1 to {MAX_RUNS:,}, or a list of whole numbers from 0 to {MAX_SEED}")
        return list(dict.fromkeys(value))

    @model_validator(mode="after")
    def _check_vary(self) -> Self:
        for key, values in _dotted(self.vary).items():
            if not key.startswith(tuple(f"{table}." for table in _TABLES)):
                raise SkipjaxError(f"cannot vary {key!r}; name a key of {', '.join(_TABLES)}, such as training.rate")
            if not isinstance(values, list) or not values:
                raise SkipjaxError(f"vary.{key} is {values!r}; give a list of the values to try")
            if any(key in _dotted(variant) for variant in self.variants):
                raise SkipjaxError(f"{key} is set both in [vary] and in a variant; keep one of them")
        _refuse_too_many(self, math.prod(map(len, _dotted(self.vary).values())) * max(1, len(self.variants)))
        return self

    @classmethod
    def quick(cls) -> Self:
        """The study that `skipjax sweep` runs when it is given none.

        Returns:
            A small study that needs no download.
        """
        return cls.from_toml(Path(__file__).with_name("quick.toml"))


def _refuse_too_many(study: Study, cells: int) -> None:
    if cells * len(study.seeds) > MAX_RUNS:
        raise SkipjaxError(f"the study has more than {MAX_RUNS:,} runs, which is the limit; split it up")


def crossed_keys(study: Study) -> set[str]:
    return set(_dotted(study.vary))


def _changes(study: Study) -> Iterator[dict[str, Any]]:
    vary = _dotted(study.vary)
    for variant in study.variants or [{}]:
        for values in itertools.product(*vary.values()):
            yield _dotted(variant) | dict(zip(vary, values, strict=True))


def _named(name: str | Live, architecture: Architecture, listed: list[LabelledGraph]) -> LabelledGraph:
    """The topology with this label or name, under the study's own label if it lists it."""
    named = [one for one in listed if one.label == name] or architecture.topologies([name])
    if len(named) > 1:
        raise SkipjaxError(f"{name!r} names several topologies; name one")
    return next((one for one in listed if one.graph == named[0].graph), named[0])


def drawing_of(graph: Topology) -> Drawing:
    return Drawing(states=graph.depth - 1, skips=list(graph.skips))


def is_baseline(study: Study, cell: Cell) -> bool:
    """Unless the study names one, the baseline is plain residual."""
    drawing = drawing_of(cell.graph) if isinstance(cell.graph, Topology) else None
    return cell.is_named_baseline if study.baseline else drawing is not None and drawing.is_residual


def _check_comparison(study: Study, cells: list[Cell]) -> None:
    if not any(cell.is_compared for cell in cells):
        labels = dict.fromkeys(cell.topology for cell in cells)
        fix = suggest(str(study.compare), labels)
        raise SkipjaxError(f"compare names {study.compare!r}, which is none of the study's topologies; {fix}")
    if not any(is_baseline(study, cell) and not cell.is_compared for cell in cells):
        raise SkipjaxError('compare needs another topology as the baseline; list "residual", or set `baseline`')


def _open_keys(study: Study, cell: Cell, load: Loader) -> frozenset[str]:
    setup = cell.setup
    if not study.tune or setup.data.validation_size == 0:
        return frozenset()
    is_typed = "rate" in setup.training.model_fields_set and setup.training.rate is not None
    is_open = {
        "rate": not is_typed and takes_rate(setup.training, load),
        "merge": cell.merge is not None and setup.model.merge is None,
    }
    return frozenset(key for key in is_open if is_open[key])


def _with_validation(cell: Cell) -> Cell:
    """With a share of the examples set aside to choose on, unless the study says how many."""
    data = cell.setup.data
    if data.validation_size is not None:
        return cell
    setup = cell.setup.model_copy(update={"data": data.model_copy(update={"validation_size": "auto"})})
    return replace(cell, setup=setup)


def cells_of(study: Study, load: Loader) -> list[Cell]:
    """Every topology under every setup, with the user's code read by `load`.

    If there is anything to choose, among cells or by tuning, they have validation examples.
    """
    base = _dotted(study.model_dump(include=set(Setup.model_fields), exclude_unset=True))
    varied = dict.fromkeys(key for change in _changes(study) for key in change if key not in ("name", "topologies"))
    cells: list[Cell] = []
    numbers: dict[int, int] = {}

    def shown(value: Any) -> Any:
        """Two objects of one kind have one name, so each gets a number."""
        return f"{value} {numbers.setdefault(id(value.value), len(numbers) + 1)}" if isinstance(value, Live) else value

    for change in _changes(study):
        name = change.pop("name", None)
        try:
            setup = filled(Setup.from_dict(_nested(base | change)), defaults_of(study.edition)["sweep"])
        except SkipjaxError as error:
            raise SkipjaxError(f"in [vary] or [[variants]], {error}") from None
        architecture = architecture_of(setup.model, load, study.edition)
        resolved = _dotted(setup.model_dump() | {"model": {"name": setup.model.name} | architecture.options})
        graphs = architecture.topologies(setup.topologies)
        baseline = _named(study.baseline, architecture, graphs) if study.baseline else None
        if baseline and baseline not in graphs:
            graphs.append(baseline)
        _refuse_too_many(study, len(cells) + len(graphs))
        settings = {key: shown(resolved.get(key)) for key in varied}
        variant = None if name is None else str(name)
        for one in graphs:
            is_compared = study.compare in (one.label, str(one.graph))
            cells.append(Cell(setup, architecture, *one, variant, settings, one == baseline, is_compared))
    if study.compare:
        _check_comparison(study, cells)
    cells = [replace(cell, open_keys=_open_keys(study, cell, load)) for cell in cells]
    return list(map(_with_validation, cells)) if len(cells) > 1 or cells[0].open_keys else cells
