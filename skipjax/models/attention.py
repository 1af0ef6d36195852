"""Attention, on arrays of shape (examples, tokens, heads, features)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax._common.devices import has_fused_attention

ROTARY_BASE = 10_000
# cuDNN fuses attention for heads of these sizes.
_FUSED_HEADS = range(8, 129, 8)


def rotate(x: Array) -> Array:
    """Rotary positions (Su et al. 2021): at token t, features i and i + d / 2 turn by t x 10,000^(-2 i / d)."""
    half = x.shape[-1] // 2
    angles = np.arange(x.shape[1])[None, :, None, None] * ROTARY_BASE ** -(np.arange(half) / half)
    cos, sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


def attend(query: Array, key: Array, value: Array, causal: bool, scale: float) -> Array:
    """softmax(scale Q K^T) V for each head. If `causal`, a token attends to itself and earlier ones only."""
    if query.dtype == jnp.bfloat16 and query.shape[-1] in _FUSED_HEADS and has_fused_attention():
        return jax.nn.dot_product_attention(query, key, value, scale=scale, is_causal=causal, implementation="cudnn")
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * scale
    if causal:
        scores = jnp.where(np.tri(scores.shape[-1], dtype=bool)[None, None], scores, -jnp.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), value)
