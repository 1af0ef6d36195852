"""The random draws of the measures."""

import enum
from collections.abc import Callable, Iterator

import jax
from jax.flatten_util import ravel_pytree

from skipjax.measures.function import Arrays


class Purpose(enum.IntEnum):
    """Each has its own stream of keys. Stored values depend on these numbers."""

    HESSIAN_PROBES = 0
    WEIGHT_NOISE = 1
    FIRST_MOVE = 2


def keys(seed: int, purpose: Purpose, count: int) -> Iterator[jax.Array]:
    return iter(jax.random.split(jax.random.fold_in(jax.random.key(seed), purpose.value), count))


def noise(key: jax.Array, weights: Arrays, draw: Callable[..., jax.Array]) -> Arrays:
    """Arrays like `weights`, cut from one draw: a draw for each array would take far longer to compile."""
    flat, unravel = ravel_pytree(weights)
    return unravel(draw(key, flat.shape, dtype=flat.dtype))
