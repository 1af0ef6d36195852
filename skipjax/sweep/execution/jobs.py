"""What a study hands to the runner."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from skipjax._common.settings import Settings
from skipjax.store import PosteriorResult, digest
from skipjax.topology import Topology
from skipjax.training import BatchState, Rates, Task, Timeline, Trainer, profile_of


class RunAnalysis(NamedTuple):
    """One run's posterior and the arrays to store with it, or the `fault` that kept it from being analysed."""

    result: PosteriorResult | None
    arrays: dict[str, Any]
    fault: str | None = None


@dataclass(frozen=True)
class PosteriorAnalysis:
    """Work on a trained batch, which `analyse` does.

    Each run takes `steps` more, holds `held(weights)` float32 values meanwhile and stores `stored(weights)`, where
    `weights` is its number of parameters.
    """

    analyse: Callable[[Trainer, BatchState], list[RunAnalysis]]
    steps: int
    held: Callable[[int], int]
    stored: Callable[[int], int]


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
    posterior: PosteriorAnalysis | None = None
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
        return 4 * self.posterior.held(profile_of(self.gated).weight_bytes // 4) if self.posterior else 0

    def task(self, gated: bool) -> Task:
        return self.gated if gated else self.static


class Request(NamedTuple):
    """One run to train."""

    job: Job
    seed: int


Requests = dict[str, Request]
