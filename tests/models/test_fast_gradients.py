import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skipjax.models.convolution import convolve, plain_convolution
from skipjax.models.dense import multiply_for_training


def assert_same_with_gradients(fast, plain, *shapes):
    generator = np.random.default_rng(0)
    arguments = [generator.normal(size=shape).astype("f") for shape in shapes]
    cotangent = generator.normal(size=jax.eval_shape(plain, *arguments).shape).astype("f")

    def everything(function):
        value, pull_back = jax.vjp(function, *arguments)
        return value, *pull_back(cotangent)

    with jax.default_matmul_precision("highest"):
        found, expected = (jax.jit(everything, static_argnums=0)(function) for function in (fast, plain))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("images", "kernel", "stride"),
    [
        ((12, 32, 24, 3), (3, 3, 3, 17), 1),  # in blocks of images
        ((3, 20, 16, 2), (3, 3, 2, 4), 1),  # four pixels folded into one
        ((2, 7, 5, 3), (3, 3, 3, 2), 1),  # tiny, with a width that cannot fold
        ((2, 1, 1, 3), (3, 3, 3, 4), 1),
        ((2, 7, 8, 3), (3, 3, 3, 4), 2),
        ((2, 7, 8, 3), (1, 1, 3, 4), 2),
    ],
)
def test_the_training_convolution_is_the_plain_one(images, kernel, stride):
    assert_same_with_gradients(
        lambda x, w: convolve(x, w, stride, train=True), lambda x, w: plain_convolution(x, w, stride), images, kernel
    )


def test_the_training_convolution_can_be_vmapped():
    fast = jax.vmap(lambda x, w: convolve(x, w, train=True))
    assert_same_with_gradients(fast, jax.vmap(plain_convolution), (2, 3, 9, 9, 2), (2, 3, 3, 2, 5))


def test_the_training_product_is_the_plain_one():
    assert_same_with_gradients(multiply_for_training, jnp.matmul, (5, 200), (200, 3))
