"""Norms and spectra of one kernel."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from skipjax.errors import SkipjaxError
from skipjax.layers import load
from skipjax.measures import host
from skipjax.measures.correlation import checked_kernel
from skipjax.measures.directions import HIGHEST, block_size

_STEPS = 24
_RESTARTS = 100
_DIRECT_UP_TO = 32
FEWEST_EIGENVALUES = 10

_dot = partial(jnp.matmul, precision=HIGHEST)


class _Iterate(NamedTuple):
    vector: jax.Array
    is_unsettled: jax.Array
    restarts: jax.Array


def _normalised(vector: jax.Array) -> jax.Array:
    norm = jnp.linalg.norm(vector)
    return vector / jnp.where(norm == 0, 1, norm)


def _top_vector(matrix: jax.Array) -> jax.Array:
    """The leading right singular vector, by restarted Lanczos on A^H A with full reorthogonalisation."""
    side = matrix.shape[1]
    if side <= _DIRECT_UP_TO:
        return jnp.linalg.eigh(_dot(matrix.conj().T, matrix))[1][:, -1]

    def step(index: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        basis, projected = state
        image = _dot(_dot(matrix, basis[index]).conj(), matrix).conj()
        overlaps = _dot(basis.conj(), image)
        rest = image - _dot(overlaps, basis)
        rest -= _dot(_dot(basis.conj(), rest), basis)
        # Once the basis spans an invariant subspace, what is left is rounding and must not join it.
        length = jnp.linalg.norm(rest)
        rest = jnp.where(length > 1e-6 * jnp.linalg.norm(image), rest / length, 0)
        return basis.at[index + 1].set(rest), projected.at[index].set(overlaps.real.at[index + 1].set(length))

    def restart(state: _Iterate) -> _Iterate:
        basis = jnp.zeros_like(state.vector, shape=(_STEPS + 1, side)).at[0].set(state.vector)
        projected = jnp.zeros_like(state.vector.real, shape=(_STEPS, _STEPS + 1))
        basis, projected = lax.fori_loop(0, _STEPS, step, (basis, projected))
        values, vectors = jnp.linalg.eigh(projected[:, :-1], UPLO="L", symmetrize_input=False)
        unsettled = jnp.abs(projected[-1, -1] * vectors[-1, -1]) > host.RESIDUAL * values[-1]
        vector = _normalised(_dot(vectors[:, -1].astype(basis.dtype), basis[:-1]))
        return _Iterate(vector, unsettled, state.restarts + 1)

    # Adding 0 x the matrix gives the start its type under shard_map.
    start = _normalised(np.random.default_rng(0).standard_normal(side).astype(matrix.dtype) + 0 * matrix[0])
    first = _Iterate(start, jnp.isfinite(start[0]), jnp.zeros((), jnp.int32))
    return lax.while_loop(lambda state: state.is_unsettled & (state.restarts < _RESTARTS), restart, first).vector


@jax.jit
def matrix_norms(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Frobenius and spectral norms, at any scale and with gradient 0 at the zero matrix."""
    peak = lax.stop_gradient(jnp.abs(matrix).max())
    scaled = matrix / jnp.where(peak == 0, 1, peak).astype(matrix.dtype)
    scaled = scaled.T if scaled.shape[1] > scaled.shape[0] else scaled
    # The top singular value is stationary in its vector, so the iteration needs no gradient.
    image = _dot(scaled, _top_vector(lax.stop_gradient(scaled)))

    def norm(values: jax.Array) -> jax.Array:
        return peak * jnp.sqrt(jnp.where(peak == 0, 1, (values * values.conj()).real.sum(-1).sum()))

    return norm(scaled), norm(image)


def spectral_norm(kernel: ArrayLike) -> jax.Array:
    """The largest singular value of a kernel, seen as a fan-in x units matrix.

    Args:
        kernel: one layer's weights, of shape (in, out), or (*window, in, out) for a convolution.

    Returns:
        The most by which the layer can stretch an input, to a relative 1e-4.
    """
    array = checked_kernel(kernel)
    if host.can_take(array):
        with host.single_threaded_blas():
            _, spectral = host.kernel_norms(array)
        return jnp.asarray(spectral)
    return matrix_norms(array.reshape(-1, array.shape[-1]))[1]


