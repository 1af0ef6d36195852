"""A small CNN whose weights take few bits, because all that an image model would otherwise have to learn is fixed."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from skipjax.models.parts import Init, MakeBlock, Parts
from skipjax.models.stack import block_count, connect, wiring_of
from skipjax.models.wirings.designs import ResidualDesign
from skipjax.models.wirings.graph import Merge
from skipjax.topology import Topology

_FREQUENCIES = 4
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))


def _joined(*parts: Array) -> Array:
    return jnp.concatenate(parts, axis=-1)


def _along_both_sides(rows: np.ndarray, columns: np.ndarray, x: Array) -> Array:
    x = jnp.einsum("ih,nhwc->niwc", rows.astype(x.dtype), x)
    return jnp.einsum("jw,niwc->nijc", columns.astype(x.dtype), x)


def _halved(x: Array) -> Array:
    """Gaussian blur of deviation 1, at every second pixel."""

    def weights(side: int) -> np.ndarray:
        bell = np.exp(-np.square(np.arange(side) - 2 * np.arange(max(1, side // 2))[:, None] - 0.5) / 2)
        return bell / bell.sum(axis=1, keepdims=True)

    return _along_both_sides(weights(x.shape[1]), weights(x.shape[2]), x)


def _low_frequencies(x: Array) -> Array:
    """The first coefficients of the orthonormal cosine transform."""

    def waves(side: int) -> np.ndarray:
        wave = np.cos(np.pi * (np.arange(side) + 0.5) * np.arange(min(_FREQUENCIES, side))[:, None] / side)
        return wave / np.linalg.norm(wave, axis=1, keepdims=True)

    return _along_both_sides(waves(x.shape[1]), waves(x.shape[2]), x)


def _neighbours(x: Array, beyond: str) -> list[tuple[Array, Array]]:
    """For each direction, the pixel ahead and the one behind. `beyond` is the mode of the padding."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), beyond)

    def at(down: int, right: int) -> Array:
        return padded[:, 1 + down : 1 + down + height, 1 + right : 1 + right + width]

    return [(at(down, right), at(-down, -right)) for down, right in _DIRECTIONS]


def _slopes(x: Array) -> Array:
    return _joined(*(ahead - behind for ahead, behind in _neighbours(x, "edge")))


def _edges_and_lines(grey: Array) -> Array:
    """Rising edges, falling edges, bright lines and dark lines, in four directions each.

    A response loses half the size of the one at a right angle to it, which sharpens its direction.
    """
    bends = _joined(*(2 * grey - ahead - behind for ahead, behind in _neighbours(grey, "edge")))
    kinds = [(found, jnp.abs(jnp.roll(found, 2, axis=-1)) / 2) for found in (_slopes(grey), bends)]
    return _joined(*(nn.relu(sign * found - across) for found, across in kinds for sign in (1, -1)))


def fixed_features(x: Array) -> Array:
    """Edges, lines, textures and colours at a quarter of the image's side, each image normalised by itself."""
    grey = x.mean(axis=-1, keepdims=True)
    rising, falling, bright, dark = jnp.split(_halved(_edges_and_lines(grey)), 4, axis=-1)
    small = _halved(grey - grey.min(axis=(1, 2), keepdims=True))
    parts = [rising, falling, bright + dark, _edges_and_lines(small), jnp.abs(_slopes(rising + falling)), small]
    if x.shape[-1] > 1:
        # Red against green, and yellow against blue.
        colours = 2 * _halved(jnp.stack([x[..., :k].mean(axis=-1) - x[..., k] for k in range(1, x.shape[-1])], axis=-1))
        parts += [nn.relu(colours), nn.relu(-colours), jnp.abs(_slopes(colours))]
    z = jnp.sqrt(_halved(_joined(*parts)) + 1e-4)
    z /= z.mean(axis=-1, keepdims=True) + z.mean(axis=(1, 2, 3), keepdims=True) / 2
    z -= z.mean(axis=-1, keepdims=True)
    return z * lax.rsqrt(jnp.square(z).mean(axis=(1, 2, 3), keepdims=True) + 1e-3)


def _surroundings(z: Array) -> Array:
    """Each pixel, a blur of its neighbours and two slopes. One weight on these does the work of several taps."""
    (right, left), _, (below, above), _ = _neighbours(z, "constant")
    return _joined(z, (left + right + above + below) / 3, 0.7 * (right - left), 0.7 * (below - above))


class CompactCNN(nn.Module):
    """`fixed_features`, a 1x1 convolution, 3x3 blocks wired as in `SkipCNN`, and a head on the lowest frequencies.

    With `prepared`, its inputs are the fixed features already.
    """

    topology: Topology | ResidualDesign = Topology()
    width: int = 16
    classes: int = 10
    initializer: Init = "uniform"
    merge: Merge = "sum"
    learnt_gates: bool = False
    block: MakeBlock | None = None
    prepared: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False, gates: Array | None = None) -> Array:
        parts = Parts(self.initializer, train)

        def plain(z: Array) -> Array:
            return nn.relu(parts.dense(_surroundings(z), self.width))

        first = nn.relu(parts.dense(x if self.prepared else fixed_features(x), self.width))
        blocks = [parts.own(self.block) if self.block else plain for _ in range(block_count(self.topology))]
        last = connect(self, wiring_of(self.topology, self.merge, self.learnt_gates), blocks, first, gates=gates)
        return parts.whole_image(_low_frequencies(last), self.classes)
