"""A model together with the shape of its inputs, which is all that it takes to initialise it and to predict."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import DenyList
from flax.traverse_util import flatten_dict
from jax import Array

from skipjax._common.devices import on_cpu
from skipjax.layers import (
    NOT_A_LAYER,
    Inventory,
    Layout,
    by_name,
    logged,
    match,
    read_layers,
    stored_layers,
    traced,
    traced_as_stored,
)
from skipjax.models import (
    OWN_BLOCK,
    CheckedWiring,
    FromNNX,
    Inputs,
    SkipCNN,
    Stacking,
    apply_in_training,
    in_mode,
    layer_outputs,
    mode_arguments,
    mode_fields,
    names_a_loss,
    predictions_in,
    stacking_of,
)
from skipjax.training.drawing import Initialiser

# Every random draw derives from the run's seed, one of these purposes, and the step or epoch.
INIT, ORDER, AUGMENT, DROPOUT = range(4)
_WIRING = "*wiring"
# With fewer blocks, a scan saves little compiling.
_FEWEST_SCANNED = 8


def key_for(seed: Array, purpose: int, step: Array | int = 0) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), purpose), step)


class ShapedModel(ABC):
    model: nn.Module
    unrolled: bool = False

    @property
    @abstractmethod
    def inputs(self) -> Inputs:
        """The shape of one example, and the size of any vocabulary."""

    @property
    def remat(self) -> bool:
        """Whether a gradient computes each block's activations again, and does not keep them."""
        return False

    @property
    @abstractmethod
    def classes(self) -> int:
        """The number of outputs at each position."""

    def as_rows(self, outputs: Any) -> Array:
        """The predictions among the model's outputs, with a row for each example."""
        return predictions_in(outputs, self.classes)

    @property
    def _is_built_in(self) -> bool:
        return type(self.model).__module__.startswith("skipjax.") and not isinstance(self.model, FromNNX)

    @property
    def is_own(self) -> bool:
        """Whether the model, or its block, is the user's."""
        return not self._is_built_in or getattr(self.model, "block", None) is not None

    @property
    def has_own_wiring(self) -> bool:
        return isinstance(getattr(getattr(self.model, "topology", self.model), "wiring", None), CheckedWiring)

    @property
    def mode_names(self) -> list[str]:
        """The arguments that set the mode of the user's model or block, and with a dot in front its fields."""
        own = self.model.block(parent=None) if self._is_built_in and self.is_own else self.model
        if isinstance(own, FromNNX):
            return ["train", *own.mode_names]
        return [*mode_arguments(own, True), *(f".{name}" for name in mode_fields(own, True))]

    @cached_property
    def drawing(self) -> Initialiser:
        """`initial_variables` on the host. Tracing a deep network takes seconds, so this is kept."""
        return Initialiser(self.initial_variables)

    @property
    def shapes(self) -> dict[str, Any]:
        """The variables, with shapes in place of arrays."""
        return self.drawing.shapes

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes["params"]))

    @cached_property
    def stacking(self) -> Stacking | None:
        """How the blocks' variables are stacked, if the blocks are to run under a scan or be rematerialised."""
        stacking = stacking_of(self.model)
        if stacking is None or self.unrolled:
            return None
        is_slower = not stacking.suits_scan or (on_cpu() and isinstance(self.model, SkipCNN))
        is_wanted = self.remat or (stacking.blocks >= _FEWEST_SCANNED and not is_slower)
        return stacking if is_wanted and (not stacking.is_own or self._can_stack(stacking)) else None

    def _can_stack(self, stacking: Stacking) -> bool:
        """Whether the user's block runs in a stack, and traces to one program under each of its names."""
        states = []

        def note_state(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.name == OWN_BLOCK and context.method_name == "__call__":
                states.append(jax.ShapeDtypeStruct(args[0].shape, args[0].dtype))
            return call(*args, **kwargs)

        def program(block: nn.Module, variables: Any) -> str:
            def trained(variables: Any, z: Array) -> Any:
                return apply_in_training(block, variables, z, jax.random.key(0), changing)

            return jax.jit(trained).lower(variables, states[0]).as_text()

        names = [OWN_BLOCK, *(f"layer_{stacking.modules_before(index).layers}" for index in range(stacking.blocks))]
        changing, example = [name for name in self.shapes if name != "params"], self.example_shapes()
        try:
            with nn.intercept_methods(note_state):
                jax.eval_shape(lambda own, x: self.in_training(stacking.stack(own), x), self.shapes, example)
            own = {kind: arrays[names[1]] for kind, arrays in self.shapes.items() if names[1] in arrays}
            return not self.sown_losses and len({program(self.model.block(name=name), own) for name in names}) == 1
        except Exception:
            # A block that reads its depth from its name can raise anything.
            return False

    def stacked(self, variables: Any) -> Any:
        """The variables in the form that compiles faster. The network computes the same with either."""
        return self.stacking.stack(variables) if self.stacking else variables

    @cached_property
    def layers(self) -> Inventory:
        """The user's model is traced, since its names may mean anything."""
        variables = self.shapes
        if not self.is_own:
            return read_layers(variables)
        return logged(traced(self.unrolled_outputs, variables, self.example_shapes(), self.layout))

    @property
    def is_convolutional(self) -> bool:
        return any(layer.taps > 1 for layer in self.layers.layers)

    @cached_property
    def stored_layers(self) -> Inventory:
        """`layers`, among the parameters alone and as they are stored, for code that changes those arrays."""
        stats = dict(self.shapes)
        params = stats.pop("params")
        if not self.is_own:
            return stored_layers(params)

        def outputs(params: Any, x: Array) -> Array:
            return self.unrolled_outputs({"params": params, **jax.tree.map(jnp.zeros_like, stats)}, x)

        return traced_as_stored(outputs, params, self.example_shapes(), self.layout)

    @property
    def layout(self) -> Layout:
        """For a trace. A wiring's own weights are no layers."""
        is_wired = any(match(_WIRING, name) for name in by_name(self.shapes))
        return Layout(axes={_WIRING: NOT_A_LAYER} if is_wired else {})

    def example_shapes(self, rows: int = 1) -> jax.ShapeDtypeStruct:
        """Of a batch of scaled inputs."""
        dtype = jnp.int32 if self.inputs.vocabulary else jnp.float32
        return jax.ShapeDtypeStruct((rows, *(self.inputs.shape or ())), dtype)

    def initial_variables(self, seed: Array) -> dict[str, Any]:
        """Without what the model sows, which is made anew at each call."""
        model, example = in_mode(self.model, False), jnp.zeros_like(self.example_shapes())
        mode = mode_arguments(model, False)
        variables = dict(nn.meta.unbox(model.init(key_for(seed, INIT), example, **mode)))

        def is_sown(name: str) -> bool:
            if not any(isinstance(entry, tuple) for entry in flatten_dict(variables[name]).values()):
                return names_a_loss(name)
            again = jax.eval_shape(lambda given: model.apply(given, example, mutable=name, **mode)[1], variables)
            return len(jax.tree.leaves(again)) > len(jax.tree.leaves(variables[name]))

        stats = {name: own for name, own in variables.items() if name != "params" and not is_sown(name)}
        return {"params": jax.tree.map(lambda weight: weight.astype(jnp.float32), variables["params"]), **stats}

    def in_training(self, variables: Any, x: Array, also_mutable: Sequence[str] = ()) -> tuple[Any, Any]:
        """For a trace of the model in training mode: its outputs, and its collections other than "params"."""
        mutable = [*(name for name in variables if name != "params"), *also_mutable]
        return apply_in_training(self.model, variables, x, jax.random.key(0), mutable)

    def sown(self, rows: int) -> dict[str, Any]:
        """The shapes of what the model sows, by collection, as it trains on a batch of so many rows."""

        def changed(variables: Any, x: Array) -> Any:
            return apply_in_training(self.model, variables, x, jax.random.key(0), DenyList("params"))[1]

        found = jax.eval_shape(changed, self.shapes, self.example_shapes(rows))
        return {name: collection for name, collection in found.items() if name not in self.shapes}

    @cached_property
    def sown_losses(self) -> list[str]:
        """The collections whose sum is added to the loss."""
        return list(filter(names_a_loss, self.sown(2))) if self.is_own else []

    def outputs(self, variables: Any, x: Array, gates: Array | None = None) -> Array:
        """The network in evaluation mode, on inputs that are already scaled."""
        return self.unrolled_outputs(self.stacked(variables), x, gates)

    def unrolled_outputs(self, variables: Any, x: Array, gates: Array | None = None) -> Array:
        """As `outputs`. Unless the variables are stacked, its trace shows every layer by itself."""
        model = in_mode(self.model, False)
        with jax.default_matmul_precision("highest"):
            return self.as_rows(model.apply(variables, x, **mode_arguments(model, False, gates)))

    def activations(self, variables: Any, x: Array, gates: Array | None = None) -> list[Array]:
        """As `outputs`, for each layer."""
        with jax.default_matmul_precision("highest"):
            return layer_outputs(in_mode(self.model, False), variables, x, **mode_arguments(self.model, False, gates))

    @cached_property
    def jitted(self) -> tuple[Callable[..., Array], Callable[..., list[Array]]]:
        """`outputs` and `activations`, each as one object, so that what is compiled for one run serves the next."""
        return jax.jit(self.outputs), jax.jit(self.activations)
