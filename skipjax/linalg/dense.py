"""Dense twins: each builds the full covariance and factors it. They exist to check and to time the fast kernels.

A twin has its kernel's name and arguments, except that sizes must be concrete integers, since they fix the shapes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from skipjax.errors import SkipjaxError
from skipjax.linalg.blocks import SMALLEST_EIGENVALUE, Shrunk
from skipjax.linalg.core import Result, Values, cholesky_logdet, floating, result, spread, symmetric, vector
from skipjax.linalg.divergences import MatrixNormal

__all__ = [
    "all_weights_logdet",
    "all_weights_matrix",
    "banded_logdet",
    "block_logdet",
    "block_matrix",
    "chain_kl",
    "cross_logdet",
    "gaussian_kl",
    "homogeneous_logdet",
    "kronecker_sum_logdet",
    "matrix_normal_kl",
    "shrink",
    "tridiagonal_logdet",
]

MAX_SIDE = 20_000


def _check_side(side: int) -> None:
    if side > MAX_SIDE:
        raise SkipjaxError(
            f"a dense {side:,} x {side:,} matrix takes {4 * side**2 / 1e9:,.1f} GB in float32, and the limit is "
            f"{MAX_SIDE:,} rows; use the kernel of the same name in skipjax.linalg"
        )


def _counts(sizes: Values, layers: int) -> np.ndarray:
    return np.broadcast_to(np.asarray(sizes, np.int64), (layers,))


def _owners(counts: np.ndarray) -> np.ndarray:
    """The layer that each row of the full matrix belongs to."""
    _check_side(int(counts.sum()))
    return np.repeat(np.arange(len(counts)), counts)


def block_matrix(R: Values, sizes: Values) -> jax.Array:
    """V: ones on the diagonal, R[l, s] everywhere else in block (l, s).

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        A square matrix with a row for each unit.
    """
    R = symmetric(R, "R")
    layer = _owners(_counts(sizes, len(R)))
    return jnp.where(jnp.eye(len(layer), dtype=bool), 1, R[layer][:, layer])


def all_weights_matrix(R: Values, units: Values, fan_ins: Values) -> jax.Array:
    """C, over the layers' (fan-in, units) kernels, each flattened row by row.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        units: each layer's number of units, n; or one number for all.
        fan_ins: each layer's number of inputs to a unit, d; or one number for all.

    Returns:
        A square matrix with a row for each weight.
    """
    R = symmetric(R, "R")
    n, d = _counts(units, len(R)), _counts(fan_ins, len(R))
    entries = block_matrix(R, n * d)
    reads = jnp.concatenate([jnp.repeat(jnp.arange(inputs), width) for inputs, width in zip(d, n, strict=True)])
    return jnp.where(reads[:, None] == reads[None, :], entries, 0)


def block_logdet(R: Values, sizes: Values) -> Result:
    """log det V from V itself.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    return result(cholesky_logdet(block_matrix(R, sizes)))


def all_weights_logdet(R: Values, units: Values, fan_ins: Values) -> Result:
    """log det C from C itself.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        units: each layer's number of units, n; or one number for all.
        fan_ins: each layer's number of inputs to a unit, d; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    return result(cholesky_logdet(all_weights_matrix(R, units, fan_ins)))


def cross_logdet(R: Values, units: Values, fan_ins: Values) -> Result:
    """log det C less that of the C which has no cross-layer entries.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        units: each layer's number of units, n; or one number for all.
        fan_ins: each layer's number of inputs to a unit, d; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    within = jnp.diag(jnp.diag(floating(R)))
    return result(all_weights_logdet(R, units, fan_ins).value - all_weights_logdet(within, units, fan_ins).value)


def shrink(R: Values, sizes: Values) -> Shrunk:
    """Shrinkage from the smallest eigenvalue of V whitened by its own diagonal blocks.

    Args:
        R: the L x L correlations between layers, with each layer's own, rho, on the diagonal.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The scaled R as `matrix`, and the `factor` that was used.
    """
    R = symmetric(R, "R")
    within = jnp.diag(jnp.diag(R))
    factor = jnp.linalg.cholesky(block_matrix(within, sizes))
    low = jnp.linalg.eigvalsh(jnp.linalg.solve(factor, jnp.linalg.solve(factor, block_matrix(R, sizes)).T))[0]
    scale = (1 - SMALLEST_EIGENVALUE) / (1 - jnp.minimum(low, SMALLEST_EIGENVALUE))
    return Shrunk(within + scale * (R - within), scale)


