import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.measures import correlation, directions, weight_correlation

both_paths = pytest.mark.parametrize("wrap", [lambda function, **_: function, jax.jit], ids=["host", "jit"])


def tree(kernels):
    return {f"layer_{index}": {"kernel": kernel} for index, kernel in enumerate(kernels)}


@both_paths
def test_values_worked_out_by_hand(wrap):
    rho = wrap(weight_correlation)
    assert rho(np.float32([[1, 0, 1], [0, 1, -1]])) == pytest.approx(2**0.5 / 3)
    assert rho(np.float32([[1, 0, -2], [0, 0, 0]])) == pytest.approx(1 / 3)  # the zero vector still counts
    assert rho(np.float32([[1], [2]])) == 0
    assert np.isnan(rho(np.float32([[1], [np.nan]])))
    assert np.isnan(rho(np.float32([[1, 0, 1], [0, np.inf, -1]])))


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.integers(0, 99))
def test_any_shape_matches_the_definition(shape, seed):
    kernel = np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
    vectors = np.float64(kernel).reshape(-1, *shape[-2:])
    groups = [vectors[0]] if len(vectors) == 1 else vectors.swapaxes(0, 1)
    cosines = [
        abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)
        for group in groups
        for i, a in enumerate(group.T)
        for b in group.T[:i]
    ]
    assert weight_correlation(kernel) == pytest.approx(np.mean(cosines) if cosines else 0, abs=1e-6)


@both_paths
def test_a_vectors_scale_does_not_matter(wrap, random, reference):
    kernel = random(3, 3, 2, 6) * np.float32([1, 1e-21, 1e-36, 1e-41, 1e30, 0])
    assert wrap(weight_correlation)(kernel) == pytest.approx(reference.rho(kernel), rel=1e-5)


def test_dead_and_tiny_units_have_finite_gradients(random):
    slope = jax.jit(jax.grad(weight_correlation))
    assert np.isfinite(slope(random(5, 5) * np.float32([1, 1, 1e-21, 1e-41, 0]))).all()
    assert not slope(np.eye(5, dtype=np.float32)).any()


@both_paths
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_widened_first(wrap, dtype, random, reference):
    kernel = random(40, 9).astype(dtype)
    assert wrap(weight_correlation)(kernel) == pytest.approx(reference.rho(kernel), rel=1e-5)


@both_paths
@pytest.mark.parametrize("pairing", ["inputs", "flow"])
def test_tiles_and_panels_change_nothing(wrap, pairing, random, reference, monkeypatch):
    monkeypatch.setattr(directions, "CPU_BLOCK", 64)
    monkeypatch.setattr(correlation, "PANEL_WEIGHTS", 250)
    kernels = [random(2, 2, 5, 11), random(2, 2, 5, 5), random(5, 19), random(1, 1, 5, 1)]
    R = wrap(lambda params: measures.correlation_matrix(params, pairing))(tree(kernels))
    np.testing.assert_allclose(R, reference.matrix(kernels, pairing), atol=1e-6)
    np.testing.assert_array_equal(
        np.isnan(measures.chance_matrix(tree(kernels), pairing)), (R == 0) & ~np.eye(4, dtype=bool)
    )


def test_memory_stays_far_below_all_cosines_even_under_grad():
    kernel = jax.ShapeDtypeStruct((3, 3, 512, 512), jnp.float32)
    if jax.default_backend() != "cpu":
        pytest.skip("accelerators use larger blocks")
    needed = jax.jit(jax.grad(weight_correlation)).lower(kernel).compile().memory_analysis().temp_size_in_bytes
    assert needed < 4 * 512**3 / 6


@both_paths
def test_filter_correlations(wrap, random, reference, monkeypatch):
    monkeypatch.setattr(directions, "CPU_BLOCK", 64)
    kernel = random(3, 3, 2, 9)
    vectors = reference.incoming(kernel)
    expected = (np.abs(vectors @ vectors.swapaxes(1, 2)).sum(-1) - 1) / 8
    np.testing.assert_allclose(wrap(measures.filter_correlations)(kernel), expected, rtol=1e-5)


def test_chance_levels(random):
    assert [measures.chance_level(k) for k in (1, 2, 3, 9, 256)] == pytest.approx(
        [1, 2 / np.pi, 0.5, 0.2734, 0.0499], abs=5e-5
    )
    params = tree([random(3, 3, 40, 60), random(3, 3, 40, 60), random(60, 300)])
    for pairing in ("inputs", "flow"):
        chance = measures.chance_matrix(params, pairing)
        np.testing.assert_allclose(measures.correlation_matrix(params, pairing), np.nan_to_num(chance), rtol=0.02)


@pytest.mark.parametrize("pairing", ["inputs", "flow"])
def test_the_sampled_estimate_is_within_its_standard_error(pairing, random):
    params = tree([random(20, 300) + random(20, 1) * random(300), random(300, 20) + 1, random(20, 200), random(20, 5)])
    exact = np.asarray(measures.correlation_matrix(params, pairing))
    estimates = [measures.sampled_correlation_matrix(params, pairing, sample=8, seed=seed) for seed in range(12)]
    values, errors = np.array(estimates).swapaxes(0, 1)
    sampled = errors.mean(0) > 1e-6
    scores = (values - exact)[:, sampled] / errors[:, sampled]
    assert 0.75 < scores.std() < 1.35
    assert abs(scores.mean()) < 0.4
    np.testing.assert_allclose(values[0][~sampled], exact[~sampled], atol=1e-6)
    np.testing.assert_array_equal(values[0], measures.sampled_correlation_matrix(params, pairing, sample=8).value)


def test_sampling_cannot_miss_a_nan(random):
    kernel = random(4, 5000)
    kernel[0, 0] = np.nan
    assert np.isnan(measures.sampled_correlation_matrix(tree([kernel]), sample=2).value).all()


def test_bad_input_is_refused(random):
    with pytest.raises(SkipjaxError, match=r"shape \(3,\)"):
        weight_correlation(random(3))
    with pytest.raises(SkipjaxError, match="did you mean 'inputs'"):
        measures.correlation_matrix(tree([random(2, 2)]), "input")
    with pytest.raises(SkipjaxError, match="needs the layers' order"):
        measures.correlation_matrix({"hidden": {"kernel": random(2, 2)}, "head": {"kernel": random(2, 2)}}, "flow")
    with pytest.raises(SkipjaxError, match="2 or more"):
        measures.sampled_correlation_matrix(tree([random(2, 2)]), sample=1)


def test_sampled_flow_passes_over_a_width_that_only_an_earlier_layer_reads(random):
    params = tree([random(3, 4), random(4, 3)])
    estimate = measures.sampled_correlation_matrix(params, "flow")
    np.testing.assert_allclose(estimate.value, measures.correlation_matrix(params, "flow"), rtol=1e-5)
