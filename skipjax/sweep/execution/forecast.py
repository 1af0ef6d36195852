"""What training some runs would take, found by timing a few steps and storing nothing."""

import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import psutil

from skipjax._common.devices import machine, on_cpu
from skipjax.diagnosis import Outline, Signal
from skipjax.store import Batch
from skipjax.sweep.execution.batching import batches_at_once, data_bytes, divide
from skipjax.sweep.execution.jobs import Execution, Job, Requests, job_of, task_of
from skipjax.sweep.execution.posterior import extra_steps, values_stored
from skipjax.sweep.execution.worker import Trainers, started
from skipjax.training import State, batch_bytes, profile_of, splits_batch

_MOST_TIMED, _SECONDS_TIMED = 4, 1.5
_MOST_SIGNALS = 6
# Scoring an example is a forward pass, and training on it is that and a backward pass of twice the work.
_SCORING_SHARE = 1 / 3
# A run's records: its history, measures and row of the report.
_RECORD_BYTES = 2**14
# A layer's signal at one log.
_SIGNAL_BYTES = 36
# A held-out example's scores.
_EXAMPLE_BYTES = 18
# Most trials are short, but each stores its weights. This is about how many make one run's worth of training.
_TRIALS_IN_A_RUN = 2.5


@dataclass(frozen=True)
class Forecast:
    """`memory_bytes` is for each device, and `disk_bytes` counts the checkpoints that come and go."""

    device: str
    batches: int
    at_once: int
    memory_bytes: int
    disk_bytes: int
    seconds: float


class MoreWork(NamedTuple):
    """Trials that are not known yet: as much training as so many `runs`, in so many more `programs` for each one."""

    runs: float = 0
    programs: int = 0


class _Timing(NamedTuple):
    """Seconds to compile a program, and for one step of one run while other batches share the machine."""

    compiling: float
    step: float


def _steps_worth(job: Job) -> float:
    """A run's steps, with its scoring counted as steps."""
    task = job.static
    sizes = [len(split.y) for split in task.data.splits.values()]
    whole, sampled = job.timeline.scorings()
    scored = whole * sum(sizes) + sampled * sum(min(size, task.sample_size) for size in sizes)
    later = extra_steps(job.posterior) if job.posterior else 0
    return job.timeline.total + later + _SCORING_SHARE * scored / task.batch_size


def _timing(batch: Batch, requests: Requests, at_once: int) -> _Timing:
    trainers, began = Trainers(), time.perf_counter()
    trainer, first = started(batch, requests, trainers)
    unit = trainer.loop_length or 1
    trainer.correlations(first)
    states = [jax.block_until_ready(trainer.advance(first, 0, unit))]
    compiling = time.perf_counter() - began
    states += [started(batch, requests, trainers)[1] for _ in range(at_once - 1)]

    def seconds_per_step(count: int) -> float:
        def advanced(state: State) -> State:
            return jax.block_until_ready(trainer.advance(state, 0, count))

        began = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            states[:] = pool.map(advanced, states)
        return (time.perf_counter() - began) / count

    count = unit * math.ceil(_SECONDS_TIMED / seconds_per_step(unit) / unit)
    return _Timing(compiling, seconds_per_step(count) / (at_once * len(batch.runs)))


def _seconds(batches: list[Batch], requests: Requests, at_once: int, trials: MoreWork) -> float:
    """Of many programs only a few are timed, and each other is scaled from the one nearest to it in size."""
    by_task = {task_of(batch, requests): batch for batch in reversed(batches)}
    size = {task: profile_of(job_of(batch, requests).gated).bytes_per_run for task, batch in by_task.items()}
    ordered = sorted(size, key=size.__getitem__)
    chosen = dict.fromkeys(ordered[round(place)] for place in np.linspace(0, len(ordered) - 1, _MOST_TIMED))
    timings = {task: _timing(by_task[task], requests, at_once) for task in chosen}
    shapes = Counter((task_of(batch, requests), len(batch.runs)) for batch in batches)
    seconds = 0.0
    for (task, runs), count in shapes.items():
        nearest = task if task in timings else min(timings, key=lambda timed: abs(math.log(size[timed] / size[task])))
        steps = count * runs * _steps_worth(job_of(by_task[task], requests))
        seconds += (1 + trials.programs) * timings[nearest].compiling
        seconds += (1 + trials.runs / len(requests)) * steps * timings[nearest].step * size[task] / size[nearest]
    return seconds


def first_signals(requests: Requests, execution: Execution) -> dict[str, tuple[Outline, Signal]]:
    """Each job's signal before training, by its id. Of many programs, only the first few are compiled for this."""
    one_each = {request.job.id: run for run, request in reversed(requests.items())}
    batches = divide({run: requests[run] for run in requests if run in one_each.values()}, execution, processes=1)
    tasks = list(dict.fromkeys(job_of(batch, requests).gated for batch in batches))[:_MOST_SIGNALS]
    trainers, found = Trainers(), dict[str, tuple[Outline, Signal]]()
    for batch in batches:
        if job_of(batch, requests).gated in tasks:
            trainer, state = started(batch, requests, trainers)
            outline, signal = trainer.signal(state)
            found |= {requests[run].job.id: (outline, signal.at(row)) for row, run in enumerate(batch.runs)}
    return found


def _stored_bytes(job: Job) -> int:
    weights = profile_of(job.gated).weight_bytes
    held_out = sum(len(split.y) for name, split in job.static.data.splits.items() if name != "train")
    return (
        2 * weights
        + _RECORD_BYTES
        + _SIGNAL_BYTES * len(job.gated.layers.layers) * sum(job.timeline.scorings())
        + _EXAMPLE_BYTES * held_out
        + (4 * values_stored(job.posterior, job.gated.parameter_count) if job.posterior else 0)
    )


def forecast(requests: Requests, execution: Execution, trials: MoreWork) -> Forecast:
    """For training all of `requests` from their start, in one process on this machine."""
    for task in {job.gated for job, _ in requests.values()}:
        profile_of(task).refuse_if_too_large()
    batches, devices = divide(requests, execution, processes=1), machine().devices
    at_once = min(len(batches), batches_at_once(batches, requests, execution))
    shapes = {(job_of(batch, requests), math.ceil(len(batch.runs) / len(devices))) for batch in batches}
    programs = {(job.gated, job.extra_bytes, runs) for job, runs in shapes}
    largest = max(batch_bytes(task, runs, splits_batch(task)) + runs * extra for task, extra, runs in programs)
    checkpoint = max(len(batch.runs) * profile_of(job_of(batch, requests).gated).state_bytes for batch in batches)
    stored = sum(_stored_bytes(job) for job, _ in requests.values())
    resident = psutil.Process().memory_info().rss if on_cpu() else 0
    return Forecast(
        device=devices[0].device_kind if len(devices) == 1 else f"{len(devices)} x {devices[0].device_kind}",
        batches=len(batches),
        at_once=at_once,
        memory_bytes=resident + data_bytes(requests) + at_once * largest,
        # A new checkpoint is written before the last one is removed.
        disk_bytes=round(stored * (1 + _TRIALS_IN_A_RUN * trials.runs / len(requests))) + 2 * at_once * checkpoint,
        seconds=_seconds(batches, requests, at_once, trials),
    )
