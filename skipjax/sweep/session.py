"""One process's work on a study, from its settings to its stored runs."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator
from pathlib import Path

from skipjax._common.progress import OnProgress
from skipjax.data import Encoding
from skipjax.errors import SkipjaxError
from skipjax.store import DamagedError, Manifest, SearchRecord, Store, StoredStudy, is_disk_full
from skipjax.studies import for_folder
from skipjax.sweep.execution import posterior
from skipjax.sweep.execution.example_scores import CLASS_SCORES
from skipjax.sweep.execution.jobs import Requests
from skipjax.sweep.execution.measuring import Measuring, is_measured
from skipjax.sweep.execution.runner import Runner
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.leaders import leaders
from skipjax.sweep.planning.manifest import manifest_of
from skipjax.sweep.planning.study import Study
from skipjax.sweep.planning.tuning import Metrics
from skipjax.training import refuse_untrainable

logger = logging.getLogger("skipjax")


def _scoring(grid: Grid) -> Measuring:
    """No more than it takes to know each run's score."""
    return dataclasses.replace(grid.measuring, wanted={}, example_scores=grid.criterion.score in CLASS_SCORES)


class Session:
    """A study's folder and its runner, which trains one grid after another.

    `study` has the defaults that apply in this folder, and is what those grids are made from.
    """

    def __init__(self, study: Study, out: str | Path, command: str) -> None:
        marker = Store.marker(out)
        self.study = for_folder(study, "sweep", marker.edition if marker else None, out)
        self._out, self._command = out, command
        self._has_found_trials = False

    @functools.cached_property
    def _runner(self) -> Runner:
        return Runner(Store.for_writing(self._out, self.study.edition), self.study.execution)

    @property
    def _store(self) -> Store:
        return self._runner.store

    def inspect(self, grid: Grid, stage: str = "", search: SearchRecord | None = None) -> Requests:
        """The runs that the folder lacks, once it is clear that they can be trained there. This writes nothing."""
        existing = Store(self._out) if Store.marker(self._out) else None
        self.grid = grid
        self.manifest = manifest_of(grid, self._command).model_copy(update={"stage": stage, "search": search})
        missing = {run: request for run, request in grid.runs.items() if not (existing and existing.has(run))}
        lacking = {job for job, _ in missing.values()}
        for cell, job in zip(grid.cells, grid.jobs, strict=True):
            if job in lacking:
                refuse_untrainable(job.gated)
                if cell.setup.posterior is not None:
                    posterior.check(cell.setup.posterior, job.gated)
        if existing:
            self._refuse_another_study(existing)
        return missing

    def begin(self, grid: Grid, stage: str = "", search: SearchRecord | None = None) -> None:
        """Make this the folder's study. Nothing is written unless every run that is missing can be trained."""
        self.inspect(grid, stage, search)
        with self._store.lock():
            # Another process may have begun here in the meantime.
            self._refuse_another_study(self._store)
            self._runner.set_damaged_aside(grid.runs)
            self._keep_superseded_table()
            for data in {job.static.data for job in grid.jobs if not job.is_trial}:
                self._store.write_encoding(data.digest, Encoding.of(data).as_json())
            self._store.write_manifest(self.manifest)

    def _shares_runs_with(self, earlier: Manifest) -> bool:
        """A finished study does not list its trials, so those count if they were found in the folder."""
        return self._has_found_trials or not {cell.id for cell in earlier.cells}.isdisjoint(self.grid.job_ids)

    def _keep_superseded_table(self) -> None:
        """An earlier release may have read or split the same data wrongly, and its runs then no longer count."""
        try:
            earlier = self._store.manifest()
        except SkipjaxError:
            return
        is_superseded = not self._shares_runs_with(earlier) and not earlier.search
        if earlier.skipjax != self.manifest.skipjax and is_superseded and (kept := self._store.keep_table()):
            logger.warning(
                f"the runs that skipjax {earlier.skipjax} stored had other examples or settings, so they are trained "
                f"again; the old ones stay in {self._store.root / 'runs'}, and their table in {kept}"
            )

    def unfinished(self) -> list[str]:
        return self._runner.unfinished(self.grid.runs)

    def _refuse_another_study(self, store: Store) -> None:
        try:
            earlier = store.manifest()
        except SkipjaxError:
            return
        if earlier.name != self.manifest.name and not self._shares_runs_with(earlier):
            raise SkipjaxError(
                f"{store.root} holds another study, {earlier.name!r}; choose another folder, or give this "
                "study that name if it is a new version of it"
            )

    @contextlib.contextmanager
    def _minding_the_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise SkipjaxError(
                f"cannot write to {self._store.root} ({error.strerror}); free some space and run the same command "
                "again, which resumes"
            ) from None

    def train(self, on_progress: OnProgress, processes: int = 1) -> None:
        """Train what is missing, and measure nothing. One of several processes does its share, and waits."""
        with self._minding_the_disk():
            if processes > 1:
                self._runner.run(self.grid.runs, _scoring(self.grid), on_progress, processes)
            self._runner.run(self.grid.runs, _scoring(self.grid), on_progress)

    def stored_search(self) -> SearchRecord | None:
        """The record of a search that was finished in the folder, if there is one."""
        try:
            return Store(self._out).manifest().search
        except SkipjaxError:
            return None

    def stored_scores(self, grid: Grid) -> Metrics | None:
        """The scores of a grid of trials, or None unless the folder has them all. This writes nothing."""
        if not Store.marker(self._out):
            return None
        store = Store(self._out)
        self._has_found_trials |= any(map(store.has, grid.runs))
        try:
            if all(store.has(run) and is_measured(store, run, _scoring(grid)) for run in grid.runs):
                return {run: store.measures(run).scores | store.result(run).metrics for run in grid.runs}
        except DamagedError:
            pass
        return None

    def scores(self, grid: Grid, stage: str, on_progress: OnProgress, processes: int) -> Metrics:
        """The scores of a grid of trials, trained if need be. The folder's study is at this `stage` meanwhile."""
        while (found := self.stored_scores(grid)) is None:
            self.begin(grid, stage)
            self.train(on_progress, processes)
        return found

    def complete(self, on_progress: OnProgress, processes: int = 1) -> None:
        """Train and measure what is missing. Whichever process finds no run left also times the leading networks."""
        with self._minding_the_disk():
            self._runner.run(self.grid.runs, self.grid.measuring, on_progress, processes)
        with self.stored_runs() as stored:
            if not self.unfinished():
                self._runner.take_costs(leaders(self.grid, stored))

    @contextlib.contextmanager
    def stored_runs(self) -> Iterator[StoredStudy]:
        """The study's finished runs, while no other process may change which study the folder holds."""
        with self._minding_the_disk(), self._store.lock():
            # Another version of the study may have run here in the meantime.
            self._store.write_manifest(self.manifest)
            yield StoredStudy(self._store.root)
