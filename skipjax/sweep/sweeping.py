"""A sweep: rounds of tuning in a folder, and then the comparison."""

import itertools
from pathlib import Path

from skipjax._common.progress import OnProgress, between
from skipjax.sweep.execution.forecast import MoreWork
from skipjax.sweep.execution.jobs import Requests
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.study import Study
from skipjax.sweep.planning.tuning import Metrics, SweepPlan, Tuning
from skipjax.sweep.session import Session

_TUNING = "tuning"


def tune(tuning: Tuning, session: Session, stage: str, on_progress: OnProgress, processes: int) -> None:
    """Train whichever of the tuning's trials the session's folder lacks."""
    rounds = itertools.count(1)

    def scorer(grid: Grid) -> Metrics:
        before, cost = tuning.spent, sum(job.timeline.total / job.static.timeline.total for job in grid.jobs)

        def show(done: float) -> None:
            on_progress(min(1, (before + done * cost) / tuning.most_runs))

        return session.scores(grid, f"{stage}, round {next(rounds)}", show, processes)

    tuning.proceed(scorer)


class Sweep:
    """Checks a study, and finds how far its folder has come. That writes nothing.

    `trials` is the first round of tuning that the folder lacks, if there is one.
    """

    def __init__(self, study: Study, out: str | Path, command: str) -> None:
        self.session = Session(study, out, command)
        self.plan = SweepPlan(self.session.study)
        self.trials = self.plan.tuning.proceed(self.session.stored_scores)

    def inspect(self) -> Requests:
        """The comparison's runs that the folder lacks. Until the tuning is done, they stand at a usual setting."""
        if self.trials is None:
            return self.session.inspect(self.plan.tuned())
        self.session.inspect(self.plan.untuned)
        return self.plan.untuned.runs

    def most_trials(self) -> MoreWork:
        """What the tuning may still add to a forecast of the comparison."""
        tuning = self.plan.tuning
        left = tuning.most_runs - tuning.spent if self.trials else 0
        return MoreWork(runs=left, programs=len({one.merge for one in tuning.among}) if left else 0)

    def begin(self) -> None:
        """Make this the folder's study."""
        if self.trials is None:
            self.session.begin(self.plan.tuned())
        else:
            self.inspect()
            self.session.begin(self.trials, _TUNING)

    def complete(self, on_progress: OnProgress, processes: int = 1) -> None:
        """Tune, train and measure all that is missing, after `begin`."""
        share = 0.0
        if self.trials is not None:
            tuning = self.plan.tuning
            share = tuning.most_runs / (tuning.most_runs + self.plan.runs)
            tune(tuning, self.session, _TUNING, between(on_progress, 0, share), processes)
            self.trials = None
            self.begin()
        self.session.complete(between(on_progress, share, 1), processes)
