"""What a study hands to the runner."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from skipjax._common.settings import Settings
from skipjax.store import Batch, digest
from skipjax.sweep.execution.posterior import PosteriorSpec, values_held
from skipjax.topology import Topology
from skipjax.training import Rates, Task, Timeline


class Execution(Settings):
    """How to compute. None of this is part of a run's identity. A setting left out is chosen for the machine."""

    runs_per_batch: PositiveInt | None = None
    workers: PositiveInt | None = None
    graph: Literal["data", "static"] = "data"
    scan: bool | None = None
    checkpoint_seconds: NonNegativeFloat = 60.0


@dataclass(frozen=True, eq=False)
class Job:
    """All that decides a run but its seed.

    `static` has the job's own graph, and `gated` a larger one that computes the same when given `gates`. Jobs that hold
    the same task can be trained in one batch, each at its own `rates`. A trial is one of tuning, and may `stop` after
    so many steps. A job that `was_tuned` comes after its trials.
    """

    identity: dict[str, Any]
    static: Task
    gated: Task
    gates: np.ndarray | None
    rates: Rates
    graph: Topology | None
    posterior: PosteriorSpec | None = None
    is_trial: bool = False
    stop: int | None = None
    was_tuned: bool = False

    @property
    def timeline(self) -> Timeline:
        return replace(self.static.timeline, stop=self.stop)

    @functools.cached_property
    def id(self) -> str:
        return digest(self.identity)[:16]

    @property
    def extra_bytes(self) -> int:
        """What a run holds besides its state."""
        return 4 * values_held(self.posterior, self.gated.parameter_count) if self.posterior else 0

    def task(self, gated: bool) -> Task:
        return self.gated if gated else self.static


class Request(NamedTuple):
    """One run to train."""

    job: Job
    seed: int


Requests = dict[str, Request]


def job_of(batch: Batch, requests: Requests) -> Job:
    """The job of a batch's first run. The others differ from it only in their seeds, gates and rates."""
    return requests[batch.runs[0]].job


def task_of(batch: Batch, requests: Requests) -> Task:
    return job_of(batch, requests).task(batch.gated)