def kronecker_sum_logdet(A: Values, B: Values, J: Values) -> Result:
    """log det(A x I + B x J) from the sum itself.

    Args:
        A: a symmetric L x L matrix.
        B: another.
        J: a symmetric r x r matrix.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    A, B, J = symmetric(A, "A"), symmetric(B, "B"), symmetric(J, "J")
    _check_side(len(A) * len(J))
    return result(cholesky_logdet(jnp.kron(A, jnp.eye(len(J), dtype=J.dtype)) + jnp.kron(B, J)))


def banded_logdet(bands: Values, sizes: Values) -> Result:
    """log det V for R in SciPy's lower banded form.

    Args:
        bands: R in the banded form of `skipjax.linalg.banded_logdet`.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    bands = floating(bands)
    _check_side(bands.shape[1])
    R = jnp.diag(bands[0])
    for k in range(1, min(bands.shape)):
        R += jnp.diag(bands[k, :-k], k) + jnp.diag(bands[k, :-k], -k)
    return block_logdet(R, sizes)


def tridiagonal_logdet(diagonal: Values, adjacent: Values, sizes: Values) -> Result:
    """log det V for a tridiagonal R.

    Args:
        diagonal: each layer's own correlation, rho: L values.
        adjacent: the correlation of each layer with the next: L - 1 values.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    rho = vector(diagonal, "diagonal")
    return banded_logdet(
        jnp.stack([rho, jnp.pad(spread(adjacent, len(rho) - 1, rho.dtype, "adjacent"), (0, 1))]), sizes
    )


def homogeneous_logdet(diagonal: Values, cross: Values, sizes: Values) -> Result:
    """log det V for R with one value off its diagonal.

    Args:
        diagonal: each layer's own correlation, rho: L values.
        cross: the one correlation between any two layers.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    rho = vector(diagonal, "diagonal")
    _check_side(len(rho))
    return block_logdet(jnp.where(jnp.eye(len(rho), dtype=bool), jnp.diag(rho), jnp.asarray(cross, rho.dtype)), sizes)


def gaussian_kl(move: jax.Array, posterior: jax.Array, prior: jax.Array) -> Result:
    """KL = [tr(P^-1 Q) + move^T P^-1 move - k + log det P - log det Q] / 2 for k x k covariances Q and P.

    Args:
        move: the difference of the two means, of length k.
        posterior: the covariance Q.
        prior: the covariance P.

    Returns:
        The divergence in nats as `value`, which is NaN with `valid` false if a covariance is not positive definite.
    """
    factor = (jnp.linalg.cholesky(prior), True)
    quadratic = jnp.trace(cho_solve(factor, posterior)) + jnp.sum(move * cho_solve(factor, move))
    return result((quadratic - len(move) + cholesky_logdet(prior) - cholesky_logdet(posterior)) / 2)


def matrix_normal_kl(q: MatrixNormal, p: MatrixNormal) -> Result:
    """The KL between the two vectorised Gaussians.

    Args:
        q: the distribution Q.
        p: the distribution P, of the same shape.

    Returns:
        The divergence in nats as `value`, which is NaN with `valid` false if a covariance is not positive definite.
    """
    _check_side(jnp.size(q.mean))
    posterior, prior = (jnp.kron(symmetric(x.columns, "columns"), symmetric(x.rows, "rows")) for x in (q, p))
    return gaussian_kl((floating(q.mean) - floating(p.mean)).T.ravel(), posterior, prior)


def chain_kl(
    squared_moves: Values, counts: Values, posterior_std: Values, prior_std: Values, adjacent: Values
) -> Result:
    """The KL from the full block-tridiagonal covariance, with each layer's move spread evenly over its weights.

    Args:
        squared_moves: for each layer, the squared distance between the means of Q and P.
        counts: each layer's number of weights, N.
        posterior_std: the deviation of a weight under Q, for each layer or for all.
        prior_std: the same under P.
        adjacent: the correlation of each layer with the next: L - 1 values.

    Returns:
        The divergence in nats as `value`, which is NaN with `valid` false if a covariance is not positive definite.
    """
    moves = vector(squared_moves, "squared_moves")
    layers = len(moves)
    dtype = moves.dtype
    n = _counts(counts, layers)
    layer = _owners(n)
    links = spread(adjacent, layers - 1, dtype, "adjacent")
    std_q, std_p = (spread(std, layers, dtype, "a deviation")[layer] for std in (posterior_std, prior_std))
    posterior = block_matrix(jnp.diag(links, 1) + jnp.diag(links, -1), n) * jnp.outer(std_q, std_q)
    return gaussian_kl(jnp.sqrt(moves / n.astype(dtype))[layer], posterior, jnp.diag(std_p**2))
