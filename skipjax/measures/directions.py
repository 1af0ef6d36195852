"""Unit vectors at any scale, and sums of |cos| between many of them, tile by tile.

Vectors are held as (batch, count, dimension). Two vectors meet only at the same batch index, which is a
convolution's input channel.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from skipjax._common.devices import on_cpu
from skipjax.layers import widen

HIGHEST = lax.Precision.HIGHEST
# Cosines held at once. A megabyte stays in a core's cache; an accelerator wants far more work in each step.
CPU_BLOCK, ACCELERATOR_BLOCK = 2**18, 2**24
# The gradient grows as 1 / norm. Below this size it would overflow, so the vector is held constant.
_FROZEN_BELOW = 1e-30


def block_size() -> int:
    return CPU_BLOCK if on_cpu() else ACCELERATOR_BLOCK


def _lift(x: jax.Array) -> jax.Array:
    """x times 2^64. Subnormal numbers are read from their bits, because XLA's arithmetic takes them for zero."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, jnp.int64 if info.bits == 64 else jnp.int32)
    subnormal = jnp.where(bits < 0, -1, 1) * (bits & (2**info.nmant - 1))
    return jnp.where(
        jnp.abs(x) < info.tiny, subnormal.astype(x.dtype) * 2.0 ** (info.minexp - info.nmant + 64), x * 2.0**64
    )


@jax.custom_jvp
def unit(x: jax.Array) -> jax.Array:
    """x / |x| along the last axis, whatever its scale. Zero stays zero, and NaN stays NaN."""
    x = jnp.where(jnp.abs(x).max(-1, keepdims=True) < 2.0**-64, _lift(x), x)
    peak = jnp.abs(x).max(-1, keepdims=True)
    x = x / jnp.where(peak == 0, 1, peak)
    return x / jnp.sqrt(jnp.where(peak == 0, 1, jnp.square(x).sum(-1, keepdims=True)))


@unit.defjvp
def _unit_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (change,) = primals, tangents
    direction = unit(x)
    norm = (direction * x).sum(-1, keepdims=True)
    inverse = jnp.where(norm < _FROZEN_BELOW, 0, 1 / jnp.maximum(norm, _FROZEN_BELOW))
    return direction, (change - direction * (direction * change).sum(-1, keepdims=True)) * inverse


@jax.custom_jvp
def _abs(x: jax.Array) -> jax.Array:
    """|x| with slope 0 at 0, so that orthogonal vectors are at rest. jnp.abs has slope 1 there."""
    return jnp.abs(x)


_abs.defjvps(lambda change, _, x: change * jnp.sign(x))


def incoming(kernel: jax.Array) -> jax.Array:
    """Each unit's incoming vectors: its taps for each channel or, with a single tap, all its weights."""
    array = kernel.reshape(-1, *kernel.shape[-2:])
    return array.transpose(0, 2, 1) if len(array) == 1 else array.transpose(1, 2, 0)


def written(kernel: jax.Array) -> jax.Array:
    """What a layer writes: a vector over its units for each tap and channel."""
    return kernel.reshape(1, -1, kernel.shape[-1])


def read(kernel: jax.Array) -> jax.Array:
    """What a layer reads: a vector over its channels for each tap and unit."""
    return kernel.swapaxes(-1, -2).reshape(1, -1, kernel.shape[-2])


