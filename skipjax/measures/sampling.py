"""R from random subsets of each layer's vectors, for models too wide to compare in full."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.measures.correlation import Comparison, Vectors, mean_cosines

REPLICATES = 16


Fetch = Callable[[Vectors], Any]


def _replicate(comparison: Comparison, size: int, fetch: Fetch, sample: int, seed: int) -> jax.Array:
    drawn: dict[Vectors, Any] = {}

    def draw(vectors: Vectors) -> Vectors:
        smaller = vectors._replace(number=min(sample, vectors.number))
        if smaller not in drawn:
            random = np.random.default_rng([seed, vectors.layer, *vectors.side.__name__.encode()])
            picks = np.stack([random.choice(vectors.number, smaller.number, replace=False) for _ in range(REPLICATES)])
            kept, places = np.unique(picks, return_inverse=True)
            whole = fetch(vectors)
            with np.errstate(invalid="ignore"):  # 0 x the peak carries in a NaN weight that no draw holds
                drawn[smaller] = whole[:, kept] + 0 * abs(whole).max(), places.reshape(picks.shape)
        return smaller

    plan = [Comparison(*([draw(vectors) for vectors in side] for side in comparison))]

    def estimate(index: int) -> jax.Array:
        return mean_cosines(plan, size, lambda vectors: drawn[vectors][0][:, drawn[vectors][1][index]])

    return jnp.stack([estimate(index) for index in range(REPLICATES)])


def replicates(plan: Sequence[Comparison], size: int, fetch: Fetch, sample: int, seed: int) -> jax.Array:
    """Independent unbiased estimates of R, (REPLICATES, L, L), each from `sample` vectors of every layer."""
    if sample < 2:
        raise SkipjaxError(f"a sample of {sample} holds no pair of units; give 2 or more")
    if seed < 0:
        raise SkipjaxError(f"the seed {seed} is negative; give 0 or more")
    return sum((_replicate(comparison, size, fetch, sample, seed) for comparison in plan), jnp.zeros(()))


def jackknife(estimates: jax.Array, function: Callable[[jax.Array], Any]) -> Any:
    """The standard error of `function` of the replicates' mean, from leaving each replicate out in turn."""
    count = len(estimates)
    values = jax.vmap(function)((estimates.sum(0) - estimates) / (count - 1))
    return jax.tree.map(lambda value: (value - value[:1]).std(0) * (count - 1) ** 0.5, values)
