"""Every kernel against its dense twin: values and gradients, in float32 and float64."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipjax import linalg
from skipjax.linalg import MatrixNormal, dense

UNITS, FAN_INS = (3, 1, 5, 4), (2, 4, 3, 4)
# Compiling takes most of these tests' time, and about half of it goes on optimising the machine code.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def correlations(rng, reach=0.12):
    R = np.triu(rng.uniform(-reach, reach, (4, 4)), 1)
    return R + R.T + np.diag(rng.uniform(0.05, 0.7, 4))


def definite(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T / size + np.eye(size) / 2


def normal(rng):
    return MatrixNormal(rng.normal(size=(3, 4)), definite(rng, 3), definite(rng, 4))


def uniform(rng, size, low=0.05, high=0.7):
    return rng.uniform(low, high, size)


# name: (random differentiable arguments, concrete sizes)
CASES = {
    "block_logdet": (lambda r: {"R": correlations(r)}, {"sizes": UNITS}),
    "all_weights_logdet": (lambda r: {"R": correlations(r)}, {"units": UNITS, "fan_ins": FAN_INS}),
    "cross_logdet": (lambda r: {"R": correlations(r)}, {"units": UNITS, "fan_ins": FAN_INS}),
    "shrink": (lambda r: {"R": correlations(r, 0.9)}, {"sizes": UNITS}),
    "kronecker_sum_logdet": (lambda r: {"A": definite(r, 3), "B": definite(r, 3), "J": definite(r, 5)}, {}),
    "tridiagonal_logdet": (
        lambda r: {"diagonal": uniform(r, 4), "adjacent": uniform(r, 3, -0.1, 0.1)},
        {"sizes": UNITS},
    ),
    "banded_logdet": (lambda r: {"bands": np.vstack([uniform(r, 4), uniform(r, (2, 4), -0.1, 0.1)])}, {"sizes": UNITS}),
    "homogeneous_logdet": (
        lambda r: {"diagonal": uniform(r, 4), "cross": uniform(r, (), -0.05, 0.2)},
        {"sizes": UNITS},
    ),
    "matrix_normal_kl": (lambda r: {"q": normal(r), "p": normal(r)}, {}),
    "chain_kl": (
        lambda r: {
            "squared_moves": uniform(r, 4),
            "posterior_std": uniform(r, 4, 0.3),
            "prior_std": uniform(r, 4, 0.3),
            "adjacent": uniform(r, 3, -0.12, 0.12),
        },
        {"counts": UNITS},
    ),
}


@functools.cache
def differentiated(module, name, jit):
    def scalar(arguments):
        return getattr(module, name)(**arguments, **CASES[name][1])[0].sum()

    return jit(jax.vmap(jax.value_and_grad(scalar)))


@pytest.mark.parametrize("name", CASES)
@given(seed=st.integers(0, 2**32 - 1))
def test_values_and_gradients_equal_the_dense_ones(name, seed):
    rng = np.random.default_rng(seed)
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *(CASES[name][0](rng) for _ in range(3)))
    # Optimising can change the rounding, so float32 is compiled as it is for users.
    with jax.numpy_rank_promotion("raise"):
        single = differentiated(linalg, name, jax.jit)(batch)
    with jax.enable_x64():
        double, expected = (differentiated(module, name, quick_jit)(batch) for module in (linalg, dense))
    assert (single[0].dtype, double[0].dtype) == (np.float32, np.float64)
    for low, high, truth in zip(*map(jax.tree.leaves, (single, double, expected)), strict=True):
        truth = np.asarray(truth)
        assert np.isfinite(truth).all()
        np.testing.assert_allclose(high, truth, rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(low, truth, rtol=1e-4, atol=1e-5 * np.abs(truth).max())


def test_dense_matrices_are_the_defined_ones():
    R = np.array([[0.5, 0.25], [0.25, 0.125]])
    blocks, whole = quick_jit(lambda R: (dense.block_matrix(R, (2, 1)), dense.all_weights_matrix(R, (2, 1), (2, 1))))(R)
    np.testing.assert_array_equal(blocks, [[1, 0.5, 0.25], [0.5, 1, 0.25], [0.25, 0.25, 1]])
    # Two units of two inputs, then one unit of one input, which meets only their first input.
    expected = [[1, 0.5, 0, 0, 0.25], [0.5, 1, 0, 0, 0.25], [0, 0, 1, 0.5, 0], [0, 0, 0.5, 1, 0], [0.25, 0.25, 0, 0, 1]]
    np.testing.assert_array_equal(whole, expected)
