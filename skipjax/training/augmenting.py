"""Random changes to a batch of training examples."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from skipjax.errors import SkipjaxError, blaming

_CROP_MARGIN = 4


def crop_and_flip(key: Array, images: Array) -> Array:
    """Shift each image by up to four pixels each way, filling with zeros, and mirror half of them."""
    shift_key, flip_key = jax.random.split(key)
    padded = jnp.pad(images, ((0, 0), (_CROP_MARGIN,) * 2, (_CROP_MARGIN,) * 2, (0, 0)))
    corners = jax.random.randint(shift_key, (len(images), 2), 0, 2 * _CROP_MARGIN + 1)
    crops = jax.vmap(lambda image, at: lax.dynamic_slice(image, (at[0], at[1], 0), images.shape[1:]))(padded, corners)
    return jnp.where(jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1)), crops[:, :, ::-1], crops)


def augmented(augment: Callable[..., Any], key: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """By x = augment(key, x), or if it needs three arguments by x, y = augment(key, x, y)."""
    with blaming("data.augment fails", "make it a JAX function of (key, x), or of (key, x, y), for a whole batch"):
        arguments = inspect.signature(augment).parameters.values()
        needed = [one for one in arguments if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD]
        new_x, new_y = augment(key, x, y) if len(needed) > 2 else (augment(key, x), y)
        before, after = ([(array.shape, array.dtype.kind) for array in pair] for pair in ((x, y), (new_x, new_y)))
    if before != after:
        raise SkipjaxError(
            f"data.augment turns {x.dtype}{list(x.shape)} inputs and {y.dtype}{list(y.shape)} targets into "
            f"{new_x.dtype}{list(new_x.shape)} and {new_y.dtype}{list(new_y.shape)}; keep their shapes and kinds"
        )
    return new_x, new_y
