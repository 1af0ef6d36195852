"""A network as a function of its trainable weights.

`Function` is a pytree whose static part is the user's `apply`, the objective and the tree's structure. So a jitted step
that takes one compiles once for each `apply` and batch shape, however many runs it measures. The arguments that a
`jax.tree_util.Partial` binds are data, so networks that differ only in those share the compiled steps too.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from skipjax.errors import SkipjaxError
from skipjax.layers import flatten, load, trained_in_store, widen
from skipjax.measures.calling import Apply, ForeignCaller, as_pytree
from skipjax.measures.weights import Weights
from skipjax.objectives import Classification, Objective, Regression

Arrays = dict[str, jax.Array]
Batch = tuple[Any, Any]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Function:
    """The network at the trainable arrays `weights`. `fixed` holds its other arrays, such as running statistics.

    `slots` has an entry for each leaf of the variables: (True, an array's name) or (False, the leaf itself).
    The leaves at the positions in `transposed` are tied to the transposes of their arrays.
    """

    weights: Arrays
    fixed: Arrays
    apply: Partial
    activations: Partial | None
    structure: Any = field(metadata={"static": True})
    slots: tuple[tuple[bool, Any], ...] = field(metadata={"static": True})
    objective: Objective = field(metadata={"static": True})
    transposed: frozenset[int] = field(default=frozenset(), metadata={"static": True})

    def at(self, weights: Arrays) -> "Function":
        return dataclasses.replace(self, weights=weights)

    @property
    def variables(self) -> Any:
        arrays = self.weights | self.fixed
        leaves = [arrays[slot] if named else slot for named, slot in self.slots]
        return self.structure.unflatten([leaf.T if at in self.transposed else leaf for at, leaf in enumerate(leaves)])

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

    def hidden_outputs(self, x: Any) -> list[jax.Array]:
        """The output of each layer but the last."""
        assert self.activations is not None
        with jax.default_matmul_precision("highest"):
            outputs = self.activations(self.variables, x)
        if not isinstance(outputs, list | tuple) or len(outputs) < 2:
            raise SkipjaxError("activations has to return a list of each layer's output, of two layers or more")
        return [widen(output) for output in outputs[:-1]]

    def cast(self, dtype: Any) -> "Function":
        """The same function with its real arrays in `dtype`."""
        return dataclasses.replace(self, weights=cast_reals(self.weights, dtype), fixed=cast_reals(self.fixed, dtype))


def cast_reals(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array, tree)


@jax.jit
def _outputs(function: Function, x: Any) -> jax.Array:
    return function(x)


def _with_own_variables(foreign: ForeignCaller, call: Apply, variables: Any) -> Partial:
    """`call` on these variables, whichever it is given: JAX cannot hold those of a foreign network."""
    return Partial(lambda _, x: foreign(call, variables, x))


@dataclass(frozen=True, eq=False)
class Model:
    """Weights and the way to run them. `compute` describes `apply` and `activations`.

    A network that JAX cannot trace is called through `foreign`, and need have no variables.
    """

    weights: Weights
    apply: Apply | None = None
    activations: Callable[[Any, Any], Sequence[jax.Array]] | None = None
    objective: Objective = field(default_factory=Classification)
    foreign: ForeignCaller | None = None

    @property
    def channels_first(self) -> bool:
        """Whether images are (examples, channels, height, width), as in PyTorch."""
        return self.foreign is not None and self.foreign.takes_tensors

    def output_shape(self, x: Any) -> tuple[int, ...]:
        return (self.function(x) if self.foreign else _outputs.eval_shape(self.function, x)).shape

    @functools.cached_property
    def function(self) -> Function:
        assert self.apply is not None
        if self.foreign:
            return self._foreign_function(self.foreign, self.apply)
        variables, inventory = self.weights.variables, self.weights.inventory
        values, structure = jax.tree.flatten(variables)
        slots: list[tuple[bool, Any]] = [(False, value) for value in values]
        ties = {entry.name: entry.tied_to for entry in inventory.skipped if entry.tied_to}
        transposes = {entry.name for entry in inventory.skipped if entry.transposed}
        trained = trained_in_store(inventory)
        weights, fixed, transposed = {}, {}, set()
        for leaf in flatten(variables):
            assert leaf.position is not None
            slots[leaf.position] = True, ties.get(leaf.name, leaf.name)
            if leaf.name in transposes:
                transposed.add(leaf.position)
            elif leaf.name in trained:
                weights[leaf.name] = widen(load(leaf.value))
            elif leaf.name not in ties:
                fixed[leaf.name] = jnp.asarray(load(leaf.value))
        activations = None if self.activations is None else as_pytree(self.activations)
        apply = as_pytree(self.apply)
        return Function(
            weights, fixed, apply, activations, structure, tuple(slots), self.objective, frozenset(transposed)
        )

    def _foreign_function(self, foreign: ForeignCaller, apply: Apply) -> Function:
        """A function without weights that JAX could change. It runs only while jit is disabled."""
        variables = self.weights.variables
        activations = None if self.activations is None else _with_own_variables(foreign, self.activations, variables)
        bound = _with_own_variables(foreign, apply, variables)
        return Function({}, {}, bound, activations, jax.tree.structure(None), (), self.objective)

    @functools.cached_property
    def initial_function(self) -> Function:
        """`function` at the initial weights. An untrained array, such as a running mean, may be absent from `init`."""
        initial = self.weights.initial_store
        if missing := self.function.weights.keys() - initial.keys():
            raise SkipjaxError(f"init has no array named {min(missing)!r}; pass this very model's initial weights")
        weights = {name: widen(load(initial[name])) for name in self.function.weights}
        fixed = {name: jnp.asarray(load(initial.get(name, last))) for name, last in self.function.fixed.items()}
        return dataclasses.replace(self.function, weights=weights, fixed=fixed)
