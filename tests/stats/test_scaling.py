import math

import numpy as np
import pytest

from skipjax.stats import BaselineLaw, Estimate, Ladder, Probe, course_of, line_weights
from skipjax.stats.luck import Luck, gain_of
from skipjax.stats.scaling import fit_power_law

COSTS = np.array([1.0, 4, 16, 64])


def law(cost):
    return 1.2 + 0.9 * cost**-0.3


def test_a_power_law_is_recovered_and_its_floor_is_never_negative():
    found = fit_power_law(COSTS * 1e9, np.stack([law(COSTS), 3 - 0.5 * np.log(COSTS)]))
    np.testing.assert_allclose([part[0] for part in found], [1.2, 0.9, 0.3], rtol=0.01)
    assert found.floor[1] == 0


def test_the_speedup_is_the_cost_at_which_the_baseline_matches_over_the_designs_own():
    baseline = BaselineLaw(COSTS, np.tile(law(COSTS)[:, None, None], (1, 3, 1)))
    gain = law(4) - law(10)
    found = baseline.speedup(1, Estimate(3, gain, law(4) - law(8), 2 * gain - law(4) + law(8)), cost=5)
    assert found.value == pytest.approx(10 / 5, rel=0.01) and found.low == pytest.approx(8 / 5, rel=0.02)


@pytest.mark.parametrize(("size", "gain"), [(3, 0.01), (0, -0.01), (1, 0.5)])
def test_a_loss_that_the_baseline_does_not_bracket_has_no_speedup(size, gain):
    found = BaselineLaw(COSTS, law(COSTS)[:, None, None]).speedup(size, Estimate(1, gain), COSTS[size])
    assert math.isnan(found.value) and "no run of the baseline" in found.note


def test_a_baseline_that_gets_worse_with_size_gives_no_speedup():
    assert math.isnan(BaselineLaw(COSTS, law(COSTS)[::-1, None, None]).speedup(2, Estimate(1, 0.01), 16).value)


def test_the_interval_of_a_speedup_holds_the_truth():
    generator, held = np.random.default_rng(0), []
    for _ in range(40):
        tables = np.append(law(COSTS), law(8))[:, None, None] + generator.normal(0, 0.02, (5, 3, 1))
        found = BaselineLaw(COSTS, tables[:4]).speedup(1, gain_of(Luck.of((tables[1] - tables[4])[None])), 4)
        held.append(found.low <= 2 <= found.high)
    assert sum(held) >= 36


def test_the_line_through_two_sizes_goes_on_in_equal_steps():
    np.testing.assert_allclose(line_weights(np.array([2, 4]), 8), [-1, 2])


@pytest.mark.parametrize(
    ("change", "gain", "course"),
    [
        ((0.01, 0.05), (-0.1, 0.1), "grows"),
        ((-0.05, -0.01), (0.1, 0.2), "shrinks"),
        ((-0.02, 0.03), (0.08, 0.12), "holds"),
        ((-0.06, 0.03), (0.08, 0.12), "cannot be told"),
        ((-0.001, 0.001), (-0.01, 0.09), "cannot be told"),
        ((math.nan, math.nan), (math.nan, math.nan), "cannot be told"),
    ],
)
def test_the_course_of_a_gain(change, gain, course):
    assert course_of(*(Estimate(3, np.mean(ends), *ends) for ends in (change, gain))) == course


def trials(ladder, best, short_too_high=0):
    scores = {}
    while probes := ladder.next_probes(scores):
        scores |= {probe: ((probe.rung - best - short_too_high * probe.is_short) ** 2,) for probe in probes}
    return scores


@pytest.mark.parametrize(("best", "picked"), [(1.1, 1), (1.4, 1.5), (0.7, 0.5), (1.9, 2)])
def test_a_language_model_ends_at_the_nearest_half_rung_though_short_trials_overshoot(best, picked):
    ladder = Ladder([None], True, is_language=True)
    scores = trials(ladder, best, short_too_high=1)
    assert ladder.pick(scores).rung == picked and ladder.open_sides(scores) == []


def test_a_centred_ladder_needs_three_full_trials_and_no_short_one():
    assert set(trials(Ladder([None], True, is_centred=True), 0.1)) == {Probe(None, rung, False) for rung in (-1, 0, 1)}
