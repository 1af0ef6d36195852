"""Determinants of block correlation matrices with a full R, and the shrinkage that makes them definite."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from skipjax.errors import SkipjaxError
from skipjax.linalg.core import (
    Result,
    Values,
    cholesky_logdet,
    coupling,
    result,
    spread,
    symmetric,
    within_logdet,
)

SMALLEST_EIGENVALUE = 1e-3


class Shrunk(NamedTuple):
    """R with its off-diagonal entries multiplied by `factor`."""

    matrix: jax.Array
    factor: jax.Array


def off_diagonal(R: jax.Array, sizes: jax.Array) -> jax.Array:
    """M scaled to unit diagonal, less that diagonal."""
    root = jnp.sqrt(coupling(jnp.diag(R), sizes))
    return jnp.where(jnp.eye(len(R), dtype=bool), 0, R * jnp.outer(root, root))


def _log_pivots(R: jax.Array, sizes: jax.Array) -> jax.Array:
    """Logarithms of the squared Cholesky pivots of M scaled to unit diagonal."""
    factor = jnp.linalg.cholesky(jnp.eye(len(R), dtype=R.dtype) + off_diagonal(R, sizes))
    return jnp.log1p(-jnp.square(jnp.tril(factor, -1)).sum(1))


@jax.jit
def block_logdet(R: Values, sizes: Values) -> Result:
    """log det V = sum (n_l - 1) log(1 - rho_l) + log det M, with M = diag(1 - rho) + R * sqrt(n n^T).

    V is the correlation matrix of all units: it has ones on its diagonal and R[l, s] everywhere else in block (l, s).
    The cost is O(L^3) whatever the sizes.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.

    Examples:
        >>> result = block_logdet([[0.3, 0.1], [0.1, 0.2]], sizes=(64, 32))
        >>> round(float(result.value), 2), bool(result.valid)
        (-24.58, True)
    """
    R = symmetric(R, "R")
    n = spread(sizes, len(R), R.dtype, "sizes")
    return result(jnp.sum(within_logdet(jnp.diag(R), n) + _log_pivots(R, n)))


def _all_weights_parts(R: Values, units: Values, fan_ins: Values) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The within-layer and cross-layer parts of log det C, and whether C exists."""
    R = symmetric(R, "R")
    n, d = spread(units, len(R), R.dtype, "units"), spread(fan_ins, len(R), R.dtype, "fan_ins")
    # Input a is read by the layers with d > a. By falling d those are a leading block, so one factor serves every a.
    order = jnp.argsort(-d, stable=True)
    within = jnp.sum(d * within_logdet(jnp.diag(R), n))
    cross = jnp.sum(d[order] * _log_pivots(R[order][:, order], n[order]))
    return within, cross, jnp.isfinite(within + cross) & jnp.all(d >= 1)


@jax.jit
def all_weights_logdet(R: Values, units: Values, fan_ins: Values) -> Result:
    """log det C = sum d_l [(n_l - 1) log(1 - rho_l) + log p_l], with p the squared pivots of M by falling d.

    C correlates weight (unit i, input a) of layer l with weight (unit j, input b) of layer s by R[l, s] if a = b,
    and has a unit diagonal. Layer l has n_l units of d_l incoming weights.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        units: each layer's number of units, n; or one number for all.
        fan_ins: each layer's number of inputs to a unit, d; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    within, cross, valid = _all_weights_parts(R, units, fan_ins)
    return result(within + cross, valid)


@jax.jit
def cross_logdet(R: Values, units: Values, fan_ins: Values) -> Result:
    """log det C minus its value for a diagonal R, found without subtracting the two.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        units: each layer's number of units, n; or one number for all.
        fan_ins: each layer's number of inputs to a unit, d; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    _, cross, valid = _all_weights_parts(R, units, fan_ins)
    return result(cross, valid)


@jax.jit
def shrink(R: Values, sizes: Values) -> Shrunk:
    """Scale R's off-diagonal entries until M is positive definite.

    With `low` the smallest eigenvalue of M scaled to unit diagonal, the factor is 1 if low >= 0.001, else
    0.999 / (1 - low). A NaN in R gives a NaN factor.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The scaled R as `matrix`, and the `factor` that was used.
    """
    R = symmetric(R, "R")
    depth = -jnp.linalg.eigvalsh(off_diagonal(R, spread(sizes, len(R), R.dtype, "sizes")))[0]  # 1 - low
    limit = 1 - SMALLEST_EIGENVALUE
    factor = jnp.where(depth <= limit, 1, limit / jnp.maximum(depth, limit))
    factor = jnp.where(jnp.isfinite(R).all(), factor, jnp.nan)
    return Shrunk(jnp.where(jnp.eye(len(R), dtype=bool), R, factor * R), factor)


@jax.jit
def kronecker_sum_logdet(A: Values, B: Values, J: Values) -> Result:
    """log det(A x I + B x J) = sum of log det(A + lambda B) over J's eigenvalues, for symmetric A, B and J.

    Args:
        A: a symmetric L x L matrix.
        B: another.
        J: a symmetric r x r matrix.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    A, B, J = symmetric(A, "A"), symmetric(B, "B"), symmetric(J, "J")
    if A.shape != B.shape:
        raise SkipjaxError(f"A has shape {A.shape} and B {B.shape}; give two matrices of one size")
    return result(cholesky_logdet(A[None] + jnp.linalg.eigvalsh(J)[:, None, None] * B[None]).sum())
