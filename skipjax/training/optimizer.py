"""A recipe as one optax chain."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from skipjax._common.live import is_own, loaded
from skipjax._common.user_code import Loader
from skipjax.errors import SkipjaxError
from skipjax.layers import Inventory, position_of, read_layers, stored_layers
from skipjax.models import CompleteP, Stacking
from skipjax.regularizers import add_decorrelation
from skipjax.training.recipe import Recipe
from skipjax.training.roles import Roles

# At this root mean square of its update, Muon takes Adam's rate (Liu et al. 2025).
_MUON_RMS = 0.2
_ADAM_EPSILON = 1e-8
_RATE_ARGUMENTS = ("learning_rate", "lr", "rate")
_OF_THE_RATE = ("rate", "tail_rate", "schedule", "warmup_steps")
Factory = Callable[[Array, Array], optax.GradientTransformation]


def _muon_axes(params: Any, layers: Inventory | None, heads: Any, stacking: Stacking | None) -> Any:
    """How Muon reads each kernel as a matrix. None leaves an array to Adam, as is usual for the output layer too."""
    inventory = read_layers(params, layers) if layers else stored_layers(params)
    is_head, structure = jax.tree.flatten(heads)
    letters = {position_of(layer): layer.axes for layer in inventory.layers}
    axes = jax.tree.unflatten(structure, ["" if head else letters.get(at, "") for at, head in enumerate(is_head)])
    if stacking:
        # Muon takes the matrices along any other axis one by one.
        axes = stacking.stack(axes, lambda rows: rows[0] and f"-{rows[0]}")

    def numbers(own: str) -> optax.contrib.MuonDimensionNumbers | None:
        sides = [tuple(axis for axis, letter in enumerate(own) if letter in side) for side in ("it", "o")]
        return optax.contrib.MuonDimensionNumbers(*sides) if own else None

    return jax.tree.map(numbers, axes)


@dataclass(frozen=True, eq=False)
class Trained:
    """The arrays that an optimiser trains: `params` as they are stored, and their `stacking` if it sees them stacked.

    `layers` are those of a trace, if any.
    """

    params: Any
    roles: Roles
    layers: Inventory | None = None
    stacking: Stacking | None = None
    scaling: CompleteP | None = None

    def mask(self, stored: Any) -> Any:
        """One of the `roles`, for the arrays as the optimiser sees them."""
        return self.stacking.stack(stored, all) if self.stacking else stored

    @cached_property
    def muon_axes(self) -> Any:
        return _muon_axes(self.params, self.layers, self.roles.heads, self.stacking)

    def moved(self, params: Any, moves: Any) -> Any:
        """After a step. What is frozen stays as it is, whatever the decay."""
        after = optax.apply_updates(params, moves)
        if self.roles.frozen is None:
            return after
        return jax.tree.map(lambda stays, old, new: old if stays else new, self.mask(self.roles.frozen), params, after)


def _muon(recipe: Recipe, axes: Any) -> optax.GradientTransformation:
    """The direction of descent. A rate of -1 undoes optax's own change of sign."""
    return optax.contrib.muon(
        -1.0,
        adam_b1=recipe.momentum,
        adam_b2=recipe.beta2,
        muon_weight_dimension_numbers=lambda _: axes,
        consistent_rms=_MUON_RMS,
    )


def _is_made(given: Any) -> bool:
    return hasattr(given, "init") and hasattr(given, "update")


def rate_argument(recipe: Recipe, given: Any) -> str | None:
    """The argument by which the user's optimiser takes the recipe's rate, if it does."""
    accepted = inspect.signature(given).parameters if callable(given) and not _is_made(given) else ()
    fixed = recipe.optimizer_args or {}
    return next((name for name in _RATE_ARGUMENTS if name in accepted and name not in fixed), None)


def takes_rate(recipe: Recipe, load: Loader) -> bool:
    """Whether the recipe's rate reaches its optimiser. One that is given ready-made has its own inside."""
    return not is_own(recipe.optimizer) or rate_argument(recipe, loaded(recipe.optimizer, load).value) is not None


def own_factory(recipe: Recipe, given: Any) -> Factory:
    """The user's optimiser as a function of the rate and the decay. Refuses a setting that would not reach it."""
    is_made = _is_made(given)
    if not is_made and not callable(given):
        raise SkipjaxError(f"{recipe.optimizer} is no optimiser; give an optax transformation, or a function for one")
    accepted, args = () if is_made else inspect.signature(given).parameters, recipe.optimizer_args or {}
    rate_name = rate_argument(recipe, given)
    takes_decay = "weight_decay" in accepted and "weight_decay" not in args
    unheard = ["momentum", "beta2", *(() if rate_name else _OF_THE_RATE), *(() if takes_decay else ["weight_decay"])]
    for key in (*unheard, *(["optimizer_args"] if is_made else [])):
        if key in recipe.model_fields_set and getattr(recipe, key):
            raise SkipjaxError(
                f"training.{key} would not reach {recipe.optimizer}; remove it. A factory gets learning_rate and "
                "weight_decay if it takes them, and all else from optimizer_args"
            )

    def make(rate: Array, decay: Array) -> optax.GradientTransformation:
        offered = ({rate_name: rate} if rate_name else {}) | ({"weight_decay": decay} if takes_decay else {})
        return given if is_made else given(**offered, **args)

    return make


