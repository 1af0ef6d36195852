"""What a network costs by itself. A sweep's own times would not say, since its graphs share a program and the cores."""

import statistics
import time

import jax

from skipjax._common.devices import machine
from skipjax.store import Cost
from skipjax.sweep.execution.jobs import Job
from skipjax.training import Trainer, operations_of

_SECONDS_PER_SAMPLE, _MOST_STEPS, _SAMPLES = 0.05, 200, 5


class Stopwatch:
    """Making one compiles, which several threads may do at once. `trainer` is for the job's static task."""

    def __init__(self, job: Job, trainer: Trainer) -> None:
        self._trainer, self._state = trainer, trainer.start([0], None, [job.rates])
        self._unit = trainer.loop_length or 1
        self._seconds_per_step(self._unit)
        self._operations = operations_of(job.static)

    def _seconds_per_step(self, count: int) -> float:
        began = time.perf_counter()
        self._state = jax.block_until_ready(self._trainer.advance(self._state, 0, count))
        return (time.perf_counter() - began) / count

    def cost(self) -> Cost:
        """Call it while nothing else runs."""
        steps = min(_MOST_STEPS, int(_SECONDS_PER_SAMPLE / self._seconds_per_step(self._unit)))
        count = self._unit * max(1, steps // self._unit)
        return Cost(
            parameters=self._trainer.task.parameter_count,
            operations=self._operations,
            step_seconds=statistics.median(self._seconds_per_step(count) for _ in range(_SAMPLES)),
            device=machine().devices[0].device_kind,
        )
