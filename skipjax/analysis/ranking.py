"""Which measure predicts a target, which is a gap or the test score: the statistics, beside their yardsticks."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from skipjax.errors import SkipjaxError
from skipjax.measures import CATALOGUE, HELD_OUT, TRAINING, Measure
from skipjax.stats import Association, Estimate, Units, associate, is_clear, split_half
from skipjax.store import Manifest, Run, StoredStudy

_GAPS = {"gap": "loss", "error_gap": "error", "rmse_gap": "rmse"}
_TOTALS = ("pbc_total", "pbgc_total")
FEWEST_CELLS = 4
SKIP_COUNT, TRAINING_LOSS, VALIDATION_SET = "skip count", "minus the training loss", "validation set"
TRAINING_SCORE, VALIDATION_SCORE = "training score", "validation score"
OTHER_SEEDS, YARDSTICK = "other seeds", "yardstick"


def _is_predictor(name: str, sees: str) -> bool:
    return sees != HELD_OUT and name != "shrinkage"


def refuse_as_predictor(measure: Measure) -> None:
    if not _is_predictor(measure.name, measure.sees):
        raise SkipjaxError(f"{measure.name} is no predictor of the gap ({measure.summary}); name another measure")


def predictors(manifest: Manifest) -> dict[str, str]:
    """The measures that may be ranked, and what each sees. Format 1 did not record that for a user's own."""
    known = {name: measure.sees for name, measure in CATALOGUE.items()} | manifest.sees
    sees = {name: known.get(name, TRAINING) for name in manifest.measures}
    return {name: group for name, group in sees.items() if _is_predictor(name, group)}


def without_twins(sees: dict[str, str], runs: list[Run]) -> dict[str, str]:
    """pbc and pbgc are each their total over a number of layers. If all networks have as many, they rank alike."""
    if len({len(run.measured.layers) for run in runs if run.measured.layers}) > 1:
        return sees
    return {name: group for name, group in sees.items() if name not in _TOTALS}


def ok_runs(study: StoredStudy) -> pd.DataFrame:
    """The runs that did not diverge, indexed by their cell. `setup` names all of a cell's settings but its topology."""
    table = study.table.assign(setup=[run.cell.setup for run in study.runs])
    table = table.set_axis([run.cell.id for run in study.runs])
    return table[table["status"] == "ok"]


def gaps_in(runs: pd.DataFrame) -> list[str]:
    """The loss gap, and that of the task's metric if it has one."""
    return [gap for gap in _GAPS if gap in runs]


def targets_in(runs: pd.DataFrame) -> list[str]:
    """The gaps, and last the test score in the task's metric, or else the test loss."""
    gaps = gaps_in(runs)
    return [*gaps, f"test_{_GAPS[gaps[-1]]}"]


def is_gap(target: str) -> bool:
    return target in _GAPS


def yardsticks(runs: pd.DataFrame, target: str) -> dict[str, pd.Series]:
    """Each run's value by the simple predictors that stand beside the measures."""
    score = _GAPS.get(target) or target.removeprefix("test_")
    training, validation = runs[f"train_{score}"], runs.get(f"validation_{score}", np.nan * runs["train_loss"])
    if is_gap(target):
        found = {SKIP_COUNT: runs["skips"], TRAINING_LOSS: -runs["train_loss"], VALIDATION_SET: validation - training}
    else:
        found = {SKIP_COUNT: runs["skips"], TRAINING_SCORE: training, VALIDATION_SCORE: validation}
    # One that covers only some of the runs could not be set beside the measures.
    return {name: values for name, values in found.items() if values.notna().all()}


def by_cell_mean(values: pd.Series) -> pd.Series:
    return values.groupby(level=0, sort=False).mean()


def other_seeds(runs: pd.DataFrame, means: pd.DataFrame, target: str) -> Estimate:
    """How well the target in half of the seeds predicts that in the rest."""
    return split_half(runs.pivot(columns="seed", values=target).reindex(means.index).to_numpy(), **crossing(means))


def crossing(cells: pd.DataFrame) -> dict[str, Any]:
    """The `groups` and `settings` by which to resample a table that has a row for each cell."""
    return {"groups": cells["topology"].to_numpy(), "settings": cells["setup"].to_numpy()}


def resampled(cells: pd.DataFrame) -> str:
    """What the intervals of such a table treat as independent, in words."""
    topologies = pd.factorize(cells["topology"])[0]
    units = Units.of(topologies, pd.factorize(cells["setup"])[0])
    if units.crossed:
        return "topologies and settings"
    return "topologies" if units.factors and units.freedom == topologies.max() else "settings"


def normalised(means: pd.DataFrame) -> pd.DataFrame:
    """(x - min) / (max - min) for each column of numbers, with the cells in order of their gap."""
    numbers = means.select_dtypes("number")
    return ((numbers - numbers.min()) / (numbers.max() - numbers.min())).sort_values("gap")


def cell_means(runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    means = runs[[*names, "skips", "train_loss", *targets_in(runs)]].groupby(level=0, sort=False).mean()
    means = means.join(runs[["topology", "setup"]].groupby(level=0).first())
    # A yardstick on only some of the cells could not be set beside the measures.
    return means if means["skips"].notna().all() else means.assign(skips=np.nan)


@dataclass(frozen=True)
class TargetRanking:
    """Measures against one target, over the cells' `means`. `measures` is in falling order of Kendall's tau."""

    target: str
    runs: pd.DataFrame
    means: pd.DataFrame
    measures: dict[str, Association]
    undefined: dict[str, str]
    sees: dict[str, str]
    yardsticks: dict[str, Association]
    halves: Estimate
    resampled: str

    @classmethod
    def of(cls, runs: pd.DataFrame, sees: dict[str, str], target: str = "gap") -> Self:
        means = cell_means(runs, list(sees))
        labels = crossing(means)
        found = {name: associate(means[name], means[target], **labels) for name in sees}
        defined = {name: entry for name, entry in found.items() if math.isfinite(entry.kendall)}
        simple = {
            name: associate(by_cell_mean(v), means[target], **labels) for name, v in yardsticks(runs, target).items()
        }
        return cls(
            target,
            runs,
            means,
            dict(sorted(defined.items(), key=lambda item: -item[1].kendall)),
            {name: entry.note for name, entry in found.items() if name not in defined},
            sees,
            {name: entry for name, entry in simple.items() if math.isfinite(entry.kendall)},
            other_seeds(runs, means, target),
            resampled(means),
        )

    @property
    def unit(self) -> str:
        return "topologies" if self.means["topology"].is_unique else "configurations"

    def is_clear(self, name: str, sign: int) -> bool:
        return is_clear(self.measures[name], sign, len(self.measures))
