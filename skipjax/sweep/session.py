"""One process's work on a study. Any number of processes may share a folder: each batch has a lock."""

import errno
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from filelock import Timeout

from skipjax.errors import SkipjaxError
from skipjax.store.batches import Batch
from skipjax.store.files import DamagedError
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
        Store.check(out)
        self.jobs = Jobs(study)
        self._profiles: dict[Task, Profile] = {}
        self._profile(run for run in self.jobs.runs if not (Path(out) / "runs" / run / "result.json").exists())
        self.store = Store(out, create=True)
        with self.store.lock():
            self._refuse_another_study()
            self._set_damaged_aside()
            self._profile(self.unfinished())
            self.store.write_manifest(self.jobs.manifest(command))
        self.trained = 0
        self._fractions: dict[str, float] = {}
        self._failures: list[Exception] = []
        self._worker = Worker(self.store, self.jobs, logger.warning, self._advanced)

    def unfinished(self) -> list[str]:
        return [run for run in self.jobs.runs if not self.store.has(run)]

    def _profile(self, runs: Iterable[str]) -> None:
        for job in dict.fromkeys(self.jobs.runs[run][0] for run in runs):
            if job.shared not in self._profiles:
                if job.cell.setup.posterior is not None:
                    posterior.check(job.cell.setup.posterior, job.task)
                self._profiles[job.shared] = profile(job.shared)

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

    def work(self, on_progress: Callable[[float], None], processes: int = 1) -> None:
        """Do all that is missing, calling `on_progress` with the share done.

        Alone (`processes` is 1) this waits for batches that another process holds. One of several leaves them be.
        """
        execution = self.jobs.study.execution
        weights = {run: self._weight(run) for run in self.unfinished()}
        self._fractions = dict.fromkeys(weights, 0.0)

        def report() -> None:
            if weights:
                on_progress(
                    sum(self._fractions[run] * weight for run, weight in weights.items()) / sum(weights.values())
                )

        def in_parallel(function: Callable[[Any], Any], items: list[Any], threads: int) -> None:
            pool = ThreadPoolExecutor(threads)
            try:
                pending = [pool.submit(function, item) for item in items]
                while pending:
                    try:
                        pending.pop(pending.index(next(as_completed(pending, 0.25)))).result()
                    except TimeoutError:
                        pass
                    report()
            except BaseException:
                self._worker.stop.set()
                raise
            finally:
                pool.shutdown(cancel_futures=True)

        while self.unfinished() and not self._failures:
            with self.store.lock():
                batches = plan(self.store, self.jobs, self._profiles, processes)
            largest = max((len(batch.runs) * self._cost(batch.runs[0]).bytes_per_run for batch in batches), default=1)
            threads = execution.workers or workers(largest)
            in_parallel(self._claim, batches, threads)
            if processes > 1:
                break
            in_parallel(self._await, batches, 1)
        unmeasured = [
            run
            for run in filter(self.store.has, self.jobs.runs)
            if not is_measured(self.store, run, self.jobs.measures)
        ]
        weights = dict.fromkeys(unmeasured, 1.0)
        self._fractions = dict.fromkeys(weights, 0.0)
        in_parallel(self._measure, unmeasured, execution.workers or workers(1))
        if self._failures:
            raise SkipjaxError(
                f"{len(self.unfinished())} runs are unfinished after a failure ({_cause(self._failures[0])}); "
                "mend that and run the same command again, which keeps the finished runs"
            ) from self._failures[0]

    def _cost(self, run: str) -> Profile:
        return self._profiles[self.jobs.runs[run][0].shared]

    def _weight(self, run: str) -> float:
        task = self.jobs.runs[run][0].task
        return task.recipe.total_epochs * task.steps_per_epoch * self._cost(run).bytes_per_run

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
        missing = sum(not self.store.has(run) for run in batch.runs)
        if not missing or self._worker.stop.is_set() or not batch.folder(self.store).exists():
            return []
        try:
            batch.record_failure(self.store, None)
            self._worker.train(batch)
            self.trained += missing
            return []
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            if not is_out_of_memory(error) or len(batch.runs) == 1:
                self._failures.append(error)
                batch.record_failure(self.store, _cause(error))
                return []
        return self._worker.halve(batch)

    def _measure(self, run: str) -> None:
        if self._worker.stop.is_set():
            return
        with self.store.lock(f"measures-{run[:2]}-{run[-1]}"):
            try:
                measure_run(self.store, run, self.jobs.runs[run][0].task, self.jobs.study, self.jobs.measures)
            except (OSError, SkipjaxError):
                raise
            except Exception as error:
                # A user's own measure can raise anything.
                raise SkipjaxError(
                    f"measuring run {run} failed ({_cause(error)}); mend or remove that measure: the trained runs are kept"
                ) from error
        self._advanced([run], 1.0)


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
