"""Every interval's level, by simulation, where topologies are crossed with settings."""

import numpy as np
import pytest
from scipy import stats

from skipjax.measures.recovery import area_under_curve
from skipjax.stats import associate, paired_difference, split_half
from skipjax.stats.partial import partial_spearman
from skipjax.stats.selection import held_out_selection
from skipjax.stats.units import Units

TRIALS, RESAMPLES = 100, 100
# An interval of the right level goes beyond this in one simulation out of a hundred.
MOST_MISSES = stats.binom.ppf(0.99, TRIALS, 0.05)
SETTINGS, TOPOLOGIES = np.divmod(np.arange(96), 6)
LABELS = {"groups": TOPOLOGIES, "settings": SETTINGS}


def unrelated(trial, effects, count):
    """Independent columns, each with an effect of the setting, one of the topology, and noise."""
    draw = np.random.default_rng(trial).normal
    return [
        effects[0] * draw(size=16)[SETTINGS] + effects[1] * draw(size=6)[TOPOLOGIES] + draw(size=96) / 2
        for _ in range(count)
    ]


def misses(trial, effects):
    x, y, z = unrelated(trial, effects, 3)
    options = LABELS | {"resamples": RESAMPLES, "seed": trial}
    found = associate(x, y, **options)
    estimates = {
        "difference": paired_difference(x, z, y, **options),
        "partial": partial_spearman(x, y, z, **options),
        "halves": split_half(np.stack([x, y], axis=1), **options),
    }
    units, joined = Units.of(TOPOLOGIES, SETTINGS), y > np.median(y)
    areas = area_under_curve(x, joined, np.hstack([np.ones((96, 1)), *units.counts(RESAMPLES, trial)]))
    low, high = units.interval(areas[0], areas[1:], (0, 1))
    return {
        "kendall": not found.kendall_low <= 0 <= found.kendall_high,
        "spearman": not found.spearman_low <= 0 <= found.spearman_high,
        "kendall's p": found.kendall_p < 0.05,
        "spearman's p": found.spearman_p < 0.05,
        "area": not low <= 0.5 <= high,
    } | {name: not estimate.low <= 0 <= estimate.high for name, estimate in estimates.items()}


@pytest.mark.slow
@pytest.mark.parametrize("effects", [(1, 1), (3, 0), (0, 3), (0, 0)])
def test_each_interval_keeps_its_level(effects):
    trials = [misses(trial, effects) for trial in range(TRIALS)]
    counts = {name: sum(trial[name] for trial in trials) for name in trials[0]}
    assert max(counts.values()) <= MOST_MISSES, counts


def test_resampling_the_cells_would_not():
    found = [associate(*unrelated(trial, (1, 1), 2), resamples=RESAMPLES) for trial in range(TRIALS)]
    assert sum(not entry.kendall_low <= 0 <= entry.kendall_high for entry in found) > 2 * MOST_MISSES


def test_a_real_association_is_still_found():
    x, noise = unrelated(0, (1, 1), 2)
    found = associate(x, x + noise / 3, **LABELS)
    assert 0 < found.kendall_low < found.kendall < found.kendall_high <= 1 and found.kendall_p < 0.002
    assert found.dcor > 0 and np.isnan([found.dcor_p, found.dcor_low]).all()


def test_a_labelling_that_is_constant_or_nested_changes_nothing():
    x, y = unrelated(0, (1, 1), 2)
    alone = associate(x, y, groups=SETTINGS, resamples=50)
    assert associate(x, y, groups=SETTINGS, settings=["same"] * 96, resamples=50) == alone
    assert associate(x, y, groups=np.arange(96), settings=SETTINGS, resamples=50) == alone


def test_a_measure_is_scored_on_settings_that_its_choice_never_saw():
    def optimism(trial, settings):
        gap, *measures = (np.stack([column] * 2, axis=1) for column in unrelated(trial, (3, 0), 21))
        found = held_out_selection(dict(enumerate(measures)), gap, TOPOLOGIES, {}, settings=settings)
        return found.procedure.value

    assert np.mean([optimism(trial, None) for trial in range(4)]) > 0.2
    assert np.mean([optimism(trial, SETTINGS) for trial in range(4)]) < 0.1