def _with_raw_keys(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Keeps the random keys in a state as plain integers, which can be stacked and saved."""

    def is_key(leaf: Any) -> bool:
        return jnp.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)

    def raw(state: Any) -> Any:
        return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)

    def update(updates: Any, state: Any, params: Any = None, **offered: Any) -> tuple[Any, Any]:
        kinds = jax.eval_shape(inner.init, params)
        state = jax.tree.map(lambda leaf, kind: jax.random.wrap_key_data(leaf) if is_key(kind) else leaf, state, kinds)
        updates, state = optax.with_extra_args_support(inner).update(updates, state, params, **offered)
        return updates, raw(state)

    return optax.GradientTransformationExtraArgs(lambda params: raw(inner.init(params)), update)


def _decorrelation(recipe: Recipe, layers: Inventory | None, is_due: bool | None) -> optax.GradientTransformation:
    """If it is known whether this step is one of every so many, the program needs no branch."""
    every = recipe.decorrelation_every
    strength, every = (recipe.decorrelation, every) if is_due is None else (every * recipe.decorrelation, 1)
    link = add_decorrelation(strength, every=every, cross_layer=recipe.cross_layer, layout=layers)

    def rest(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        return updates, state._replace(count=optax.safe_increment(state.count))

    return optax.GradientTransformation(link.init, rest) if is_due is False else link


def chain(
    recipe: Recipe, own: Factory | None, trained: Trained, rate: Array, decay: Array, decorrelates: bool | None = None
) -> optax.GradientTransformation:
    """From gradients to the change in the weights, at one step's `rate`.

    SGD and Adam add the decay to the gradient of every array, as PyTorch does. AdamW and Muon add it afterwards, to the
    direction, and only for kernels and embeddings. The links have names so that a checkpoint survives a new one.
    """
    coupled = recipe.optimizer in ("sgd", "adam")
    links: dict[str, optax.GradientTransformation] = {}
    if recipe.clip_norm:
        links["clip"] = optax.clip_by_global_norm(recipe.clip_norm)
    if coupled:
        links["decay"] = optax.add_decayed_weights(decay)
    if recipe.decorrelation:
        links["decorrelation"] = _decorrelation(recipe, trained.layers, decorrelates)
    if own:
        return optax.named_chain(*links.items(), ("own", _with_raw_keys(own(rate, decay))))
    if recipe.optimizer == "muon":
        links["direction"] = _muon(recipe, trained.muon_axes)
    elif recipe.optimizer == "sgd":
        links["direction"] = optax.trace(recipe.momentum)
    elif scaling := trained.scaling:
        epsilon = _ADAM_EPSILON / (scaling.wider * scaling.deeper)
        links["direction"] = optax.scale_by_adam(recipe.momentum, recipe.beta2, epsilon)
        links["width"] = optax.masked(optax.scale(1 / scaling.wider), trained.mask(trained.roles.hidden))
    else:
        links["direction"] = optax.scale_by_adam(recipe.momentum, recipe.beta2, _ADAM_EPSILON)
    if not coupled:
        links["decay"] = optax.add_decayed_weights(decay, trained.mask(trained.roles.decayed))
    return optax.named_chain(*links.items(), ("rate", optax.scale_by_learning_rate(rate)))


def schedule_free_in(state: Any) -> optax.contrib.ScheduleFreeState | None:
    """The part of an optimiser's state from which a schedule-free method's average weights follow, if it has one."""

    def is_it(node: Any) -> bool:
        return isinstance(node, optax.contrib.ScheduleFreeState)

    return next(filter(is_it, jax.tree.leaves(state, is_leaf=is_it)), None)


def to_evaluate(params: Any, state: Any) -> Any:
    """The weights to score and to store. A schedule-free method takes its gradients at other ones."""
    free = schedule_free_in(state)
    if free is None:
        return params
    if len(jax.tree.leaves(free.z)) < len(jax.tree.leaves(params)):
        raise SkipjaxError("a schedule-free optimiser trains only some of the arrays; let it train them all")
    return optax.contrib.schedule_free_eval_params(free, params)
