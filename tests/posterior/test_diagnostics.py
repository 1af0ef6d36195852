"""The diagnostics on chains whose answer is known."""

import numpy as np
import pytest
from scipy import signal, stats

from skipjax.posterior import gaussian_diagnostics
from skipjax.posterior.diagnostics import anderson_darling, effective_sample_size, principal_scores

SCALES = 1.3 ** np.arange(30)  # far enough apart that each principal component is one coordinate


def autoregressive(seed, memory, shape):
    noise = np.random.default_rng(seed).normal(size=shape) * np.sqrt(1 - memory**2)
    return signal.lfilter([1], [1, -memory], noise, axis=0)


@pytest.mark.parametrize("memory", [0, 0.5, 0.95])
def test_effective_sample_size_of_an_autoregressive_chain(memory):
    found = effective_sample_size(autoregressive(0, memory, 200_000))
    assert found == pytest.approx(200_000 * (1 - memory) / (1 + memory), rel=0.1)


@pytest.mark.filterwarnings("error")
def test_anderson_darling_equals_its_definition_and_gives_no_warning():
    sample = np.random.default_rng(1).exponential(size=40)
    below = stats.norm.cdf(np.sort(sample), sample.mean(), sample.std(ddof=1))
    expected = -40 - np.mean(np.arange(1, 80, 2) * np.log(below * (1 - below[::-1])))
    assert anderson_darling(sample) == pytest.approx(expected)


def test_a_slow_gaussian_chain_passes_only_because_it_is_thinned():
    chains = [autoregressive(seed, 0.95, (4000, 30)) * SCALES for seed in range(8)]
    found = [gaussian_diagnostics(chain) for chain in chains]
    assert 0.01 < np.mean([d.shapiro_rejection_rate for d in found]) < 0.09
    assert np.mean([d.anderson_darling for d in found]) == pytest.approx(0.38, abs=0.05)
    assert np.mean([stats.shapiro(column).pvalue < 0.05 for column in chains[0].T]) > 0.7


@pytest.mark.parametrize("shape", [np.exp, lambda z: np.tanh(5 * z)], ids=["skewed", "two modes"])
def test_a_slow_chain_that_is_not_gaussian_fails(shape):
    found = gaussian_diagnostics(shape(autoregressive(2, 0.8, (6000, 30))) * SCALES)
    assert found.shapiro_rejection_rate > 0.9 and found.anderson_darling > 2


def test_drift_leaves_too_few_snapshots_until_it_is_removed():
    chain = autoregressive(3, 0, (1000, 30)) + np.linspace(0, 50, 1000)[:, None]
    assert np.isnan(gaussian_diagnostics(chain).shapiro_rejection_rate)
    found = gaussian_diagnostics(chain, window=100)
    assert (found.snapshots, found.stride, found.components) == (901, 1, 30) and found.shapiro_rejection_rate < 0.2


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_scores_are_the_leading_singular_vectors_up_to_the_rank(shape):
    rng = np.random.default_rng(4)
    rows = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    scores = principal_scores(rows, 30)
    overlap = np.linalg.svd(rows - rows.mean(0))[0][:, :3].T @ (scores / np.linalg.norm(scores, axis=0))
    np.testing.assert_allclose(np.abs(overlap), np.eye(3), atol=1e-9)
