"""The 0-1 errors of a classifier and of draws from a posterior."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from skipjax.errors import SkipjaxError
from skipjax.objectives import mistakes
from skipjax.posterior import Posterior, Tree

Apply = Callable[[Tree, jax.Array], jax.Array]
Examples = tuple[ArrayLike, ArrayLike]
# Each purpose has its own stream, so that the draws which are counted never steered the training.
FITTING, ESTIMATE, TEST, CHECK = 0x5F17, 0x5E57, 0x57E5, 0x5C4E
_DRAWS_PER_REPORT = 100
_EXAMPLES_PER_PASS = 500
_EXAMPLES_COMPARED = 32


def stream(seed: int, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), purpose)


def one_by_one(apply: Apply, params: Tree, x: jax.Array) -> jax.Array:
    """The logits of each example given alone. A bound is about such a classifier, so errors are counted on these."""
    with jax.default_matmul_precision("highest"):
        return jax.vmap(lambda example: apply(params, example[None])[0])(x)


def checked_examples(apply: Apply, params: Tree, examples: Examples) -> tuple[jax.Array, jax.Array]:
    """The inputs and labels on the device, once it is clear that `apply` gives logits for them."""
    x, y = jnp.asarray(examples[0]), jnp.asarray(examples[1])
    if y.ndim != 1 or not len(y) or x.shape[:1] != y.shape or not jnp.issubdtype(y.dtype, jnp.integer):
        raise SkipjaxError(f"inputs {x.shape} and {y.dtype} labels {y.shape} do not pair; give one class index each")
    if any(jnp.result_type(leaf) not in (jnp.float32, jnp.float64) for leaf in jax.tree.leaves(params)):
        raise SkipjaxError("some weights are not float32 or float64; widen them, and close `apply` over all else")
    logits = jax.eval_shape(apply, params, x[np.arange(8) % len(y)])
    if getattr(logits, "ndim", 0) != 2 or logits.shape[0] != 8 or logits.shape[1] < 2:
        raise SkipjaxError("`apply` does not return logits; return one array of shape (examples, classes)")
    if y.min() < 0 or y.max() >= logits.shape[1]:
        raise SkipjaxError(
            f"labels run from {y.min()} to {y.max()}; give class indices from 0 to {logits.shape[1] - 1}"
        )
    return x, y


def refuse_mixing(apply: Apply, candidates: Iterable[Tree], x: jax.Array) -> None:
    """Refuse an `apply` whose logits for a batch differ, at any of these weights, from those of its examples alone."""
    rows = np.linspace(0, len(x) - 1, _EXAMPLES_COMPARED).astype(int)

    @jax.jit
    def both(params: Tree, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        with jax.default_matmul_precision("highest"):
            return apply(params, x), one_by_one(apply, params, x)

    for params in candidates:
        together, alone = map(np.asarray, both(params, x[rows]))
        size = np.abs(together).max(initial=0, where=np.isfinite(together))
        if not np.allclose(together, alone, rtol=0, atol=1e-4 * size, equal_nan=True):
            raise SkipjaxError(
                "an example's logits depend on the rest of its batch; make `apply` treat each example by itself, and "
                "freeze batch statistics at the prior's (train=False)"
            )


def count_errors(apply: Apply, params: Tree, x: ArrayLike, y: ArrayLike) -> int:
    """How many examples one set of weights gets wrong."""
    x, y = jnp.asarray(x), jnp.asarray(y)
    count = jax.jit(lambda params, x, y: mistakes(one_by_one(apply, params, x), y).sum())
    parts = [slice(start, start + _EXAMPLES_PER_PASS) for start in range(0, len(y), _EXAMPLES_PER_PASS)]
    return sum(int(count(params, x[part], y[part])) for part in parts)


def draw_error_rates(
    apply: Apply,
    posterior: Posterior,
    examples: tuple[jax.Array, jax.Array],
    key: jax.Array,
    draws: int,
    batch_size: int,
    report: Callable[[int], None] = lambda done: None,
) -> np.ndarray:
    """The error rate of each of `draws` independent weight draws, on a minibatch of its own drawn with replacement.

    The rates are independent, lie in [0, 1], and have the posterior's risk on all the examples as their mean.
    """

    @jax.jit
    def errors(posterior: Posterior, x: jax.Array, y: jax.Array, key: jax.Array, draw: int) -> jax.Array:
        for_weights, for_rows = jax.random.split(jax.random.fold_in(key, draw))
        rows = jax.random.randint(for_rows, (batch_size,), 0, len(y))
        return mistakes(one_by_one(apply, posterior.sample(for_weights), x[rows]), y[rows]).sum()

    # A Python loop, because on CPU a convolution is many times slower inside scan or under vmap.
    counts: list[np.ndarray] = []
    for start in range(0, draws, _DRAWS_PER_REPORT):
        chunk = range(start, min(draws, start + _DRAWS_PER_REPORT))
        counts += jax.device_get([errors(posterior, *examples, key, draw) for draw in chunk])
        report(len(counts))
    return np.array(counts, dtype=float) / batch_size
