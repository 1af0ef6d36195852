"""How one measure ranks a zoo's gaps and test scores, beside every other and the yardsticks."""

import math
from dataclasses import dataclass

import pandas as pd

from skipjax.analysis import ranking
from skipjax.errors import SkipjaxError
from skipjax.stats import Conditional, Design, Estimate, kendall_tau, paired_difference, partial_spearman
from skipjax.store import StoredStudy


@dataclass(frozen=True)
class Entry:
    """One predictor of one target. `lead` is the scored measure's tau less this one's, on the same resamples.

    `at_equal_loss` is its Spearman correlation with a gap, once the training loss is held fixed.
    """

    sees: str
    tau: Estimate
    lead: Estimate | None = None
    conditional: Conditional | None = None
    at_equal_loss: Estimate | None = None


@dataclass(frozen=True)
class Scoreboard:
    """For each target, the entries by falling tau."""

    measure: str
    networks: int
    cells: int
    by_target: dict[str, dict[str, Entry]]

    def place(self, target: str) -> tuple[int, int]:
        """The scored measure's place by tau, from 1, and how many measures have a tau."""
        entries = self.by_target[target]
        taus = [entry.tau.value for entry in entries.values() if entry.sees != ranking.YARDSTICK]
        return 1 + sum(tau > entries[self.measure].tau.value for tau in taus), sum(map(math.isfinite, taus))


def _entries(runs: pd.DataFrame, sees: dict[str, str], design: Design, measure: str, target: str) -> dict[str, Entry]:
    means = ranking.cell_means(runs, list(sees))
    simple = {name: ranking.by_cell_mean(values) for name, values in ranking.yardsticks(runs, target).items()}
    labels = ranking.crossing(means)
    entries = {
        name: Entry(
            sees.get(name, ranking.YARDSTICK),
            kendall_tau(values, means[target], **labels),
            None if name == measure else paired_difference(means[measure], values, means[target], **labels),
            design.score(values, means[target]),
            partial_spearman(values, means[target], means["train_loss"], **labels) if ranking.is_gap(target) else None,
        )
        for name, values in ({name: means[name] for name in sees} | simple).items()
    }
    entries[ranking.OTHER_SEEDS] = Entry(ranking.YARDSTICK, ranking.other_seeds(runs, means, target))
    return dict(sorted(entries.items(), key=lambda item: math.inf if math.isnan(tau := item[1].tau.value) else -tau))


def scoreboard(study: StoredStudy, measure: str) -> Scoreboard:
    """The conditional scores hold the topology and each varied setting fixed in turn."""
    runs, sees = ranking.ok_runs(study), ranking.predictors(study.manifest)
    cells = runs.groupby(level=0, sort=False).head(1)
    if len(cells) < ranking.FEWEST_CELLS:
        raise SkipjaxError(
            f"{study.store.root} has {len(cells)} configurations that trained, and ranking takes "
            f"{ranking.FEWEST_CELLS}; sweep more topologies or settings"
        )
    columns = {name: cells[name].astype(str) for name in ("topology", *study.manifest.varied) if name != "variant"}
    design = Design({name: labels.tolist() for name, labels in columns.items() if labels.nunique() > 1})
    by_target = {target: _entries(runs, sees, design, measure, target) for target in ranking.targets_in(runs)}
    return Scoreboard(measure, len(runs), len(cells), by_target)
