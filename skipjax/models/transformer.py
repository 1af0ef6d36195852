"""Pre-norm transformers for images and for text. Attention and the MLP are a block each, so a layer has two."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from skipjax.models.attention import attend, rotate
from skipjax.models.parts import Init, MakeBlock, Parts
from skipjax.models.scaling import CompleteP, scaled
from skipjax.models.stack import Graph, block_count, connect, update_factor, wiring_of
from skipjax.models.stacking import Modules, Stacking
from skipjax.models.wirings.base import Block
from skipjax.models.wirings.graph import Merge
from skipjax.topology import Mask

PATCH = 4
_UNITS_ROUNDED_TO = 8
Style = Literal["gpt", "llama"]
# From a block's norm and its state to what its layers read. Attention may get its queries, keys and values apart.
Prepare = Callable[[Block, Array], Array | tuple[Array, ...]]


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
    style: Style = "gpt"
    scaling: CompleteP | None = None

    @property
    def stacking(self) -> Stacking:
        """How the blocks' variables are stacked. Only a ViT has a layer before them."""
        kinds = (Modules(1),) if self.block else (Modules(4, 1), Modules(3 if self.style == "llama" else 2, 1))
        wiring = wiring_of(self.topology, self.merge, self.learnt_gates, self.scaling)
        return Stacking(
            wiring, block_count(self.topology), Modules(int(isinstance(self, ViT))), kinds, bool(self.block)
        )

    @nn.nowrap
    def _layers(self, parts: Parts, x: Array, train: bool, gates: Array | None, causal: bool, expansion: int) -> Array:
        is_llama = self.style == "llama"

        def read(parts: Parts, z: Array, prepare: Prepare | None) -> Any:
            norm = parts.norm(rms=is_llama)
            return prepare(norm, z) if prepare else norm(z)

        def written(parts: Parts, z: Array, init_gain: float) -> Array:
            update = parts.dense(z, self.width, not is_llama, init_gain)
            return nn.Dropout(self.dropout, deterministic=not train)(update)

        def attention(
            parts: Parts,
            z: Array,
            mix_values: Callable[[Array], Array] | None = None,
            prepare: Prepare | None = None,
            init_gain: float = 1.0,
        ) -> Array:
            normed = read(parts, z, prepare)
            inputs = normed if isinstance(normed, tuple) else [normed] * 3
            query, key, value = (
                parts.dense(each, self.width, not is_llama, gain).reshape(*z.shape[:2], self.heads, -1)
                for each, gain in zip(inputs, (1, 1, init_gain), strict=True)
            )
            if causal:
                query, key = rotate(query), rotate(key)
            scale = query.shape[-1] ** (-1.0 if self.scaling else -0.5)
            mixed = attend(query, key, mix_values(value) if mix_values else value, causal, scale)
            return written(parts, mixed.reshape(z.shape), init_gain)

        def mlp(parts: Parts, z: Array, prepare: Prepare | None = None, init_gain: float = 1.0) -> Array:
            z, units = read(parts, z, prepare), expansion * self.width
            if not is_llama:
                return written(parts, nn.gelu(parts.dense(z, units, init_gain=init_gain)), init_gain)
            # Two thirds of the units, since SwiGLU has three kernels in place of two.
            units = _UNITS_ROUNDED_TO * math.ceil(2 * units / 3 / _UNITS_ROUNDED_TO)
            gate, linear = (parts.dense(z, units, False, init_gain) for _ in range(2))
            return written(parts, nn.silu(gate) * linear, init_gain)

        def make(built_in: Block, parts: Parts) -> Block:
            block = parts.own(self.block) if self.block else functools.partial(built_in, parts)
            return scaled(block, update_factor(self.topology, self.scaling))

        kinds = [functools.partial(make, kind) for kind in (attention, mlp)[: len(self.stacking.kinds)]]
        blocks = parts.blocks(self, self.stacking, kinds, self.remat)
        last = connect(self, self.stacking.wiring, blocks, x, gates=gates)
        return parts.norm(rms=is_llama)(last)


class ViT(_Transformer):
    """A vision transformer on 4x4 patches, with learnt positions and mean pooling."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)
        x = parts.dense(_patches(x), self.width)
        x += self.param("position_embedding", nn.initializers.normal(0.02), (1, *x.shape[1:]))
        last = self._layers(parts, x, train, gates, causal=False, expansion=2)
        return parts.head(last.mean(axis=1), self.classes, self.scaling)


class GPT(_Transformer):
    """A causal transformer with rotary positions. It maps tokens to logits for each next one, of `classes` in all.

    The `style` "llama" has RMS norms, no biases, and the MLP W_3 (silu(W_1 z) x W_2 z), which is called SwiGLU.
    """

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)
        base_width = self.width / self.scaling.wider if self.scaling else self.width
        table = self.param("token_embedding", nn.initializers.normal(base_width**-0.5), (self.classes, self.width))
        last = self._layers(parts, table[x], train, gates, causal=True, expansion=4)
        return parts.head(last, self.classes, self.scaling, bias=self.style != "llama")


def _patches(x: Array) -> Array:
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % PATCH), (0, -x.shape[2] % PATCH), (0, 0)))
    batch, height, width, channels = x.shape
    grid = x.reshape(batch, height // PATCH, PATCH, width // PATCH, PATCH, channels)
    return grid.transpose(0, 1, 3, 2, 4, 5).reshape(batch, -1, PATCH**2 * channels)
