import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipjax.stats.tuning import SHORT_SHARE, Ladder, Probe

MERGES = ("sum", "balanced")


def climbed(ladder, score):
    scores = {}
    while probes := ladder.next_probes(scores):
        scores |= {probe: (score(probe),) for probe in probes}
    return scores


def cost(scores):
    return sum(SHORT_SHARE if probe.is_short else 1 for probe in scores)


@pytest.mark.parametrize("best", [-6, -1, 0, 1, 6])
@pytest.mark.parametrize("drift", [-1, 0, 1])
def test_the_range_widens_until_the_best_rate_has_a_worse_one_on_each_side(best, drift):
    """Short trials may prefer another rung than full ones."""
    ladder = Ladder(MERGES, has_rungs=True)
    scores = climbed(ladder, lambda probe: 1 + abs(probe.rung - best - drift * probe.is_short) + (probe.merge == "sum"))
    assert ladder.pick(scores) == Probe("balanced", best, False)
    assert cost(scores) <= 5
    # Only after a long way down, and a wrong turn, are the runs spent before the last side is tried.
    assert ladder.open_sides(scores) == ([-7] if (best, drift) == (-6, 1) else [])


def test_it_goes_down_from_rates_that_all_diverge():
    ladder = Ladder([None], has_rungs=True)
    scores = climbed(ladder, lambda probe: math.inf if probe.rung > -4 else abs(probe.rung + 5))
    assert ladder.pick(scores).rung == -5


def test_full_trials_overrule_short_ones_on_a_close_merge():
    ladder = Ladder(MERGES, has_rungs=True)
    scores = climbed(ladder, lambda probe: 1 + abs(probe.rung) + 0.1 * ((probe.merge == "sum") != probe.is_short))
    assert ladder.pick(scores) == Probe("balanced", 0, False)


def test_it_says_which_side_is_open_when_the_runs_are_spent():
    ladder = Ladder(MERGES, has_rungs=True)
    scores = climbed(ladder, lambda probe: 100 - probe.rung)
    assert ladder.open_sides(scores) == [ladder.pick(scores).rung + 1]


@given(st.randoms(), st.floats(0.4, 5), st.booleans(), st.sampled_from([MERGES, [None]]))
def test_it_never_spends_more_than_it_said(random, allowance, has_rungs, merges):
    ladder = Ladder(merges, has_rungs, allowance)
    scores = climbed(ladder, lambda _: random.choice([math.inf, random.random()]))
    assert cost(scores) <= ladder.most_runs + 1e-6 <= allowance + 1e-6
    assert has_rungs or {probe.rung for probe in scores} == {0}
    assert ladder.pick(scores).is_short == (allowance < 2)
