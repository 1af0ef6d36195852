"""A model together with the shape of its inputs, which is all that it takes to initialise it and to predict."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from skipjax._common.devices import on_cpu
from skipjax.layers import NOT_A_LAYER, Inventory, Layout, by_name, logged, match, read_layers, traced
from skipjax.models import OWN_BLOCK, FromNNX, Inputs, SkipCNN, Stacking, layer_outputs, mode_arguments, stacking_of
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

    def as_rows(self, outputs: Any) -> Array:
        """The model's outputs, with a row for each example."""
        return jnp.asarray(outputs)

    @property
    def is_own(self) -> bool:
        """Whether the model, or its block, is the user's."""
        is_built_in = type(self.model).__module__.startswith("skipjax.") and not isinstance(self.model, FromNNX)
        return not is_built_in or getattr(self.model, "block", None) is not None

    @cached_property
    def drawing(self) -> Initialiser:
        """`initial_variables` on the host. Tracing a deep network takes seconds, so this is kept."""
        return Initialiser(self.initial_variables)

    @property
    def shapes(self) -> dict[str, Any]:
        """The variables, with shapes in place of arrays."""
        return self.drawing.shapes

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
        rngs, states = {"params": jax.random.key(0), "dropout": jax.random.key(0)}, []

        def note_state(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.name == OWN_BLOCK and context.method_name == "__call__":
                states.append(jax.ShapeDtypeStruct(args[0].shape, args[0].dtype))
            return call(*args, **kwargs)

        def trained(module: nn.Module, variables: Any, x: Array) -> Any:
            changing = [name for name in variables if name != "params"]
            return module.apply(variables, x, rngs=rngs, mutable=changing, **mode_arguments(module, True))

        def program(block: nn.Module, variables: Any) -> str:
            return jax.jit(lambda *given: trained(block, *given)).lower(variables, states[0]).as_text()

        names = [OWN_BLOCK, *(f"layer_{stacking.modules_before(index).layers}" for index in range(stacking.blocks))]
        try:
            with nn.intercept_methods(note_state):
                jax.eval_shape(lambda stored: trained(self.model, stacking.stack(stored), self._example()), self.shapes)
            own = {kind: arrays[names[1]] for kind, arrays in self.shapes.items() if names[1] in arrays}
            return len({program(self.model.block(name=name), own) for name in names}) == 1
        except Exception:
            # A block that reads its depth from its name can raise anything.
            return False

    def stacked(self, variables: Any) -> Any:
        """The variables in the form that compiles faster. The network computes the same with either."""
        return self.stacking.stack(variables) if self.stacking else variables

    @cached_property
    def layers(self) -> Inventory:
        """The user's model is traced, since its names may mean anything. A wiring's own weights are no layers."""
        variables = self.shapes
        if not self.is_own:
            return read_layers(variables)
        is_wired = any(match(_WIRING, name) for name in by_name(variables))
        layout = Layout(axes={_WIRING: NOT_A_LAYER} if is_wired else {})
        return logged(traced(self.unrolled_outputs, variables, jax.eval_shape(self._example), layout))

    def _example(self) -> Array:
        return jnp.zeros((1, *(self.inputs.shape or ())), jnp.int32 if self.inputs.vocabulary else jnp.float32)

    def initial_variables(self, seed: Array) -> dict[str, Any]:
        example = self._example()
        stats = dict(nn.meta.unbox(self.model.init(key_for(seed, INIT), example, **mode_arguments(self.model, False))))
        return {"params": jax.tree.map(lambda weight: weight.astype(jnp.float32), stats.pop("params")), **stats}

    def outputs(self, variables: Any, x: Array, gates: Array | None = None) -> Array:
        """The network in evaluation mode, on inputs that are already scaled."""
        return self.unrolled_outputs(self.stacked(variables), x, gates)

    def unrolled_outputs(self, variables: Any, x: Array, gates: Array | None = None) -> Array:
        """As `outputs`. Unless the variables are stacked, its trace shows every layer by itself."""
        with jax.default_matmul_precision("highest"):
            return self.as_rows(self.model.apply(variables, x, **mode_arguments(self.model, False, gates)))

    def activations(self, variables: Any, x: Array, gates: Array | None = None) -> list[Array]:
        """As `outputs`, for each layer."""
        with jax.default_matmul_precision("highest"):
            return layer_outputs(self.model, variables, x, **mode_arguments(self.model, False, gates))

    @cached_property
    def jitted(self) -> tuple[Callable[..., Array], Callable[..., list[Array]]]:
        """`outputs` and `activations`, each as one object, so that what is compiled for one run serves the next."""
        return jax.jit(self.outputs), jax.jit(self.activations)
