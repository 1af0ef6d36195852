"""Training one batch: from its checkpoint or the start, to stored runs."""

import dataclasses
import functools
import importlib.metadata
import shutil
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from skipjax import __version__
from skipjax.store.batches import Batch
from skipjax.store.files import DamagedError
from skipjax.store.folder import Store
from skipjax.sweep import posterior
from skipjax.sweep.checkpoint import Checkpoint
from skipjax.sweep.jobs import Jobs
from skipjax.training.loop import Progress, outcomes, proceed
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer


@functools.cache
def _versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "flax", "optax", "numpy")
    return {"skipjax": __version__} | {name: importlib.metadata.version(name) for name in libraries}


def is_out_of_memory(error: BaseException) -> bool:
    exhausted = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
    return isinstance(error, MemoryError) or (isinstance(error, jax.errors.JaxRuntimeError) and exhausted)


class Worker:
    """Trains batches, from any number of threads. Once `stop` is set, each saves a checkpoint and returns."""

    def __init__(
        self, store: Store, jobs: Jobs, notify: Callable[[str], None], advanced: Callable[[list[str], float], None]
    ) -> None:
        self.stop = threading.Event()
        self._store, self._jobs, self._notify, self._advanced = store, jobs, notify, advanced
        self._trainer = functools.lru_cache(maxsize=8)(self._new_trainer)
        self._choosing = threading.Lock()

    @staticmethod
    def _new_trainer(task: Task, scan: bool) -> Trainer:
        return Trainer(task, scan=scan, devices=jax.local_devices())

    def _checkpoint(self, batch: Batch) -> Checkpoint | None:
        try:
            return Checkpoint.load(self._store, batch) if batch.has_checkpoint(self._store) else None
        except DamagedError as error:
            self._notify(f"the checkpoint of batch {batch.name} is damaged ({error}); its runs start again")
            return None

    def _begin(self, batch: Batch) -> tuple[Trainer, Progress, list[dict[str, Any]]]:
        members, seeds = zip(*(self._jobs.runs[run] for run in batch.runs), strict=True)
        with self._choosing:
            trainer = self._trainer(members[0].shared if batch.gated else members[0].task, batch.scan)
        progress = Progress(trainer.start(seeds, np.stack([job.gates for job in members]) if batch.gated else None))
        execution = []
        if saved := self._checkpoint(batch):
            state = trainer.place(jax.tree.unflatten(jax.tree.structure(progress.state), saved.leaves))
            rows = np.minimum(np.arange(len(state.seed)), len(batch.runs) - 1)
            progress = Progress(state, saved.step, {name: values[:, rows] for name, values in saved.history.items()})
            execution = saved.execution
        here = {
            "device": jax.local_devices()[0].device_kind,
            "devices": jax.local_device_count(),
            "runs_per_batch": len(batch.runs),
            "graph": "data" if batch.gated else "static",
            "scan": batch.scan,
            "versions": _versions(),
        }
        if execution and execution[-1] | here == execution[-1]:
            return trainer, progress, execution
        if execution:
            self._notify(f"batch {batch.name} resumes on other hardware, batching or versions; its results may differ")
        return trainer, progress, [*execution, here | {"from_step": progress.step}]

    def train(self, batch: Batch) -> None:
        """Train a batch whose lock is held, and store those of its runs that are not stored yet."""
        trainer, progress, execution = self._begin(batch)
        steps = trainer.task.recipe._total_epochs * trainer.task.steps_per_epoch
        saved_at = time.monotonic()
        for _ in proceed(trainer, progress):
            self._advanced(batch.runs, progress.step / steps)
            stopping = self.stop.is_set()
            if stopping or time.monotonic() - saved_at >= self._jobs.study.execution.checkpoint_seconds:
                whole = Checkpoint(progress.step, jax.tree.leaves(progress.state), progress.history, execution)
                whole.rows(slice(len(batch.runs))).save(self._store, batch)
                saved_at = time.monotonic()
            if stopping:
                return
        self._finish(batch, trainer, progress, execution)

    def _finish(self, batch: Batch, trainer: Trainer, progress: Progress, execution: list[dict[str, Any]]) -> None:
        finished = outcomes(trainer, progress, len(batch.runs))
        spec = self._jobs.runs[batch.runs[0]][0].cell.setup.posterior
        analyses = [] if spec is None else posterior.analyse(spec, trainer, progress)
        for row, (run, outcome) in enumerate(zip(batch.runs, finished, strict=True)):
            job = self._jobs.runs[run][0]
            result = {
                "identity": job.identity,
                "seed": outcome.seed,
                "status": outcome.status,
                "data": job.task.data.description,
                "metrics": outcome.metrics,
                "history": outcome.history,
                "batch": batch.name,
                "execution": execution,
            }
            arrays = {"init": outcome.init, "final": outcome.final}
            if analyses and outcome.status == "ok":
                result["posterior"], arrays["posterior"] = analyses[row]
            self._store.write_run(run, result, arrays)
        batch.tidy(self._store)

    def halve(self, batch: Batch) -> list[Batch]:
        """Replace a batch that ran out of memory by two, each with its share of the checkpoint."""
        saved, middle, halves = self._checkpoint(batch), len(batch.runs) // 2, []
        with self._store.lock():
            for rows in (slice(middle), slice(middle, None)):
                halves.append(dataclasses.replace(batch, runs=batch.runs[rows]))
                halves[-1].save(self._store)
                if saved:
                    saved.rows(rows).save(self._store, halves[-1])
            shutil.rmtree(batch.folder(self._store))
        self._notify(f"out of memory with {len(batch.runs)} runs in a batch; halving it")
        return halves
