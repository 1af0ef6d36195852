"""Networks with a mask over their residual connections."""

from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.models.parts import Init, Parts
from skipjax.topology import Mask

VIT_HEADS = 4
_VIT_PATCH = 4


class ResNet(nn.Module):
    """A ResNet v1 for small images: a 3x3 stem, a stage for each group of the mask, mean pooling and a linear head.

    A removed shortcut takes its 1x1 projection with it. `bottleneck` is 0 for basic blocks, 1 for ResNet-50's
    blocks, and 2 for Wide ResNet-50's, whose inner layers are twice as wide.
    """

    topology: Mask = Mask("11-11-11-11")
    width: int = 64
    classes: int = 10
    bottleneck: int = 0
    initializer: Init = "uniform"

    @nn.nowrap
    def _projects(self, stage: int, block: int) -> bool:
        return block == 0 and (stage > 0 or self.bottleneck > 0)

    def _as_gated(self) -> tuple[Self, np.ndarray]:
        """A network shared by all masks with the same projections, and the `gates` that make it compute this one."""
        fullest = "-".join(
            "".join(digit if self._projects(stage, block) else "1" for block, digit in enumerate(group))
            for stage, group in enumerate(self.topology.name.split("-"))
        )
        return self.clone(topology=Mask(fullest)), np.array(self.topology.kept, np.float32)

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)

        def conv(z: Array, units: int, size: int, stride: int = 1) -> Array:
            return parts.batch_norm(parts.conv(z, units, size, stride, bias=False))

        x = nn.relu(conv(x, self.width, 3))
        blocks = [(stage, block) for stage, size in enumerate(self.topology.groups) for block in range(size)]
        for index, (stage, block) in enumerate(blocks):
            units, stride = self.width * 2**stage, 2 if stage > 0 and block == 0 else 1
            if self.bottleneck:
                inner = units * self.bottleneck
                z = conv(nn.relu(conv(nn.relu(conv(x, inner, 1)), inner, 3, stride)), 4 * units, 1)
            else:
                z = conv(nn.relu(conv(x, units, 3, stride)), units, 3)
            if self.topology.kept[index]:
                shortcut = conv(x, z.shape[-1], 1, stride) if self._projects(stage, block) else x
                z += shortcut if gates is None else gates[index] * shortcut
            x = nn.relu(z)
        return parts.dense(x.mean(axis=(1, 2)), self.classes)


class ViT(nn.Module):
    """A pre-norm vision transformer on 4x4 patches, with four heads and mean pooling.

    Each group of the mask is a block: its first digit is the residual round attention, its second round the MLP.
    """

    topology: Mask = Mask("11-11-11-11")
    width: int = 128
    classes: int = 10
    initializer: Init = "uniform"

    def _as_gated(self) -> tuple[Self, np.ndarray]:
        """A network shared by all masks of this depth, and the `gates` that make it compute this one."""
        return self.clone(topology=Mask.full(self.topology.groups)), np.array(self.topology.kept, np.float32)

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)

        def attention(z: Array) -> Array:
            query, key, value = (parts.dense(z, self.width).reshape(*z.shape[:2], VIT_HEADS, -1) for _ in range(3))
            scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
            mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), value)
            return parts.dense(mixed.reshape(z.shape), self.width)

        def mlp(z: Array) -> Array:
            return parts.dense(nn.gelu(parts.dense(z, 2 * self.width)), self.width)

        x = parts.dense(_patches(x), self.width)
        x += self.param("position_embedding", nn.initializers.normal(0.02), (1, *x.shape[1:]))
        for index, kept in enumerate(self.topology.kept):
            z = (mlp if index % 2 else attention)(parts.layer_norm(x))
            if kept:
                z += x if gates is None else gates[index] * x
            x = z
        return parts.dense(parts.layer_norm(x).mean(axis=1), self.classes)


def _patches(x: Array) -> Array:
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % _VIT_PATCH), (0, -x.shape[2] % _VIT_PATCH), (0, 0)))
    batch, height, width, channels = x.shape
    grid = x.reshape(batch, height // _VIT_PATCH, _VIT_PATCH, width // _VIT_PATCH, _VIT_PATCH, channels)
    return grid.transpose(0, 1, 3, 2, 4, 5).reshape(batch, -1, _VIT_PATCH**2 * channels)
