"""The skip paper's MLP and CNN."""

import functools
from collections.abc import Callable

import flax.linen as nn
from jax import Array

from skipjax.models.parts import Init, MakeBlock, Parts, flatten
from skipjax.models.scaling import CompleteP, scaled
from skipjax.models.stack import block_count, connect, update_factor, wiring_of
from skipjax.models.stacking import Modules, Stacking
from skipjax.models.wirings.base import Block
from skipjax.models.wirings.designs import ResidualDesign
from skipjax.models.wirings.graph import Merge
from skipjax.topology import Topology


class _SkipNetwork(nn.Module):
    topology: Topology | ResidualDesign = Topology()
    width: int = 256
    classes: int = 10
    batch_norm: bool = False
    initializer: Init = "uniform"
    merge: Merge = "sum"
    learnt_gates: bool = False
    block: MakeBlock | None = None
    remat: bool = False
    scaling: CompleteP | None = None

    @property
    def stacking(self) -> Stacking:
        """How the blocks' variables are stacked."""
        plain = Modules(1, int(self.batch_norm))
        wiring = wiring_of(self.topology, self.merge, self.learnt_gates, self.scaling)
        kind = Modules(1) if self.block else plain
        return Stacking(wiring, block_count(self.topology), plain, (kind,), is_own=bool(self.block))

    @nn.nowrap
    def _hidden(
        self, parts: Parts, layer: Callable[[Parts, Array, int], Array], x: Array, gates: Array | None
    ) -> Array:
        def plain(parts: Parts, z: Array) -> Array:
            z = layer(parts, z, self.width)
            return nn.relu(parts.batch_norm(z) if self.batch_norm else z)

        def make(parts: Parts) -> Block:
            block = parts.own(self.block) if self.block else functools.partial(plain, parts)
            return scaled(block, update_factor(self.topology, self.scaling))

        first = plain(parts, x)
        return connect(
            self, self.stacking.wiring, parts.blocks(self, self.stacking, [make], self.remat), first, gates=gates
        )


class SkipMLP(_SkipNetwork):
    """z_1 = relu(W_1 x), z_l = relu(W_l z_(l-1)) + sum of z_k over the skips (k, l), then a linear head.

    `merge` and `learnt_gates` are as in `SkipGraph`. `block(name=...)` makes a module to stand for each relu(W_l z).
    """

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        """Run the network.

        Args:
            x: a batch of examples.
            train: true in a training step.
            gates: the `Topology.adjacency` of a graph within this network's, to compute that one instead.

        Returns:
            A row of outputs for each example.
        """
        parts = Parts(self.initializer, train)
        return parts.head(self._hidden(parts, Parts.dense, flatten(x), gates), self.classes, self.scaling)


class SkipCNN(_SkipNetwork):
    """As `SkipMLP`, with 3x3 convolutions of `width` channels, no pooling, and a dense head on the flattened image."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        """Run the network.

        Args:
            x: a batch of images, channels last.
            train: true in a training step.
            gates: the `Topology.adjacency` of a graph within this network's, to compute that one instead.

        Returns:
            A row of outputs for each example.
        """
        parts = Parts(self.initializer, train)
        return parts.head(flatten(self._hidden(parts, Parts.conv, x, gates)), self.classes, self.scaling)
