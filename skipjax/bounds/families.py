"""The posteriors that can be trained, as functions of unconstrained numbers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from skipjax.layers import Inventory, Layer
from skipjax.linalg import coupling, shrink
from skipjax.measures import correlation_matrix
from skipjax.posterior import HIGHEST, CrossLayer, Diagonal, Isotropic, Posterior, Tree, WithinLayer

FAMILIES = ("isotropic", "diagonal", "within-cosine", "cross-cosine", "within-learnt", "cross-learnt")


class Free(NamedTuple):
    """The trained numbers. All zero is the prior itself, except where cosines set the correlations."""

    move: Tree  # in units of the prior's deviation
    log_spread: Tree  # the posterior's deviation over the prior's
    octaves: Tree  # for each array, log2 of the prior's deviation over the given one
    links: jax.Array  # L x L: within-layer correlations on the diagonal, cross-layer ones below it


def start(family: str, mean: Tree, layers: tuple[Layer, ...]) -> Free:
    move, spread = (jax.tree.map(jnp.zeros_like, mean) for _ in range(2))
    octaves = jax.tree.map(lambda _: jnp.zeros(()), mean)
    return Free(move, jnp.zeros(()) if family == "isotropic" else spread, octaves, jnp.zeros((len(layers),) * 2))


def learnt_correlation(links: jax.Array, units: jax.Array) -> jax.Array:
    """An R whose M is positive definite for any `links`, and every such R for some."""
    # 1 + (n - 1) rho has to lie in (0, n). Bounded logits keep it there in float32 too.
    others = jnp.maximum(units - 1, 1)
    rho = (units * jax.nn.sigmoid(jnp.clip(jnp.diag(links), -8, 12) - jnp.log(others)) - 1) / others * (units > 1)
    rows = jnp.tril(links, -1) + jnp.eye(len(links))
    rows /= jnp.linalg.norm(rows, axis=1, keepdims=True)
    root = jnp.sqrt(coupling(rho, units))
    cross = jnp.matmul(rows, rows.T, precision=HIGHEST) / jnp.outer(root, root)
    return jnp.where(jnp.eye(len(links), dtype=bool), jnp.diag(rho), cross)


def build(family: str, free: Free, prior: Diagonal, found: Inventory | None) -> tuple[Posterior, Diagonal]:
    """The posterior, and the prior with its deviations rescaled. `prior.std` has an entry for every array."""
    allowed = jax.tree.map(lambda std, octaves: std * jnp.exp2(octaves), prior.std, free.octaves)
    mean = jax.tree.map(lambda centre, std, move: centre + std * move, prior.mean, allowed, free.move)
    prior = Diagonal(prior.mean, allowed)
    if family == "isotropic":
        deviations = jnp.stack([jnp.mean(jnp.log(std)) for std in jax.tree.leaves(allowed)])
        return Isotropic(mean, jnp.exp(deviations.mean() + free.log_spread)), prior
    std = jax.tree.map(lambda std, spread: std * jnp.exp(spread), allowed, free.log_spread)
    if family == "diagonal":
        return Diagonal(mean, std), prior
    assert found is not None
    layers = found.layers
    units = jnp.array([layer.units for layer in layers], jnp.float32)
    if family.endswith("learnt"):
        R = learnt_correlation(free.links, units)
    else:
        R = shrink(correlation_matrix(mean, layout=found), units).matrix
    if family.startswith("within"):
        return WithinLayer(mean, std, jnp.diag(R), layers), prior
    return CrossLayer(mean, std, R, layers), prior
