import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from skipjax import linalg
from skipjax.errors import SkipjaxError
from skipjax.linalg import MatrixNormal, dense

DIAGONAL = np.array([0.1, 0.3, 0.5])
seeds = st.integers(0, 2**32 - 1)


def homogeneous(cross):
    return np.diag(DIAGONAL - cross) + cross


def test_a_value_worked_by_hand():
    # V = [[1, .5, .25], [.5, 1, .25], [.25, .25, 1]] has determinant 0.6875.
    R = [[0.5, 0.25], [0.25, 0.9]]
    assert linalg.block_logdet(R, (2, 1)).value == pytest.approx(np.log(0.6875), rel=1e-6)
    with jax.disable_jit():
        assert linalg.block_logdet(R, (2, 1)).value == pytest.approx(np.log(0.6875), rel=1e-6)


@given(seeds)
def test_any_sizes_and_order_match_a_float64_determinant(seed):
    rng = np.random.default_rng(seed)
    units, fan_ins = rng.integers(1, 6, 3), rng.integers(1, 5, 3)
    R = np.diag(rng.uniform(0, 0.6, 3)) + rng.uniform(0, 0.1) * (1 - np.eye(3))
    layer, read = np.array([(k, a) for k in range(3) for a in range(fan_ins[k]) for _ in range(units[k])]).T
    C = R[layer][:, layer] * (read[:, None] == read)
    np.fill_diagonal(C, 1)
    assert linalg.all_weights_logdet(R, units, fan_ins).value == pytest.approx(np.linalg.slogdet(C)[1], rel=1e-5)


@pytest.mark.parametrize("rho", [1e-7, 1e-4, 0.05, 0.999])
def test_float32_keeps_its_digits_where_the_two_logarithms_cancel(rho):
    rho = float(np.float32(rho))
    expected = 255 * np.log1p(-rho) + np.log1p(255 * rho)
    assert linalg.block_logdet([[rho]], 256).value == pytest.approx(expected, rel=1e-5, abs=0)


def test_a_tiny_cross_term_is_not_lost_beside_a_large_within_term():
    R, w = [[0.3, 1e-5], [1e-5, 0.3]], 512 / (1 + 511 * 0.3)
    assert linalg.cross_logdet(R, 512, 4608).value == pytest.approx(4608 * np.log1p(-((1e-5 * w) ** 2)), rel=1e-5)


def test_the_homogeneous_determinant_is_smooth_where_its_closed_form_is_not():
    def det_m(cross):
        return jnp.exp(linalg.homogeneous_logdet(DIAGONAL, cross, 8).value - 7 * np.log1p(-DIAGONAL).sum())

    value, slope = jax.jit(jax.value_and_grad(det_m))(0.1 + (1 - 0.1) / 8)
    assert (value, slope) == pytest.approx((6.664, -114.24), rel=1e-5)


@jax.jit
def slopes(adjacent):
    return (
        jax.grad(lambda a: linalg.tridiagonal_logdet(DIAGONAL, a, 8).value)(adjacent),
        jax.grad(lambda a: linalg.chain_kl(DIAGONAL, 8, 0.5, 1.0, a).value)(adjacent),
    )


@given(seeds)
def test_adjacent_correlation_lowers_the_determinant_and_raises_the_chain_kl(seed):
    rng = np.random.default_rng(seed)
    adjacent = rng.uniform(0.001, 0.06, 2)
    of_determinant, of_kl = jax.device_get(slopes(adjacent))
    assert (of_determinant < 0).all()
    assert (of_kl > 0).all()
    assert linalg.cross_logdet(homogeneous(adjacent[0]), 8, (2, 5, 3)).value < 0


@given(seeds)
def test_padding_with_independent_normals_leaves_the_kl_unchanged(seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(3, 3, 6))
    rows, columns_q, columns_p = roots @ roots.transpose(0, 2, 1) / 6 + np.eye(3) / 4
    q, p = (MatrixNormal(rng.normal(size=(3, 3)), rows, columns) for columns in (columns_q, columns_p))
    padded = [
        MatrixNormal(np.pad(x.mean, ((0, 0), (0, 2))), x.rows, scipy.linalg.block_diag(x.columns, np.eye(2)))
        for x in (q, p)
    ]
    expected = float(linalg.matrix_normal_kl(q, p).value)
    assert linalg.matrix_normal_kl(*padded).value == pytest.approx(expected, rel=1e-5)
    assert linalg.matrix_normal_kl(q, q).value == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "R",
    [
        homogeneous(0.9),  # two negative eigenvalues, so the determinant is positive
        homogeneous(-0.3),
        np.diag([0.1, 1.0, 0.1]),
        np.diag([0.1, 1.5, 0.1]),
        np.diag([-0.5, -0.5, 0.1]),
        np.diag([0.1, np.nan, 0.1]),
    ],
)
def test_a_matrix_that_is_not_definite_gives_nan_and_says_so(R):
    bands = [np.pad(np.diag(R, k), (0, k)) for k in range(3)]
    for outcome in (
        linalg.block_logdet(R, 9),
        dense.block_logdet(R, 9),
        linalg.all_weights_logdet(R, 9, (2, 5, 3)),
        linalg.cross_logdet(R, 9, (2, 5, 3)),
        linalg.banded_logdet(np.array(bands), 9),
        linalg.tridiagonal_logdet(bands[0], bands[1][:-1], 9),
        linalg.homogeneous_logdet(bands[0], R[0, 1], 9),
        linalg.kronecker_sum_logdet(np.diag(1 - bands[0]), R, np.ones((9, 9))),
    ):
        assert np.isnan(outcome.value) and not outcome.valid


