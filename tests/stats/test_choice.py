import doctest

import numpy as np
import pytest
from scipy import stats

import skipjax.stats.choice
from skipjax.errors import SkipjaxError
from skipjax.stats import choose, mean_interval

TRIALS = 400
# Three standard errors below 0.95, over that many trials.
LEAST_COVERAGE = 0.95 - 3 * (0.95 * 0.05 / TRIALS) ** 0.5


def simulated(means, seeds, spreads=1.0, shared=3.0):
    """Each seed's luck is shared by all candidates, and is three times their own noise."""
    generator = np.random.default_rng(0)
    for _ in range(TRIALS):
        noise = generator.normal(size=(seeds, len(means))) * spreads + shared * generator.normal(size=(seeds, 1))
        yield (means + noise).T


def test_the_docstrings_example():
    assert doctest.testmod(skipjax.stats.choice) == (0, 4)


@pytest.mark.parametrize(("count", "seeds"), [(2, 2), (9, 3), (9, 5)])
@pytest.mark.parametrize("spread_of_best", [0.2, 1, 2])
def test_the_tied_set_holds_the_true_best_and_the_gain_its_true_value(count, seeds, spread_of_best):
    # The hardest case: all are equal but for a hair.
    spreads = np.array([spread_of_best, *[1] * (count - 1)])
    found = [choose(dict(enumerate(table)), baseline=1) for table in simulated(np.zeros(count), seeds, spreads)]
    assert np.mean([0 in choice.tied for choice in found]) >= LEAST_COVERAGE
    assert np.mean([choice.gain.low <= 0 <= choice.gain.high for choice in found]) >= LEAST_COVERAGE


def test_borrowing_costs_some_level_if_the_best_is_five_times_as_noisy():
    """The manual gives this limit."""
    found = [choose(dict(enumerate(table))) for table in simulated(np.zeros(9), 3, np.array([5, *[1] * 8]))]
    assert np.mean([0 in choice.tied for choice in found]) >= 0.88


def test_three_seeds_find_a_clear_lead_and_no_better_mean_is_ruled_out():
    found = [choose(dict(enumerate(table))) for table in simulated(4 * (np.arange(9) > 0), 3)]
    assert np.mean([len(choice.tied) for choice in found]) <= 2.5
    assert all(choice.tied == list(choice.means)[: len(choice.tied)] for choice in found)


def test_the_recommendation_is_within_its_shortfall_of_the_true_best():
    truth = np.array([0, 0.5, 1, 1.5, 2])
    found = [choose(dict(enumerate(table)), baseline=3) for table in simulated(truth, 4)]
    assert np.mean([truth[choice.recommended] <= choice.shortfall for choice in found]) >= LEAST_COVERAGE
    assert len({choice.recommended for choice in found}) > 1


def test_among_ties_the_baseline_is_recommended_and_then_the_cheapest():
    scores = {"best": [1, 2, 3], "cheap": [1.3, 1.8, 3.1], "usual": [0.9, 2.4, 3], "poor": [9, 10, 11]}
    costs = {"best": 3, "cheap": 2, "usual": 4, "poor": 1}
    assert choose(scores, baseline="usual", costs=costs).recommended == "usual"
    assert choose(scores, baseline="poor", costs=costs).recommended == "cheap"
    assert choose(scores).recommended == "best"


def test_picking_among_rates_does_not_spoil_the_level():
    found = [choose(dict(enumerate(table.reshape(4, 3, 5))), baseline=1) for table in simulated(np.zeros(12), 5)]
    assert np.mean([0 in choice.tied for choice in found]) >= LEAST_COVERAGE
    assert np.mean([choice.gain.low <= 0 <= choice.gain.high for choice in found]) >= LEAST_COVERAGE


def test_pairing_finds_a_gap_that_the_seeds_shared_luck_would_hide():
    found = [choose(dict(enumerate(table))) for table in simulated(np.array([0, 6, 6, 6]), 5, shared=30)]
    assert np.mean([choice.tied == [0] for choice in found]) > 0.95


def test_two_candidates_are_a_paired_t_test():
    a, b = [0.9, 0.8, 0.85, 0.7], [0.88, 0.81, 0.8, 0.66]
    choice = choose({"b": b, "a": a}, baseline="b", higher_is_better=True)
    assert (choice.best, choice.tied, choice.means) == ("a", ["a", "b"], pytest.approx({"a": 0.8125, "b": 0.7875}))
    assert (choice.gain.low, choice.gain.high) == pytest.approx(stats.ttest_rel(a, b).confidence_interval())
    assert choice.gain.value == pytest.approx(0.025)


def test_more_seeds_is_the_count_at_which_the_present_distance_would_tell():
    def tied(seeds):
        wobble = stats.zscore(np.arange(seeds), ddof=1)
        return choose({"a": np.zeros(seeds), "b": 0.4 + wobble})

    more = tied(4).more_seeds["b"]
    assert (tied(3 + more).tied, tied(4 + more).tied) == (["a", "b"], ["a"])
    assert choose({"a": [1, 2], "b": [1, 2]}).more_seeds == {"b": None}


def test_each_is_judged_at_its_own_best_rate():
    choice = choose({"a": [[5, 5.1, 5], [2, 2.1, 2]], "b": [[1, 1.1, 1.01], [9, 9, 9]]}, baseline="a")
    assert (choice.tied, choice.rows) == (["b"], {"b": 0, "a": 1})
    assert choice.gain.value == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf, None])
def test_a_failed_run_scores_as_chance(failure):
    risky, guessing = [0.11, 0.11, 0.12, 0.10, failure], [0.9, 0.9, 0.89, 0.9, 0.9]
    choice = choose({"risky": risky, "guessing": guessing, "dead": [failure] * 5}, baseline="dead", chance=0.9)
    assert (choice.tied, choice.failures) == (["risky"], {"risky": 1, "guessing": 0, "dead": 5})
    assert (choice.means["risky"], choice.gain.value) == pytest.approx((0.268, 0.632))
    assert choose({"risky": risky, "safe": [0.13, 0.12, 0.13, 0.14, 0.13]}, chance=0.9).tied == ["safe"]


def test_failing_is_no_way_to_a_better_score():
    choice = choose({"dead": [np.nan] * 3, "half": [5, 5.2, np.nan], "whole": [4, 4.1, 4.3]}, chance=2.3)
    assert (choice.best, choice.means["half"]) == ("whole", pytest.approx(15.4 / 3))


def test_two_seeds_that_agree_exactly_prove_nothing():
    choice = choose({"a": [0.10, 0.10], "b": [0.11, 0.11]}, baseline="b")
    assert choice.tied == ["a", "b"] and choice.gain.low < 0 < choice.gain.high
    assert np.isnan(mean_interval([0.1, 0.1]).low)


def test_one_seed_rules_out_nothing():
    choice = choose({"a": [1], "b": [9]}, baseline="b")
    assert (choice.tied, choice.more_seeds, choice.gain.value) == (["a", "b"], {"b": None}, 8)
    assert np.isnan(choice.gain.low)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({}, "one number for each seed"),
        ({"a": [1, 2], "b": [1]}, "same seeds"),
        ({"a": ["x"]}, "one number"),
        ({"a": [np.nan]}, "no score is finite"),
        ({"b": [1, 2]}, "baseline 'a'"),
    ],
)
def test_bad_scores(scores, message):
    with pytest.raises(SkipjaxError, match=message):
        choose(scores, baseline="a")
