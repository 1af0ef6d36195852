"""Dividing a batch of images into blocks that stay in a CPU's cache."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from skipjax._common.counting import largest_divisor

_BLOCKS_FOR_TWO_LOOPS = 8


def image_blocks(x: Array, pixels: int) -> Array:
    """NHWC images as (blocks, images, height, width, channels): equal blocks of at most `pixels`, or of one image."""
    images = largest_divisor(len(x), pixels // (x.shape[1] * x.shape[2]))
    return x.reshape(-1, images, *x.shape[1:])


def map_blocks(function: Callable[[Array], Array], blocks: Array) -> Array:
    """Apply `function` to each block, and join the images again.

    A block is too small to share between cores, but XLA runs two independent loops at once.
    """
    if len(blocks) < _BLOCKS_FOR_TWO_LOOPS:
        results = lax.map(function, blocks)
    else:
        halves = np.array_split(np.arange(len(blocks)), 2)
        blocks = jnp.asarray(blocks)
        results = jnp.concatenate([lax.map(lambda index: function(blocks[index]), half) for half in halves])
    return results.reshape(-1, *results.shape[2:])
