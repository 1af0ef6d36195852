"""Training one batch: from its checkpoint or the start, to stored runs."""

import dataclasses
import functools
import importlib.metadata
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from skipjax import __version__
from skipjax._common.devices import machine
from skipjax._common.strict_json import plain
from skipjax.diagnosis import Outline, Signal
from skipjax.store import Batch, BatchCheckpoint, DamagedError, RunResult, Segment, SignalRecord, Store, named_leaves
from skipjax.sweep.execution.jobs import Job, Requests, job_of
from skipjax.sweep.execution.posterior import analyse
from skipjax.training import BatchState, State, Trainer, outcomes, proceed, profile_of, splits_batch

logger = logging.getLogger("skipjax")
# Enough for every design at a few sizes, since each round of tuning comes back to all of them.
_TRAINERS_KEPT = 64


@functools.cache
def _versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "flax", "optax", "numpy")
    return {"skipjax": __version__} | {name: importlib.metadata.version(name) for name in libraries}


def is_out_of_memory(error: BaseException) -> bool:
    exhausted = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
    return isinstance(error, MemoryError) or (isinstance(error, jax.errors.JaxRuntimeError) and exhausted)


def _changing(state: State) -> State:
    """The seed, gates and rates come from the study, so a checkpoint leaves them out."""
    none: Any = None
    return state._replace(seed=none, gates=None, rates=none)


def _signal_record(outline: Outline | None, signal: Signal | None) -> SignalRecord | None:
    """To four digits, since a deep network's signal would otherwise be most of its record."""
    if outline is None or signal is None:
        return None
    figures = {name: np.char.mod("%.4g", values).astype(float) for name, values in signal._asdict().items()}
    return SignalRecord(outline=outline._asdict(), figures=plain(figures))


class Trainers:
    """The latest compiled trainers, shared between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made = functools.lru_cache(maxsize=_TRAINERS_KEPT)(functools.partial(Trainer, devices=machine().devices))

    def get(self, job: Job, gated: bool, scan: bool) -> Trainer:
        with self._lock:
            vmap, split = profile_of(job.gated).vmap, splits_batch(job.gated)
            return self._made(job.task(gated), scan=scan, vmap=vmap, splits_batch=split)


def started(batch: Batch, requests: Requests, trainers: Trainers) -> tuple[Trainer, State]:
    """A batch's trainer, and its runs before their first step."""
    jobs, seeds = zip(*(requests[run] for run in batch.runs), strict=True)
    trainer = trainers.get(jobs[0], batch.gated, batch.scan)
    gates = np.stack([job.gates for job in jobs]) if batch.gated and jobs[0].gates is not None else None
    return trainer, trainer.start(seeds, gates, [job.rates for job in jobs])


@dataclasses.dataclass(frozen=True)
class Worker:
    """Trains batches, from any number of threads. Once `stop` is set, each saves a checkpoint and returns."""

    store: Store
    requests: Requests
    trainers: Trainers
    checkpoint_seconds: float
    advanced: Callable[[list[str], float], None]
    records_signal: bool
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)

    def _resumed(self, batch: Batch, trainer: Trainer, fresh: State) -> tuple[BatchState, list[Segment]]:
        try:
            if batch.has_checkpoint(self.store):
                saved = BatchCheckpoint.load(self.store, batch)
                state = trainer.place(saved.restore(trainer.stored(_changing(fresh))))
                state = state._replace(seed=fresh.seed, gates=fresh.gates, rates=fresh.rates)
                rows = np.minimum(np.arange(len(state.seed)), len(batch.runs) - 1)
                history = {name: values[:, rows] for name, values in saved.history.items()}
                return BatchState(state, saved.step, history), saved.execution
        except DamagedError as error:
            logger.warning(f"the checkpoint of batch {batch.name} is damaged ({error}); its runs start again")
        return BatchState(fresh), []

    def _begin(self, batch: Batch) -> tuple[Trainer, BatchState, list[Segment]]:
        trainer, fresh = started(batch, self.requests, self.trainers)
        progress, earlier = self._resumed(batch, trainer, fresh)
        progress.stop = job_of(batch, self.requests).stop
        progress.records_signal = self.records_signal
        here = Segment(
            device=machine().devices[0].device_kind,
            devices=len(machine().devices),
            runs_per_batch=len(batch.runs),
            graph="static" if fresh.gates is None else "data",
            scan=batch.scan,
            versions=_versions(),
            from_step=progress.step,
        )
        if earlier and earlier[-1].model_copy(update={"from_step": progress.step}) == here:
            return trainer, progress, earlier
        if earlier:
            logger.warning(
                f"batch {batch.name} resumes on other hardware, batching or versions; its results may differ"
            )
        return trainer, progress, [*earlier, here]

    def train(self, batch: Batch) -> None:
        """Train a batch whose lock is held, and store those of its runs that are not stored yet."""
        trainer, progress, execution = self._begin(batch)
        saved_at = time.monotonic()
        for _ in proceed(trainer, progress):
            self.advanced(batch.runs, progress.step / progress.timeline(trainer.task).total)
            stopping = self.stop.is_set()
            if stopping or time.monotonic() - saved_at >= self.checkpoint_seconds:
                leaves = named_leaves(trainer.stored(_changing(progress.state)))
                whole = BatchCheckpoint(progress.step, leaves, progress.history, execution)
                whole.rows(slice(len(batch.runs))).save(self.store, batch)
                saved_at = time.monotonic()
            if stopping:
                return
        self._finish(batch, trainer, progress, execution)

    def _finish(self, batch: Batch, trainer: Trainer, progress: BatchState, execution: list[Segment]) -> None:
        finished = outcomes(trainer, progress, len(batch.runs))
        asked = job_of(batch, self.requests).posterior
        analyses = analyse(asked, trainer, progress) if asked else []
        for row, (run, outcome) in enumerate(zip(batch.runs, finished, strict=True)):
            arrays = {"init": outcome.init, "final": outcome.final}
            analysis = analyses[row] if analyses and outcome.status == "ok" else None
            if analysis:
                arrays["posterior"] = analysis.arrays
            result = RunResult(
                identity=self.requests[run].job.identity,
                seed=outcome.seed,
                status=outcome.status,
                data=trainer.task.data.description,
                metrics=dict(outcome.metrics),
                history=outcome.history,
                batch=batch.name,
                execution=execution,
                posterior=analysis.result if analysis else None,
                posterior_fault=analysis.fault if analysis else None,
                signal=_signal_record(progress.outline, outcome.signal),
            )
            self.store.write_run(run, result, arrays)
        batch.tidy(self.store)

    def programs(self, batch: Batch) -> list[list[int]]:
        """The batch's rows, by the program that computes them. A stored batch may be from when fewer were needed."""
        tasks = [self.requests[run].job.task(batch.gated) for run in batch.runs]
        return [[row for row, other in enumerate(tasks) if other is task] for task in dict.fromkeys(tasks)]

    def split(self, batch: Batch, parts: Iterable[Iterable[int]]) -> list[Batch]:
        """Replace a batch by one for each part of its rows, each with its share of the checkpoint."""
        try:
            saved = BatchCheckpoint.load(self.store, batch)
        except DamagedError:
            saved = None
        smaller = []
        with self.store.lock():
            for rows in map(list, parts):
                smaller.append(dataclasses.replace(batch, runs=[batch.runs[row] for row in rows]))
                smaller[-1].save(self.store)
                if saved:
                    saved.rows(rows).save(self.store, smaller[-1])
            shutil.rmtree(batch.folder(self.store))
        return smaller