def operator_norm(kernel: ArrayLike, size: int | Sequence[int], groups: int = 1) -> jax.Array:
    """The norm of a convolution as a linear map of inputs with spatial `size`, at stride 1 with circular padding.

    This is the largest spectral norm of the in x out matrices sum_t K[t] exp(-2 pi i f . t / size) over all
    frequencies f (Sedghi, Gupta and Long 2019). A dense kernel gives its spectral norm.

    Args:
        kernel: one layer's weights, of shape (in, out), or (*window, in, out) for a convolution.
        size: the side of the inputs, or a side for each axis of the window.
        groups: the number of groups of a grouped convolution.

    Returns:
        The most by which the convolution can stretch an input.
    """
    array = checked_kernel(kernel)
    window = array.shape[:-2]
    sizes = (size,) * len(window) if isinstance(size, int) else tuple(size)
    if len(sizes) != len(window) or min(sizes, default=1) < 1:
        raise SkipjaxError(f"the size {size} does not fit a window of {window}; give one positive length for each axis")
    if groups < 1 or array.shape[-1] % groups:
        raise SkipjaxError(f"{array.shape[-1]} units do not fall into {groups} groups; give a divisor")
    return _operator_norm(array, tuple(n if taps > 1 else 1 for n, taps in zip(sizes, window, strict=True)), groups)


@partial(jax.jit, static_argnums=(1, 2))
def _operator_norm(kernel: jax.Array, sizes: tuple[int, ...], groups: int) -> jax.Array:
    *window, channels, units = kernel.shape
    blocks = kernel.reshape(-1, channels, groups, units // groups).transpose(2, 1, 3, 0)
    # A real kernel has conjugate matrices at f and -f, so half of the last axis is enough.
    axes = [np.arange(n // 2 + 1 if axis == len(sizes) - 1 else n) / n for axis, n in enumerate(sizes)]
    angles = 2 * np.pi * np.array(list(itertools.product(*axes))) @ np.array(list(np.ndindex(*window))).T

    def at(angle: jax.Array) -> jax.Array:
        matrices = lax.complex(_dot(blocks, jnp.cos(angle)), _dot(blocks, jnp.sin(angle)))
        return jax.vmap(matrix_norms)(matrices)[1].max()

    together = max(1, min(len(angles), block_size() // (channels * units)))
    together = next(count for count in range(together, 0, -1) if len(angles) % count == 0)
    return lax.map(at, angles.astype(kernel.dtype), batch_size=together).max()


def power_law_exponent(kernel: ArrayLike) -> float:
    """alpha of the power law fitted to the tail of the eigenvalues of W^T W. Computed in NumPy, so not traceable.

    A convolution pools the eigenvalues of each tap's in x out matrix. For a tail of k eigenvalues from x_min up,
    alpha = 1 + k / sum log(x / x_min), and x_min minimises the Kolmogorov-Smirnov distance (Clauset, Shalizi and
    Newman 2009). NaN if fewer than 10 eigenvalues stand above rounding, or if they are all equal.

    Args:
        kernel: one layer's weights, of shape (in, out), or (*window, in, out) for a convolution.

    Returns:
        alpha. The lower it is, the more a few directions dominate the layer.
    """
    array = np.asarray(load(kernel), np.float64)
    if array.ndim < 2:
        raise SkipjaxError(f"a kernel has shape {array.shape}; give a real (..., in, out) array")
    if not np.isfinite(array).all():
        return math.nan
    slices = array.reshape(-1, *array.shape[-2:])
    slices = slices if slices.shape[1] <= slices.shape[2] else slices.swapaxes(1, 2)
    values = np.sort(np.linalg.eigvalsh(slices @ slices.swapaxes(1, 2)), axis=None)
    logs = np.log(values[values > 1e-10 * values[-1]])
    if len(logs) < FEWEST_EIGENVALUES:
        return math.nan
    fits = []
    for start in np.flatnonzero(logs < logs[-1] - 1e-5):
        tail = logs[start:] - logs[start]
        rate = 1 / tail.mean()
        fits.append((np.abs(np.arange(len(tail)) / len(tail) + np.expm1(-rate * tail)).max(), 1 + rate))
    return float(min(fits)[1]) if fits else math.nan
