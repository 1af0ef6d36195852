"""One process's work on a study. Any number of processes may share a folder: each batch has a lock."""

import logging
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from filelock import Timeout

from skipjax.errors import SkipjaxError, first_line
from skipjax.store.batches import Batch
from skipjax.store.files import DamagedError, is_disk_full
from skipjax.store.folder import Store
from skipjax.sweep import posterior
from skipjax.sweep.jobs import Jobs
from skipjax.sweep.measuring import is_measured, measure_run
from skipjax.sweep.planning import plan
from skipjax.sweep.study import Study
from skipjax.sweep.worker import Worker, is_out_of_memory
from skipjax.training.placement import Profile, profile, workers
from skipjax.training.steps import Task

logger = logging.getLogger("skipjax")
_SECONDS_BETWEEN_TRIES = 0.2


class Session:
    """Checks a study, opens its folder, and trains and measures what is missing."""

    def __init__(self, study: Study, out: str | Path, command: str) -> None:
        existing = Store(out) if Store.check(out) else None
        self.jobs = Jobs(study)
        self.manifest = self.jobs.manifest(command)
        self._profiles: dict[Task, Profile] = {}
        for run in self.jobs.runs:
            if not (existing and existing.has(run)):
                self._cost(run)
        self.store = Store(out, create=True)
        with self.store.lock():
            self._refuse_another_study()
            self._set_damaged_aside()
            self.store.write_manifest(self.manifest)
        self._fractions: dict[str, float] = {}
        self._failures: list[Exception] = []
        self._worker = Worker(self.store, self.jobs, logger.warning, self._advanced)

    def unfinished(self) -> list[str]:
        return [run for run in self.jobs.runs if not self.store.has(run)]

    def _cost(self, run: str) -> Profile:
        """Finding this traces the run's model, and so refuses one that cannot be trained."""
        job = self.jobs.runs[run][0]
        if job.shared not in self._profiles:
            if job.cell.setup.posterior is not None:
                posterior.check(job.cell.setup.posterior, job.task)
            self._profiles[job.shared] = profile(job.shared)
        return self._profiles[job.shared]

    def _refuse_another_study(self) -> None:
        try:
            earlier = self.store.manifest()
        except SkipjaxError:
            return
        related = {cell["id"] for cell in earlier["cells"]} & {job.id for job in self.jobs.jobs}
        if earlier["name"] != self.jobs.study.name and not related:
            raise SkipjaxError(
                f"{self.store.root} holds another study, {earlier['name']!r}; choose another folder, or give this "
                "study that name if it is a new version of it"
            )

    def _set_damaged_aside(self) -> None:
        for run in filter(self.store.has, self.jobs.runs):
            try:
                self.store.result(run, verify=True)
            except DamagedError as error:
                kept = self.store.set_aside(run)
                logger.warning(f"run {run} is damaged ({error}); it will be trained again, and is kept in {kept}")

    def _advanced(self, runs: list[str], fraction: float) -> None:
        self._fractions.update(dict.fromkeys(runs, fraction))

    def _share_done(self, weights: dict[str, float]) -> float:
        return sum(self._fractions.get(run, 0) * weight for run, weight in weights.items()) / sum(weights.values())

    def _in_parallel(
        self, function: Callable[[Any], Any], items: list[Any], threads: int, tick: Callable[[], None]
    ) -> None:
        """The main thread only watches, so that Ctrl-C reaches it and the others can save their batches."""
        pool = ThreadPoolExecutor(threads)
        try:
            pending = {pool.submit(function, item) for item in items}
            while pending:
                finished, pending = wait(pending, _SECONDS_BETWEEN_TRIES, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                tick()
        except BaseException:
            self._worker.stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def work(self, on_progress: Callable[[float], None], processes: int = 1) -> None:
        """Do all that is missing, calling `on_progress` with the share done.

        Alone (`processes` is 1) this waits for batches that another process holds. One of several leaves them be.
        """
        self._train_all(on_progress, processes)
        stored = filter(self.store.has, self.jobs.runs)
        weights = {run: 1.0 for run in stored if not is_measured(self.store, run, self.jobs.measures)}
        self._fractions.clear()
        threads = self.jobs.study.execution.workers or workers(1)
        self._in_parallel(self._measure, list(weights), threads, lambda: on_progress(self._share_done(weights)))
        if self._failures:
            raise SkipjaxError(
                f"{len(self.unfinished())} runs are unfinished after a failure ({first_line(self._failures[0])}); "
                "mend that and run the same command again, which keeps the finished runs"
            ) from self._failures[0]

    def _train_all(self, on_progress: Callable[[float], None], processes: int) -> None:
        weights = {run: self._weight(run) for run in self.unfinished()}

        def tick() -> None:
            on_progress(self._share_done(weights))

        while weights and self.unfinished() and not self._failures:
            for cost in set(map(self._cost, self.unfinished())):
                cost.refuse_if_too_large()
            with self.store.lock():
                batches = plan(self.store, self.jobs, self._cost, processes)
            largest = max((len(batch.runs) * self._cost(batch.runs[0]).bytes_per_run for batch in batches), default=1)
            self._in_parallel(self._claim, batches, self.jobs.study.execution.workers or workers(largest), tick)
            if processes > 1:
                return
            self._in_parallel(self._await, batches, 1, tick)

    def _weight(self, run: str) -> float:
        task = self.jobs.runs[run][0].task
        return task.recipe._total_epochs * task.steps_per_epoch * self._cost(run).bytes_per_run

    def _await(self, batch: Batch) -> None:
        if batch.is_running(self.store):
            logger.warning(f"waiting for another process, which is training {len(batch.runs)} of the runs")
        while batch.is_running(self.store) and not self._worker.stop.wait(_SECONDS_BETWEEN_TRIES):
            pass
        self._advanced([run for run in batch.runs if self.store.has(run)], 1.0)

    def _claim(self, batch: Batch) -> None:
        try:
            # A short wait outlasts a process that is only looking at the lock.
            held = self.store.lock(batch.name).acquire(timeout=_SECONDS_BETWEEN_TRIES)
        except Timeout:
            return
        with held:
            halves = self._train(batch)
            for run in filter(self.store.has, batch.runs):
                self._measure(run)
        for half in halves:
            self._claim(half)

    def _train(self, batch: Batch) -> list[Batch]:
        """Returns the batches that replace this one if it did not fit in memory."""
        if all(map(self.store.has, batch.runs)) or self._worker.stop.is_set() or not batch.folder(self.store).exists():
            return []
        try:
            batch.record_failure(self.store, None)
            self._worker.train(batch)
            return []
        except Exception as error:
            if is_disk_full(error):
                raise
            if not is_out_of_memory(error) or len(batch.runs) == 1:
                self._failures.append(error)
                batch.record_failure(self.store, first_line(error))
                return []
        return self._worker.halve(batch)

    def _measure(self, run: str) -> None:
        if self._worker.stop.is_set():
            return
        with self.store.lock(f"measures-{run[:2]}-{run[-1]}"):
            try:
                job = self.jobs.runs[run][0]
                measure_run(self.store, run, job.shared, job.gates, self.jobs.study, self.jobs.measures)
            except (OSError, SkipjaxError):
                raise
            except Exception as error:
                # A user's own measure can raise anything.
                raise SkipjaxError(
                    f"measuring run {run} failed ({first_line(error)}); mend or remove that measure; the runs are kept"
                ) from error
        self._advanced([run], 1.0)
