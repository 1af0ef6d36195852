"""The posterior interface, and its members that need no knowledge of layers."""

import abc
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from skipjax.errors import SkipjaxError
from skipjax.linalg import cholesky_logdet

Tree = Any
HIGHEST = jax.lax.Precision.HIGHEST


def total(tree: Tree) -> jax.Array:
    """The sum of every value in a pytree."""
    return sum((jnp.sum(leaf) for leaf in jax.tree.leaves(tree)), jnp.asarray(0.0))


def like(values: Tree, mean: Tree) -> Tree:
    """A number, or a pytree whose structure `mean` extends, broadcast to `mean`'s shapes and types."""
    try:
        spread = jax.tree.broadcast(values, mean)
        return jax.tree.map(
            lambda v, m: jnp.broadcast_to(jnp.asarray(v, jnp.result_type(m)), jnp.shape(m)), spread, mean
        )
    except ValueError:
        raise SkipjaxError(
            "a deviation does not fit the weights; give one number, or a pytree shaped like them"
        ) from None


def standard_normal(key: jax.Array, mean: Tree) -> Tree:
    """Independent N(0, 1) values in the shapes of `mean`."""
    flat, unravel = ravel_pytree(mean)
    # One draw compiles far faster than one for each array. Without the barrier XLA repeats it wherever it is read.
    return unravel(jax.lax.optimization_barrier(jax.random.normal(key, flat.shape, flat.dtype)))


class Posterior(abc.ABC):
    """A Gaussian over a pytree of weights. Each is itself a pytree, and works under `jit`, `vmap` and `grad`."""

    mean: Tree

    @abc.abstractmethod
    def noise(self, key: jax.Array) -> Tree:
        """One draw, less the mean.

        Args:
            key: a JAX random key.

        Returns:
            A tree shaped as `mean`.
        """

    @abc.abstractmethod
    def variance(self) -> Tree:
        """The variance of each weight.

        Returns:
            A tree shaped as `mean`.
        """

    @abc.abstractmethod
    def log_volume(self) -> jax.Array:
        """log det of the correlation matrix of all weights.

        Returns:
            At most 0, which it is for independent weights. NaN if no Gaussian has these correlations.
        """

    def sample(self, key: jax.Array) -> Tree:
        """One draw of the weights.

        Args:
            key: a JAX random key.

        Returns:
            A tree shaped as `mean`.
        """
        return jax.tree.map(jnp.add, self.mean, self.noise(key))

    def kl(self, prior: "Diagonal") -> jax.Array:
        """KL(self || prior) = [sum(move^2 / s^2 + v / s^2 - 1 - log(v / s^2)) - log_volume] / 2.

        Here s is the prior's deviation and v the posterior's variance, weight by weight.

        Args:
            prior: independent weights of the same shapes.

        Returns:
            The divergence in nats.

        Examples:
            >>> import jax.numpy as jnp
            >>> from skipjax.posterior import Isotropic
            >>> float(Isotropic({"w": jnp.ones(4)}, 1.0).kl(Isotropic({"w": jnp.zeros(4)}, 1.0)))
            2.0
        """
        if not isinstance(prior, Diagonal):
            raise SkipjaxError(f"the prior is a {type(prior).__name__}; give an Isotropic or a Diagonal one")
        if jax.tree.map(jnp.shape, prior.mean) != jax.tree.map(jnp.shape, self.mean):
            raise SkipjaxError("the prior and the posterior are over different weights; give both the same pytree")

        def twice(mean: jax.Array, variance: jax.Array, centre: jax.Array, allowed: jax.Array) -> jax.Array:
            ratio = variance / allowed
            return jnp.square(mean - centre) / allowed + (ratio - 1 - jnp.log(ratio))

        terms = jax.tree.map(twice, self.mean, self.variance(), prior.mean, prior.variance())
        return (total(terms) - self.log_volume()) / 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Diagonal(Posterior):
    """Independent weights. `std` is one number, one per array, or one per weight."""

    mean: Tree
    std: Tree

    def noise(self, key: jax.Array) -> Tree:
        return jax.tree.map(jnp.multiply, like(self.std, self.mean), standard_normal(key, self.mean))

    def variance(self) -> Tree:
        return jax.tree.map(jnp.square, like(self.std, self.mean))

    def log_volume(self) -> jax.Array:
        return jnp.asarray(0.0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Isotropic(Diagonal):
    """N(mean, std^2 I), with `std` one number."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LowRank(Posterior):
    """Covariance diag(std^2) + F^T F. `factors` is F: shaped like `mean`, with a leading axis over its rank."""

    mean: Tree
    std: Tree
    factors: Tree

    def noise(self, key: jax.Array) -> Tree:
        own, shared = jax.random.split(key)
        first = jax.tree.leaves(self.factors)[0]
        z = jax.random.normal(shared, (len(first),), first.dtype)
        independent = Diagonal(self.mean, self.std).noise(own)
        return jax.tree.map(lambda e, f: e + jnp.tensordot(z, f, 1, precision=HIGHEST), independent, self.factors)

    def variance(self) -> Tree:
        return jax.tree.map(lambda s, f: s**2 + jnp.sum(f**2, axis=0), like(self.std, self.mean), self.factors)

    def log_volume(self) -> jax.Array:
        """log det(I + G G^T) - sum log(1 + |column of G|^2), with G = F / std.

        Returns:
            The log-determinant of the correlation matrix of all weights.
        """
        scaled = jax.tree.map(
            lambda s, f: (f / s[None]).reshape(len(f), math.prod(s.shape)), like(self.std, self.mean), self.factors
        )
        G = jnp.hstack(jax.tree.leaves(scaled))
        gram = jnp.eye(len(G), dtype=G.dtype) + jnp.matmul(G, G.T, precision=HIGHEST)
        return cholesky_logdet(gram) - jnp.sum(jnp.log1p(jnp.sum(G**2, axis=0)))
