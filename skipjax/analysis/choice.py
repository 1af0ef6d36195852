"""Which topology to use, under each of a study's settings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skipjax.analysis.cells import CellRuns
from skipjax.stats import Estimate, choose, gain_over
from skipjax.store import Manifest, StoredStudy
from skipjax.training import RATE_KEYS

_TUNED = {f"training.{key}" for key in RATE_KEYS}


@dataclass(frozen=True)
class Standing:
    """A topology, by its cell at its best rate. `more_seeds` is as in `Choice`, for one that is tied."""

    cell: CellRuns
    tied: bool
    more_seeds: int | None = None

    @property
    def topology(self) -> str:
        return self.cell.entry.topology

    @property
    def name(self) -> str:
        """The topology, shortened if it is long."""
        return self.cell.label.removeprefix(self.cell.entry.setup).strip() or self.topology

    @property
    def rates(self) -> dict[str, Any]:
        return {key: value for key, value in self.cell.entry.settings.items() if key in _TUNED}


@dataclass(frozen=True)
class Verdict:
    """The `standings`, best first, by the `score` on a `split`. One is `chosen` only on validation data or by search.

    `gain` is how much better the best's score is than the baseline's; after a search it is the winner's, even if that
    is not the best. `test_gain` is the same on test data.
    """

    setting: str
    score: str
    split: str
    seeds: int
    standings: list[Standing]
    baseline: Standing | None
    chosen: bool
    gain: Estimate | None = None
    test_gain: Estimate | None = None
    prefers_highest: bool = False

    @property
    def metric(self) -> str:
        return f"{self.split}_{self.score}"


def _by_setting(cells: list[CellRuns]) -> dict[str, list[CellRuns]]:
    """Cells that differ only in topology and rates, under the settings that set them apart from the rest."""
    keys = [key for key in cells[0].entry.settings if key not in (*_TUNED, "variant")]
    keys = [key for key in keys if len({str(cell.entry.settings[key]) for cell in cells}) > 1]
    groups: dict[str, list[CellRuns]] = {}
    for cell in cells:
        groups.setdefault(" ".join(f"{key}={cell.entry.settings[key]}" for key in keys), []).append(cell)
    return groups


def _row(cell: CellRuns, metric: str, seeds: Iterable[int], manifest: Manifest) -> np.ndarray:
    """Each seed's score, with its sign turned if need be so that lower is better."""
    sign = -1 if manifest.prefers_highest else 1
    values = {run.result.seed: sign * run.metric(metric) for run in cell.runs}
    return np.array([values.get(seed, math.nan) for seed in seeds])


def _compared(setting: str, cells: list[CellRuns], seeds: list[int], manifest: Manifest) -> Verdict | None:
    score = manifest.score
    rivals: dict[Any, list[CellRuns]] = {}
    for cell in cells:
        rivals.setdefault(cell.entry.topology, []).append(cell)
    runs = [run for cell in cells for run in cell.runs if run.result.seed in seeds]
    if len(rivals) < 2 or not runs:
        return None
    split = "validation" if "validation_loss" in runs[0].result.metrics else "test"
    if all(math.isnan(run.metric(f"{split}_{score}")) for run in runs):
        return None
    baseline = next((name for name, own in rivals.items() if own[0].entry.is_baseline), None)
    scores = {name: [_row(cell, f"{split}_{score}", seeds, manifest) for cell in own] for name, own in rivals.items()}
    choice = choose(scores, baseline=baseline)
    chosen = split == "validation"
    standings = {
        name: Standing(rivals[name][row], chosen and name in choice.tied, choice.more_seeds.get(name))
        for name, row in choice.rows.items()
    }
    gain = test_gain = choice.gain if chosen else None
    if gain and baseline != choice.best:
        best, base = (_row(standings[name].cell, f"test_{score}", seeds, manifest) for name in (choice.best, baseline))
        # A lucky seed is lucky on both splits, so this too allows for the choice.
        test_gain = gain_over(base[None], best, len(rivals[baseline]) * (len(cells) - len(rivals[baseline])))
    ranked = list(standings.values())
    return Verdict(
        setting,
        score,
        split,
        len(seeds),
        ranked,
        standings.get(baseline),
        chosen,
        gain,
        test_gain,
        manifest.prefers_highest,
    )


def _confirmed(cells: list[CellRuns], seeds: list[int], manifest: Manifest) -> Verdict | None:
    """A search's winner takes the baseline's place only if it diverges less often, or its gain is clear."""
    if len(cells) < 2 or not seeds:
        return None
    base, winner = cells
    score = manifest.score
    gain = gain_over(_row(base, f"test_{score}", seeds, manifest)[None], _row(winner, f"test_{score}", seeds, manifest))
    alike = base.diverged == winner.diverged
    wins = gain.low > 0 if alike else winner.diverged < base.diverged
    is_tie = alike and not wins and not gain.high < 0
    baseline, found = Standing(base, is_tie or not wins), Standing(winner, is_tie or wins)
    standings = [found, baseline] if wins else [baseline, found]
    return Verdict("", score, "test", len(seeds), standings, baseline, True, gain, gain, manifest.prefers_highest)


def verdicts_in(study: StoredStudy, cells: list[CellRuns]) -> list[Verdict]:
    """One for each setting with several topologies, from the seeds that all of them have finished."""
    if not cells:
        return []
    finished = {(run.cell.id, run.result.seed) for run in study.runs}
    verdicts = []
    for setting, group in _by_setting(cells).items():
        seeds = [seed for seed in study.manifest.seeds if all((cell.entry.id, seed) in finished for cell in group)]
        if study.manifest.search:
            verdicts.append(_confirmed(group, seeds, study.manifest))
        else:
            verdicts.append(_compared(setting, group, seeds, study.manifest))
    return [verdict for verdict in verdicts if verdict]
