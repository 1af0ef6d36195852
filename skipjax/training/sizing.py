"""How many runs fit on a device. For an accelerator, the compiled programs say so."""

import weakref
from typing import Any

from skipjax._common.devices import machine, on_cpu
from skipjax.training.checks import profile_of
from skipjax.training.memory import bytes_of
from skipjax.training.placement import room_on_device
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer

# Trying kernels out would take long, and use the memory in question.
_UNTUNED: dict[str, Any] = {"xla_gpu_autotune_level": 0}
_MOST_TRIES, _NEAR_ENOUGH = 3, 1.1
_SPLIT: "weakref.WeakKeyDictionary[Task, bool]" = weakref.WeakKeyDictionary()


def trainer_for(task: Task, split: bool) -> Trainer:
    """On one device, or with `split` on all, each with a share of the examples."""
    cost, devices = profile_of(task), machine().devices if split else None
    return Trainer(task, scan=cost.scan, vmap=cost.vmap, devices=devices, splits_batch=split)


def batch_bytes(task: Task, runs: int, split: bool = False) -> int:
    """The most that so many runs hold on one device, in training or scoring. The data set is left out.

    With `split`, their examples are divided over all devices.
    """
    cost = profile_of(task)
    if on_cpu():
        return runs * cost.bytes_per_run
    trainer = trainer_for(task, split)
    reports: list[Any] = [program.compile(_UNTUNED).memory_analysis() for program in trainer.programs(runs).values()]
    new = [use.temp_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes for use in reports]
    # Each run may have a shuffle of its own, of four bytes for each example.
    return max(new) + runs * (cost.state_bytes + 4 * len(task.data.train.y))


def splits_batch(task: Task) -> bool:
    """Whether one run is too large for a device, so that all of them share its examples. It is decided once."""
    if on_cpu() or len(machine().devices) == 1:
        return False
    if task not in _SPLIT:
        room = room_on_device() - bytes_of(task.data.splits)
        _SPLIT[task] = profile_of(task).bytes_per_run > room and batch_bytes(task, 1) > room
    return _SPLIT[task]


def runs_per_device(task: Task, wanted: int, extra_bytes: int = 0, data_bytes: int | None = None) -> int:
    """At most `wanted`. Each run also holds `extra_bytes`, and the device `data_bytes`: by default, the task's data."""
    cost = profile_of(task)
    most = min(wanted, cost.most_runs(extra_bytes))
    if splits_batch(task):
        return 1
    if on_cpu() or most == 1:
        return most
    room = room_on_device() - (bytes_of(task.data.splits) if data_bytes is None else data_bytes)
    size, fitting = max(1, min(most, room // (cost.bytes_per_run + extra_bytes))) if cost.vmap else most, []
    # Memory grows only roughly in proportion, since the compiler chooses other kernels for other sizes.
    for _ in range(_MOST_TRIES):
        needed = batch_bytes(task, size) + size * extra_bytes
        fitting += [size] if needed <= room else []
        scaled = max(1, min(most, size * room // needed))
        if size <= scaled <= _NEAR_ENOUGH * size:
            break
        size = scaled
    return max(fitting, default=size)
