"""ResNets with a mask over their shortcuts."""

import functools

import flax.linen as nn
from jax import Array

from skipjax.models.parts import Init, Parts
from skipjax.models.stack import connect, wiring_of
from skipjax.topology import Mask


def projections(mask: Mask, bottleneck: int) -> tuple[str, ...]:
    """The mask's digits for the shortcuts that have weights. Masks that agree in these have the same parameters."""
    # A stage's first shortcut is projected. With basic blocks the first stage keeps the stem's shape, and needs none.
    digits = tuple(group[0] for group in mask.name.split("-"))
    return digits if bottleneck else digits[1:]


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

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)

        def conv(z: Array, units: int, size: int, stride: int = 1) -> Array:
            return parts.batch_norm(parts.conv(z, units, size, stride, bias=False))

        def block(z: Array, units: int, stride: int) -> Array:
            if not self.bottleneck:
                return conv(nn.relu(conv(z, units, 3, stride)), units, 3)
            inner = units * self.bottleneck
            return conv(nn.relu(conv(nn.relu(conv(z, inner, 1)), inner, 3, stride)), 4 * units, 1)

        stem = nn.relu(conv(x, self.width, 3))

        def project(z: Array, update: Array) -> Array:
            # Every stage but the first halves the image.
            return z if z.shape == update.shape else conv(z, update.shape[-1], 1, 1 if z is stem else 2)

        blocks = [
            functools.partial(block, units=self.width * 2**stage, stride=2 if stage and not index else 1)
            for stage, size in enumerate(self.topology.groups)
            for index in range(size)
        ]
        x = connect(self, wiring_of(self.topology), blocks, stem, gates=gates, project=project, after=nn.relu)
        return parts.dense(x.mean(axis=(1, 2)), self.classes)
