"""Pure functions of one run: its start, a step of training, and its scores on a split."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from skipjax._common.counting import largest_divisor
from skipjax._common.devices import on_cpu
from skipjax._common.live import is_own, loaded
from skipjax._common.user_code import Loader, imported
from skipjax.data import Dataset, Split, objective_of
from skipjax.layers import (
    has_formulas,
    listed_by_name,
)
from skipjax.models import GPT, PATCH, Inputs, SkipMLP, Stacking, apply_in_training, scaling_of
from skipjax.objectives import Objective, Regression
from skipjax.training.augmenting import augmented, crop_and_flip
from skipjax.training.class_weights import class_weights
from skipjax.training.optimizer import Factory, Trained, chain, own_factory, to_evaluate
from skipjax.training.recipe import Recipe
from skipjax.training.roles import Roles
from skipjax.training.shaped_model import AUGMENT, DROPOUT, ShapedModel, key_for
from skipjax.training.timeline import Rates, Timeline, rates_of

_STEPS_FED_AT_ONCE = 16
_TOKENS_IN_A_PIECE = 512
_SAMPLED_BATCHES = 16
# On CPU a scan copies what each block keeps, which often slows a step by a tenth. Once a run has passed so many
# values through each block, that has cost as much as compiling the block.
_MOST_SCANNED_BY_AN_MLP, _MOST_SCANNED_WITH_ATTENTION = 10**8, 2 * 10**7


class State(NamedTuple):
    """All that a run carries from step to step. `stats` holds the other collections, such as batch statistics.

    A deep network's arrays are stacked, as `Task.as_state` says. The last three fields never change. They are what sets
    apart the runs that share a compiled program.
    """

    params: Any
    stats: Any
    optimizer: Any
    seed: Array
    gates: Array | None
    rates: Rates

    @property
    def variables(self) -> dict[str, Any]:
        """What one run is scored with."""
        return {"params": to_evaluate(self.params, self.optimizer), **self.stats}


def _halved(array: Array) -> Array:
    return array.astype(jnp.bfloat16) if jnp.issubdtype(array.dtype, jnp.floating) else array


@dataclass(frozen=True, eq=False)
class Task(ShapedModel):
    """A model, its data and a recipe. The examples reach the methods as arguments, so that jit does not embed them.

    `load` reads the optimiser and the loss, if the recipe names the user's own. If `unrolled`, no block is stacked.
    """

    model: nn.Module
    data: Dataset
    recipe: Recipe
    load: Loader = imported
    unrolled: bool = False

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.data.train.x.shape[1:], self.data.vocabulary)

    @property
    def classes(self) -> int:
        return self.data.classes

    @property
    def batch_size(self) -> int:
        return min(self.recipe.batch_size, self.data.training_examples)

    @property
    def tokens_per_step(self) -> int:
        """Padding included. An example that holds no tokens counts as one."""
        return self.batch_size * (self.data.train.x.shape[1] if self.data.vocabulary else 1)

    @property
    def steps_per_epoch(self) -> int:
        """Each epoch is a new shuffle, less the examples that do not fill a last batch."""
        return self.data.training_examples // self.batch_size

    @property
    def steps_per_feed(self) -> int:
        """For how many steps the device is told its examples at once."""
        return _STEPS_FED_AT_ONCE if self.data.stream else self.steps_per_epoch

    @property
    def sample_size(self) -> int:
        """How many examples of a split are scored, when the timeline says that a sample will do."""
        return _SAMPLED_BATCHES * self.batch_size

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.recipe, self.steps_per_epoch)

    @cached_property
    def objective(self) -> Objective:
        return objective_of(self.data, loaded(self.recipe.loss, self.load).value if self.recipe.loss else None)

    @cached_property
    def class_weights(self) -> np.ndarray | None:
        given = self.recipe.class_weights
        return None if given is None else class_weights(self.data, given)

    @cached_property
    def _own_optimizer(self) -> Factory | None:
        named = self.recipe.optimizer
        return own_factory(self.recipe, loaded(named, self.load).value) if is_own(named) else None

    @cached_property
    def _augment(self) -> Callable[..., Any] | None:
        given = self.data.augment
        return None if given is False else crop_and_flip if given is True else loaded(given, self.load).value

    @property
    def remat(self) -> bool:
        return self.recipe.remat and not self.unrolled

    @cached_property
    def step_stacking(self) -> Stacking | None:
        """`stacking`, unless the run is so long that compiling each block of a step by itself pays."""
        if not self.stacking or self.remat or not on_cpu():
            return self.stacking
        shape, is_mlp = self.data.train.x.shape[1:], isinstance(self.model, SkipMLP)
        positions = 1 if is_mlp else shape[0] if self.data.vocabulary else math.prod(shape[:2]) // PATCH**2
        values = self.timeline.total * self.batch_size * positions * self.model.width
        most = _MOST_SCANNED_BY_AN_MLP if is_mlp else _MOST_SCANNED_WITH_ATTENTION
        return self.stacking if values <= most else None

    @cached_property
    def trained(self) -> Trained:
        """The state holds stacked arrays unless the optimiser may tell arrays apart, as decorrelation does."""
        # The optimiser changes the stored arrays. Its program names a run, so it keeps the order of their names.
        layers = listed_by_name(self.layers) if self.is_own and not has_formulas(self.layers) else None
        is_blind = not (self.recipe.decorrelation or is_own(self.recipe.optimizer) or has_formulas(self.layers))
        stacking = self.step_stacking if is_blind else None
        return Trained(self.shapes["params"], Roles(self), layers, stacking, scaling_of(self.model))

    def as_state(self, tree: Any, join: Callable[..., Any] = jnp.stack) -> Any:
        """From the stored form of variables or of a `State` to that which training uses."""
        return self.trained.stacking.stack(tree, join) if self.trained.stacking else tree

    def as_stored(self, tree: Any, split: Callable[..., Any] = jnp.unstack) -> Any:
        """Undo `as_state`."""
        return self.trained.stacking.unstack(tree, split) if self.trained.stacking else tree

    def optimizer(self, rates: Rates, step: Array, decorrelates: bool | None = None) -> optax.GradientTransformation:
        rate = self.timeline.rate(step, rates)
        return chain(self.recipe, self._own_optimizer, self.trained, rate, rates.decay, decorrelates)

    def start(self, seed: Array, variables: dict[str, Any] | None = None) -> State:
        """`variables` are the seed's own, `as_state`, if they are drawn already."""
        stats = dict(variables or self.as_state(self.initial_variables(seed)))
        rates = rates_of(self.recipe)
        params = stats.pop("params")
        return State(params, stats, self.optimizer(rates, jnp.int32(0)).init(params), seed, None, rates)

    @cached_property
    def state_shapes(self) -> State:
        def join(rows: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((len(rows), *rows[0].shape), rows[0].dtype)

        return jax.eval_shape(self.start, jax.ShapeDtypeStruct((), jnp.uint32), self.as_state(self.shapes, join))

    def _precision(self) -> Any:
        return jax.default_matmul_precision("highest" if self.recipe.precision == "float32" else "default")

    def as_rows(self, outputs: Any) -> Array:
        """A model with one regression target may return a number for each example."""
        outputs = super().as_rows(outputs)
        return outputs[:, None] if outputs.ndim == 1 and isinstance(self.objective, Regression) else outputs

    def loss(self, params: Any, state: State, batch: Split, step: Array) -> tuple[Array, Any]:
        """The mean loss in training mode with any that the model sows, and the updated batch statistics."""
        x, targets = self.data.scale(batch.x), jnp.asarray(batch.y)
        if self._augment:
            x, targets = augmented(self._augment, key_for(state.seed, AUGMENT, step), x, targets)
        gates = state.gates
        if self.recipe.precision == "bfloat16":
            params, x, gates = jax.tree.map(_halved, (params, x, gates))
        model = self.model.clone(remat=True) if self.remat else self.model
        variables = {"params": params, **state.stats}
        with self._precision():
            given = self.step_stacking.stack(variables) if self.step_stacking else variables
            key, mutable = key_for(state.seed, DROPOUT, step), [*state.stats, *self.sown_losses]
            outputs, stats = apply_in_training(model, given, x, key, mutable, gates)
        sown = jax.tree.leaves([stats.pop(name) for name in self.sown_losses])
        if self.step_stacking and not self.trained.stacking:
            stats = self.step_stacking.unstack(stats)
        outputs = self.as_rows(outputs)
        if self.class_weights is None:
            loss = self.objective.mean_loss(outputs, targets, self.recipe.label_smoothing)
        else:
            losses = self.objective.losses(outputs, targets, self.recipe.label_smoothing)
            loss = (losses * jnp.asarray(self.class_weights)[targets]).mean()
        return sum((jnp.sum(term, dtype=loss.dtype) for term in sown), loss), stats

    @property
    def _pieces(self) -> int:
        """On CPU a batch of text goes in pieces that stay in cache, if it is certain that rows do not interact."""
        model, rows = self.model, self.batch_size
        is_plain = isinstance(model, GPT) and not (self.is_own or self.has_own_wiring or model.dropout)
        if not is_plain or self.recipe.loss or self._augment or not on_cpu():
            return 1
        return largest_divisor(rows, rows * self.data.train.x.shape[1] // _TOKENS_IN_A_PIECE)

    def gradients(self, state: State, batch: Split, step: Array) -> tuple[Array, Any, Any]:
        """`loss`, its gradient, and the updated batch statistics."""
        if self._pieces == 1:
            (loss, stats), gradients = jax.value_and_grad(self.loss, has_aux=True)(state.params, state, batch, step)
            return loss, gradients, stats

        def add(total: Any, piece: Split) -> tuple[Any, None]:
            share = self.objective.counted(piece.y).sum() / jnp.maximum(1, self.objective.counted(batch.y).sum())
            part = jax.value_and_grad(lambda params: share * self.loss(params, state, piece, step)[0])(state.params)
            return jax.tree.map(jnp.add, total, part), None

        pieces = jax.tree.map(lambda array: array.reshape(self._pieces, -1, *array.shape[1:]), batch)
        loss, gradients = lax.scan(add, jax.tree.map(jnp.zeros_like, (0.0, state.params)), pieces)[0]
        return loss, gradients, state.stats

    def step(self, state: State, batch: Split, step: Array, decorrelates: bool | None = None) -> State:
        """`decorrelates` says whether `decorrelation_every` falls on this step, if the caller knows."""
        loss, gradients, stats = self.gradients(state, batch, step)
        # Under these names, optax's line searches and schedules ask for the loss.
        offered = {"value": loss, "grad": gradients, "value_fn": lambda at: self.loss(at, state, batch, step)[0]}
        with self._precision():
            optimizer = self.optimizer(state.rates, step, decorrelates)
            moves, moments = optimizer.update(gradients, state.optimizer, state.params, **offered)
        return state._replace(params=self.trained.moved(state.params, moves), stats=stats, optimizer=moments)

    def score(
        self, state: State, split: Split, spread: Callable[[Split], Any] = lambda batch: batch
    ) -> tuple[dict[str, Array], Array]:
        """Each score's mean over a whole split, and the number of positions. One that is true or false is counted.

        `spread` may share each block of examples out between devices.
        """
        total = len(split.y)
        # The float32 logits of a batch of text can take more of an accelerator's memory than its training does.
        size = min(self.batch_size * (1 if self.data.vocabulary and not on_cpu() else 2), total)

        def block(first: Array) -> dict[str, Array]:
            # The last block overlaps the one before it, and leaves out what that one counted.
            start = jnp.minimum(first, total - size)
            x, y = spread(jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, size), split))
            scores = self.objective.scores(self.outputs(state.variables, self.data.scale(x), state.gates), y)
            new, counted = start + jnp.arange(size) >= first, self.objective.counted(y)
            new = new if counted is None else new[:, None] & counted
            return {name: jnp.where(new, values, values.dtype.type(0)).sum() for name, values in scores.items()}

        counted = self.objective.counted(split.y)
        count = total if counted is None else counted.sum()
        sums = {name: parts.sum() for name, parts in lax.map(block, jnp.arange(0, total, size)).items()}
        means = {name: part / count for name, part in sums.items() if jnp.issubdtype(part.dtype, jnp.floating)}
        return sums | means, jnp.asarray(count)
