"""KL divergences between structured Gaussians."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from skipjax.errors import SkipjaxError
from skipjax.linalg.core import Result, Values, floating, result, spread, symmetric, vector
from skipjax.linalg.recurrences import chain_deficits


class MatrixNormal(NamedTuple):
    """An m x p random matrix X with vec(X) ~ N(vec(mean), columns x rows); `rows` is m x m and `columns` p x p."""

    mean: jax.Array
    rows: jax.Array
    columns: jax.Array


def _factors(normal: MatrixNormal, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    rows, columns = symmetric(normal.rows, "rows"), symmetric(normal.columns, "columns")
    if not jnp.shape(normal.mean) == shape == (len(rows), len(columns)):
        raise SkipjaxError(
            f"a mean of shape {jnp.shape(normal.mean)} has covariances of sizes {len(rows)} and {len(columns)}; "
            "give both distributions an m x p mean, m x m rows and p x p columns"
        )
    return jnp.linalg.cholesky(rows), jnp.linalg.cholesky(columns)


@jax.jit
def matrix_normal_kl(q: MatrixNormal, p: MatrixNormal) -> Result:
    """KL(Q || P) for m x p matrix normals with row covariances U and column covariances V.

    2 KL = tr(V_P^-1 V_Q) tr(U_P^-1 U_Q) + tr(V_P^-1 D^T U_P^-1 D) - m p + m log(|V_P| / |V_Q|) + p log(|U_P| / |U_Q|),
    where D is the difference of the means.

    Args:
        q: the distribution Q.
        p: the distribution P, of the same shape.

    Returns:
        The divergence in nats as `value`, which is NaN with `valid` false if a covariance is not positive definite.
    """
    (rows_q, columns_q), (rows_p, columns_p) = _factors(q, jnp.shape(q.mean)), _factors(p, jnp.shape(q.mean))
    rows, columns = solve_triangular(rows_p, rows_q, lower=True), solve_triangular(columns_p, columns_q, lower=True)
    move = solve_triangular(rows_p, floating(q.mean) - floating(p.mean), lower=True)
    move = solve_triangular(columns_p, move.T, lower=True)
    # Summed entry by entry of the Kronecker factor, so that Q = P gives 0 and not a difference of two m p.
    squares = jnp.outer(jnp.diag(rows), jnp.diag(columns)) ** 2
    rows_off, columns_off = jnp.sum(jnp.tril(rows, -1) ** 2), jnp.sum(jnp.tril(columns, -1) ** 2)
    off = rows_off * jnp.sum(columns**2) + columns_off * jnp.sum(jnp.diag(rows) ** 2)
    return result((jnp.sum(squares - 1 - jnp.log(squares)) + off + jnp.sum(move**2)) / 2)


@jax.jit
def chain_kl(
    squared_moves: Values, counts: Values, posterior_std: Values, prior_std: Values, adjacent: Values
) -> Result:
    """KL(Q || P) where, under Q, every weight of layer l - 1 has correlation adjacent[l - 1] with every one of layer l.

    Layer l has N_l = counts[l] weights, independent of each other, and its mean has moved by sqrt(squared_moves[l]).
    With v = (posterior_std / prior_std)^2, a_1 = 1 and a_l = 1 - N_{l-1} N_l adjacent^2 / a_{l-1}:

    2 KL = sum of squared_moves / prior_std^2 + N (v - 1 - log v) - log a.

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
    n, std_p = spread(counts, layers, dtype, "counts"), spread(prior_std, layers, dtype, "prior_std")
    v = jnp.square(spread(posterior_std, layers, dtype, "posterior_std") / std_p)
    q = chain_deficits(jnp.square(spread(adjacent, layers - 1, dtype, "adjacent")) * n[:-1] * n[1:])
    value = jnp.sum(moves / std_p**2 + n * (v - 1 - jnp.log(v)) - jnp.log1p(-q)) / 2
    return result(value, jnp.all((moves >= 0) & (n >= 1)))
