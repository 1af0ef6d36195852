"""log det V in time linear in the number of layers, for tridiagonal, banded and homogeneous R.

Each kernel eliminates one layer at a time from M scaled to unit diagonal and carries q = 1 - pivot, a ratio of
consecutive determinants, because the determinants themselves overflow.
"""

import jax
import jax.numpy as jnp

from skipjax.errors import SkipjaxError
from skipjax.linalg.core import Result, Values, coupling, floating, result, spread, vector, within_logdet


def _total(rho: jax.Array, sizes: jax.Array, q: jax.Array) -> Result:
    return result(jnp.sum(within_logdet(rho, sizes) + jnp.log1p(-q)))


@jax.jit
def tridiagonal_logdet(diagonal: Values, adjacent: Values, sizes: Values) -> Result:
    """log det V for R with `diagonal` (L values) and `adjacent` (L - 1 values) beside it.

    M's leading determinants obey D_l = (1 + (n_l - 1) rho_l) D_{l-1} - n_{l-1} n_l R[l-1, l]^2 D_{l-2}.

    Args:
        diagonal: each layer's own correlation, rho: L values.
        adjacent: the correlation of each layer with the next: L - 1 values.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    rho = vector(diagonal, "diagonal")
    n = spread(sizes, len(rho), rho.dtype, "sizes")
    w = coupling(rho, n)
    links = jnp.square(spread(adjacent, len(rho) - 1, rho.dtype, "adjacent")) * w[:-1] * w[1:]
    return _total(rho, n, chain_deficits(links))


def chain_deficits(links: jax.Array) -> jax.Array:
    """q_1 = 0 and q_l = links[l - 1] / (1 - q_{l-1}), where `links` are a unit tridiagonal's squared entries."""

    def eliminate(q: jax.Array, link: jax.Array) -> tuple[jax.Array, jax.Array]:
        q = link / (1 - q)
        return q, q

    return jax.lax.scan(eliminate, jnp.zeros((), links.dtype), jnp.pad(links, (1, 0)))[1]


@jax.jit
def banded_logdet(bands: Values, sizes: Values) -> Result:
    """log det V for a banded R, by a banded Cholesky factor of M in O(L b^2). `block_logdet` defines V and M.

    Args:
        bands: an array of shape (b + 1, L), with bands[k, l] = R[l + k, l] as in SciPy's lower form. The last k entries
            of row k are not read.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    bands = floating(bands)
    if bands.ndim != 2 or not bands.size:
        raise SkipjaxError(f"bands has shape {bands.shape}; give (bandwidth + 1, layers), with R's diagonal first")
    layers = bands.shape[1]
    rho = bands[0]
    n = spread(sizes, layers, bands.dtype, "sizes")
    width = min(len(bands), layers) - 1
    if width == 0:
        return _total(rho, n, jnp.zeros_like(rho))
    root = jnp.sqrt(coupling(rho, n))
    below = jnp.stack([jnp.pad(bands[k, :-k] * root[:-k] * root[k:], (0, k)) for k in range(1, width + 1)], axis=1)

    def eliminate(removed: jax.Array, column: jax.Array) -> tuple[jax.Array, jax.Array]:
        # `removed` is what earlier layers took from the next `width` rows and columns.
        removed = jnp.pad(removed, (0, 1))
        q = removed[0, 0]
        column = column - removed[1:, 0]
        return removed[1:, 1:] + jnp.outer(column, column) / (1 - q), q

    return _total(rho, n, jax.lax.scan(eliminate, jnp.zeros((width, width), bands.dtype), below)[1])


@jax.jit
def homogeneous_logdet(diagonal: Values, cross: Values, sizes: Values) -> Result:
    """log det V for R with `diagonal` on its diagonal and the one number `cross` everywhere else.

    det M = prod(a) (1 + cross sum(n / a)) with a_l = 1 + (n_l - 1) rho_l - n_l cross. That form is 0 x infinity where
    an a_l vanishes; elimination, which leaves a homogeneous matrix at each step, is smooth there.

    Args:
        diagonal: each layer's own correlation, rho: L values.
        cross: the one correlation between any two layers.
        sizes: each layer's number of units, n; or one number for all.

    Returns:
        The log-determinant as `value`, which is NaN with `valid` false if the matrix is not positive definite.
    """
    rho = vector(diagonal, "diagonal")
    n = spread(sizes, len(rho), rho.dtype, "sizes")
    shared = spread(cross, 1, rho.dtype, "cross")[0]

    def eliminate(carry: tuple[jax.Array, jax.Array], w: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        # left + removed = cross. Whichever is smaller is updated directly, so that neither loses its digits.
        left, removed = carry
        q = removed * w
        step = left * left * w / (1 - q)
        left = left - step
        return (left, jnp.where(jnp.abs(left) < removed, shared - left, removed + step)), q

    return _total(rho, n, jax.lax.scan(eliminate, (shared, jnp.zeros_like(shared)), coupling(rho, n))[1])
