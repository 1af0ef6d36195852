"""Dividing unfinished runs into batches."""

import math
from collections import defaultdict

import numpy as np

from skipjax._common.devices import machine, on_cpu
from skipjax.store import Batch, Store, stored_batches
from skipjax.sweep.execution.jobs import Execution, Requests, job_of, task_of
from skipjax.training import Task, bytes_of, profile_of, runs_per_device, splits_batch, workers

# On CPU, a new size of batch takes about as long to compile as batching saves over this many steps of one run.
_STEPS_WORTH_A_COMPILATION = 30_000


def _platform_and_settings(execution: Execution) -> str:
    return f"{machine().platform} {execution.runs_per_batch} {execution.graph} {execution.scan}"


def standing_batches(store: Store, requests: Requests, execution: Execution) -> list[Batch]:
    """The stored batches that still hold for unfinished runs. No such run is in two of them.

    One made for another platform or other [execution] settings holds only if it has a checkpoint to resume from.
    """
    covered, standing = set[str](), []
    for batch in sorted(stored_batches(store), key=lambda batch: not batch.has_checkpoint(store)):
        unfinished = {run for run in batch.runs if not store.has(run)}
        holds = batch.request == _platform_and_settings(execution) or batch.has_checkpoint(store)
        if holds and unfinished and not unfinished & covered and all(run in requests for run in batch.runs):
            covered |= unfinished
            standing.append(batch)
    position = {run: index for index, run in enumerate(requests)}
    return sorted(standing, key=lambda batch: position[batch.runs[0]])


def _chunks(runs: list[str], size: int) -> list[list[str]]:
    return [runs[first : first + size] for first in range(0, len(runs), size)]


def _by_seed(runs: list[str], requests: Requests, most: int) -> list[list[str]]:
    """Batches of up to `most` runs, each with a part of one seed's runs or with all those of several seeds."""
    of_seed, by_count = defaultdict(list), defaultdict[int, list[str]](list)
    for run in runs:
        of_seed[requests[run].seed].append(run)
    for own in of_seed.values():
        by_count[len(own)] += own
    batches = []
    for count, alike in by_count.items():
        if count <= most:
            batches += _chunks(alike, most // count * count)
        else:
            parts = math.ceil(count / most)
            batches += [part.tolist() for own in _chunks(alike, count) for part in np.array_split(own, parts)]
    return batches


def data_bytes(requests: Requests) -> int:
    return sum(bytes_of(data.splits) for data in {job.static.data for job, _ in requests.values()})


def batches_at_once(batches: list[Batch], requests: Requests, execution: Execution) -> int:
    def held(batch: Batch) -> int:
        job = job_of(batch, requests)
        return len(batch.runs) * (profile_of(job.gated).bytes_per_run + job.extra_bytes)

    return execution.workers or workers(max(map(held, batches), default=1))


def staggered(batches: list[Batch], requests: Requests, threads: int) -> list[Batch]:
    """Each thread begins with another program if it can, so that none waits while the first is compiled."""
    firsts: dict[Task, Batch] = {}
    for batch in batches:
        firsts.setdefault(task_of(batch, requests), batch)
    leading = list(firsts.values())[:threads]
    return leading + [batch for batch in batches if batch not in leading]


def divide(requests: Requests, execution: Execution, processes: int) -> list[Batch]:
    """Batches for all these runs. Those with one seed go together, since they see the same examples."""
    programs, batches, devices = defaultdict(list), [], len(machine().devices)
    for run, (job, _) in requests.items():
        programs[job.task(execution.graph == "data"), job.stop].append(run)
    position, resident = {run: index for index, run in enumerate(requests)}, data_bytes(requests)
    for runs in programs.values():
        job = requests[runs[0]].job
        cost = profile_of(job.gated)
        has_trials_program = job.is_trial or (job.was_tuned and job.gates is None)
        if execution.runs_per_batch:
            parts = _chunks(sorted(runs, key=lambda run: requests[run].seed), execution.runs_per_batch)
        elif splits_batch(job.gated):
            parts = _chunks(runs, 1)
        elif has_trials_program and on_cpu() and len(runs) * job.timeline.total < _STEPS_WORTH_A_COMPILATION:
            # Each round of trials has another number of them, and this way one program serves all, and the runs after.
            parts = _chunks(runs, 1)
        else:
            most = devices * runs_per_device(job.gated, math.ceil(len(runs) / devices), job.extra_bytes, resident)
            # Enough batches to occupy every worker, and of one size where possible: each size is a compilation.
            slots = processes * (execution.workers or workers(most * (cost.bytes_per_run + job.extra_bytes)))
            count = max(math.ceil(len(runs) / most), math.ceil(slots / len(programs)))
            size = math.ceil(len(runs) / count)
            parts = _by_seed(runs, requests, size) if cost.vmap else _chunks(runs, size)
        gated = len({requests[run].job.static for run in runs}) > 1 or (job.is_trial and execution.graph == "data")
        scan = cost.scan if execution.scan is None else execution.scan
        # In the study's order, so that a topology's seeds finish together and can be measured.
        for part in sorted(parts, key=lambda part: position[part[0]]):
            batches.append(Batch(part, gated, scan, _platform_and_settings(execution)))
    return batches


def plan(store: Store, requests: Requests, execution: Execution, processes: int) -> list[Batch]:
    """Batches for every unfinished run: the standing ones, then new ones. Call it with the store locked."""
    standing = standing_batches(store, requests, execution)
    covered = {run for batch in standing for run in batch.runs}
    left = {run: request for run, request in requests.items() if run not in covered and not store.has(run)}
    new = divide(left, execution, processes)
    for batch in new:
        batch.save(store)
    return standing + new
