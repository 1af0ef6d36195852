import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skipjax.models.batch_norm import BatchNorm
from skipjax.models.kernels.convolution import convolve, plain_convolution
from skipjax.models.kernels.dense import multiply_for_training
from skipjax.models.parts import max_pool


def assert_same_with_gradients(fast, plain, *shapes):
    generator = np.random.default_rng(0)
    arguments = [generator.normal(size=shape).astype("f") for shape in shapes]
    cotangent = generator.normal(size=jax.eval_shape(plain, *arguments).shape).astype("f")

    def everything(function, arguments, cotangent):
        value, pull_back = jax.vjp(function, *arguments)
        return value, *pull_back(cotangent)

    with jax.default_matmul_precision("highest"):
        compiled = jax.jit(everything, static_argnums=0)
        found, expected = (compiled(function, arguments, cotangent) for function in (fast, plain))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("images", "kernel", "stride"),
    [
        ((12, 32, 24, 3), (3, 3, 3, 17), 1),  # in blocks of images
        ((3, 20, 16, 2), (3, 3, 2, 4), 1),  # four pixels at once
        ((2, 7, 5, 3), (3, 3, 3, 2), 1),  # tiny, with a width that runs do not divide
        ((2, 1, 1, 3), (3, 3, 3, 4), 1),
        ((72, 32, 32, 2), (3, 3, 2, 8), 1),  # an odd number of blocks, in two loops
        ((18, 32, 28, 32), (3, 3, 32, 33), 1),  # Winograd, likewise
        ((32, 4, 4, 40), (3, 3, 40, 32), 1),  # Winograd on one tile
        ((4, 14, 14, 32), (3, 3, 32, 32), 1),  # wide, with sides that tiles do not divide
        ((2, 7, 8, 3), (3, 3, 3, 4), 2),
        ((2, 7, 8, 3), (1, 1, 3, 4), 2),
    ],
)
def test_the_training_convolution_is_the_plain_one(images, kernel, stride):
    assert_same_with_gradients(
        lambda x, w: convolve(x, w, stride, train=True), lambda x, w: plain_convolution(x, w, stride), images, kernel
    )


@pytest.mark.parametrize(("images", "kernel"), [((3, 9, 9, 2), (3, 3, 2, 5)), ((8, 8, 8, 32), (3, 3, 32, 32))])
def test_the_training_convolution_can_be_vmapped(images, kernel):
    fast = jax.vmap(lambda x, w: convolve(x, w, train=True))
    assert_same_with_gradients(fast, jax.vmap(plain_convolution), (2, *images), (2, *kernel))


def test_half_precision_loses_no_more_than_its_rounding():
    generator = np.random.default_rng(0)
    x, kernel = (jnp.asarray(generator.normal(size=s), jnp.bfloat16) for s in ((8, 8, 8, 32), (3, 3, 32, 32)))
    exact = plain_convolution(x.astype("f"), kernel.astype("f"))
    np.testing.assert_allclose(convolve(x, kernel, train=True).astype("f"), exact, atol=2**-7 * np.abs(exact).max())


@pytest.mark.parametrize("train", [False, True])
def test_batch_norm_is_that_of_flax(train):
    def normalise(module, *flags):
        def apply(x, scale, bias, mean, root):
            variables = {"params": {"scale": scale, "bias": bias}, "batch_stats": {"mean": mean, "var": root**2}}
            y, updated = module.apply(variables, 3 + x, *flags, mutable="batch_stats")
            return jnp.concatenate([array.ravel() for array in (y, *jax.tree.leaves(updated))])

        return apply

    flax_norm = nn.BatchNorm(use_running_average=not train, momentum=0.9)
    assert_same_with_gradients(normalise(BatchNorm(), train), normalise(flax_norm), (4, 5, 5, 3), *[(3,)] * 4)


def test_max_pooling_is_that_of_flax():
    assert_same_with_gradients(max_pool, lambda x: nn.max_pool(x, (2, 2), (2, 2)), (2, 7, 6, 3))


@pytest.mark.parametrize("shapes", [((5, 200), (200, 3)), ((2, 5, 4), (4, 6)), ((2, 5, 6), (6, 4))])
def test_the_training_product_is_the_plain_one(shapes):
    assert_same_with_gradients(multiply_for_training, jnp.matmul, *shapes)
