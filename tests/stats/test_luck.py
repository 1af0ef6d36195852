"""Intervals that count the luck of the examples as well as that of the seeds."""

import numpy as np
import pytest
from scipy import stats

from skipjax.errors import SkipjaxError
from skipjax.stats import choose, choose_on_examples, marginal_effects, mean_of_table

TRIALS = 400
# Three standard errors below 0.95, over that many trials.
LEAST_COVERAGE = 0.95 - 3 * (0.95 * 0.05 / TRIALS) ** 0.5


def mistakes(generator, seeds, examples, bar):
    """A network misses an example whose difficulty, which is mostly the same in every seed, is over the bar."""
    return 0.9 * generator.normal(size=examples) + np.sqrt(0.19) * generator.normal(size=(seeds, examples)) > bar


def covers(choice, truth):
    return choice.gain.low <= truth <= choice.gain.high


@pytest.mark.parametrize("seeds", [2, 5, 20])
def test_the_gain_is_covered_when_two_networks_miss_other_examples(seeds):
    generator, truth = np.random.default_rng(0), stats.norm.sf(0.6) - stats.norm.sf(1.2)
    tables = [
        {"a": mistakes(generator, seeds, 400, 1.2), "b": mistakes(generator, seeds, 400, 0.6)} for _ in range(TRIALS)
    ]
    both = [choose_on_examples(scores, baseline="b") for scores in tables]
    assert LEAST_COVERAGE <= np.mean([covers(choice, truth) for choice in both]) < 0.99
    if seeds > 2:
        alone = [choose({name: table.mean(axis=1) for name, table in one.items()}, baseline="b") for one in tables]
        assert np.mean([covers(choice, truth) for choice in alone]) < 0.75
        assert {choice.helps for choice in both} == {"examples"}


def test_the_interval_is_the_formulas():
    d = np.random.default_rng(0).normal(size=(4, 30)) + np.arange(4)[:, None] / 3 + np.arange(30) / 10
    v, u = d.mean(axis=1).var(ddof=1), d.mean(axis=0).var(ddof=1)
    e = np.square(d - d.mean(axis=0) - d.mean(axis=1, keepdims=True) + d.mean()).sum() / (3 * 29)
    parts = np.array([v / 4, (u - e / 4) / 30])
    reach = stats.t.ppf(0.975, parts.sum() ** 2 / (parts**2 / [3, 29]).sum()) * np.sqrt(parts.sum())
    gain = choose_on_examples({"a": 0 * d, "b": d}, baseline="b").gain
    assert (gain.low, gain.high) == pytest.approx((d.mean() - reach, d.mean() + reach))


def test_related_examples_count_once():
    generator, held = np.random.default_rng(0), {"apart": 0, "grouped": 0}
    for _ in range(TRIALS):
        groups = np.repeat(np.arange(40), generator.integers(1, 12, 40))
        b = 3 + generator.normal(size=40)[groups] + generator.normal(size=(4, len(groups))) / 2
        for name, labels in (("apart", None), ("grouped", groups)):
            held[name] += covers(choose_on_examples({"a": 0 * b, "b": b}, baseline="b", groups=labels), 3) / TRIALS
    assert held["apart"] < 0.7 and held["grouped"] >= LEAST_COVERAGE


def test_more_seeds_help_when_the_seeds_differ():
    generator = np.random.default_rng(0)
    scores = {name: generator.normal(size=(5, 1)) + generator.normal(size=(5, 200)) for name in "ab"}
    assert choose_on_examples(scores).helps == "seeds"


def test_an_interval_has_width_and_keeps_to_what_is_possible():
    right, wrong = np.zeros((2, 50)), np.ones((2, 50))
    alike, apart = (choose_on_examples({"a": right, "b": b}, baseline="b") for b in (right, wrong))
    assert alike.tied == ["a", "b"] and alike.gain.low < -0.04 and alike.gain.high > 0.04
    assert apart.tied == ["a"] and 0.9 < apart.gain.low < apart.gain.high == 1
    assert mean_of_table(right, step=1 / 50).high > 0.05


def test_a_skips_effect_counts_the_examples_too():
    """Whether a skip helps depends on the example, and on average it does nothing."""
    generator, alarms = np.random.default_rng(0), np.zeros(2)
    for _ in range(TRIALS):
        present = generator.integers(2, size=(40, 3))
        scores = present @ generator.normal(size=(3, 100)) + generator.normal(size=(40, 100))
        found = (marginal_effects(present, given) for given in (scores, scores.mean(axis=1)))
        alarms += [any(effect.low > 0 or effect.high < 0 for effect in effects) for effects in found]
    assert alarms[0] / TRIALS <= 1 - LEAST_COVERAGE and alarms[1] / TRIALS > 0.5


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ({"a": [1, 2]}, {}, r"an array of \(seeds, examples\)"),
        ({"a": np.ones((2, 3)), "b": np.ones((2, 4))}, {}, "the same seeds and examples"),
        ({"a": np.ones((2, 3))}, {"groups": [1, 2]}, "2 labels for 3"),
        ({"a": np.ones((2, 3))}, {"groups": [1, 1, 1]}, "in one group"),
    ],
)
def test_bad_scores(scores, options, message):
    with pytest.raises(SkipjaxError, match=message):
        choose_on_examples(scores, **options)
