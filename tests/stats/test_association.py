import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from skipjax.errors import SkipjaxError
from skipjax.stats import associate, mean_interval, paired_difference, split_half
from skipjax.stats.resampling import Pairs, draw_counts


def distance_correlation(x, y):
    a, b = (np.abs(v[:, None] - v) / np.abs(v).max() for v in (x, y))
    a, b = (d - d.mean(0) - d.mean(1)[:, None] + d.mean() for d in (a, b))
    return np.sqrt(np.mean(a * b) / np.sqrt(np.mean(a * a) * np.mean(b * b)))


def direct(x, y):
    return [stats.kendalltau(x, y).statistic, stats.spearmanr(x, y).statistic, distance_correlation(x, y)]


def sample(seed, rows, slope=0.5):
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    return x, slope * x + noise


@given(st.integers(0, 1000), st.sampled_from([20, 128, 129, 400]), st.sampled_from([0, 1, 8]))
def test_each_resample_equals_the_statistics_of_its_repeated_rows(seed, rows, digits):
    x, y = (column.round(digits) for column in sample(seed, rows))
    (counts,) = draw_counts(np.arange(rows), 2, seed)
    for found, repeats in zip(Pairs(x, y).statistics(counts).T, counts.T.astype(int), strict=True):
        assert found == pytest.approx(direct(x.repeat(repeats), y.repeat(repeats)), abs=1e-9)


def test_values_and_p_values_agree_with_scipy_on_five_thousand_rows():
    x, y = (column.round(1) for column in sample(0, 5000, 0.03))
    found = associate(x, y, resamples=50)
    assert (found.kendall, found.kendall_p) == pytest.approx(stats.kendalltau(x, y))
    assert (found.spearman, found.spearman_p) == pytest.approx(stats.spearmanr(x, y))


@pytest.mark.parametrize("change", [lambda x: x * 1e300, lambda x: x * 1e-300, lambda x: x + 1e6])
def test_scale_and_offset_change_nothing(change):
    x, y = sample(1, 30)
    found = associate(change(x), y)
    assert [found.kendall, found.spearman, found.dcor] == pytest.approx(direct(x, y))


def test_a_resample_without_the_huge_value_is_still_exact():
    x, y = sample(1, 30)
    x[0], counts = 1e176, np.r_[0, np.ones(29)][:, None]
    assert Pairs(x, y).statistics(counts)[:, 0] == pytest.approx(direct(x[1:], y[1:]))


def test_the_permutation_p_value_approaches_full_enumeration():
    x, y = sample(2, 6)
    shuffled = [distance_correlation(x, np.array(order)) for order in itertools.permutations(y)]
    exact = np.mean(np.array(shuffled) >= distance_correlation(x, y) - 1e-12)
    assert associate(x, y, resamples=10_000).dcor_p == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("rows", [30, 300])
def test_distance_correlation_keeps_its_level_and_sees_a_parabola(rows):
    p_values = [associate(*sample(seed, rows, 0), resamples=99, seed=seed).dcor_p for seed in range(100)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    x = np.linspace(-1, 1, rows)
    found = associate(x, x**2)
    assert found.dcor_p < 0.05 < found.kendall_p


def test_intervals_cover_the_population_value():
    found = [associate(*sample(seed, 40, 1), resamples=300) for seed in range(200)]
    r = np.sqrt(0.5)  # A bivariate normal's tau, rho and distance correlation are known.
    covariance = r * np.arcsin(r) + np.sqrt(1 - r**2) - r * np.arcsin(r / 2) - np.sqrt(4 - r**2) + 1
    truths = {"kendall": 0.5, "spearman": 6 / np.pi * np.arcsin(r / 2)}
    truths["dcor"] = np.sqrt(covariance / (1 + np.pi / 3 - np.sqrt(3)))
    for name, truth in truths.items():
        assert 0.9 <= np.mean([getattr(a, f"{name}_low") <= truth <= getattr(a, f"{name}_high") for a in found]) < 1


def test_copies_within_a_group_add_no_confidence():
    x, y = sample(3, 20)
    plain = associate(x, y)
    grouped = associate(x.repeat(4), y.repeat(4), groups=[f"t{i}" for i in range(20) for _ in range(4)])
    for field in ("kendall", "kendall_p", "kendall_low", "kendall_high", "spearman_low", "dcor_high"):
        assert getattr(grouped, field) == pytest.approx(getattr(plain, field))


def test_missing_values_ties_and_constants_are_counted_and_explained():
    found = associate([1, 1, np.nan, 3, np.inf, 4], [1, 2, 3, 4, 5, np.nan])
    assert (found.n, found.dropped, found.ties) == (3, 3, 2)
    assert found.kendall == pytest.approx(2 / np.sqrt(6))
    for values, gap, note in (([1] * 3, [1, 2, 3], "constant"), ([1, 2, 3], [1] * 3, "gap"), ([], [], "too few")):
        found = associate(values, gap)
        assert note in found.note and np.isnan([found.kendall, found.dcor, found.spearman_p]).all()
    assert associate([1, 2, 3], [1, 2, 3]).spearman_p == pytest.approx(2 / 6)
    with pytest.raises(SkipjaxError, match="one value per row"):
        associate([1, 2, 3], [1, 2])


def test_paired_difference():
    x, y = sample(4, 60, 2)
    noise = np.random.default_rng(9).normal(size=60)
    found = paired_difference(x, noise, y)
    assert found.value == pytest.approx(stats.kendalltau(x, y)[0] - stats.kendalltau(noise, y)[0])
    assert 0 < found.low < found.value < found.high and found.p < 0.01
    same = paired_difference(x, np.exp(x), y)
    assert (same.value, same.low, same.high, same.p) == (0, 0, 0, 1)


def test_split_half_averages_every_split_and_passes_over_diverged_runs():
    rng = np.random.default_rng(5)
    gaps = rng.normal(size=(26, 1)) + rng.normal(size=(26, 4))
    gaps[3, 1] = np.nan
    splits = [([0, 1], [2, 3]), ([0, 2], [1, 3]), ([0, 3], [1, 2])]
    taus = [stats.kendalltau(np.nanmean(gaps[:, a], 1), np.nanmean(gaps[:, b], 1))[0] for a, b in splits]
    found = split_half(np.vstack([gaps, np.full(4, np.nan)]))
    assert (found.n, found.value) == (26, pytest.approx(np.mean(taus)))
    assert found.low < found.value < found.high
    assert split_half(np.arange(5.0)[:, None] + np.zeros(40)).value == 1
    assert "too few seeds" in split_half(gaps[:, :1]).note


def test_mean_interval():
    found = mean_interval([1, 2, np.nan, 6])
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 2, 3, stats.sem([1, 2, 6])))
    assert mean_interval([4]).value == 4 and np.isnan(mean_interval([4]).low)
