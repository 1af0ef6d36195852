import jax
import numpy as np
import pytest
from scipy import stats

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.measures.recovery import area_under_curve, reach
from skipjax.topology import Topology


@pytest.fixture
def kernels(random):
    return [random(*shape) for shape in [(20, 16), (16, 16), (16, 16), (16, 16), (16, 5)]]


def network(kernels):
    return {f"layer_{index}": {"kernel": kernel} for index, kernel in enumerate(kernels)}


def test_evidence_is_flow_above_chance_between_a_writer_and_a_later_reader(kernels, reference):
    excess = reference.matrix(kernels, "flow") / measures.chance_level(16) - 1
    expected = [[excess[k, m + 1] if k < m else np.nan for m in range(4)] for k in range(4)]
    np.testing.assert_allclose(measures.skip_evidence(network(kernels)), expected, atol=1e-5)
    np.testing.assert_allclose(jax.jit(measures.skip_evidence)(network(kernels)), expected, atol=1e-5)


def test_a_planted_skip_is_found(kernels, random):
    shared = 2 * random(16)
    kernels[0], kernels[3] = kernels[0] + shared, kernels[3] + shared[:, None]
    evidence = [measures.skip_evidence(network(kernels))]
    assert measures.skip_recovery(evidence, ["1>3"]) == 1
    assert measures.skip_recovery(evidence, [Topology.parse("1>2,1>4,2>4,3>4")]) <= 0.5


def test_reach_follows_chains_of_skips():
    for topology in Topology.all():
        paths = sum(np.linalg.matrix_power(topology.adjacency(), length) for length in (1, 2, 3))
        np.testing.assert_array_equal(reach(topology), paths > 0)


def test_the_area_is_mann_whitneys_on_repeated_rows():
    generator = np.random.default_rng(0)
    scores, truth = generator.normal(size=50).round(1), generator.random(50) < 0.4
    counts = generator.integers(0, 3, (50, 4))
    for area, column in zip(area_under_curve(scores, truth, counts), counts.T, strict=True):
        positives, negatives = (np.repeat(scores[side], column[side]) for side in (truth, ~truth))
        assert area == pytest.approx(
            stats.mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives)
        )


@pytest.mark.parametrize(
    ("evidence", "topologies", "message"),
    [
        ([np.ones((4, 4))], ["0,0,0"], "another topology"),
        ([np.ones((4, 4))], ["1>2", "1>3"], "the topology of each"),
        (np.ones((4, 4)), ["1>2"] * 4, "a list of"),
        ([np.ones((4, 4))], [Topology(depth=6)], "has 5 layers"),
        ([np.full((4, 4), np.nan)], ["1>2"], "NaN weights"),
    ],
)
def test_what_cannot_be_scored_is_refused(evidence, topologies, message):
    with pytest.raises(SkipjaxError, match=message):
        measures.skip_recovery(evidence, topologies)
