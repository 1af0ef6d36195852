import numpy as np
import pytest

from skipjax.stats.effects import marginal_effects

TRIALS = 200


def clear(found):
    return [index for index, estimate in enumerate(found) if estimate.low > 0 or estimate.high < 0]


@pytest.mark.parametrize(("graphs", "skips"), [(40, 55), (60, 10)], ids=["one at a time", "jointly"])
@pytest.mark.parametrize("failing", [0, 0.1], ids=["normal", "a tenth fail to train"])
def test_quiet_under_the_null(graphs, skips, failing):
    generator, alarms = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        scores = generator.normal(size=graphs) + 50 * (generator.random(graphs) < failing)
        alarms += bool(clear(marginal_effects((generator.random((graphs, skips)) < 0.2).astype(int), scores)))
    assert alarms / TRIALS <= 0.05 + 3 * (0.95 * 0.05 / TRIALS) ** 0.5


@pytest.mark.parametrize(("graphs", "skips"), [(40, 55), (60, 10)])
def test_a_planted_effect_is_found_though_every_skip_costs_a_little(graphs, skips):
    generator = np.random.default_rng(0)
    present = (generator.random((graphs, skips)) < 0.4).astype(int)
    found = marginal_effects(present, generator.normal(0, 0.5, graphs) - 3 * present[:, 7] + 0.05 * present.sum(axis=1))
    assert clear(found) == [7]
    assert found[7].low < -2.95 < found[7].high


def test_a_skip_that_is_always_or_hardly_ever_there_gets_no_estimate():
    present = np.column_stack([np.ones(20, int), np.arange(20) < 2, np.arange(20) % 2])
    assert [bool(estimate.note) for estimate in marginal_effects(present, np.arange(20.0))] == [True, True, False]
