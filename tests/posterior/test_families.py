"""Every posterior against a covariance that is written out densely here."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.flatten_util import ravel_pytree

from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, find_layers
from skipjax.posterior import CrossLayer, Diagonal, Isotropic, Kronecker, KroneckerBlock, LowRank, WithinLayer

# Compiling takes most of these tests' time, and about half of it goes on optimising the machine code.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
# Flat order: bias and kernel of each layer. Fan-ins 2, 4, 3 are out of order, and the last layer has one unit.
SHAPES = [(2, 3), (2, 1, 2, 2), (3, 1)]
LAYER = np.repeat([-1, 0, -1, 1, -1, 2], [3, 6, 2, 8, 1, 3])
READS = np.r_[[-1] * 3, 0, 0, 0, 1, 1, 1, -1, -1, 0, 0, 1, 1, 2, 2, 3, 3, -1, 0, 1, 2]
R = np.array([[0.5, 0.3, -0.2], [0.3, -0.3, 0.1], [-0.2, 0.1, 0.0]], np.float32)
RNG = np.random.default_rng(0)
_, tree = ravel_pytree(
    {f"layer_{k}": {"kernel": np.zeros(s, "f"), "bias": np.zeros(s[-1], "f")} for k, s in enumerate(SHAPES)}
)
MEAN, CENTRE = RNG.normal(size=(2, 23)).astype("f")
STD, PRIOR_STD = RNG.uniform(0.5, 1.5, (2, 23)).astype("f")


def correlated(R):
    C = R[LAYER][:, LAYER] * (READS[:, None] == READS) * (READS >= 0)
    np.fill_diagonal(C, 1)
    return C * np.outer(STD, STD)


def low_rank():
    F = RNG.normal(size=(3, 23)).astype("f")
    return LowRank(tree(MEAN), tree(STD), jax.vmap(tree)(F)), np.diag(STD**2) + F.T @ F


def kronecker():
    rows, columns = (root @ root.T / 4 + np.eye(len(root)) / 4 for root in (RNG.normal(size=(n, 4)) for n in (5, 2)))
    (a, inputs), (g, units) = np.linalg.eigh(rows), np.linalg.eigh(columns)
    block = KroneckerBlock(*map(np.float32, (inputs, units, np.sqrt(np.outer(a, g)))), arrays=(3, 2))
    bias_first = np.r_[8, 9, 0:8]
    matrix_normal = np.kron(rows, columns)[np.ix_(bias_first, bias_first)]
    covariance = scipy.linalg.block_diag(np.diag(STD[:9] ** 2), matrix_normal, np.diag(STD[19:] ** 2))
    return Kronecker(tree(MEAN), tree(STD), (block,)), covariance


CASES = {
    "isotropic": (Isotropic(tree(MEAN), 0.7), 0.49 * np.eye(23)),
    "diagonal": (Diagonal(tree(MEAN), tree(STD)), np.diag(STD**2)),
    "within": (WithinLayer(tree(MEAN), tree(STD), np.diag(R)), correlated(np.diag(np.diag(R)))),
    "cross": (CrossLayer(tree(MEAN), tree(STD), R), correlated(R)),
    "low rank": low_rank(),
    "kronecker": kronecker(),
}


@pytest.mark.parametrize("name", CASES)
def test_kl_and_volume_equal_the_dense_ones_and_have_gradients(name):
    posterior, covariance = CASES[name]
    scaled = covariance.astype(float) / np.outer(PRIOR_STD, PRIOR_STD)
    kl = (np.trace(scaled) + np.sum(((MEAN - CENTRE) / PRIOR_STD) ** 2) - 23 - np.linalg.slogdet(scaled)[1]) / 2
    volume = np.linalg.slogdet(scaled)[1] - np.log(np.diag(scaled)).sum()
    both = jax.value_and_grad(lambda q, p: (q.kl(p), q.log_volume()), has_aux=True)
    found, gradient = quick_jit(both)(posterior, Diagonal(tree(CENTRE), tree(PRIOR_STD)))
    np.testing.assert_allclose(found, (kl, volume), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(ravel_pytree(gradient.mean)[0], (MEAN - CENTRE) / PRIOR_STD**2, rtol=1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def draws(posterior, count=40_000):
    draw = jax.vmap(lambda key, q: ravel_pytree(q.sample(key))[0], in_axes=(0, None))
    return np.asarray(quick_jit(draw)(jax.random.split(jax.random.key(0), count), posterior), float)


@pytest.mark.parametrize("name", CASES)
def test_draws_have_the_dense_mean_and_covariance(name):
    posterior, covariance = CASES[name]
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws(posterior) - MEAN).T)
    # Five standard errors: 0.005 for a mean or a covariance, and 0.007 for a variance.
    assert np.abs(white.mean(1)).max() < 0.025
    assert np.abs(np.cov(white) - np.eye(23)).max() < 0.035


def test_a_kernel_stored_the_other_way_round_is_correlated_along_its_units():
    mean = {"weight": jnp.zeros((3, 2))}
    layers = find_layers(mean, Layout(axes={"weight": "oi"})).layers
    found = np.cov(draws(WithinLayer(mean, 1.0, jnp.array([0.6]), layers)).T)
    np.testing.assert_allclose(found, np.kron(0.4 * np.eye(3) + 0.6, np.eye(2)), atol=0.035)


def test_correlations_that_no_gaussian_has_give_nan():
    posterior = CrossLayer(tree(MEAN), 1.0, 0.95 * (1 - np.eye(3, dtype="f")))
    assert np.isnan(quick_jit(CrossLayer.kl)(posterior, Isotropic(tree(MEAN), 1.0)))


@pytest.mark.parametrize(
    ("posterior", "prior", "cause"),
    [
        (Diagonal(tree(MEAN), 1.0), Isotropic({"w": MEAN}, 1.0), "different weights"),
        (Diagonal(tree(MEAN), 1.0), CASES["low rank"][0], "Isotropic or a Diagonal"),
        (Diagonal(tree(MEAN), {"w": 1.0}), Isotropic(tree(MEAN), 1.0), "does not fit"),
        (WithinLayer(tree(MEAN), 1.0, np.zeros(2)), Isotropic(tree(MEAN), 1.0), "2 layers but there are 3"),
    ],
)
def test_mismatches_are_refused(posterior, prior, cause):
    with pytest.raises(SkipjaxError, match=cause):
        jax.eval_shape(lambda: posterior.kl(prior))
