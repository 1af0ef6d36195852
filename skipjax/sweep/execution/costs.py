"""What a network costs by itself. A sweep's own times would not say, since its graphs share a program and the cores."""

import statistics
import time

import jax

from skipjax._common.devices import machine
from skipjax.store import Cost
from skipjax.sweep.execution.jobs import Job
from skipjax.training import Trainer

_SECONDS_PER_SAMPLE, _MOST_STEPS, _SAMPLES = 0.2, 200, 5


def cost_of(job: Job, trainer: Trainer) -> Cost:
    """`trainer` is for the job's static task. Operations are as XLA counts them, before it optimises."""
    task, state = job.static, trainer.start([0], None, [job.rates])

    def seconds_per_step(count: int) -> float:
        nonlocal state
        began = time.perf_counter()
        state = jax.block_until_ready(trainer.advance(state, 0, count))
        return (time.perf_counter() - began) / count

    # The first call compiles.
    unit = trainer.loop_length or 1
    seconds_per_step(unit)
    count = unit * max(1, min(_MOST_STEPS, int(_SECONDS_PER_SAMPLE / seconds_per_step(unit))) // unit)
    counted = jax.jit(task.unrolled_outputs).lower(task.shapes, task.data.scale(task.data.train.x[:1])).cost_analysis()
    return Cost(
        parameters=sum(leaf.size for leaf in jax.tree.leaves(task.shapes["params"])),
        operations=(counted or {}).get("flops"),
        step_seconds=statistics.median(seconds_per_step(count) for _ in range(_SAMPLES)),
        device=machine().devices[0].device_kind,
    )
