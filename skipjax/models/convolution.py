"""A convolution whose gradients are fast on CPU.

XLA's CPU backend has a fast kernel only for forward convolutions in NHWC layout. The two that autodiff derives
are several times slower, and slower again inside a loop. Here every gradient is a forward convolution or a matrix
product.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROWS_IN_CACHE = 4096
_VECTOR_LANES = 16
_TINY_IMAGE_PIXELS = 64


def plain_convolution(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolve NHWC images with an HWIO kernel of odd size, padded by half its size on every side."""
    pad = kernel.shape[0] // 2
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), ((pad, pad), (pad, pad)), dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve(x: Array, kernel: Array, stride: int = 1, train: bool = False) -> Array:
    """The same function as `plain_convolution`. With `train`, on CPU, it has fast gradients and no forward mode."""
    if jax.default_backend() != "cpu":
        return plain_convolution(x, kernel, stride)
    if stride > 1 or kernel.shape[0] != 3:
        return _by_patches(x, kernel, stride)
    batch, height, width, channels = x.shape
    pixels = int(np.gcd(width, max(1, _VECTOR_LANES // kernel.shape[3])))
    apply = _convolve3x3 if train else _forward
    folded = apply(x.reshape(batch, height, width // pixels, pixels * channels), _fold(kernel, pixels))
    return folded.reshape(batch, height, width, -1)


def _by_patches(x: Array, kernel: Array, stride: int) -> Array:
    size, (_, height, width, _) = kernel.shape[0], x.shape
    padded = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    taps = [padded[:, i : i + height : stride, j : j + width : stride] for i in range(size) for j in range(size)]
    patches = jnp.concatenate(taps, axis=-1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*patches.shape[:3], -1)


def _fold(kernel: Array, pixels: int) -> Array:
    """The kernel for images in which each `pixels` neighbours in a row form one pixel: narrow layers then fill SIMD."""
    if pixels == 1:
        return kernel
    block, source, target, tap = np.ogrid[-1:2, :pixels, :pixels, -1:2]
    reads = (block * pixels + source == target + tap).astype(kernel.dtype)
    _, _, channels, units = kernel.shape
    return jnp.einsum("bstj,ijcu->ibsctu", reads, kernel).reshape(3, 3, pixels * channels, pixels * units)


def _row_neighbours(x: Array) -> Array:
    """Each pixel's channels beside its left and right neighbours', a row for each pixel."""
    wide = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    return jnp.concatenate([wide[:, :, j : j + x.shape[2]] for j in range(3)], axis=-1).reshape(-1, 3 * x.shape[3])


def _forward(x: Array, kernel: Array) -> Array:
    """XLA's kernel is several times slower on tiny images than one product and a sum over its three rows."""
    batch, height, width, channels = x.shape
    if height * width > _TINY_IMAGE_PIXELS:
        return plain_convolution(x, kernel)
    by_row = _row_neighbours(x) @ kernel.transpose(1, 2, 0, 3).reshape(3 * channels, -1)
    tall = jnp.pad(by_row.reshape(batch, height, width, 3, -1), ((0, 0), (1, 1), (0, 0), (0, 0), (0, 0)))
    return tall[:, :-2, :, 0] + tall[:, 1:-1, :, 1] + tall[:, 2:, :, 2]


@jax.custom_vjp
def _convolve3x3(x: Array, kernel: Array) -> Array:
    return _forward(x, kernel)


def _tap_products(x: Array, cotangent: Array) -> Array:
    """All nine taps in one product: three shifts of x along rows against three shifts of the cotangent down columns."""
    height = x.shape[1]
    tall = jnp.pad(cotangent, ((0, 0), (1, 1), (0, 0), (0, 0)))
    right = jnp.concatenate([tall[:, 2 - i : 2 - i + height] for i in range(3)], axis=-1)
    return _row_neighbours(x).T @ right.reshape(-1, right.shape[-1])


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = saved
    batch, height, width, channels = x.shape
    units = kernel.shape[3]
    most = max(1, _ROWS_IN_CACHE // (height * width))
    images = max(count for count in range(1, most + 1) if batch % count == 0)
    if images == batch:
        products = _tap_products(x, cotangent)
    else:
        chunks = [array.reshape(-1, images, *array.shape[1:]) for array in (x, cotangent)]
        zero = jnp.zeros((3 * channels, 3 * units), kernel.dtype)
        products, _ = lax.scan(lambda total, chunk: (total + _tap_products(*chunk), None), zero, chunks)
    # The barrier keeps XLA from folding the flip into a convolution of another layout, which it runs slowly.
    flipped = lax.optimization_barrier(kernel[::-1, ::-1].transpose(0, 1, 3, 2))
    return _forward(cotangent, flipped), products.reshape(3, channels, 3, units).transpose(2, 0, 1, 3)


_convolve3x3.defvjp(lambda x, kernel: (_forward(x, kernel), (x, kernel)), _backward)
