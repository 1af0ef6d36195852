"""Weight-correlation descent, as a loss term and as an optax transformation."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from skipjax import linalg
from skipjax.errors import SkipjaxError
from skipjax.layers import (
    Inventory,
    Layout,
    find_layers,
    flatten,
    kernel_factors,
    position_of,
    read_layers,
    settled,
    widen,
)
from skipjax.measures import comparisons, mean_cosines, within_terms

__all__ = ["add_decorrelation", "decorrelation_penalty"]

# A vector's gradient grows as 1 / norm, so one below this share of its layer's root-mean-square norm, or below
# the absolute floor, counts as zero.
DEAD_SHARE = 0.05
DEAD_NORM = 1e-4
# g is infinite at rho = 1, so it goes on along its tangent from here. The same margin is kept from a singular M.
LARGEST_RHO = 0.95

KernelMask = Any | Callable[[Any], Any]


class DecorrelationState(NamedTuple):
    """The number of updates so far."""

    count: jax.Array  # type: ignore[assignment]


def _without_dead(vectors: jax.Array) -> jax.Array:
    squares = jnp.square(lax.stop_gradient(vectors)).sum(-1, keepdims=True)
    return jnp.where(squares < jnp.maximum(DEAD_SHARE**2 * squares.mean(), DEAD_NORM**2), 0, vectors)


def _mask_by_leaf(params: Any, mask: KernelMask) -> list[bool]:
    """The mask's entry for each leaf of `params`."""
    mask = True if mask is None else mask
    # An Equinox mask is a module, and so is callable without being a function of the parameters.
    is_leaf = jax.tree_util.treedef_is_leaf(jax.tree.structure(mask))
    flags = mask(params) if callable(mask) and is_leaf else mask
    try:
        return jax.tree.leaves(jax.tree.broadcast(flags, params))
    except ValueError as error:
        raise SkipjaxError("the mask does not fit the parameters; give a tree of booleans shaped like them") from error


def decorrelation_penalty(
    params: Any,
    *,
    mask: KernelMask = None,
    cross_layer: bool = False,
    pairing: str = "inputs",
    layout: Layout | Inventory | None = None,
) -> jax.Array:
    """sum g_l over layers, with g = -c [(n - 1) log(1 - rho) + log(1 + (n - 1) rho)]; that is, L x `wc_term`.

    With `cross_layer` it is -log det C, or L x `gwc_term`, under `pairing`. Unlike those measures it counts near-dead
    vectors as zero and is linear in rho above 0.95, which keeps its gradient bounded.

    Args:
        params: any pytree of weights.
        mask: a tree of booleans like `params` or a prefix of it, or a function that makes one. Only kernels marked True
            are penalised. Biases and norm parameters never are.
        cross_layer: also penalise correlation between layers.
        pairing: which vectors of two layers meet, with `cross_layer`.
        layout: settles what the tree does not, or is the result of `skipjax.layers.trace`.

    Returns:
        A scalar to add to the loss, times a strength. It is 0 if every layer's units are at right angles.
    """
    inventory = settled(find_layers(params, layout))
    is_chosen = _mask_by_leaf(params, mask)
    layers = tuple(layer for layer in inventory.layers if is_chosen[position_of(layer) or 0])
    if not layers:
        return jnp.zeros(())
    plan = comparisons(dataclasses.replace(inventory, layers=layers), pairing if cross_layer else None)

    def fetch(vectors: Any) -> jax.Array:
        return _without_dead(vectors.side(widen(layers[vectors.layer].kernel(params))))

    R = mean_cosines(plan, len(layers), fetch)
    units, channels, fan_ins = np.array([(layer.units, layer.channels, layer.fan_in) for layer in layers], R.dtype).T

    rho = jnp.minimum(jnp.diag(R), LARGEST_RHO)
    counted = fan_ins if cross_layer else channels
    # dg / drho at LARGEST_RHO.
    slope = counted * (units - 1) * (1 / (1 - LARGEST_RHO) - 1 / (1 + (units - 1) * LARGEST_RHO))
    penalty = (within_terms(rho, units, counted) + slope * (jnp.diag(R) - rho)).sum()
    if not cross_layer:
        return penalty
    diagonal = np.eye(len(layers), dtype=bool)
    # Shrinking for R / LARGEST_RHO leaves R itself that margin from a singular matrix.
    factor = linalg.shrink(jnp.where(diagonal, jnp.diag(rho), R / LARGEST_RHO), units).factor
    return penalty - linalg.cross_logdet(jnp.where(diagonal, jnp.diag(rho), factor * R), units, fan_ins).value


