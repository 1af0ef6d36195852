"""The papers' posteriors: weights that read the same input are correlated, within a layer or across layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers import Layer, stored_layers
from skipjax.linalg import all_weights_logdet
from skipjax.posterior.gaussian import HIGHEST, Diagonal, Posterior, Tree, like, standard_normal


def matrices(layers: Sequence[Layer], tree: Tree) -> list[jax.Array]:
    """Each layer's kernel as a (fan-in, units) matrix."""
    return [layer.kernel(tree).reshape(layer.fan_in, layer.units) for layer in layers]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CrossLayer(Posterior):
    """Deviations `std`, and the correlation matrix C of `skipjax.linalg.all_weights_logdet`.

    Two weights of layers l and s that read the same input have correlation R[l, s]. All else, biases and norm
    parameters included, is independent. `layers` defaults to those that `skipjax.layers.find_layers` sees.
    """

    mean: Tree
    std: Tree
    R: jax.Array
    layers: tuple[Layer, ...] = field(default=(), metadata={"static": True})

    def _structure(self) -> tuple[tuple[Layer, ...], jax.Array]:
        layers = self.layers or stored_layers(self.mean).layers
        R = jnp.asarray(self.R)
        if R.shape != (len(layers),) * 2:
            raise SkipjaxError(f"the correlations are for {len(R)} layers but there are {len(layers)}; give one each")
        return layers, (R + R.T) / 2

    def noise(self, key: jax.Array) -> Tree:
        """For each input, units keep sqrt(1 - rho) of their own noise, and their means are mixed by M's factor.

        Args:
            key: a JAX random key.

        Returns:
            A tree shaped as `mean`.
        """
        layers, R = self._structure()
        order = np.argsort([-layer.fan_in for layer in layers], kind="stable")
        layers = tuple(layers[index] for index in order)
        R = R[order][:, order]
        z = standard_normal(key, self.mean)
        # Reading kernels out of the tree is linear and one-to-one, so its transpose writes them back.
        own, write_back = jax.vjp(lambda tree: matrices(layers, tree), z)
        root = jnp.sqrt(jnp.array([layer.units for layer in layers], R.dtype))
        rho = jnp.where(root > 1, jnp.diag(R), 0)
        R = jnp.where(jnp.eye(len(R), dtype=bool), jnp.diag(rho), R)
        factor = jnp.linalg.cholesky(jnp.diag(1 - rho) + R * jnp.outer(root, root))
        # By falling fan-in, a layer draws only on earlier ones, which have all of its inputs.
        means = jnp.stack([jnp.pad(e.mean(1), (0, layers[0].fan_in - len(e))) for e in own])
        mixed = jnp.matmul(factor, means * root[:, None], precision=HIGHEST) / root[:, None]
        changes = [
            (jnp.sqrt(1 - rho[k]) * (e - means[k, : len(e), None]) + mixed[k, : len(e), None] - e).astype(e.dtype)
            for k, e in enumerate(own)
        ]
        return jax.tree.map(lambda s, e, change: s * (e + change), like(self.std, self.mean), z, *write_back(changes))

    def variance(self) -> Tree:
        return Diagonal(self.mean, self.std).variance()

    def log_volume(self) -> jax.Array:
        layers, R = self._structure()
        return all_weights_logdet(R, [layer.units for layer in layers], [layer.fan_in for layer in layers]).value


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WithinLayer(Posterior):
    """`CrossLayer` with a diagonal R: `rho` holds one correlation for each layer."""

    mean: Tree
    std: Tree
    rho: jax.Array
    layers: tuple[Layer, ...] = field(default=(), metadata={"static": True})

    def _general(self) -> CrossLayer:
        return CrossLayer(self.mean, self.std, jnp.diag(jnp.ravel(jnp.asarray(self.rho))), self.layers)

    def noise(self, key: jax.Array) -> Tree:
        return self._general().noise(key)

    def variance(self) -> Tree:
        return self._general().variance()

    def log_volume(self) -> jax.Array:
        return self._general().log_volume()
