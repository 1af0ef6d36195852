"""A search for a skip graph: stages of runs in one folder, then a sweep of the winner and the baseline.

It keeps no state of its own. Run again, it makes the same proposals, and finds their runs in the store.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skipjax._common.progress import OnProgress, between
from skipjax.errors import SkipjaxError
from skipjax.stats import FEWEST_RUNS_FOR_FULL_TRIALS, MOST_RUNS, Ladder, two_stage_search
from skipjax.store import WINNER, SearchRecord, Trial
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.study import Cell, Study, cells_of, drawing_of
from skipjax.sweep.planning.tasks import Tasks
from skipjax.sweep.planning.tuning import MERGES, CellTuning, Tuning, mean_score, tuning_seeds
from skipjax.sweep.session import Session
from skipjax.sweep.sweeping import tune
from skipjax.topology import GraphSpace, Mask, Topology
from skipjax.training import LENGTH_KEYS, OPTIMIZERS, Recipe, Timeline, refuse_untrainable

Candidates = list[Topology]
MOST_TRIALS = 5000
_MOST_FRESH_SEEDS, _FEWEST_FINALISTS, _MOST_REPLAYS = 10, 4, 3
# Past this many skips, gating them all costs more than compiling for each round.
_MOST_GATED = 300


@dataclass(frozen=True)
class Plan:
    """How the budget is spent. `short` is a short trial's share of a full run.

    `rivals` and `finalists` are tuned within an `allowance` of runs, on `full_seeds`, and cost up to `each`. The
    rivals' two best trials are made again on `replays` more seeds.
    """

    short_steps: int
    short: float
    trials: int
    rivals: int
    replays: int
    finalists: int
    allowance: float
    each: float
    full_seeds: list[int]
    fresh_seeds: list[int]

    @classmethod
    def of(cls, study: Study, full_steps: int, rivals: int = 0, open_keys: frozenset[str] = frozenset()) -> "Plan":
        """The last comparison takes up to a third. Short trials and finalists halve what the rivals leave."""
        spec = study.search
        fresh = spec.fresh_seeds or max(2, min(_MOST_FRESH_SEEDS, spec.budget // 6))
        if (left := spec.budget - 2 * fresh) < 2:
            raise SkipjaxError(f"{fresh} fresh seeds need a budget of {2 * fresh + 2} or more; raise search.budget")
        replays = min(_MOST_REPLAYS, left // 10) if rivals else 0
        left -= 2 * replays
        if study.tune:
            seeds, allowance = tuning_seeds(study), min(MOST_RUNS, left / (rivals + 2))
            each = Ladder(MERGES if "merge" in open_keys else [None], "rate" in open_keys, allowance).most_runs
        else:
            seeds, allowance = study.seeds[: max(1, left // 2 // _FEWEST_FINALISTS)], MOST_RUNS
            each = len(seeds)
        rest = left - rivals * each
        finalists, short_steps = max(1, int(rest // 2 // max(1, each))), max(1, round(spec.short * full_steps))
        trials = max(1, int((rest - finalists * each) * full_steps // short_steps))
        if trials > MOST_TRIALS:
            raise SkipjaxError(
                f"that makes {trials:,} short trials, past the limit of {MOST_TRIALS:,}; raise search.short, or lower "
                "search.budget"
            )
        unused = itertools.filterfalse({*study.seeds, *seeds}.__contains__, itertools.count())
        fresh_seeds = list(itertools.islice(unused, fresh))
        short = short_steps / full_steps
        return cls(short_steps, short, trials, rivals, replays, finalists, allowance, each, seeds, fresh_seeds)

    @property
    def cost(self) -> float:
        tuning = (self.rivals + self.finalists) * self.each + 2 * self.replays
        return self.trials * self.short + tuning + 2 * len(self.fresh_seeds)


def shortened(timeline: Timeline, steps: int) -> Recipe:
    """The whole schedule in fewer steps. A constant rate with a tail becomes a cosine, which also ends small."""
    recipe = timeline.recipe
    kept = recipe.model_dump(exclude_unset=True, exclude={"epochs", "tail_epochs", "log_every", *LENGTH_KEYS})
    changes: dict[str, Any] = {"steps": steps}
    if isinstance(recipe.warmup_steps, int):
        changes["warmup_steps"] = recipe.warmup_steps * steps // timeline.total
    # An optimiser that is given ready-made has its schedule inside.
    if recipe.schedule == "constant" and timeline.tail_epochs and recipe.optimizer in OPTIMIZERS:
        changes["schedule"] = "cosine"
    return Recipe.from_dict(kept | changes)


class Search:
    """Checks a study, and plans its search. `rivals` are the wirings of which the best will be the baseline."""

    def __init__(self, study: Study, out: str | Path, command: str) -> None:
        if study.vary or study.variants:
            raise SkipjaxError("a search compares graphs under one setup; remove [vary] and [[variants]]")
        if study.compare:
            raise SkipjaxError("a search compares its winner with the baseline; change `compare` to `baseline`")
        self.session = Session(study, out, command)
        study = self.session.study
        data = study.data.model_copy(update={"validation_size": study.data.validation_size or "auto"})
        self._study = study = study.model_copy(update={"data": data})
        self._seeing = Tasks.of(study)
        self._blind = self._seeing.blind()
        cells = cells_of(study, self._seeing.load)
        usual, takes_designs = cells[0].architecture.topologies(None)[0].graph, cells[0].architecture.family.designs
        if not isinstance(usual, Topology):
            raise SkipjaxError(f"{study.model.name} has no skips to search; use a model that takes a topology")
        is_mask = isinstance(usual, Mask) and not takes_designs
        whole = usual if is_mask else Topology.parse("dense", usual.depth)
        self._plain = usual.name if is_mask else "residual"
        self.rivals = self._rivals(takes_designs and usual.depth > 2)
        rivals = [cell.graph for cell in self.rivals]
        self._space = GraphSpace(whole, *rivals)
        listed = [cell for cell in cells if study.topologies and cell.graph not in rivals]
        if designs := [cell.topology for cell in listed if not isinstance(cell.graph, Topology)]:
            raise SkipjaxError(f"a search cannot start from {designs[0]}; make it the `baseline`, or remove it")
        self._first = [whole.with_skips(cell.graph.skips) for cell in listed if isinstance(cell.graph, Topology)]
        # The last stage's measures and baseline are checked now, and not after the search.
        grid = Grid(study, self._seeing, self.rivals)
        for job in grid.jobs:
            refuse_untrainable(job.static)
        self.data, self._timeline = grid.jobs[0].static.data, grid.jobs[0].static.timeline
        self.score = grid.criterion.score
        # The search's logic takes lower for better.
        self._sign = grid.criterion.sign
        open_keys = frozenset().union(*(cell.open_keys for cell in self.rivals))
        self.plan = Plan.of(study, self._timeline.total, len(self.rivals) if study.tune else 0, open_keys)
        self._trying = study.model_copy(update={"seeds": self.plan.full_seeds, "measures": []})
        self._spent, self._tried = 0.0, 0

    def _cells(self, topologies: list[str], **changes: Any) -> list[Cell]:
        study = self._study.model_copy(update={"topologies": topologies, "baseline": None, **changes})
        return cells_of(study, self._seeing.load)

    def _rivals(self, takes_designs: bool) -> list[Cell]:
        """The study's baseline. A search that tunes puts the simple wirings first."""
        named = self._study.model_copy(update={"baseline": self._study.baseline or self._plain})
        baseline = next(cell for cell in cells_of(named, self._seeing.load) if cell.is_named_baseline)
        if baseline.topology == WINNER:
            baseline = dataclasses.replace(baseline, topology="baseline")
        simple = self._cells([self._plain, "rezero"] if takes_designs else [self._plain]) if self._study.tune else []
        return list({cell.graph: cell for cell in (*simple, baseline)}.values())

    def _spending(self, show: OnProgress, cost: float) -> OnProgress:
        """The callback for the next stage, which costs so many full runs."""
        return between(show, self._spent / self.plan.cost, (self._spent + cost) / self.plan.cost)

    def _tuned(self, cells: list[Cell], stage: str, show: OnProgress, processes: int) -> Tuning:
        plan = self.plan
        tuning = Tuning(self._trying, self._blind, cells, plan.allowance)
        tune(tuning, self.session, stage, self._spending(show, len(cells) * plan.each), processes)
        self._spent += tuning.spent * len(plan.full_seeds)
        return tuning

    def _baseline(self, tuning: Tuning, show: OnProgress, processes: int) -> Cell:
        """The better of the rivals' two best trials, over more seeds. An unlucky pick would flatter the winner."""
        plan, pair = self.plan, tuning.leading_trials()[:2]
        if not plan.replays or len(pair) < 2:
            return min(tuning.cells, key=lambda one: one.score).tuned(self._sign)
        study = self._trying.model_copy(update={"seeds": tuning_seeds(self._study, 1 + plan.replays)})
        grid = Grid(study, self._blind, [one.trial(probe) for one, probe in pair], among=tuning.among)
        cost = 2 * plan.replays
        metrics = self.session.scores(grid, "settling the baseline", self._spending(show, cost), processes)
        self._spent += cost
        first, second = (mean_score(grid, job, metrics, self.score) for job in grid.job_ids)
        one, probe = pair[1] if second < first else pair[0]
        return one.tuned(self._sign, probe)

    def _short_grid(self, graphs: Candidates, plain: CellTuning | None) -> Grid:
        """All are balanced, if the merge is open, at the rate that suits the `plain` wiring in that merge."""
        plan, whole = self.plan, self._space.whole
        recipe = shortened(self._timeline, plan.short_steps)
        cells = self._cells([graph.name for graph in graphs], training=recipe, posterior=None)
        if plain:
            setting = plain.setting(plain.ladder.pick(plain.scores, plain.ladder.merges[-1]))
            cells = [cell.at(*setting) for cell in cells]
        one_seed = self._trying.model_copy(update={"seeds": plan.full_seeds[:1]})
        return Grid(one_seed, self._blind, cells, within=whole if len(whole.skips) <= _MOST_GATED else None)

    def _short_trials(self, grid: Grid, show: OnProgress, processes: int) -> list[float]:
        """Each graph's validation score times `_sign`, or infinity if it diverged."""
        plan, count = self.plan, len(grid.job_ids)
        stage, cost = f"short trials {self._tried + 1} to {self._tried + count} of {plan.trials}", count * plan.short
        metrics = self.session.scores(grid, stage, self._spending(show, cost), processes)
        self._spent, self._tried = self._spent + cost, self._tried + count
        return [mean_score(grid, job, metrics, self.score) for job in grid.job_ids]

    def _kept(self, record: SearchRecord | None, plain: CellTuning | None) -> tuple[Candidates, Candidates]:
        """The graphs of this same search as the folder has it on record, and its finalists if the budget is the same.

        Another release may have proposed other graphs than this one would.
        """
        whole, spec = self._space.whole, self._study.search
        if not record or record.seed not in (None, spec.seed) or record.trials[0].graph.states != whole.depth - 1:
            return [], []
        graphs = [whole.with_skips(trial.graph.skips) for trial in record.trials]
        if any(cell.graph in graphs for cell in self.rivals) or not self.session.stored_scores(
            self._short_grid(graphs, plain)
        ):
            return [], []
        finalists = [graph for graph, trial in zip(graphs, record.trials, strict=True) if trial.finalist]
        return graphs, finalists if record.budget == spec.budget and set(self._first) <= set(graphs) else []

    def _record(
        self, short: dict[Topology, float], full: dict[Topology, float], rivals: list[CellTuning]
    ) -> SearchRecord:
        has_full = self.plan.allowance >= FEWEST_RUNS_FOR_FULL_TRIALS
        return SearchRecord(
            budget=self._study.search.budget,
            seed=self._study.search.seed,
            spent=self._spent + 2 * len(self.plan.fresh_seeds),
            short_steps=self.plan.short_steps,
            full_steps=self._timeline.total,
            full_seeds=len(self.plan.full_seeds),
            trials=[
                Trial(
                    topology=graph.name,
                    graph=drawing_of(graph),
                    short=self._sign * score,
                    finalist=graph in full,
                    full=self._sign * full[graph] if has_full and graph in full else None,
                )
                for graph, score in short.items()
            ],
            rivals={one.cell.topology: self._sign * one.score[0] if has_full else None for one in rivals},
        )

    def complete(self, on_progress: OnProgress, processes: int = 1) -> None:
        """Train and measure all that is missing."""
        plan, reached = self.plan, 0.0

        def show(share: float) -> None:
            nonlocal reached
            on_progress(reached := max(reached, share))

        earlier = self.session.stored_search()
        rivals, baseline = [], self.rivals[0]
        if plan.rivals:
            simple = self._tuned(self.rivals, "tuning the simple wirings", show, processes)
            rivals, baseline = simple.cells, self._baseline(simple, show, processes)
        plain = rivals[0] if rivals else None
        kept, favourites = self._kept(earlier, plain)
        finalists: dict[Topology, CellTuning] = {}

        def full_trials(graphs: Candidates) -> list[float]:
            cells = self._cells([graph.name for graph in graphs])
            tuning = self._tuned(cells, f"full trials of the best {len(graphs)}", show, processes)
            finalists.update(zip(graphs, tuning.cells, strict=True))
            return [one.score[0] for one in tuning.cells]

        found = two_stage_search(
            self._space,
            lambda graphs: self._short_trials(self._short_grid(graphs, plain), show, processes),
            full_trials,
            plan.trials,
            plan.finalists,
            self._study.search.seed,
            [*self._first, *kept],
            favourites,
        )
        graph, score = next(iter(found.full.items()))
        if math.isinf(score):
            raise SkipjaxError(
                "every finalist diverged; leave training.rate and model.merge out, so that they are tuned"
            )
        pair = [
            dataclasses.replace(baseline, is_named_baseline=True),
            dataclasses.replace(finalists[graph].tuned(self._sign), topology=WINNER),
        ]
        last = self._study.model_copy(update={"seeds": plan.fresh_seeds, "baseline": baseline.topology})
        self.session.begin(Grid(last, self._seeing, pair), search=self._record(found.short, found.full, rivals))
        share = 2 * len(plan.fresh_seeds) / plan.cost
        self.session.complete(between(show, 1 - share, 1), processes)
