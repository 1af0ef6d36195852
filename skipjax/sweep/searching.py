"""A search for a skip graph: stages of runs in one folder, then a sweep of the winner and the baseline.

It keeps no state of its own. Run again, it makes the same proposals, and finds their runs in the store.
"""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skipjax._common.progress import OnProgress
from skipjax.errors import SkipjaxError
from skipjax.stats import two_stage_search
from skipjax.store import WINNER, SearchRecord, Trial, run_name
from skipjax.studies import load_data
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.manifest import drawing_of
from skipjax.sweep.planning.study import Study, cells_of
from skipjax.sweep.planning.tasks import Tasks
from skipjax.sweep.session import Session
from skipjax.topology import GraphSpace, Mask, Topology
from skipjax.training import OPTIMIZERS, Recipe, Timeline, refuse_untrainable

Candidates = list[Topology]
MOST_TRIALS = 5000
_MOST_FRESH_SEEDS, _FEWEST_FINALISTS = 10, 4
_MOST_HELD_OUT = 10_000
# Past this many skips, gating them all costs more than compiling for each round.
_MOST_GATED = 300


@dataclass(frozen=True)
class Plan:
    """How the budget is spent. `short` is a short trial's share of a full run."""

    short_steps: int
    short: float
    trials: int
    finalists: int
    full_seeds: list[int]
    fresh_seeds: list[int]

    @classmethod
    def of(cls, study: Study, full_steps: int) -> "Plan":
        """The last comparison takes up to a third. Of the rest, short trials and full ones take half each."""
        spec = study.search
        fresh = spec.fresh_seeds or max(2, min(_MOST_FRESH_SEEDS, spec.budget // 6))
        if (left := spec.budget - 2 * fresh) < 2:
            raise SkipjaxError(f"{fresh} fresh seeds need a budget of {2 * fresh + 2} or more; raise search.budget")
        seeds = study.seeds[: max(1, left // 2 // _FEWEST_FINALISTS)]
        finalists, short_steps = left // 2 // len(seeds), max(1, round(spec.short * full_steps))
        trials = (left - finalists * len(seeds)) * full_steps // short_steps
        if trials > MOST_TRIALS:
            raise SkipjaxError(
                f"that makes {trials:,} short trials, past the limit of {MOST_TRIALS:,}; raise search.short, or lower "
                "search.budget"
            )
        unused = itertools.filterfalse(set(study.seeds).__contains__, itertools.count())
        return cls(short_steps, short_steps / full_steps, trials, finalists, seeds, [*itertools.islice(unused, fresh)])

    @property
    def cost(self) -> float:
        return self.trials * self.short + self.finalists * len(self.full_seeds) + 2 * len(self.fresh_seeds)


def shortened(timeline: Timeline, steps: int) -> Recipe:
    """The whole schedule in fewer steps. A constant rate with a tail becomes a cosine, which also ends small."""
    recipe = timeline.recipe
    kept = recipe.model_dump(exclude_unset=True, exclude={"epochs", "tail_epochs", "log_every"})
    changes: dict[str, Any] = {"steps": steps, "warmup_steps": recipe.warmup_steps * steps // timeline.total}
    # An optimiser that is given ready-made has its schedule inside.
    if recipe.schedule == "constant" and timeline.tail_epochs and recipe.optimizer in OPTIMIZERS:
        changes["schedule"] = "cosine"
    return Recipe.from_dict(kept | changes)


def _with_validation(study: Study) -> Study:
    """If neither the study nor its data holds out any examples, a tenth of the training examples."""
    if study.data.validation_size:
        return study
    data = load_data(study, study.data.model_copy(update={"train_size": None}))
    if data.validation is not None:
        return study
    held = max(1, min(_MOST_HELD_OUT, len(data.train.y) // 10))
    return study.model_copy(update={"data": study.data.model_copy(update={"validation_size": held})})


class Search:
    """Checks a study, and plans its search."""

    def __init__(self, study: Study, out: str | Path, command: str) -> None:
        if study.vary or study.variants:
            raise SkipjaxError("a search compares graphs under one setup; remove [vary] and [[variants]]")
        self.session = Session(study, out, command)
        self._study = study = _with_validation(self.session.study)
        self._seeing = Tasks.of(study)
        self._blind = self._seeing.blind()
        cells = cells_of(study, self._seeing.load)
        usual = cells[0].architecture.topologies(None)[0].graph
        if not isinstance(usual, Topology):
            raise SkipjaxError(f"{study.model.name} has no skips to search; use a model that takes a topology")
        is_mask = isinstance(usual, Mask) and not cells[0].architecture.family.designs
        whole = usual if is_mask else Topology.parse("dense", usual.depth)
        named = study.model_copy(update={"baseline": study.baseline or (usual.name if is_mask else "residual")})
        baseline = next(cell for cell in cells_of(named, self._seeing.load) if cell.is_named_baseline)
        self._baseline = f"{'baseline' if baseline.topology == WINNER else baseline.topology} = {baseline.graph}"
        self._space = GraphSpace(whole, baseline.graph)
        listed = [cell for cell in cells if study.topologies and cell.graph != baseline.graph]
        self._first = [whole.with_skips(cell.graph.skips) for cell in listed if isinstance(cell.graph, Topology)]
        if designs := [cell.topology for cell in listed if not isinstance(cell.graph, Topology)]:
            raise SkipjaxError(f"a search cannot start from {designs[0]}; make it the `baseline`, or remove it")
        # The last stage's measures and baseline are checked now, and not after the search.
        grid = Grid(self._stage([self._baseline], study.seeds, baseline=None), self._seeing)
        (job,) = grid.jobs
        refuse_untrainable(job.static)
        self.data, self._timeline = job.static.data, job.static.timeline
        self.score = grid.criterion.score
        # The search's logic takes lower for better.
        self._sign = -1 if grid.criterion.prefers_highest else 1
        self.plan = Plan.of(study, self._timeline.total)
        self._spent, self._tried = 0.0, 0

    def _stage(self, topologies: list[str], seeds: list[int], **changes: Any) -> Study:
        return self._study.model_copy(update={"topologies": topologies, "seeds": seeds, **changes})

    def _trials(self, graphs: Candidates, seeds: list[int], recipe: Recipe, within: Topology | None = None) -> Grid:
        study = self._stage([graph.name for graph in graphs], seeds, training=recipe, baseline=None, posterior=None)
        return Grid(study, self._blind, within)

    def _scores(self, grid: Grid, stage: str, cost: float, show: OnProgress, processes: int) -> list[float]:
        """Each graph's mean validation score times `_sign`, or infinity if a run of it diverged."""
        self.session.begin(grid, stage)
        results = self.session.train(lambda done: show((self._spent + done * cost) / self.plan.cost), processes)
        self._spent += cost
        # To these runs, the validation examples are the test set.
        scores = [
            [results[run_name(job.id, seed)].get(f"test_{self.score}") for seed in grid.study.seeds]
            for job in grid.jobs
        ]
        return np.nan_to_num(self._sign * np.array(scores, float).mean(axis=1), nan=math.inf).tolist()

    def _short_trials(self, graphs: Candidates, show: OnProgress, processes: int) -> list[float]:
        plan, whole = self.plan, self._space.whole
        stage = f"short trials {self._tried + 1} to {self._tried + len(graphs)} of {plan.trials}"
        self._tried += len(graphs)
        within = whole if len(whole.skips) <= _MOST_GATED else None
        grid = self._trials(graphs, plan.full_seeds[:1], shortened(self._timeline, plan.short_steps), within)
        return self._scores(grid, stage, len(graphs) * plan.short, show, processes)

    def _full_trials(self, graphs: Candidates, show: OnProgress, processes: int) -> list[float]:
        seeds = self.plan.full_seeds
        grid = self._trials(graphs, seeds, self._study.training)
        return self._scores(grid, f"full trials of the best {len(graphs)}", len(graphs) * len(seeds), show, processes)

    def complete(self, on_progress: OnProgress, processes: int = 1) -> None:
        """Train and measure all that is missing."""
        plan = self.plan
        reached = 0.0

        def show(share: float) -> None:
            nonlocal reached
            on_progress(reached := max(reached, share))

        found = two_stage_search(
            self._space,
            lambda graphs: self._short_trials(graphs, show, processes),
            lambda graphs: self._full_trials(graphs, show, processes),
            plan.trials,
            plan.finalists,
            self._study.search.seed,
            self._first,
        )
        winner, score = next(iter(found.full.items()))
        if math.isinf(score):
            raise SkipjaxError('every finalist diverged; lower training.rate, or set model.merge = "mean"')
        last = 2 * len(plan.fresh_seeds)
        record = SearchRecord(
            budget=self._study.search.budget,
            spent=self._spent + last,
            short_steps=plan.short_steps,
            full_steps=self._timeline.total,
            full_seeds=len(plan.full_seeds),
            trials=[
                Trial(
                    topology=g.name,
                    graph=drawing_of(g),
                    short=self._sign * short,
                    finalist=g in found.full,
                    full=self._sign * found.full[g] if g in found.full else None,
                )
                for g, short in found.short.items()
            ],
        )
        pair = self._stage([self._baseline, f"{WINNER} = {winner}"], plan.fresh_seeds, baseline=self._baseline)
        self.session.begin(Grid(pair, self._seeing), search=record)
        self.session.complete(lambda done: show(1 - (1 - done) * last / plan.cost), processes)
