"""A zoo is a finished sweep on which measures are scored: one of the package's own, or a user's."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pooch

from skipjax._common.defaults import defaults_of, departures
from skipjax._common.progress import OnProgress
from skipjax._common.user_code import Loader
from skipjax.errors import SkipjaxError, suggest
from skipjax.measures import Measure
from skipjax.store import CellEntry, Manifest, Store, StoredStudy, refuse_unfinished, run_name
from skipjax.studies import NAME_THE_FILE, load_data, refuse_code, with_data_at
from skipjax.sweep.execution.measuring import Measuring
from skipjax.sweep.execution.runner import Runner
from skipjax.sweep.planning.measuring import measuring_of
from skipjax.sweep.planning.study import Setup, Study
from skipjax.sweep.planning.tasks import Tasks
from skipjax.sweep.planning.tuning import SweepPlan
from skipjax.sweep.session import Session

BUILT_IN = {
    name: Path(__file__).with_name("zoos") / f"{name}.toml"
    for name in ("topologies", "settings", "deep", "convolutional")
}
SLOW_EXAMPLES = 128


def recorded_study(manifest: Manifest, data: Path | None = None) -> Study:
    """A study with a variant for each of the manifest's cells. `data` is where the examples lie now."""
    defaults = defaults_of(manifest.edition)

    def variant(cell: CellEntry) -> dict[str, Any]:
        tables = cell.configuration.model_dump(exclude_none=True)
        # Some keys are refused if they are given and cannot apply, so the defaults are left to be filled in again.
        tables["training"] = departures(tables["training"], defaults["sweep"]["training"])
        if data:
            tables["data"]["path"] = str(data.absolute())
        try:
            Setup.from_dict(tables)
        except SkipjaxError as error:
            raise SkipjaxError(
                f"the study {manifest.name!r} cannot be rebuilt from its folder ({error}); {NAME_THE_FILE}"
            ) from None
        return tables | {"topologies": [cell.spelling]}

    shared = manifest.model_dump(include={"name", "edition", "seeds", "pairing", "measure_examples", "execution"})
    return Study.from_dict(shared | {"tune": False, "variants": [variant(cell) for cell in manifest.cells]})


class Zoo:
    """Opening one writes nothing. `untrained` counts the runs that a built-in zoo still lacks."""

    def __init__(self, folder: Path, study: Study, tasks: Tasks) -> None:
        marker = Store.marker(folder)
        session = Session(study.model_copy(update={"measures": []}), folder, "")
        plan = SweepPlan(session.study, tasks)
        is_tuned = plan.tuning.proceed(session.stored_scores) is None
        self.folder, self.grid = folder, plan.tuned() if is_tuned else plan.untuned
        store = Store(folder) if marker else None
        self.untrained = sum(not (store and store.has(run)) for run in self.grid.runs)

    @classmethod
    def built_in(cls, name: str) -> "Zoo":
        study = Study.from_toml(BUILT_IN[name])
        return cls(pooch.os_cache("skipjax") / "zoos" / name, study, Tasks.of(study))

    @classmethod
    def stored(cls, folder: Path, file: Path | None = None, data: Path | None = None) -> "Zoo":
        """The sweep in `folder`. Its study is read from `file` or else from the folder, with its data at `data`."""
        if not folder.exists():
            raise SkipjaxError(f"there is no zoo or folder {folder}; {suggest(str(folder), BUILT_IN)}")
        manifest = StoredStudy(folder).manifest
        if file:
            study = with_data_at(Study.from_toml(file), data) if data else Study.from_toml(file)
            zoo = cls(folder, study, Tasks.of(study))
        else:
            study = recorded_study(manifest, data)
            zoo = cls(folder, study, Tasks(refuse_code, functools.partial(load_data, study)))
        if set(zoo.grid.runs) != {run_name(cell.id, seed) for cell in manifest.cells for seed in manifest.seeds}:
            raise SkipjaxError(
                f"the runs in {folder} had other data, code or settings; give theirs with --data and --study. If an "
                "earlier skipjax split or read that data wrongly, run the sweep again"
            )
        refuse_unfinished(Store(folder))
        return zoo

    def train(self, on_progress: OnProgress) -> None:
        """Make the folder hold this zoo, whole."""
        session = Session(self.grid.study, self.folder, "skipjax score")
        session.begin(self.grid)
        session.train(on_progress)
        self.untrained = 0

    def measurings(self, names: Sequence[str], load: Loader) -> list[Measuring]:
        """How to take these measures. A slow one gets few examples, unless the sweep itself took it."""
        study, jobs = self.grid.study, self.grid.jobs
        taken = Store(self.folder).manifest().measures if not self.untrained else {}
        few = study.model_copy(update={"measure_examples": min(SLOW_EXAMPLES, study.measure_examples)})

        def is_cut_short(measure: Measure) -> bool:
            return measure.slow and measure.name not in taken

        whole = measuring_of(study, jobs, names, load).only(lambda measure: not is_cut_short(measure))
        return [whole, measuring_of(few, jobs, names, load).only(is_cut_short)]

    def measure(self, measurings: Sequence[Measuring], on_progress: OnProgress) -> StoredStudy:
        """The zoo's runs with these measures, beside any that it had. Only the folder's cache of measures changes."""
        runner = Runner(Store(self.folder), self.grid.study.execution)
        manifest = runner.store.manifest()
        keys, sees = dict(manifest.measures), dict(manifest.sees)
        for measuring in measurings:
            runner.run(self.grid.runs, measuring, on_progress)
            keys |= {measure.name: key for key, measure in measuring.wanted.items()}
            sees |= {measure.name: measure.sees for measure in measuring.wanted.values()}
        return StoredStudy(self.folder, manifest.model_copy(update={"measures": keys, "sees": sees}))
