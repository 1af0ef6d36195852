"""Each cell's own learning rate and merge, found by trials before the cells are compared.

It keeps no state on disk. Run again, it asks for the same trials, and finds them in the store.
"""

import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.stats import MOST_RUNS, SHORT_SHARE, Ladder, Probe, Score
from skipjax.store import Tuned, TuningTrial, run_name
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.study import Cell, Study, cells_of
from skipjax.sweep.planning.tasks import Tasks, contest_key, family_key
from skipjax.training import rate_beside, refuse_untrainable

logger = logging.getLogger("skipjax")
# It is far from the usual seeds, so that adding seeds to a study does not tune it again.
_FIRST_TUNING_SEED = 1_000_000
MERGES = ("sum", "balanced")
# The scores of each of a grid's runs, or None if they are not at hand.
Metrics = Mapping[str, Mapping[str, float | None]]
Scorer = Callable[[Grid], Metrics | None]


def tuning_seeds(study: Study, count: int = 1) -> list[int]:
    unused = (seed for seed in itertools.count(_FIRST_TUNING_SEED) if seed not in study.seeds)
    return list(itertools.islice(unused, count))


def mean_score(grid: Grid, job: str, metrics: Metrics, name: str) -> float:
    """The mean validation score over the grid's seeds, of which lower is better. A run that diverged makes it infinite.

    To a search's trials, the validation examples are the test set.
    """
    runs = [metrics[run_name(job, seed)] for seed in grid.study.seeds]
    values = np.array([run.get(f"validation_{name}", run.get(f"test_{name}")) for run in runs], float)
    sign = grid.criterion.sign if name == grid.criterion.score else 1
    return float(np.nan_to_num(sign * values.mean(), nan=math.inf, posinf=math.inf))


def _size(cell: Cell) -> float:
    """Roughly its parameters, over those of its base network. It is 1 along an axis that has no base size."""
    scaling = cell.architecture.scaling
    return scaling.wider**2 * scaling.deeper if scaling else 1.0


class CellTuning:
    """One cell's trials so far. `steps` is the length of its full run.

    Under CompleteP it waits for the tuning of a `smaller` network, and starts from what that found.
    """

    def __init__(self, cell: Cell, ladder: Ladder, steps: int) -> None:
        self.cell, self.ladder, self.steps = cell, ladder, steps
        self.scores: dict[Probe, Score] = {}
        self.smaller: CellTuning | None = None
        self._start = cell.setup.training.peak_rate

    def _rate(self, rung: float) -> float:
        return rate_beside(self._start, rung) if self.ladder.has_rungs else self._start

    def next_probes(self) -> list[Probe]:
        if self.smaller and not self.ladder.is_centred:
            if self.smaller.next_probes():
                return []
            rate, merge = self.smaller.setting(self.smaller.ladder.pick(self.smaller.scores))
            self._start = rate or self._start
            self.ladder = dataclasses.replace(self.ladder, merges=[merge], is_centred=True)
        return self.ladder.next_probes(self.scores)

    def setting(self, probe: Probe) -> tuple[float | None, str | None]:
        """The rate and the merge, each of which is None unless it is open."""
        return self._rate(probe.rung) if self.ladder.has_rungs else None, probe.merge

    def at(self, probe: Probe) -> Cell:
        return self.cell.at(*self.setting(probe))

    def _steps(self, probe: Probe) -> int:
        return max(1, int(SHORT_SHARE * self.steps)) if probe.is_short else self.steps

    def trial(self, probe: Probe) -> Cell:
        cell = self.at(probe)
        setup = cell.setup.model_copy(update={"posterior": None})
        return dataclasses.replace(
            cell, setup=setup, is_trial=True, stop=self._steps(probe) if probe.is_short else None
        )

    @property
    def spent(self) -> float:
        """In full runs."""
        return sum(map(self._steps, self.scores)) / self.steps

    @property
    def score(self) -> Score:
        return self.scores[self.ladder.pick(self.scores)]

    def tuned(self, sign: int, pick: Probe | None = None) -> Cell:
        """The cell at its best setting or at `pick`, with a record of the trials. `sign` turns a score back."""
        pick = pick or self.ladder.pick(self.scores)
        trials = [
            TuningTrial(
                rate=self._rate(probe.rung),
                merge=probe.merge or self.cell.merge,
                steps=self._steps(probe),
                score=None if probe.is_short else sign * score[0],
                loss=score[-1],
            )
            for probe, score in self.scores.items()
        ]
        record = Tuned(
            keys=[key for key in ("rate", "merge") if key in self.cell.open_keys],
            trials=trials,
            spent=self.spent,
            untried_rates=[self._rate(rung) for rung in self.ladder.open_sides(self.scores, pick)],
        )
        return dataclasses.replace(self.at(pick), tuned=record if record.keys else None)