@jax.custom_batching.custom_vmap
def _for_any_seed(due: jax.Array) -> jax.Array:
    """`due`, but one value for a whole vmapped batch: a `cond` on a batched flag would run both branches."""
    return due


@_for_any_seed.def_vmap
def _for_any_seed_batched(size: int, batched: list[bool], due: jax.Array) -> tuple[jax.Array, bool]:
    return _for_any_seed(due.any()), False


def add_decorrelation(
    strength: jax.typing.ArrayLike | optax.Schedule,
    *,
    mask: KernelMask = None,
    every: int = 1,
    cross_layer: bool = False,
    pairing: str = "inputs",
    layout: Layout | Inventory | None = None,
) -> optax.GradientTransformation:
    """Add `strength` x the gradient of `decorrelation_penalty` to the updates. Chain it before the optimiser.

    Args:
        strength: a number, a traced scalar, or a schedule of the step count.
        mask: which kernels to penalise, as in `decorrelation_penalty`.
        every: act on steps 0, `every`, 2 x `every` and so on, with `every` times the strength. The other steps skip the
            work, under `vmap` too.
        cross_layer: also penalise correlation between layers.
        pairing: which vectors of two layers meet, with `cross_layer`.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        An optax transformation. Its `update` needs the parameters.

    Examples:
        >>> import jax.numpy as jnp
        >>> import optax
        >>> optimiser = optax.chain(add_decorrelation(0.1), optax.sgd(1.0))
        >>> params = {"kernel": jnp.array([[1.0, 1.0], [0.0, 1.0]])}
        >>> updates, _ = optimiser.update({"kernel": jnp.zeros((2, 2))}, optimiser.init(params), params)
        >>> bool(decorrelation_penalty(optax.apply_updates(params, updates)) < decorrelation_penalty(params))
        True
    """
    if not isinstance(every, int) or every < 1:
        raise SkipjaxError(f"every is {every!r}; give a whole number of 1 or more (static under inject_hyperparams)")

    def init(params: Any) -> DecorrelationState:
        return DecorrelationState(jnp.zeros((), jnp.int32))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, DecorrelationState]:
        if params is None:
            raise SkipjaxError("add_decorrelation needs the parameters; call update(grads, state, params)")
        due = state.count % every == 0
        scale = jnp.where(due, every * (strength(state.count) if callable(strength) else strength), 0)
        leaves = jax.tree.leaves(params)
        structure: Any = jax.tree.structure(params)
        places = {leaf.name: leaf.position or 0 for leaf in flatten(params)}
        kernels = {places[name]: leaves[places[name]] for name in kernel_factors(read_layers(params, layout))}

        def penalty(kernels: dict[int, jax.Array]) -> jax.Array:
            tree = structure.unflatten([kernels.get(position, leaf) for position, leaf in enumerate(leaves)])
            return decorrelation_penalty(tree, mask=mask, cross_layer=cross_layer, pairing=pairing, layout=layout)

        def with_gradient(steps: dict[int, jax.Array]) -> dict[int, jax.Array]:
            slopes = jax.grad(penalty)({position: widen(kernel) for position, kernel in kernels.items()})
            return {position: step + (scale * slopes[position]).astype(step.dtype) for position, step in steps.items()}

        flat = structure.flatten_up_to(updates)
        steps = {position: flat[position] for position in kernels if flat[position] is not None}
        if every == 1:
            steps = with_gradient(steps)
        else:
            steps = lax.cond(_for_any_seed(due), with_gradient, lambda steps: steps, steps)
        updates = structure.unflatten([steps.get(position, step) for position, step in enumerate(flat)])
        return updates, DecorrelationState(optax.safe_increment(state.count))

    return optax.GradientTransformation(init, update)
