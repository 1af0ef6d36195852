"""A network as a function of its trainable weights, and the measures that run it at those weights.

`Function` is a pytree whose static part is the user's `apply`, the objective and the tree's
structure, so every jitted step here compiles once for each `apply` and batch shape, however many runs it measures.
The arguments that a `jax.tree_util.Partial` binds are data, so networks that differ only in those share the steps too.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from skipjax.errors import SkipjaxError
from skipjax.layers import flatten, load, trained_in_store, widen
from skipjax.measures.calling import Foreign, as_pytree
from skipjax.measures.network import Network
from skipjax.objectives import PADDING, Language, Objective, Regression, mistakes

Weights = dict[str, jax.Array]
Batch = tuple[Any, Any]

MARGIN_PERCENTILE = 10
HESSIAN_PROBES = 32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Function:
    """`slots` has an entry for each leaf of the variables: (True, an array's name) or (False, the leaf itself)."""

    weights: Weights
    fixed: Weights
    apply: Partial
    activations: Partial | None
    structure: Any = field(metadata={"static": True})
    slots: tuple[tuple[bool, Any], ...] = field(metadata={"static": True})
    objective: Objective = field(metadata={"static": True})

    def at(self, weights: Weights) -> "Function":
        return dataclasses.replace(self, weights=weights)

    @property
    def variables(self) -> Any:
        arrays = self.weights | self.fixed
        return self.structure.unflatten([arrays[slot] if named else slot for named, slot in self.slots])

    def __call__(self, x: Any) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            logits = self.apply(self.variables, x)
        if self.objective.has_logits and (getattr(logits, "ndim", 0) < 2 or logits.shape[-1] < 2):
            raise SkipjaxError(
                f"apply returned {getattr(logits, 'shape', type(logits).__name__)}; "
                "it has to return logits of shape (examples, classes), with two classes or more"
            )
        return widen(logits).reshape(len(logits), -1) if isinstance(self.objective, Regression) else widen(logits)

    def losses(self, x: Any, y: jax.Array) -> jax.Array:
        return self.objective.losses(self(x), y)


def hidden_outputs(function: Function, x: Any) -> list[jax.Array]:
    """The output of each layer but the last."""
    assert function.activations is not None
    with jax.default_matmul_precision("highest"):
        outputs = function.activations(function.variables, x)
    if not isinstance(outputs, list | tuple) or len(outputs) < 2:
        raise SkipjaxError("activations has to return a list of each layer's output, of two layers or more")
    return [widen(output) for output in outputs[:-1]]


def _ignoring_weights(call: Callable[[Any], Any], _: None, x: Any) -> Any:
    return call(x)


def _foreign_function(network: Network, foreign: Foreign) -> Function:
    """It has no weights that JAX could change, and runs only while jit is disabled."""
    apply, activations = (
        call and Partial(functools.partial(_ignoring_weights, functools.partial(foreign, call, network.variables)))
        for call in (network.apply, network.activations)
    )
    assert apply is not None
    return Function({}, {}, apply, activations, jax.tree.structure(None), (), network.objective)


def function_of(network: Network) -> Function:
    assert network.apply is not None
    if network.foreign:
        return _foreign_function(network, network.foreign)
    values, structure = jax.tree.flatten(network.variables)
    slots: list[tuple[bool, Any]] = [(False, value) for value in values]
    ties = {entry.name: entry.tied_to for entry in network.inventory.skipped if entry.tied_to}
    weights, fixed, trained = {}, {}, trained_in_store(network.inventory)
    for leaf in flatten(network.variables):
        assert leaf.position is not None
        slots[leaf.position] = True, ties.get(leaf.name, leaf.name)
        if leaf.name in trained:
            weights[leaf.name] = widen(load(leaf.value))
        elif leaf.name not in ties:
            fixed[leaf.name] = jnp.asarray(load(leaf.value))
    activations = None if network.activations is None else as_pytree(network.activations)
    return Function(weights, fixed, as_pytree(network.apply), activations, structure, tuple(slots), network.objective)


@jax.jit
def _logits(function: Function, x: Any) -> jax.Array:
    return function(x)


def _checked_targets(y: np.ndarray, shape: tuple[int, ...], objective: Objective) -> jax.Array:
    """An index out of range would not fail under jit, and nor would a column that broadcasts against a row."""
    if objective.has_logits:
        pads = isinstance(objective, Language)
        if (
            y.shape != shape[:-1]
            or y.dtype.kind not in "iu"
            or not y.size
            or (y.min() < 0 and not pads)
            or y.max() >= shape[-1]
        ):
            raise SkipjaxError(
                f"labels of shape {y.shape} and type {y.dtype} do not fit logits of shape {shape}; "
                f"give one whole number from 0 to {shape[-1] - 1} for each example"
            )
        return jnp.maximum(jnp.asarray(y, jnp.int32), PADDING)
    if isinstance(objective, Regression):
        if y.shape[:1] != shape[:1] or y.size != math.prod(shape):
            raise SkipjaxError(f"targets of shape {y.shape} do not fit outputs of shape {shape}; give one for each")
        return jnp.asarray(y.reshape(shape), float)
    return jnp.asarray(y)


def on_device(x: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(load(array)), x)


def checked_batches(network: Network, batches: Iterable[Any]) -> Iterator[Batch]:
    """The batches on the device, with their targets checked."""
    empty = True
    for batch in batches:
        empty = False
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise SkipjaxError("a batch is not a pair (inputs, labels); pass a list of pairs, such as [(x, y)]")
        x = on_device(batch[0])
        function = network.once(function_of)
        shape = (function(x) if network.foreign else _logits.eval_shape(function, x)).shape
        yield x, _checked_targets(np.asarray(load(batch[1])), shape, network.objective)
    if empty:
        raise SkipjaxError("there are no batches; pass a list of (inputs, labels)")


def batches_of(network: Network) -> list[Batch]:
    """The training batches. A cohort shares its first member's."""
    if network.cohort and network is not network.cohort[0]:
        return network.cohort[0].once(batches_of)
    return list(checked_batches(network, network.batches or ()))


def training(network: Network) -> list[Batch]:
    return network.once(batches_of)


def _counted(objective: Objective, batches: list[Batch]) -> np.ndarray:
    """Whether each position of the batches counts, as one flat array."""
    masks = [(objective.counted(np.asarray(y)), objective.positions(y)) for _, y in batches]
    return np.concatenate([np.ravel(np.ones(shape, bool) if mask is None else mask) for mask, shape in masks])


def positions_of(network: Network) -> int:
    """m: the number of examples in the batches, or for language of predicted tokens."""
    return int(_counted(network.objective, network.once(batches_of)).sum())


def over_batches(step: Callable[..., jax.Array], function: Function, batches: list[Batch]) -> np.ndarray:
    """One value of `step` for each example, or for language for each predicted token."""
    values = np.concatenate([np.ravel(part) for part in [step(function, x, y) for x, y in batches]], dtype=np.float64)
    return values[_counted(function.objective, batches)]


@jax.jit
def errors(function: Function, x: Any, y: jax.Array) -> jax.Array:
    return mistakes(function(x), y)


def noise(key: jax.Array, weights: Weights, draw: Callable[..., jax.Array]) -> Weights:
    """Arrays like `weights`, cut from one draw: a draw for each array would take far longer to compile."""
    flat, unravel = ravel_pytree(weights)
    return unravel(draw(key, flat.shape, dtype=flat.dtype))


def keys(network: Network, purpose: int, count: int) -> Iterator[jax.Array]:
    return iter(jax.random.split(jax.random.fold_in(jax.random.key(network.seed), purpose), count))


@jax.jit
def margins(function: Function, x: Any, y: jax.Array) -> jax.Array:
    """The label's logit less the largest other logit."""
    logits = function(x)
    labelled = jax.nn.one_hot(y, logits.shape[-1], dtype=bool)
    return jnp.where(labelled, logits, 0).sum(-1) - jnp.where(labelled, -jnp.inf, logits).max(-1)


def margin(network: Network) -> float:
    """gamma: the 10th percentile of the examples' margins."""
    values = over_batches(margins, network.once(function_of), network.once(batches_of))
    return float(np.percentile(values, MARGIN_PERCENTILE))


@jax.jit
def _radial_slopes(function: Function, x: Any, y: jax.Array) -> jax.Array:
    return jax.jvp(lambda weights: function.at(weights).losses(x, y), (function.weights,), (function.weights,))[1]


def fisher_rao(network: Network) -> float:
    """sqrt(w^T F w) = sqrt(mean over examples of <w, grad loss>^2), with F the empirical Fisher matrix."""
    slopes = over_batches(_radial_slopes, network.once(function_of), network.once(batches_of))
    return float(np.sqrt(np.square(slopes).mean()))


@jax.jit
def _curvature(function: Function, x: Any, y: jax.Array, key: jax.Array) -> jax.Array:
    probe = noise(key, function.weights, jax.random.rademacher)

    def slope(weights: Weights) -> jax.Array:
        return jax.jvp(lambda point: function.at(point).losses(x, y).sum(), (weights,), (probe,))[1]

    return jax.jvp(slope, (function.weights,), (probe,))[1]


def hessian_trace(network: Network) -> float:
    """The trace of the mean loss's Hessian: the mean of v^T H v over 32 random sign vectors v for each batch."""
    function, batches = network.once(function_of), network.once(batches_of)
    stream = keys(network, 0, HESSIAN_PROBES * len(batches))
    totals = [_curvature(function, x, y, next(stream)) for x, y in batches for _ in range(HESSIAN_PROBES)]
    return float(np.sum(totals, dtype=np.float64) / HESSIAN_PROBES / network.once(positions_of))
