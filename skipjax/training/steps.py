"""Pure functions of one run: its start, a step of training, and its loss and error on a split."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from skipjax.data.dataset import Dataset, Split
from skipjax.models.custom import call_arguments
from skipjax.training.recipe import Recipe

# Every random draw derives from the run's seed, one of these purposes, and the step or epoch.
INIT, ORDER, AUGMENT, DROPOUT = range(4)
_CROP_MARGIN = 4


class State(NamedTuple):
    """All that a run carries from step to step. `stats` holds the other collections, such as batch statistics."""

    params: Any
    stats: Any
    optimizer: Any
    seed: Array
    gates: Array | None

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.params, **self.stats}


def _key(seed: Array, purpose: int, step: Array | int = 0) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), purpose), step)


def crop_and_flip(key: Array, images: Array) -> Array:
    """Shift each image by up to four pixels each way, filling with zeros, and mirror half of them."""
    shift_key, flip_key = jax.random.split(key)
    padded = jnp.pad(images, ((0, 0), (_CROP_MARGIN,) * 2, (_CROP_MARGIN,) * 2, (0, 0)))
    corners = jax.random.randint(shift_key, (len(images), 2), 0, 2 * _CROP_MARGIN + 1)
    crops = jax.vmap(lambda image, at: lax.dynamic_slice(image, (at[0], at[1], 0), images.shape[1:]))(padded, corners)
    return jnp.where(jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1)), crops[:, :, ::-1], crops)


def _cross_entropy(logits: Array, labels: Array) -> Array:
    # A mask, since the gradient of indexing is a scatter, which is slow on CPU.
    chosen = labels[:, None] == jnp.arange(logits.shape[1])[None]
    return -jnp.where(chosen, jax.nn.log_softmax(logits.astype(jnp.float32)), 0).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Task:
    """A model, its data and a recipe. The examples reach the methods as arguments, so that jit does not embed them."""

    model: nn.Module
    data: Dataset
    recipe: Recipe

    @property
    def batch_size(self) -> int:
        return min(self.recipe.batch_size, len(self.data.train.y))

    @property
    def steps_per_epoch(self) -> int:
        """Each epoch is a new shuffle, less the examples that do not fill a last batch."""
        return len(self.data.train.y) // self.batch_size

    def start(self, seed: Array, gates: Array | None) -> State:
        example = jnp.zeros((1, *self.data.train.x.shape[1:]), jnp.float32)
        stats = dict(nn.meta.unbox(self.model.init(_key(seed, INIT), example, **call_arguments(self.model, False))))
        params = jax.tree.map(lambda weight: weight.astype(jnp.float32), stats.pop("params"))
        return State(params, stats, self.recipe._direction().init(params), seed, gates)

    def logits(self, variables: Any, x: Array, gates: Array | None = None) -> Array:
        """The network in evaluation mode, on inputs that are already scaled."""
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(self.model.apply(variables, x, **call_arguments(self.model, False, gates)))

    def loss(self, params: Any, state: State, batch: Split, step: Array) -> tuple[Array, Any]:
        """The mean cross-entropy in training mode, and the updated batch statistics."""
        x = self.data.scale(batch.x)
        if self.data.augment:
            x = crop_and_flip(_key(state.seed, AUGMENT, step), x)
        gates = state.gates
        if self.recipe.precision == "bfloat16":
            params, x, gates = jax.tree.map(lambda array: array.astype(jnp.bfloat16), (params, x, gates))
        with jax.default_matmul_precision("highest" if self.recipe.precision == "float32" else "default"):
            logits, stats = self.model.apply(
                {"params": params, **state.stats},
                x,
                mutable=list(state.stats),
                rngs={"dropout": _key(state.seed, DROPOUT, step)},
                **call_arguments(self.model, True, gates),
            )
        return _cross_entropy(logits, jnp.asarray(batch.y)).mean(), dict(stats)

    def step(self, state: State, batch: Split, step: Array) -> State:
        gradients, stats = jax.grad(self.loss, has_aux=True)(state.params, state, batch, step)
        direction, optimizer = self.recipe._direction().update(gradients, state.optimizer, state.params)
        in_tail = step // self.steps_per_epoch >= self.recipe.epochs
        rate = jnp.where(in_tail, self.recipe._small_rate, self.recipe.rate)
        params = jax.tree.map(lambda weight, move: weight - rate * move, state.params, direction)
        return state._replace(params=params, stats=stats, optimizer=optimizer)

    def score(self, state: State, split: Split) -> tuple[Array, Array]:
        """The mean cross-entropy and the number of errors over a whole split."""
        total = len(split.y)
        size = min(2 * self.batch_size, total)

        def block(first: Array) -> tuple[Array, Array]:
            # The last block overlaps the one before it, and leaves out what that one counted.
            start = jnp.minimum(first, total - size)
            x, y = (lax.dynamic_slice_in_dim(array, start, size) for array in split)
            logits = self.logits(state.variables, self.data.scale(x), state.gates)
            new = start + jnp.arange(size) >= first
            return jnp.where(new, _cross_entropy(logits, y), 0).sum(), (new & (logits.argmax(axis=1) != y)).sum()

        losses, errors = lax.map(block, jnp.arange(0, total, size))
        return losses.sum() / total, errors.sum()