class Tuning:
    """The tuning of some cells, a round of trials at a time. Each cell's trials cost at most `allowance` full runs.

    A cell with nothing open gets one trial, which scores it. `study` gives the criterion and the trials' seeds.
    """

    def __init__(self, study: Study, tasks: Tasks, cells: Sequence[Cell], allowance: float = MOST_RUNS) -> None:
        self._study, self._tasks = study.model_copy(update={"measures": []}), tasks
        self._sign = 1
        self._own_merges: dict[Hashable, Sequence[str]] = {}
        self.cells = [CellTuning(cell, self._ladder(cell, allowance), self._steps(cell)) for cell in cells]
        self._chain_sizes()
        # Every round, and the comparison after them, shares the programs of all these.
        probes = [(one, Probe(merge, 0, False)) for one in self.cells for merge in one.ladder.merges]
        self.among = [cell for one, probe in probes for cell in (one.trial(probe), one.at(probe))]

    def _ladder(self, cell: Cell, allowance: float) -> Ladder:
        is_language = cell.setup.data.task == "language"
        return Ladder(self._merges(cell), "rate" in cell.open_keys, allowance, is_language=is_language)

    def _chain_sizes(self) -> None:
        smallest: dict[Hashable, CellTuning] = {}
        scaled = [one for one in self.cells if one.cell.architecture.scaling and one.ladder.has_rungs]
        for one in sorted(scaled, key=lambda one: _size(one.cell)):
            first = smallest.setdefault((family_key(one.cell), one.cell.open_keys), one)
            if _size(first.cell) < _size(one.cell):
                one.smaller = first

    def _steps(self, cell: Cell) -> int:
        return self._tasks.task(cell, cell.graph).timeline.total

    def _merges(self, cell: Cell) -> Sequence[str | None]:
        if "merge" not in cell.open_keys:
            return [None]
        if not cell.architecture.is_own:
            return MERGES
        # What stands in the way of balancing is the model's code, so one graph answers for all.
        if (key := contest_key(cell)) not in self._own_merges:
            self._own_merges[key] = self._merges_that_work(cell)
        return self._own_merges[key]

    def _merges_that_work(self, cell: Cell) -> Sequence[str]:
        refuse_untrainable(self._tasks.task(cell, cell.graph))
        try:
            refuse_untrainable(self._tasks.task(cell.at(None, "balanced"), cell.graph))
        except SkipjaxError as error:
            logger.warning(f'only merge = "sum" is tried, since with "balanced" {error}')
            return ["sum"]
        return MERGES

    @property
    def most_runs(self) -> float:
        return sum(one.ladder.most_runs for one in self.cells)

    @property
    def spent(self) -> float:
        return sum(one.spent for one in self.cells)

    def _pending(self) -> list[tuple[CellTuning, Probe]]:
        return [(one, probe) for one in self.cells for probe in one.next_probes()]

    def proceed(self, scorer: Scorer) -> Grid | None:
        """Go through the rounds. Returns the first for which `scorer` has no scores, or None once all are done."""
        while pending := self._pending():
            trials = [one.trial(probe) for one, probe in pending]
            grid = Grid(self._study, self._tasks, trials, among=self.among)
            if (metrics := scorer(grid)) is None:
                return grid
            self._sign = grid.criterion.sign
            for (one, probe), job in zip(pending, grid.job_ids, strict=True):
                # So early in training the loss is the steadier guide.
                names = ["loss"] if probe.is_short else [grid.criterion.score, "loss"]
                one.scores[probe] = tuple(mean_score(grid, job, metrics, name) for name in names)
        return None

    def leading_trials(self) -> list[tuple[CellTuning, Probe]]:
        """The full trials of all the cells, best first."""
        full = [(one, probe) for one in self.cells for probe in one.scores if not probe.is_short]
        return sorted(full, key=lambda trial: trial[0].scores[trial[1]])

    def tuned(self) -> list[Cell]:
        return [one.tuned(self._sign) for one in self.cells]


class SweepPlan:
    """A study's cells, and the tuning of those that leave their rate or merge open."""

    def __init__(self, study: Study, tasks: Tasks | None = None) -> None:
        self.study, self._tasks = study, tasks or Tasks.of(study)
        self._cells = cells_of(study, self._tasks.load)
        # Bad settings, data or measures are refused now, and not after the tuning.
        self.untuned = Grid(study, self._tasks, self._cells)
        trying = study.model_copy(update={"seeds": tuning_seeds(study)})
        self.tuning = Tuning(trying, self._tasks, [cell for cell in self._cells if cell.open_keys])

    @property
    def runs(self) -> int:
        """How many the comparison will have. Until it is tuned, a cell may have the same job as a fixed one."""
        jobs = zip(self.untuned.job_ids, (cell.open_keys for cell in self._cells), strict=True)
        return len(set(jobs)) * len(self.study.seeds)

    def tuned(self) -> Grid:
        """The comparison, once the tuning is done."""
        if not self.tuning.cells:
            return self.untuned
        tuned = iter(self.tuning.tuned())
        cells = [next(tuned) if cell.open_keys else cell for cell in self._cells]
        return Grid(self.study, self._tasks, cells, among=self.tuning.among)
