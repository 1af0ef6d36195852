"""Pre-norm transformers for images and for text. Attention and the MLP are a block each, so a layer has two."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from skipjax.models.attention import attend, rotate
from skipjax.models.parts import Init, MakeBlock, Parts
from skipjax.models.stack import Graph, block_count, connect, wiring_of
from skipjax.models.stacking import Modules, Stacking
from skipjax.models.wirings.base import Block
from skipjax.models.wirings.graph import Merge
from skipjax.topology import Mask

PATCH = 4


class _Transformer(nn.Module):
    topology: Graph = Mask("11-11-11-11")
    width: int = 128
    classes: int = 10
    initializer: Init = "uniform"
    heads: int = 4
    dropout: float = 0.0
    merge: Merge = "sum"
    learnt_gates: bool = False
    block: MakeBlock | None = None
    remat: bool = False

    @property
    def stacking(self) -> Stacking:
        """How the blocks' variables are stacked. Only a ViT has a layer before them."""
        kinds = (Modules(1),) if self.block else (Modules(4, 1), Modules(2, 1))
        wiring = wiring_of(self.topology, self.merge, self.learnt_gates)
        return Stacking(
            wiring, block_count(self.topology), Modules(int(isinstance(self, ViT))), kinds, bool(self.block)
        )

    @nn.nowrap
    def _layers(self, parts: Parts, x: Array, train: bool, gates: Array | None, causal: bool, expansion: int) -> Array:
        def dropped(update: Array) -> Array:
            return nn.Dropout(self.dropout, deterministic=not train)(update)

        def attention(parts: Parts, z: Array, mix_values: Callable[[Array], Array] | None = None) -> Array:
            z = parts.layer_norm(z)
            query, key, value = (parts.dense(z, self.width).reshape(*z.shape[:2], self.heads, -1) for _ in range(3))
            if causal:
                query, key = rotate(query), rotate(key)
            mixed = attend(query, key, mix_values(value) if mix_values else value, causal)
            return dropped(parts.dense(mixed.reshape(z.shape), self.width))

        def mlp(parts: Parts, z: Array) -> Array:
            return dropped(parts.dense(nn.gelu(parts.dense(parts.layer_norm(z), expansion * self.width)), self.width))

        def make(built_in: Block, parts: Parts) -> Block:
            return parts.own(self.block) if self.block else functools.partial(built_in, parts)

        kinds = [functools.partial(make, kind) for kind in (attention, mlp)[: len(self.stacking.kinds)]]
        blocks = parts.blocks(self, self.stacking, kinds, self.remat)
        return parts.layer_norm(connect(self, self.stacking.wiring, blocks, x, gates=gates))


class ViT(_Transformer):
    """A vision transformer on 4x4 patches, with learnt positions and mean pooling."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)
        x = parts.dense(_patches(x), self.width)
        x += self.param("position_embedding", nn.initializers.normal(0.02), (1, *x.shape[1:]))
        return parts.dense(self._layers(parts, x, train, gates, causal=False, expansion=2).mean(axis=1), self.classes)


class GPT(_Transformer):
    """A causal transformer with rotary positions. It maps tokens to logits for each next one, of `classes` in all."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)
        table = self.param("token_embedding", nn.initializers.normal(self.width**-0.5), (self.classes, self.width))
        return parts.dense(self._layers(parts, table[x], train, gates, causal=True, expansion=4), self.classes)


def _patches(x: Array) -> Array:
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % PATCH), (0, -x.shape[2] % PATCH), (0, 0)))
    batch, height, width, channels = x.shape
    grid = x.reshape(batch, height // PATCH, PATCH, width // PATCH, PATCH, channels)
    return grid.transpose(0, 1, 3, 2, 4, 5).reshape(batch, -1, PATCH**2 * channels)
