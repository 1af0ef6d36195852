"""Every topology's gain over the baseline, under each of a study's settings."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from skipjax.analysis.cells import CellRuns
from skipjax.analysis.lineups import Lineup
from skipjax.stats import Estimate
from skipjax.store import Manifest

_NO_SERIES = Estimate(0, note="the baseline was not trained and timed at three sizes")


@dataclass(frozen=True)
class Gain:
    """How much better a topology's `cell` scores on test data than the `baseline`, each at its best rate.

    `speedup` is the compute that the baseline would need to score as well, over the cell's own. `time_speedup` is the
    same for the time.
    """

    setting: str
    cell: CellRuns
    baseline: CellRuns
    on_test: Estimate
    on_validation: Estimate | None
    speedup: Estimate = _NO_SERIES
    time_speedup: Estimate = _NO_SERIES

    @property
    def topology(self) -> str:
        return self.cell.entry.topology

    @property
    def is_baseline(self) -> bool:
        return self.cell is self.baseline


def gains_of(lineup: Lineup) -> list[Gain]:
    """The baseline's own is 0. Without a baseline, or scores, there are none."""
    if lineup.baseline is None or "test" not in lineup.contests:
        return []
    cells = {topology: lineup.cells[place] for topology, place in lineup.best_places.items()}
    return [
        Gain(lineup.setting, cell, cells[lineup.baseline], on_test, lineup.gain("validation", topology))
        for topology, cell in cells.items()
        if (on_test := lineup.gain("test", topology))
    ]


def gains_table(gains: Iterable[Gain], manifest: Manifest) -> pd.DataFrame:
    """As in gains.csv."""

    def ends(name: str, estimate: Estimate, prefix: str) -> dict[str, float]:
        return {name: estimate.value, f"{prefix}low": estimate.low, f"{prefix}high": estimate.high}

    return pd.DataFrame(
        {
            "topology": gain.topology,
            **{key: gain.cell.entry.settings.get(key) for key in manifest.varied},
            **ends("gain", gain.on_test, ""),
            **ends("speedup", gain.speedup, "speedup_"),
            **ends("time_speedup", gain.time_speedup, "time_speedup_"),
            "validation_gain": gain.on_validation.value if gain.on_validation else np.nan,
            "score": f"test_{manifest.score}",
            "baseline": gain.baseline.entry.topology,
            "named_in_advance": gain.cell.entry.is_compared,
            "seeds": gain.on_test.n,
        }
        for gain in gains
    )
