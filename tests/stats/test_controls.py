import numpy as np
import pytest
from scipy import stats

from skipjax.stats.partial import partial_spearman
from skipjax.stats.selection import held_out_selection
from skipjax.stats.spread import spread_ratio


def test_partial_spearman_correlates_the_residuals_of_the_ranks():
    z, *noise = np.random.default_rng(0).normal(size=(3, 60))
    x = (z + noise[0]).round(1)
    y = z - x + noise[1]
    ranks = [stats.rankdata(column) for column in (x, y, z)]
    residuals = [rank - np.polyval(np.polyfit(ranks[2], rank, 1), ranks[2]) for rank in ranks[:2]]
    found = partial_spearman(x, y, z)
    assert found.value == pytest.approx(stats.pearsonr(*residuals).statistic)
    assert found.low < found.value < found.high < 0
    assert found.p < 0.01


def test_a_common_cause_leaves_no_partial_correlation():
    z, *noise = np.random.default_rng(0).normal(size=(3, 2000))
    x, y = z + noise[0], z + noise[1]
    assert stats.spearmanr(x, y).statistic > 0.4
    assert abs(partial_spearman(x, np.exp(y), z, resamples=10).value) < 3 / np.sqrt(2000)


@pytest.mark.parametrize(
    ("values", "control", "note"),
    [
        ([1, 2, 3, 4, 5, 6], [9, 8, 7, 3, 2, 1], "same order"),
        ([1, 2, 3, 4, 5, 6], [1] * 6, "constant"),
        ([1, 2, 3, 4, np.nan, np.inf], [2, 1, 4, 3, 6, 5], "too few"),
    ],
)
def test_an_undefined_partial_correlation_says_why(values, control, note):
    found = partial_spearman(values, [3, 1, 2, 6, 4, 5], control)
    assert np.isnan(found.value)
    assert note in found.note


def study(signal):
    generator = np.random.default_rng(0)
    quality = generator.normal(size=(40, 1))
    noise = {f"noise {index}": generator.normal(size=(40, 4)) for index in range(40)}
    return quality, signal * quality + generator.normal(size=(40, 4)), noise


def test_the_best_of_many_worthless_measures_is_worthless_when_held_out():
    _, gaps, noise = study(signal=0)
    flattering = max(stats.kendalltau(values.mean(1), gaps.mean(1)).statistic for values in noise.values())
    found = held_out_selection(noise, gaps, np.arange(40), {"none": np.full((40, 4), np.nan)})
    assert flattering > 0.2
    assert abs(found.procedure.value) < 0.1
    assert sum(found.chosen.values()) == pytest.approx(1)
    assert found.yardsticks["none"].n == 0


def test_a_true_measure_is_chosen_and_beats_the_other_seeds():
    quality, gaps, noise = study(signal=2)
    measures = noise | {"constant": np.ones((40, 4)), "true": np.tile(quality, 4)}
    found = held_out_selection(measures, gaps, np.arange(40) // 2, {"true": measures["true"]})
    assert found.chosen["true"] > 0.95
    assert found.measures["true"] == found.yardsticks["true"]
    assert found.procedure.value > found.seeds.value > 0.5


def test_the_ratio_of_spreads_has_an_interval_that_covers():
    generator = np.random.default_rng(0)
    found = [spread_ratio(0.3 * generator.normal(size=60), generator.normal(size=60)) for _ in range(100)]
    assert 88 <= sum(one.low < 0.3 < one.high for one in found) < 100
