"""Networks whose wiring is fixed: fully connected ones, VGG and DenseNet."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.models.parts import Init, Parts, flatten, max_pool, mean_pool, pad_to


class FCN(nn.Module):
    """Dense ReLU layers of the given sizes, then a linear head."""

    hidden: tuple[int, ...]
    classes: int = 10
    batch_norm: bool = False
    initializer: Init = "he"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        parts = Parts(self.initializer, train)
        x = flatten(x)
        for units in self.hidden:
            x = parts.dense(x, units)
            x = nn.relu(parts.batch_norm(x) if self.batch_norm else x)
        return parts.dense(x, self.classes)


class VGG(nn.Module):
    """Five stages of 3x3 convolutions, each ending in max pooling, then two dense layers and a linear head.

    Images smaller than 32x32 are padded to that size. `grid`, if set, is the side that the last feature map is
    averaged or repeated to, as in the ImageNet head.
    """

    convolutions: tuple[int, ...]
    channels: tuple[int, ...]
    head_units: int
    classes: int = 10
    grid: int | None = None
    batch_norm: bool = False
    initializer: Init = "he"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        parts = Parts(self.initializer, train)
        x = pad_to(x, 32)
        for count, units in zip(self.convolutions, self.channels, strict=True):
            for layer in range(1, count + 1):
                x = parts.conv(x, units)
                x = parts.batch_norm(x) if self.batch_norm else x
                # Pooling commutes with ReLU, and leaves it a quarter of the work.
                x = nn.relu(max_pool(x) if layer == count else x)
        if self.grid:
            rows, columns = (_averaging(side, self.grid).astype(x.dtype) for side in x.shape[1:3])
            x = jnp.einsum("bhwc,ih,jw->bijc", x, rows, columns)
        x = flatten(x)
        for _ in range(2):
            x = nn.relu(parts.dense(x, self.head_units))
        return parts.dense(x, self.classes)


def _averaging(side: int, cells: int) -> np.ndarray:
    """Row i averages the pixels that cell i of `cells` equal cells overlaps."""
    cell, pixel = np.ogrid[:cells, :side]
    overlaps = (pixel * cells < (cell + 1) * side) & ((pixel + 1) * cells > cell * side)
    return overlaps / overlaps.sum(axis=1, keepdims=True)


class DenseNet(nn.Module):
    """DenseNet-BC for small images, with growth rate `width`. The default blocks are DenseNet-121's."""

    width: int = 32
    classes: int = 10
    blocks: tuple[int, ...] = (6, 12, 24, 16)
    initializer: Init = "uniform"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        parts = Parts(self.initializer, train)

        def conv(z: Array, units: int, size: int) -> Array:
            return parts.conv(nn.relu(parts.batch_norm(z)), units, size, bias=False)

        x = parts.conv(pad_to(x, 2 ** (len(self.blocks) - 1)), 2 * self.width, bias=False)
        for stage, count in enumerate(self.blocks):
            if stage:
                x = mean_pool(conv(x, x.shape[-1] // 2, 1))
            for _ in range(count):
                x = jnp.concatenate([x, conv(conv(x, 4 * self.width, 1), self.width, 3)], axis=-1)
        return parts.dense(nn.relu(parts.batch_norm(x)).mean(axis=(1, 2)), self.classes)
