"""The skip paper's MLP and CNN."""

import itertools
from collections.abc import Callable
from typing import Self

import flax.linen as nn
import numpy as np
from jax import Array

from skipjax.models.parts import Init, Parts, flatten
from skipjax.topology import Topology


class _SkipNetwork(nn.Module):
    topology: Topology = Topology()
    width: int = 256
    classes: int = 10
    batch_norm: bool = False
    initializer: Init = "uniform"

    def _as_gated(self) -> tuple[Self, np.ndarray]:
        """A network shared by all topologies of these shapes, and the `gates` that make it compute this one."""
        depth = self.topology.depth
        fullest = Topology(tuple(itertools.combinations(range(1, depth), 2)), depth)
        return self.clone(topology=fullest), self.topology.adjacency().astype(np.float32)

    @nn.nowrap
    def _hidden(self, parts: Parts, layer: Callable[[Array, int], Array], x: Array, gates: Array | None) -> Array:
        states = [x]
        for target in range(1, self.topology.depth):
            z = layer(states[-1], self.width)
            z = nn.relu(parts.batch_norm(z) if self.batch_norm else z)
            for source in (source for source, to in self.topology.skips if to == target):
                z += states[source] if gates is None else gates[source - 1, target - 1] * states[source]
            states.append(z)
        return states[-1]


class SkipMLP(_SkipNetwork):
    """z_1 = relu(W_1 x), z_l = relu(W_l z_(l-1)) + sum of z_k over the skips (k, l), then a linear head."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)
        return parts.dense(self._hidden(parts, parts.dense, flatten(x), gates), self.classes)


class SkipCNN(_SkipNetwork):
    """As `SkipMLP`, with 3x3 convolutions of `width` channels, no pooling, and a dense head on the flattened image."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)
        return parts.dense(flatten(self._hidden(parts, parts.conv, x, gates)), self.classes)
