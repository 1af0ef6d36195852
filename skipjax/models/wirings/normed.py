"""Residual networks that differ in where their norms stand, and in how those are scaled."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.models.wirings.base import Block, Initial, Params, in_groups, require_keyword, unit_rms, unnormed
from skipjax.models.wirings.folding import Folded, fold


def _norms(blocks: Sequence[Block], width: int) -> Initial:
    size = len(blocks) * width
    return {"scales": np.ones(size, np.float32), "shifts": np.zeros(size, np.float32)}


def _for_each_block(params: Params, x: Array) -> tuple[Array, Array]:
    return params["scales"].reshape(-1, x.shape[-1]), params["shifts"].reshape(-1, x.shape[-1])


def _layer_norm(x: Array, scale: Array, shift: Array) -> Array:
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    normed = unit_rms(wide - wide.mean(axis=-1, keepdims=True)).astype(x.dtype)
    return jnp.broadcast_to(scale, x.shape) * normed + jnp.broadcast_to(shift, x.shape)


@dataclass(frozen=True)
class LayerNormScaling(Folded):
    """x + f(norm(x) / sqrt(l)), for each block f of layer l = 1, 2, ... (Sun et al. 2025).

    A layer is `span` blocks, which must take the keyword `prepare`. There is nothing more to train.
    """

    span: int = 1
    has_depth_rule = True

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        require_keyword(blocks, "prepare", "LayerNorm Scaling")
        return {}

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        def step(x: Array, block: Block, factor: Array) -> Array:
            return x + block(x, prepare=lambda norm, z: factor * norm(z))

        return fold(step, x, blocks, jnp.asarray((1 + np.arange(len(blocks)) // self.span) ** -0.5, x.dtype))


@dataclass(frozen=True)
class SandwichNorm(Folded):
    """x + layer_norm(f(x)), so that a block with a norm of its own stands between two (Ding et al. 2021)."""

    has_depth_rule = True

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        return _norms(blocks, width)

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        return fold(lambda x, block, row: x + _layer_norm(block(x), *row), x, blocks, _for_each_block(params, x))


@dataclass(frozen=True)
class DeepNorm(Folded):
    """layer_norm((2 N)^(1/4) x + f(x)), in a network of N layers of `span` blocks (Wang et al. 2022).

    f has no norm, and its weights start (8 N)^(-1/4) times as large as usual, but for attention's queries and keys.
    So the blocks must take the keywords `prepare` and `init_gain`.
    """

    span: int = 1
    has_depth_rule = True

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        for keyword in ("prepare", "init_gain"):
            require_keyword(blocks, keyword, "DeepNorm")
        return _norms(blocks, width)

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        layers = len(in_groups(blocks, self.span))

        def step(x: Array, block: Block, row: tuple[Array, Array]) -> Array:
            update = block(x, prepare=unnormed, init_gain=(8 * layers) ** -0.25)
            return _layer_norm((2 * layers) ** 0.25 * x + update, *row)

        return fold(step, x, blocks, _for_each_block(params, x))
