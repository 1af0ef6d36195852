"""Which measure to trust: one that is chosen on half of a study and still ranks the other half."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from skipjax.analysis.ranking import FEWEST_CELLS, targets_in, yardsticks
from skipjax.stats import GROUP_SPLITS, SEED_SPLITS, Selection, Units, held_out_selection

_FEWEST_HALVED = 4


@dataclass(frozen=True)
class Trust:
    """The choice among `candidates` measures over so many `cells`, with the seeds and each of `halved` cut in two."""

    by_target: dict[str, Selection]
    halved: list[str]
    cells: int
    candidates: int
    splits: int = SEED_SPLITS * GROUP_SPLITS


def trust_in(runs: pd.DataFrame, names: list[str]) -> Trust | None:
    """None, unless there are two seeds and enough cells for two rankings."""
    seeds = runs["seed"].nunique()
    runs = runs[runs.groupby(level=0)["seed"].transform("size").to_numpy() == seeds]
    cells = runs.groupby(level=0).first()
    candidates = [name for name in names if np.isfinite(runs[name]).all()]
    if seeds < 2 or len(cells) < 2 * FEWEST_CELLS or not candidates:
        return None
    labellings = {"topologies": cells["topology"], "settings": cells["setup"]}
    halved = {
        name: pd.factorize(labels)[0] for name, labels in labellings.items() if labels.nunique() >= _FEWEST_HALVED
    }
    if len(halved) == 2 and not Units.of(*halved.values()).crossed:
        del halved[max(halved, key=lambda name: halved[name].max())]
    halved = halved or {"configurations": np.arange(len(cells))}
    groups, settings, *_ = *halved.values(), None

    def by_seed(values: pd.Series) -> np.ndarray:
        return runs.assign(value=values).pivot(columns="seed", values="value").loc[cells.index].to_numpy()

    def selection(target: str) -> Selection:
        simple = {name: by_seed(column) for name, column in yardsticks(runs, target).items()}
        return held_out_selection(values, by_seed(runs[target]), groups, simple, settings=settings)

    values = {name: by_seed(runs[name]) for name in candidates}
    by_target = {target: selection(target) for target in targets_in(runs)}
    return Trust(by_target, list(halved), len(cells), len(candidates))
