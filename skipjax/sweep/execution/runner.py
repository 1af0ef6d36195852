"""Training and measuring whichever runs a store lacks. Any number of processes may share one: each batch has a lock."""

import logging
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from filelock import Timeout

from skipjax._common.devices import machine
from skipjax.errors import SkipjaxError, first_line
from skipjax.store import Batch, DamagedError, Store, is_disk_full
from skipjax.sweep.execution.batching import batches_at_once, plan, staggered
from skipjax.sweep.execution.costs import Stopwatch
from skipjax.sweep.execution.jobs import Execution, Job, Requests
from skipjax.sweep.execution.measuring import Measuring, cohorts, is_measured, measure_cohort
from skipjax.sweep.execution.worker import Trainers, Worker, is_out_of_memory
from skipjax.training import Profile, profile_of, workers

logger = logging.getLogger("skipjax")
_SECONDS_BETWEEN_TRIES = 0.2


def _without_frames(error: Exception) -> Exception:
    """The error with its traceback as text. The frames would keep the failed batch's arrays on the device."""
    error.add_note("".join(traceback.format_exception(error)))
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


class Runner:
    """Trains and measures runs, and stores them. It keeps its compiled programs from one call to the next."""

    def __init__(self, store: Store, execution: Execution) -> None:
        self.store, self.execution, self.trainers = store, execution, Trainers()

    def unfinished(self, requests: Requests) -> list[str]:
        return [run for run in requests if not self.store.has(run)]

    def set_damaged_aside(self, requests: Requests) -> None:
        """Check the stored runs, so that a damaged one counts as unfinished. Call it with the store locked."""
        for run in filter(self.store.has, requests):
            try:
                self.store.result(run, verify=True)
            except DamagedError as error:
                kept = self.store.set_aside(run)
                logger.warning(f"run {run} is damaged ({error}); it will be trained again, and is kept in {kept}")

    def run(
        self, requests: Requests, measuring: Measuring, on_progress: Callable[[float], None], processes: int = 1
    ) -> None:
        """Do all that is missing, calling `on_progress` with the share done.

        Alone (`processes` is 1) this waits for batches that another process holds. One of several leaves them be.
        """
        _Call(self, requests, measuring).work(on_progress, processes)

    def take_costs(self, jobs: list[Job]) -> None:
        """Store the cost of each job that has none from this kind of device. Call it with the store locked."""
        costs, device = self.store.costs(), machine().devices[0].device_kind
        missing = [job for job in jobs if job.id not in costs or costs[job.id].device != device]
        largest = max((profile_of(job.gated).bytes_per_run for job in missing), default=1)
        threads = self.execution.workers or workers(largest)

        def stopwatch(job: Job) -> Stopwatch:
            return Stopwatch(job, self.trainers.get(job, gated=False, scan=profile_of(job.gated).scan))

        with ThreadPoolExecutor(threads) as pool:
            for first in range(0, len(missing), threads):
                together = missing[first : first + threads]
                # All are compiled before any is timed.
                taken = [watch.cost() for watch in list(pool.map(stopwatch, together))]
                costs |= {job.id: cost for job, cost in zip(together, taken, strict=True)}
                self.store.write_costs(costs)


