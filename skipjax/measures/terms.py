"""A network's matrix R, and the terms of the papers' bounds that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax import linalg
from skipjax.layers import Known, known_of
from skipjax.measures import correlation, sampling
from skipjax.measures.options import MeasureOptions
from skipjax.measures.weights import Weights


def within_terms(rho: jax.Array, units: jax.Array, channels: jax.Array) -> jax.Array:
    """g = -c [(n - 1) log(1 - rho) + log(1 + (n - 1) rho)] for each layer."""
    return -channels * linalg.within_logdet(rho, units)


@jax.jit
def _terms(R: jax.Array, shapes: jax.Array, cap: float) -> dict[str, jax.Array]:
    units, channels, fan_ins = shapes.astype(R.dtype)
    shrunk = linalg.shrink(R, units)
    # 0 - x, because -x would print as -0 for uncorrelated weights.
    return {
        "wc": jnp.diag(R).mean(),
        "wc_term": jnp.minimum(within_terms(jnp.diag(R), units, channels), cap).mean(),
        "gwc_term": 0 - linalg.all_weights_logdet(shrunk.matrix, units, fan_ins).value / len(R),
        "cross_term": 0 - linalg.cross_logdet(shrunk.matrix, units, fan_ins).value / len(R),
        "shrinkage": shrunk.factor,
    }


@dataclass(frozen=True, eq=False)
class LayerCorrelations:
    """The correlations of some weights under one pairing. Each figure is computed once, when it is first asked for."""

    weights: Weights
    options: MeasureOptions

    def _vectors(self, wanted: correlation.Vectors) -> Any:
        return wanted.side(self.weights.kernel(wanted.layer))

    @cached_property
    def plan(self) -> list[correlation.VectorGroup]:
        """Which vectors are compared with which."""
        return correlation.comparisons(self.weights.inventory, str(self.options.pairing))

    @cached_property
    def replicates(self) -> jax.Array:
        """The independent estimates whose mean is a sampled R."""
        depth, options = self.weights.depth, self.options
        assert options.sample is not None
        return self._withheld(sampling.replicates(self.plan, depth, self._vectors, options.sample, options.seed))

    @cached_property
    def _in_doubt(self) -> np.ndarray:
        """True for each pair with a layer that has several readings."""
        is_open = np.array([known_of(layer) < Known.ALL for layer in self.weights.inventory.layers])
        return is_open | is_open[:, None]

    def _withheld(self, R: jax.Array) -> jax.Array:
        return jnp.where(self._in_doubt, jnp.nan, R) if self._in_doubt.any() else R

    @cached_property
    def R(self) -> jax.Array:
        if self.options.sample is not None:
            return self.replicates.mean(0)
        return self._withheld(correlation.mean_cosines(self.plan, self.weights.depth, self._vectors))

    @cached_property
    def standard_errors(self) -> jax.Array:
        """Of each entry of a sampled R."""
        return sampling.jackknife(self.replicates, lambda R: R)

    @cached_property
    def chance(self) -> np.ndarray:
        return np.where(self._in_doubt, np.nan, correlation.chance_levels(self.plan, self.weights.depth))

    def terms_of(self, R: jax.Array) -> dict[str, jax.Array]:
        """The measures that depend on the weights through R alone."""
        layers = self.weights.inventory.layers
        shapes = np.array([(layer.units, layer.channels, layer.fan_in) for layer in layers]).T
        return _terms(R, shapes, np.inf if self.options.cap is None else self.options.cap)

    @cached_property
    def terms(self) -> dict[str, jax.Array]:
        return self.terms_of(self.R)

    @cached_property
    def terms_by_chance(self) -> dict[str, jax.Array]:
        """`terms`, were every entry of R at its chance level."""
        return self.terms_of(jnp.asarray(np.nan_to_num(self.chance), self.R.dtype))
