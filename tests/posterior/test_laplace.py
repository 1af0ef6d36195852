import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.posterior import gauss_newton, kronecker_factors, kronecker_laplace
from skipjax.posterior.covariance import flat_positions


class Strided(nn.Module):
    groups: int = 1

    @nn.compact
    def __call__(self, x):
        z = nn.Conv(2, (2, 2), strides=2, padding="VALID", feature_group_count=self.groups)(x)
        return nn.Dense(3, use_bias=False)(nn.tanh(z).reshape(len(x), -1))


def network(model, *shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype("f")
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: rng.uniform(-0.4, 0.8, leaf.shape).astype("f"), shapes)
    return variables, x, lambda params, x: model.apply(variables | {"params": params}, x)


def block(matrix, params, name):
    """A layer's part of a dense matrix: its kernel, then its bias."""
    own = flat_positions(params)[name]
    rows = np.concatenate([own[key].ravel() for key in ("kernel", "bias") if key in own])
    return matrix[np.ix_(rows, rows)]


def test_the_dense_matrix_is_the_hessian_of_a_linear_models_loss():
    variables, x, apply = network(nn.Dense(3), 130, 4)
    flat, tree = ravel_pytree(variables["params"])
    hessian = jax.jit(jax.hessian(lambda w: -jax.nn.log_softmax(apply(tree(w), x))[:, 0].mean()))(flat)
    np.testing.assert_allclose(gauss_newton(apply, variables["params"], x), hessian, atol=1e-6)


@pytest.mark.parametrize(("name", "shape"), [("mlp", (1, 4)), ("cnn", (1, 1, 1, 2))])
def test_for_one_example_at_one_position_the_posterior_is_the_dense_one_in_each_layer(name, shape):
    model = ModelSpec(name=name, width=3, depth=4).build(3, "1>2,1>3")
    variables, x, apply = network(model, *shape)
    dense = gauss_newton(apply, variables["params"], x)
    posterior = kronecker_laplace(model, variables, x, prior_std=0.5, examples=1000)
    assert len(posterior.blocks) == 4
    for k, found in enumerate(posterior.blocks):
        curvature = block(dense, variables["params"], f"layer_{k}")
        basis = np.kron(np.asarray(found.inputs), np.asarray(found.units))
        precision = basis / np.asarray(found.scales).ravel() ** 2 @ basis.T
        assert 1000 * curvature.max() > 0.1
        np.testing.assert_allclose(precision, 1000 * curvature + 4 * np.eye(len(basis)), atol=1e-5 * precision.max())


def test_a_convolutions_factors_are_its_patches_and_its_outputs_curvature():
    variables, x, _ = network(Strided(), 5, 4, 4, 2)
    factors, params = kronecker_factors(Strided(), variables, x), variables["params"]
    patches = np.c_[x.reshape(5, 2, 2, 2, 2, 2).transpose(0, 1, 3, 2, 4, 5).reshape(20, 8), np.ones(20)]
    z = np.tanh(patches @ np.vstack([params["Conv_0"]["kernel"].reshape(8, 2), params["Conv_0"]["bias"]])).reshape(5, 8)
    p = np.exp(z @ params["Dense_0"]["kernel"])
    p /= p.sum(1, keepdims=True)
    hessians = p[:, :, None] * (np.eye(3) - p[:, None])
    jacobians = ((1 - z**2)[:, :, None] * params["Dense_0"]["kernel"]).reshape(5, 4, 2, 3)
    np.testing.assert_allclose(factors["Conv_0",].inputs, patches.T @ patches / 20, atol=1e-6)
    expected = np.einsum("btuc,bcd,btvd->uv", jacobians, hessians, jacobians) / 5
    np.testing.assert_allclose(factors["Conv_0",].units, expected, rtol=1e-4)


def test_many_examples_agree_where_the_curvature_is_the_same_for_all():
    variables, x, apply = network(Strided(), 130, 2, 2, 2)
    # With the convolution at zero, every example has the same hidden state and the same logits.
    variables["params"]["Conv_0"]["kernel"] *= 0
    dense = gauss_newton(apply, variables["params"], x)
    for (name,), factors in kronecker_factors(Strided(), variables, x).items():
        np.testing.assert_allclose(np.kron(*factors), block(dense, variables["params"], name), atol=1e-6)


def test_what_has_no_factors_or_would_not_fit_is_refused():
    variables, x, _ = network(Strided(groups=2), 1, 2, 2, 2)
    with pytest.raises(SkipjaxError, match="Conv_0 is grouped"):
        kronecker_factors(Strided(groups=2), variables, x)
    with pytest.raises(SkipjaxError, match=r"80\.0 GB"):
        gauss_newton(None, np.zeros(100_000), x)