def tile_size(counts: Sequence[int], batch: int) -> int:
    """The tile that wastes least on padding each count to a whole number of tiles, and on the steps between tiles."""
    # With a batch to fill the block, smaller tiles repeat less work on the diagonal.
    largest = min(max(counts), int((block_size() / min(batch, 4)) ** 0.5))
    sizes = {largest} | {2**power for power in range(5, 13) if 2**power < largest}
    return min(
        sizes, key=lambda size: (sum(-(-count // size) * size for count in counts) ** 2 * (1 + 128 / size), size)
    )


@partial(jax.jit, static_argnums=1)
def to_tiles(vectors: Sequence[jax.Array], size: int) -> jax.Array:
    """Unit vectors as (tiles, batch, size, dimension), each set padded with zero vectors to whole tiles."""
    padded = [jnp.pad(widen(array), ((0, 0), (0, -array.shape[1] % size), (0, 0))) for array in vectors]
    joined = jnp.concatenate(padded, axis=1)
    return unit(joined.reshape(len(joined), -1, size, joined.shape[2]).swapaxes(0, 1))


def _over_batch(one: Callable[[jax.Array, jax.Array], Any], first: jax.Array, second: jax.Array) -> Any:
    """`one` at each batch index, for as many at once as fit a block."""
    together = block_size() // (first.shape[1] * second.shape[1])
    if len(first) <= max(together, 1):
        return jax.vmap(one)(first, second)
    # Recomputing in the backward pass keeps a gradient within the same memory.
    step = jax.checkpoint(lambda pair: one(*pair))
    return lax.map(step, (first, second), batch_size=together if together > 1 else None)


def cosine_totals(first: jax.Array, second: jax.Array) -> jax.Array:
    """For each of `second`'s unit vectors, the sum of |cos| with all of `first`'s: (batch, count)."""
    return _over_batch(lambda a, b: _abs(jnp.matmul(a, b.T, precision=HIGHEST)).sum(0), first, second)


@jax.custom_jvp
def _self_sum(tile: jax.Array) -> jax.Array:
    """The sum of |cos| over the pairs of different vectors in one tile."""
    return (cosine_totals(tile, tile) - jnp.square(tile).sum(-1)).sum()


@_self_sum.defjvp
def _self_sum_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """For unit vectors U and cosines G = U U^T, the slope is 2 sign(G) U and the sum is <U, slope> / 2.

    That takes two products, where autodiff would take three or four.
    """

    def pull(a: jax.Array, b: jax.Array) -> jax.Array:
        signs = jnp.where(jnp.eye(len(a), dtype=bool), 0, jnp.sign(jnp.matmul(a, b.T, precision=HIGHEST)))
        return jnp.matmul(signs, b, precision=HIGHEST)

    (tile,), (change,) = primals, tangents
    pulls = _over_batch(pull, tile, tile)
    return (pulls * tile).sum(-1).sum(), 2 * (pulls * change).sum()


def tile_sums(first: jax.Array, second: jax.Array, pairs: np.ndarray) -> jax.Array:
    """The sum of |cos| for each row of `pairs`: a tile of `first`, a tile of `second`, and whether they are one tile.

    In a tile that meets itself, no vector is paired with itself.
    """
    is_one_tile_with_itself = pairs.tolist() == [[0, 0, 1]]
    return _lone_sum(first) if is_one_tile_with_itself else _pair_sums(first, second, pairs)


@jax.jit
def _lone_sum(tiles: jax.Array) -> jax.Array:
    return _self_sum(tiles[0])[None]


@jax.jit
def _pair_sums(first: jax.Array, second: jax.Array, pairs: jax.Array) -> jax.Array:
    def one(pair: jax.Array) -> jax.Array:
        row, column, same = pair
        tile = second[column]
        return (cosine_totals(first[row], tile) - same.astype(tile.dtype) * jnp.square(tile).sum(-1)).sum()

    return lax.map(jax.checkpoint(one), pairs)


@jax.jit
def totals_within(tiles: jax.Array) -> jax.Array:
    """Each vector's sum of |cos| with the other vectors of all tiles: (batch, tiles x size)."""
    vectors = tiles.swapaxes(0, 1).reshape(tiles.shape[1], -1, tiles.shape[3])
    totals = lax.map(lambda tile: cosine_totals(vectors, tile) - jnp.square(tile).sum(-1), tiles)
    return totals.swapaxes(0, 1).reshape(len(vectors), -1)
