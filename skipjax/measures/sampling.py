"""R from random subsets of each layer's vectors, for models too wide to compare in full."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.measures.correlation import VectorGroup, Vectors, mean_cosines

REPLICATES = 16

Fetch = Callable[[Vectors], Any]


class _Draws(NamedTuple):
    """The vectors that are in any draw, and for each draw the places of its own among them."""

    vectors: Any
    places: np.ndarray


def _draws(vectors: Vectors, number: int, fetch: Fetch, seed: int) -> _Draws:
    # The side's name is part of the seed, so renaming such a function changes every sampled value.
    random = np.random.default_rng([seed, vectors.layer, *vectors.side.__name__.encode()])
    picks = np.stack([random.choice(vectors.number, number, replace=False) for _ in range(REPLICATES)])
    kept, places = np.unique(picks, return_inverse=True)
    whole = fetch(vectors)
    # Adding 0 x the largest weight makes the estimate NaN if any weight is, even one that is in no draw.
    with np.errstate(invalid="ignore"):
        return _Draws(whole[:, kept] + 0 * abs(whole).max(), places.reshape(picks.shape))


def _group_replicates(group: VectorGroup, size: int, fetch: Fetch, sample: int, seed: int) -> jax.Array:
    """The entries of `replicates` that one group gives, with 0 for the others."""
    smaller = {whole: whole._replace(number=min(sample, whole.number)) for whole in (*group.first, *group.second)}
    draws = {part: _draws(whole, part.number, fetch, seed) for whole, part in smaller.items()}
    plan = [VectorGroup([smaller[whole] for whole in group.first], [smaller[whole] for whole in group.second])]

    def estimate(index: int) -> jax.Array:
        return mean_cosines(plan, size, lambda part: draws[part].vectors[:, draws[part].places[index]])

    return jnp.stack([estimate(index) for index in range(REPLICATES)])


def replicates(plan: Sequence[VectorGroup], size: int, fetch: Fetch, sample: int, seed: int) -> jax.Array:
    """Independent unbiased estimates of R, (REPLICATES, L, L), each from `sample` vectors of every layer."""
    if sample < 2:
        raise SkipjaxError(f"a sample of {sample} holds no pair of units; give 2 or more")
    if seed < 0:
        raise SkipjaxError(f"the seed {seed} is negative; give 0 or more")
    return sum((_group_replicates(group, size, fetch, sample, seed) for group in plan), jnp.zeros(()))


def jackknife(estimates: jax.Array, function: Callable[[jax.Array], Any]) -> Any:
    """The standard error of `function` of the replicates' mean, from leaving each replicate out in turn."""
    count = len(estimates)
    values = jax.vmap(function)((estimates.sum(0) - estimates) / (count - 1))
    # Subtracting the first value makes the error exactly 0 where all replicates agree.
    return jax.tree.map(lambda value: (value - value[:1]).std(0) * (count - 1) ** 0.5, values)
