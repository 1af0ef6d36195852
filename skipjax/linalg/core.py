"""What every determinant kernel shares: the result type and the split of V's determinant.

M = diag(1 - rho) + R * sqrt(n n^T) is factored after scaling to unit diagonal, so that each squared pivot is 1 - q
with q a sum of squares. Then log det V = sum(within_logdet) + sum(log1p(-q)), every term is at most 0, and nothing
cancels in float32.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from skipjax.errors import SkipjaxError

Values = ArrayLike | Sequence[float] | Sequence[Sequence[float]]


class Result(NamedTuple):
    """A number with its status. Where no Gaussian has the given covariance, `valid` is False and `value` is NaN."""

    value: jax.Array
    valid: jax.Array


def result(value: jax.Array, valid: ArrayLike = True) -> Result:
    """Pair a value with its status. Multiplying by NaN makes an invalid value's gradient NaN too, rather than 0."""
    valid = jnp.isfinite(value) & valid
    return Result(value * jnp.where(valid, 1, jnp.nan).astype(value.dtype), valid)


def floating(values: Values) -> jax.Array:
    """The values in their own precision, widened to at least float32."""
    array = jnp.asarray(values)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float)
    return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array


def symmetric(matrix: Values, name: str) -> jax.Array:
    """The symmetric part of one square matrix."""
    array = floating(matrix)
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise SkipjaxError(f"{name} has shape {array.shape}; give one square matrix, and use jax.vmap for a batch")
    return (array + array.T) / 2


def vector(values: Values, name: str) -> jax.Array:
    """One value for each layer."""
    array = floating(values)
    if array.ndim != 1 or not array.size:
        raise SkipjaxError(f"{name} has shape {array.shape}; give one value per layer, and use jax.vmap for a batch")
    return array


def spread(values: Values, length: int, dtype: DTypeLike, name: str) -> jax.Array:
    """`length` values, from as many or from a single one."""
    array = jnp.asarray(values, dtype)
    if array.shape not in ((), (length,)):
        raise SkipjaxError(f"{name} has shape {array.shape}; give {length} values, or one number for all")
    return jnp.broadcast_to(array, (length,))


def _log1p_minus_x(x: jax.Array) -> jax.Array:
    """log(1 + x) - x for |x| <= 0.1, by the series of 2 atanh(x / (2 + x))."""
    s = x / (2 + x)
    tail = jnp.zeros_like(x)
    for odd in range(13 if x.dtype.itemsize == 8 else 7, 1, -2):
        tail = (tail + 1 / odd) * s * s
    return s * (2 * tail - x)


def within_logdet(rho: jax.Array, sizes: jax.Array) -> jax.Array:
    """(n - 1) log(1 - rho) + log(1 + (n - 1) rho) for each layer; not finite where its block is not definite."""
    rho = jnp.where(sizes == 1, 0 * rho, rho)
    others = sizes - 1
    small = jnp.abs(others * rho) < 0.1
    # The two logarithms cancel to first order, so near 0 that order is taken out of both.
    near = jnp.where(small, rho, 0)
    series = others * _log1p_minus_x(-near) + _log1p_minus_x(others * near)
    value = jnp.where(small, series, others * jnp.log1p(-rho) + jnp.log1p(others * rho))
    return jnp.where(sizes >= 1, value, jnp.nan)


def coupling(rho: jax.Array, sizes: jax.Array) -> jax.Array:
    """w = n / (1 + (n - 1) rho). M scaled to unit diagonal has R[l, s] sqrt(w_l w_s) off the diagonal."""
    return sizes / (1 + (sizes - 1) * rho)


def cholesky_logdet(matrix: jax.Array) -> jax.Array:
    """log det of a symmetric matrix, or of each in a stack; NaN unless it is positive definite."""
    return 2 * jnp.log(jnp.diagonal(jnp.linalg.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)
