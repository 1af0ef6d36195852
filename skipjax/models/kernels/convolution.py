"""A convolution whose gradients are fast on CPU.

XLA's CPU backend has a fast kernel only for forward convolutions in NHWC layout. The two that autodiff derives
are several times slower, and slower again inside a loop. Here every gradient is a forward convolution or a matrix
product, and wide layers train by Winograd's method.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from skipjax._common.devices import on_cpu
from skipjax.layers import CONVOLUTION_SCOPE
from skipjax.models.kernels import winograd
from skipjax.models.kernels.blocks import image_blocks, map_blocks

_WINDOWS_IN_CACHE = 4096
_VECTOR_LANES = 16
_TINY_IMAGE_PIXELS = 64
_KERNEL_OVER_IMAGES = 9
_WINOGRAD_CHANNELS = 32
_WINOGRAD_PIXELS = 512


def plain_convolution(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolve NHWC images with an HWIO kernel of odd size, padded by half its size on every side."""
    pad = kernel.shape[0] // 2
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), ((pad, pad), (pad, pad)), dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@jax.named_scope(CONVOLUTION_SCOPE)
def convolve(x: Array, kernel: Array, stride: int = 1, train: bool = False) -> Array:
    """The same function as `plain_convolution`. With `train`, on CPU, it has fast gradients and no forward mode."""
    if not on_cpu():
        return plain_convolution(x, kernel, stride)
    # Where the kernel outweighs the images, rearranging it for the gradient would cost more than the patches do.
    is_mostly_kernel = train and kernel.size > _KERNEL_OVER_IMAGES * x.size and not _suits_winograd(x, kernel)
    if stride > 1 or kernel.shape[0] != 3 or is_mostly_kernel:
        return _by_patches(x, kernel, stride)
    return (_convolve3x3 if train else _direct)(x, kernel)


def _by_patches(x: Array, kernel: Array, stride: int) -> Array:
    size = kernel.shape[0]
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    taps = [padded[:, i : i + height : stride, j : j + width : stride] for i in range(size) for j in range(size)]
    patches = jnp.concatenate(taps, axis=-1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*patches.shape[:3], -1)


def _run_length(x: Array, kernel: Array) -> int:
    """How many neighbours in a row to compute at once, so that a narrow layer fills the vector registers."""
    return math.gcd(x.shape[2], max(1, _VECTOR_LANES // kernel.shape[3]))


def _taps(run: int, dtype: jnp.dtype) -> np.ndarray:
    """(window, run, tap): 1 where that tap of that pixel of a run reads that pixel of its window."""
    source, target, tap = np.ogrid[: run + 2, :run, :3]
    return (source == target + tap).astype(dtype)


def _windows(x: Array, run: int) -> Array:
    """A row for each run of pixels, holding them and one more on each side."""
    batch, height, width, channels = x.shape
    runs = x.reshape(batch, height, width // run, run * channels)
    wide = jnp.pad(runs, ((0, 0), (0, 0), (1, 1), (0, 0)))
    windows = jnp.concatenate([wide[:, :, :-2, -channels:], runs, wide[:, :, 2:, :channels]], axis=-1)
    return windows.reshape(-1, windows.shape[-1])


def _by_rows(x: Array, kernel: Array) -> Array:
    """One product, and a sum over the kernel's three rows."""
    batch, height, width, _ = x.shape
    run = _run_length(x, kernel)
    banded = (
        jnp.einsum("stj,ijcu->scitu", _taps(run, kernel.dtype), kernel) if run > 1 else kernel.transpose(1, 2, 0, 3)
    )
    by_row = _windows(x, run) @ banded.reshape(-1, 3 * run * kernel.shape[3])
    tall = jnp.pad(by_row.reshape(batch, height, width // run, 3, -1), ((0, 0), (1, 1), (0, 0), (0, 0), (0, 0)))
    return (tall[:, :-2, :, 0] + tall[:, 1:-1, :, 1] + tall[:, 2:, :, 2]).reshape(batch, height, width, -1)


def _direct(x: Array, kernel: Array) -> Array:
    """On tiny images and for narrow layers, XLA's kernel is several times slower than `_by_rows`."""
    if x.shape[1] * x.shape[2] <= _TINY_IMAGE_PIXELS:
        return _by_rows(x, kernel)
    if kernel.shape[3] < _VECTOR_LANES:
        return map_blocks(lambda block: _by_rows(block, kernel), _blocks(x, kernel))
    return plain_convolution(x, kernel)


def _blocks(x: Array, kernel: Array) -> Array:
    return image_blocks(x, _WINDOWS_IN_CACHE * _run_length(x, kernel))


def _suits_winograd(x: Array, kernel: Array) -> bool:
    """Its transforms pay off over many channels and pixels, and would lose all accuracy in half precision."""
    batch, height, width, _ = x.shape
    large = min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS and batch * height * width >= _WINOGRAD_PIXELS
    return large and height % winograd.TILE == width % winograd.TILE == 0 and x.dtype == kernel.dtype == jnp.float32


def _forward(x: Array, kernel: Array) -> Array:
    return (winograd.forward if _suits_winograd(x, kernel) else _direct)(x, kernel)


@jax.custom_vjp
def _convolve3x3(x: Array, kernel: Array) -> Array:
    return _forward(x, kernel)


def _kernel_gradient(x: Array, kernel: Array, cotangent: Array) -> Array:
    """All nine taps in one product: the windows of x against three shifts of the cotangent down columns."""
    _, height, width, channels = x.shape
    run = _run_length(x, kernel)
    units = kernel.shape[3]

    def add(total: Array, block: list[Array]) -> tuple[Array, None]:
        tall = jnp.pad(block[1].reshape(-1, height, width // run, run * units), ((0, 0), (1, 1), (0, 0), (0, 0)))
        shifts = jnp.concatenate([tall[:, 2 - i : 2 - i + height] for i in range(3)], axis=-1)
        return total + _windows(block[0], run).T @ shifts.reshape(-1, shifts.shape[-1]), None

    zero = jnp.zeros(((run + 2) * channels, 3 * run * units), kernel.dtype)
    products, _ = lax.scan(add, zero, [_blocks(x, kernel), _blocks(cotangent, kernel)])
    if run == 1:
        return products.reshape(3, channels, 3, units).transpose(2, 0, 1, 3)
    return jnp.einsum("stj,scitu->ijcu", _taps(run, kernel.dtype), products.reshape(-1, channels, 3, run, units))


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = saved
    # The barrier keeps XLA from folding the flip into a convolution of another layout, which it runs slowly.
    flipped = lax.optimization_barrier(kernel[::-1, ::-1].transpose(0, 1, 3, 2))
    gradient = winograd.kernel_gradient if _suits_winograd(x, kernel) else _kernel_gradient
    return _forward(cotangent, flipped), gradient(x, kernel, cotangent)


_convolve3x3.defvjp(lambda x, kernel: (_forward(x, kernel), (x, kernel)), _backward)
