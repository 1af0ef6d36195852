"""Whether each topology's gain survives as the network grows, and what it is worth in compute and in time."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from skipjax.analysis.cells import CellRuns
from skipjax.analysis.gains import Gain, gains_of
from skipjax.analysis.lineups import Lineup
from skipjax.stats import FEWEST_FOR_A_LAW, BaselineLaw, Contest, Course, Estimate, course_of, line_weights
from skipjax.store import Cost, Manifest
from skipjax.training import TRAINING_FACTOR


@dataclass(frozen=True)
class Trend:
    """From a straight line through a topology's gains, against the logarithm of the size.

    `change` is along it from the smallest size to the largest. `predicted` is its value at the `next_size`, which is
    as many times larger again as the last was.
    """

    course: Course
    change: Estimate
    next_size: float
    predicted: Estimate


@dataclass(frozen=True)
class SizeSeries:
    """The `gains` at each size, from the smallest, under one `setting` of all else. `axis` says what the sizes are."""

    setting: str
    axis: str
    gains: dict[float, list[Gain]]
    trends: dict[str, Trend]

    @property
    def compared(self) -> dict[float, list[Gain]]:
        """Without the baseline, and without the sizes that only it has."""
        rivals = {size: [gain for gain in gains if not gain.is_baseline] for size, gains in self.gains.items()}
        return {size: gains for size, gains in rivals.items() if gains}


def _test_tables(lineups: Sequence[Lineup], topologies: Sequence[str | None]) -> np.ndarray:
    """(sizes, topologies, seeds, examples), on what the sizes have in common. None stands for the baseline."""
    seeds = [seed for seed in lineups[0].seeds if all(seed in lineup.seeds for lineup in lineups)]
    tables = []
    for lineup in lineups:
        places = [lineup.best_places[topology or str(lineup.baseline)] for topology in topologies]
        tables.append(lineup.contests["test"].tables[places][:, [lineup.seeds.index(seed) for seed in seeds]])
    is_alike = len({(one.cells[0].entry.data, table.shape) for one, table in zip(lineups, tables, strict=True)}) == 1
    return np.stack([table if is_alike else table.mean(axis=2, keepdims=True) for table in tables])


def _trends(lineups: Mapping[float, Lineup], topologies: list[str]) -> dict[str, Trend]:
    """For topologies that all have these sizes."""
    sizes, (*_, last) = np.array(list(lineups)), lineups.values()
    tables, next_size = _test_tables(list(lineups.values()), [None, *topologies]), sizes[-1] ** 2 / sizes[-2]
    if not tables.size:
        return {}

    def gains(weights: np.ndarray) -> list[Estimate]:
        """Of the weighted sum of the sizes."""
        contest = Contest(np.tensordot(weights, tables, 1), step=last.tables["test"].step * math.hypot(*weights))
        return [contest.gain(at, np.array([0]), last.comparisons(name)) for at, name in enumerate(topologies, 1)]

    changes = gains(line_weights(sizes, sizes[-1]) - line_weights(sizes, sizes[0]))
    means, predictions = gains(np.full(len(sizes), 1 / len(sizes))), gains(line_weights(sizes, next_size))
    return {
        topology: Trend(course_of(change, mean), change, float(next_size), predicted)
        for topology, change, mean, predicted in zip(topologies, changes, means, predictions, strict=True)
    }


def _all_trends(lineups: Mapping[float, Lineup]) -> dict[str, Trend]:
    alike: dict[tuple[float, ...], list[str]] = {}
    for topology in dict.fromkeys(name for one in lineups.values() for name in one.rivals if name != one.baseline):
        sizes = tuple(size for size, one in lineups.items() if topology in one.rivals and topology != one.baseline)
        if len(sizes) > 1:
            alike.setdefault(sizes, []).append(topology)
    found = [_trends({size: lineups[size] for size in sizes}, topologies) for sizes, topologies in alike.items()]
    return {topology: trend for trends in found for topology, trend in trends.items()}


def _with_speedups(lineups: Mapping[float, Lineup], costs: Mapping[str, Cost]) -> dict[float, list[Gain]]:
    gains = {size: gains_of(lineup) for size, lineup in lineups.items()}

    def operations(cell: CellRuns) -> float | None:
        cost, length = costs.get(cell.entry.id), cell.entry.length
        return TRAINING_FACTOR * (cost.operations or 0) * length.batch_size * length.steps if cost and length else None

    def seconds(cell: CellRuns) -> float | None:
        cost, length = costs.get(cell.entry.id), cell.entry.length
        return cost.step_seconds * length.steps if cost and length else None

    def add(field: str, spent: Callable[[CellRuns], float | None]) -> None:
        known = {size: cost for size, own in gains.items() if (cost := spent(own[0].baseline))}
        # Under one budget for all sizes, the costs differ only by rounding.
        if len({round(10 * math.log(cost)) for cost in known.values()}) < FEWEST_FOR_A_LAW:
            return
        tables = _test_tables([lineups[size] for size in known], [None])[:, 0]
        if not tables.size or (tables.mean(axis=(1, 2)) <= 0).any():
            return
        law = BaselineLaw(np.array(list(known.values())), tables)
        for place, size in enumerate(known):
            for at, gain in enumerate(gains[size]):
                if cost := spent(gain.cell):
                    same = Estimate(gain.on_test.n, 1.0, 1.0, 1.0)
                    found = same if gain.is_baseline else law.speedup(place, gain.on_test, cost)
                    gains[size][at] = dataclasses.replace(gain, **{field: found})  # type: ignore[arg-type]

    add("speedup", operations)
    add("time_speedup", seconds)
    return gains


def _size(lineup: Lineup, manifest: Manifest) -> tuple[str, float]:
    """The name and value of the one key that varies. If several do, the baseline's parameters or steps."""
    key, *others = manifest.size_keys
    baseline = lineup.cells[lineup.best_places[str(lineup.baseline)]]
    if not others:
        return key.partition(".")[2].replace("_", " "), lineup.settings.get(key) or math.nan
    if key.startswith("model."):
        return "parameters", baseline.measure(manifest.measures["parameters"])
    return "steps", baseline.entry.length.steps if baseline.entry.length else math.nan


def series_in(lineups: list[Lineup], manifest: Manifest, costs: Mapping[str, Cost]) -> list[SizeSeries]:
    """A key that has one value at each size, as the heads or the steps may, belongs to the size."""
    if not manifest.size_keys or all(len(lineup.rivals) == 1 for lineup in lineups):
        return []
    sized = [(*_size(one, manifest), one) for one in lineups if one.baseline and "test" in one.contests]
    sized = sorted((entry for entry in sized if entry[1] > 0), key=lambda entry: entry[1])
    sizes = {size for _, size, _ in sized}
    keys = [key for key in lineups[0].settings if key not in manifest.size_keys]
    keys = [key for key in keys if len({(size, str(one.settings[key])) for _, size, one in sized}) > len(sizes)]
    groups: dict[str, dict[float, Lineup]] = {}
    for _, size, lineup in sized:
        groups.setdefault(" ".join(f"{key}={lineup.settings[key]}" for key in keys), {})[size] = lineup
    found = [
        SizeSeries(setting, sized[0][0], _with_speedups(group, costs), _all_trends(group))
        for setting, group in groups.items()
        if len(group) > 1
    ]
    return [series for series in found if series.compared]