class _Call:
    """One call of `Runner.run`."""

    def __init__(self, runner: Runner, requests: Requests, measuring: Measuring) -> None:
        self._runner, self._store, self._execution = runner, runner.store, runner.execution
        self._requests, self._measuring = requests, measuring
        self._cohorts = {run: tuple(cohort) for cohort in cohorts(requests) for run in cohort}
        self._fractions: dict[str, float] = {}
        self._failures: list[Exception] = []
        # A trial needs only its score, and so has neither measures nor a signal.
        self._worker = Worker(
            runner.store,
            requests,
            runner.trainers,
            runner.execution.checkpoint_seconds,
            self._advanced,
            bool(measuring.wanted),
        )

    def _unfinished(self) -> list[str]:
        return self._runner.unfinished(self._requests)

    def _cohorts_of(self, runs: Iterable[str]) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(self._cohorts[run] for run in runs))

    def _cost(self, run: str) -> Profile:
        return profile_of(self._requests[run].job.gated)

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

    def work(self, on_progress: Callable[[float], None], processes: int) -> None:
        self._train_all(on_progress, processes)
        stored = filter(self._store.has, self._requests)
        weights = {run: 1.0 for run in stored if not is_measured(self._store, run, self._measuring)}
        self._fractions.clear()
        threads = self._execution.workers or workers(1)
        self._in_parallel(
            self._measure, self._cohorts_of(weights), threads, lambda: on_progress(self._share_done(weights))
        )
        if self._failures:
            raise SkipjaxError(
                f"{len(self._unfinished())} runs are unfinished after a failure ({first_line(self._failures[0])}); "
                "mend that and run the same command again, which keeps the finished runs"
            ) from self._failures[0]

    def _train_all(self, on_progress: Callable[[float], None], processes: int) -> None:
        weights = {run: self._weight(run) for run in self._unfinished()}

        def tick() -> None:
            on_progress(self._share_done(weights))

        while weights and self._unfinished() and not self._failures:
            for cost in set(map(self._cost, self._unfinished())):
                cost.refuse_if_too_large()
            with self._store.lock():
                batches = plan(self._store, self._requests, self._execution, processes)
            threads = batches_at_once(batches, self._requests, self._execution)
            self._in_parallel(self._claim, staggered(batches, self._requests, threads), threads, tick)
            if processes > 1:
                return
            self._in_parallel(self._await, batches, 1, tick)

    def _weight(self, run: str) -> float:
        return self._requests[run].job.timeline.total * self._cost(run).bytes_per_run

    def _await(self, batch: Batch) -> None:
        if batch.is_running(self._store):
            logger.warning(f"waiting for another process, which is training {len(batch.runs)} of the runs")
        while batch.is_running(self._store) and not self._worker.stop.wait(_SECONDS_BETWEEN_TRIES):
            pass
        self._advanced([run for run in batch.runs if self._store.has(run)], 1.0)

    def _claim(self, batch: Batch) -> None:
        try:
            # A short wait outlasts a process that is only looking at the lock.
            held = self._store.lock(batch.name).acquire(timeout=_SECONDS_BETWEEN_TRIES)
        except Timeout:
            return
        with held:
            smaller = self._train(batch)
            for cohort in self._cohorts_of(batch.runs):
                self._measure(cohort)
        for part in smaller:
            self._claim(part)

    def _train(self, batch: Batch) -> list[Batch]:
        """Returns the batches that replace this one if it needs several programs, or does not fit in memory."""
        if (
            all(map(self._store.has, batch.runs))
            or self._worker.stop.is_set()
            or not batch.folder(self._store).exists()
        ):
            return []
        if len(programs := self._worker.programs(batch)) > 1:
            return self._worker.split(batch, programs)
        try:
            batch.record_failure(self._store, None)
            self._worker.train(batch)
            return []
        except Exception as error:
            if is_disk_full(error):
                raise
            if not is_out_of_memory(error) or len(batch.runs) == 1:
                self._failures.append(_without_frames(error))
                batch.record_failure(self._store, first_line(error))
                return []
        logger.warning(f"out of memory with {len(batch.runs)} runs in a batch; halving it")
        middle = len(batch.runs) // 2
        return self._worker.split(batch, (range(middle), range(middle, len(batch.runs))))

    def _measure(self, cohort: tuple[str, ...]) -> None:
        """Whoever stores a cohort's last run measures it. After a failure, the rest get what needs no peers."""
        runs = list(filter(self._store.has, cohort))
        whole = len(runs) == len(cohort)
        if self._worker.stop.is_set() or not (whole or self._failures):
            return
        with self._store.lock(f"measures-{cohort[0][:2]}"):
            try:
                measuring = self._measuring.only(lambda measure: whole or "peers" not in measure.needs)
                measure_cohort(self._store, runs, self._requests, measuring)
            except (OSError, SkipjaxError):
                raise
            except Exception as error:
                # A user's own measure can raise anything.
                raise SkipjaxError(
                    f"measuring {', '.join(runs)} failed ({first_line(error)}); mend or remove that measure; "
                    "the runs are kept"
                ) from error
        self._advanced(runs, 1.0)
