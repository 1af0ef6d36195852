import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree

from skipjax.errors import SkipjaxError
from skipjax.layers import find_layers
from skipjax.linalg import dense
from skipjax.posterior import FullCorrelation, Moments, Snapshots, log_weight_volume, snapshot_correlation
from skipjax.posterior.covariance import by_layer, remove_rolling_mean, unit_pairs

ZERO, tree = ravel_pytree({"layer_0": {"kernel": np.zeros((4, 3), "f")}, "layer_1": {"kernel": np.zeros((3, 2), "f")}})
R = np.array([[0.4, 0.2], [0.2, -0.3]])
C = np.asarray(dense.all_weights_matrix(R, (3, 2), (4, 3)), float)


@jax.jit
@jax.vmap
def recorded(rows):
    """Every second row, inside one scan."""

    def step(carry, item):
        return tuple(recorder.record(tree(item[0]), item[1] % 2 == 0) for recorder in carry), None

    carry = Snapshots.start(tree(rows[0]), 50), Moments.start(tree(rows[0]), rank=4)
    snapshots, moments = jax.lax.scan(step, carry, (rows, jnp.arange(len(rows))))[0]
    swag = moments.swag()
    flat = [ravel_pytree(part)[0] for part in (swag.mean, moments.diagonal().std, swag.std)]
    return snapshots, *flat, jax.vmap(lambda f: ravel_pytree(f)[0])(swag.factors), moments.layer_correlation()


def test_streaming_summaries_equal_those_of_the_stored_rows_for_each_seed():
    rng = np.random.default_rng(0)
    # Steps ten thousand times smaller than the weights, as in a tail.
    rows = np.float32(1 + 1e-4 * rng.uniform(0.5, 2, 18) * rng.multivariate_normal(np.zeros(18), C, (2, 8000)))
    snapshots, mean, std, half_std, factors, found = jax.device_get(recorded(rows))
    for seed, taken in enumerate(rows[:, ::2].astype(float)):
        np.testing.assert_array_equal(snapshots.values[seed], taken[:50])
        np.testing.assert_allclose(mean[seed], taken.mean(0), rtol=2e-7)
        np.testing.assert_allclose(std[seed], taken.std(0, ddof=1), rtol=1e-4)
        D = (taken - taken.cumsum(0) / np.arange(1, 4001)[:, None])[-4:]
        swag = np.diag(half_std[seed] ** 2) + factors[seed].T @ factors[seed]
        np.testing.assert_allclose(swag, np.diag(taken.var(0, ddof=1)) / 2 + D.T @ D / 6, atol=1e-12)
        np.testing.assert_allclose(found[seed], R, atol=0.03)


def test_a_sketch_keeps_inner_products():
    rng = np.random.default_rng(1)
    rows = np.float32(rng.normal(size=(3, 3)) @ rng.normal(1, 1, (3, 50_000)))
    snapshots, record = Snapshots.start(np.zeros(50_000, "f"), 3, sketch=4096), jax.jit(Snapshots.record)
    for row in rows:
        snapshots = record(snapshots, row)
    values, norms = np.asarray(snapshots.values), np.linalg.norm(rows, axis=1)
    assert values.shape == (3, 4096)
    assert np.abs((values @ values.T - rows @ rows.T) / np.outer(norms, norms)).max() < 0.08


def test_the_rolling_mean_is_the_centred_one():
    rows = np.random.default_rng(2).normal(size=(40, 3))
    for window in (5, 10):
        expected = (rows - pd.DataFrame(rows).rolling(window, center=True).mean()).dropna()
        np.testing.assert_allclose(remove_rolling_mean(rows, window), expected, atol=1e-12)


def test_drift_is_removed_and_constant_weights_are_dropped_and_named():
    noise = np.random.default_rng(3).multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]], 3000)
    drift = np.linspace(0, 300, 3000)
    rows = np.float32([noise[:, 0] + drift, np.full(3000, 0.3), noise[:, 1] + drift, 1 - 1e-6 * drift]).T
    full = snapshot_correlation(rows, 100)
    assert (list(full.kept), list(full.constant)) == ([0, 2], [1, 3])
    assert full.matrix[0, 1] == pytest.approx(-0.6, abs=0.04)
    assert snapshot_correlation(rows, None).matrix[0, 1] > 0.99


def test_weight_volume():
    assert log_weight_volume([[4, 3], [3, 9]]) == pytest.approx(np.log(27 / 36))
    # The volume itself, 1e-996, is beyond float64.
    assert log_weight_volume(1e-20 * (0.01 * np.eye(500) + 0.99)) == pytest.approx(499 * np.log(0.01) + np.log(495.01))
    assert log_weight_volume(np.cov(np.random.default_rng(4).normal(size=(8, 5)))) == -np.inf
    assert np.isnan(log_weight_volume([[1, 2], [2, 1]]))


def test_a_full_matrix_with_the_structure_of_c_gives_back_its_r():
    kept, params = np.delete(np.arange(18), 4), tree(ZERO)
    full = FullCorrelation(C[np.ix_(kept, kept)], kept, np.array([4]))
    found = by_layer(full, params, find_layers(params).layers)
    np.testing.assert_allclose([found.signed, found.absolute], [R, np.abs(R)], rtol=1e-6)
    assert (found.explained, found.log_volumes[1]) == pytest.approx((1, 3 * np.log(1 - 0.09)))


def test_unit_pairs_sees_correlations_that_equal_the_cosines():
    kernel = np.random.default_rng(5).normal(size=(6, 5))
    unit, params = kernel / np.linalg.norm(kernel, axis=0), {"layer_0": {"kernel": kernel}}
    full = FullCorrelation(np.kron(np.eye(6), unit.T @ unit), np.arange(30), np.arange(0))
    assert unit_pairs(full, params, find_layers(params).layers) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: snapshot_correlation(np.zeros((3, 400_000), "f")), "1,280.0 GB"),
        (lambda: Snapshots.start(np.zeros(400_000, "f"), 10_000), "16.0 GB"),
        (lambda: snapshot_correlation(np.ones((50, 3))), "window of 100"),
        (lambda: snapshot_correlation(np.ones((200, 3))), "no weight moved"),
        (lambda: snapshot_correlation(np.full((200, 3), np.nan)), "diverged"),
    ],
)
def test_what_cannot_be_done_is_refused(call, cause):
    with pytest.raises(SkipjaxError, match=cause):
        call()