def test_impossible_covariances_have_no_kl():
    assert not linalg.chain_kl(DIAGONAL, 8, 0.5, 1.0, [0.2, 0.0]).valid
    good = MatrixNormal(np.zeros((2, 2)), np.eye(2), np.eye(2))
    assert not linalg.matrix_normal_kl(good._replace(rows=-np.eye(2)), good).valid


def test_an_invalid_member_of_a_batch_spoils_no_other():
    batch = np.stack([homogeneous(0.1), homogeneous(0.9)])
    values, gradients = jax.device_get(
        jax.jit(jax.vmap(jax.value_and_grad(lambda R: linalg.block_logdet(R, 9).value)))(batch)
    )
    assert np.isfinite(values[0]) and np.isfinite(gradients[0]).all()
    assert np.isnan(values[1]) and np.isnan(gradients[1]).any()


def test_shrinkage_stops_at_the_stated_eigenvalue_and_keeps_the_diagonal():
    matrix, factor = linalg.shrink(homogeneous(0.9), 9)
    M = np.diag(1 - DIAGONAL) + 9 * np.asarray(matrix, float)
    assert np.linalg.eigvalsh(M / np.sqrt(np.outer(np.diag(M), np.diag(M))))[0] == pytest.approx(1e-3, rel=1e-3)
    np.testing.assert_allclose(matrix, homogeneous(0.9 * float(factor)), rtol=1e-6)
    assert linalg.shrink(homogeneous(0.1), 9).factor == 1
    assert np.isnan(linalg.shrink(homogeneous(np.nan), 9).factor)


def test_gradients_are_finite_at_repeated_eigenvalues_and_single_units():
    gradient = jax.jit(jax.grad(lambda R, n: linalg.all_weights_logdet(linalg.shrink(R, n).matrix, n, 4).value))
    for R, sizes in ((np.zeros((3, 3)), 9), (np.full((3, 3), 0.9) - 0.8 * np.eye(3), 9), (np.eye(3), 1)):
        assert np.isfinite(gradient(R, sizes)).all()
    in_j = jax.jit(jax.grad(lambda J: linalg.kronecker_sum_logdet([[1]], [[1]], J).value))
    assert np.isfinite(in_j(np.ones((4, 4)))).all()


def test_a_million_layers_are_accurate_in_float32():
    rng, layers = np.random.default_rng(0), 1_000_000
    bands = np.float32([rng.uniform(0.2, 0.4, layers), *rng.uniform(0, 0.07, (2, layers))])
    exact = bands.astype(float)
    within, M = 7 * np.log1p(-exact[0]).sum(), 8 * exact
    M[0] += 1 - exact[0]
    expected = [within + 2 * np.log(scipy.linalg.cholesky_banded(M[:k], lower=True)[0]).sum() for k in (2, 3)]
    a = M[0] - 8 * 0.125
    expected.append(within + np.log(a).sum() + np.log1p(np.sum(8 * 0.125 / a)))
    found = [
        linalg.tridiagonal_logdet(bands[0], bands[1, :-1], 8),
        linalg.banded_logdet(bands, 8),
        linalg.homogeneous_logdet(bands[0], 0.125, 8),
    ]
    assert [float(outcome.value) for outcome in found] == pytest.approx(expected, rel=1e-6)


def test_one_layer_and_half_precision():
    expected = np.asarray(linalg.block_logdet(jnp.full((1, 1), 0.25, jnp.bfloat16), 8).value)
    assert expected.dtype == np.float32
    assert linalg.tridiagonal_logdet([0.25], [], 8).value == pytest.approx(expected)
    assert linalg.banded_logdet([[0.25], [np.nan]], 8).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.block_logdet(np.zeros((2, 3, 3)), 4), "jax.vmap"),
        (lambda: linalg.block_logdet(np.zeros((3, 3)), (4, 4)), "give 3 values"),
        (lambda: linalg.tridiagonal_logdet(DIAGONAL, DIAGONAL, 4), "give 2 values"),
        (lambda: dense.all_weights_logdet(np.zeros((2, 2)), 1000, 1000), "2,000,000 x 2,000,000"),
    ],
)
def test_wrong_shapes_and_huge_twins_are_refused(call, message):
    with pytest.raises(SkipjaxError, match=message):
        call()
