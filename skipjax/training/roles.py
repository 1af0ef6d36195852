"""The role of each of a network's arrays, which decides how the optimiser treats it."""

import operator
from functools import cached_property
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from skipjax.layers import ArrayUses, Inventory, Neighbourhood, array_uses, flatten, position_of
from skipjax.models import GPT, ResidualDesign
from skipjax.training.shaped_model import ShapedModel


def matrices(params: Any, layers: Inventory | None = None) -> Any:
    """True for the kernels of `layers`, and for any array of two axes or more that is not shaped like a vector."""
    leaves = sorted(flatten(params), key=lambda leaf: leaf.position or 0)
    family, kernels = Neighbourhood(leaves), {layer.array for layer in layers.layers} if layers else set()
    spared = {leaf.name for leaf in leaves if family.as_vector(leaf)} - kernels
    return jax.tree.unflatten(
        jax.tree.structure(params), [len(leaf.shape) > 1 and leaf.name not in spared for leaf in leaves]
    )


def _marked(params: Any, places: set[int | None]) -> Any:
    arrays, structure = jax.tree.flatten(params)
    return jax.tree.unflatten(structure, [place in places for place in range(len(arrays))])


class Roles:
    """Each property is a tree like the stored parameters, with true or false for each array.

    A built-in layer's roles are known. Those in a design and in the user's code come from a trace.
    """

    def __init__(self, network: ShapedModel) -> None:
        self._network, self._params = network, network.shapes["params"]

    @cached_property
    def _traced(self) -> ArrayUses:
        network = self._network
        uses = array_uses(network.unrolled_outputs, network.shapes, network.example_shapes())
        return ArrayUses(*(tree["params"] for tree in uses))

    @cached_property
    def _uses(self) -> ArrayUses:
        if self._network.is_own:
            return self._traced
        places = [position_of(layer) for layer in self._network.stored_layers.layers]
        kernels, heads = _marked(self._params, set(places)), _marked(self._params, set(places[-1:]))
        tables = jax.tree.map(operator.gt, matrices(self._params), kernels)
        if "wiring" in kernels and isinstance(getattr(self._network.model, "topology", None), ResidualDesign):
            kernels["wiring"] = self._traced.kernels["wiring"]
        return ArrayUses(kernels, tables, heads)

    @property
    def decayed(self) -> Any:
        """Kernels and embeddings. All else is a gain or a bias."""
        return jax.tree.map(operator.or_, self._uses.kernels, self._uses.tables)

    @property
    def heads(self) -> Any:
        return self._uses.heads

    @property
    def hidden(self) -> Any:
        """In a built-in stack, the kernels between its first layer or embedding and its head."""
        outer = {"wiring"} if isinstance(self._network.model, GPT) else {"wiring", "layer_0"}
        inner = jax.tree.map(operator.gt, self._uses.kernels, self.heads)
        return {name: jax.tree.map(lambda _: False, own) if name in outer else own for name, own in inner.items()}

    @cached_property
    def frozen(self) -> Any:
        """The arrays that no gradient can reach, as behind `stop_gradient`. None if there is no such array."""
        network, reached = self._network, list[bool]()
        if not network.is_own and not network.has_own_wiring:
            return None

        def trace(variables: Any, x: jax.Array) -> None:
            def trained_on(params: Any) -> Any:
                outputs, sown = network.in_training(variables | {"params": params}, x, network.sown_losses)
                return network.as_rows(outputs), sown

            linear = jax.make_jaxpr(jax.linearize(trained_on, variables["params"])[1])(variables["params"]).jaxpr
            reached.extend(dce_jaxpr(linear, [True] * len(linear.outvars))[1])

        jax.eval_shape(trace, network.shapes, network.example_shapes(2))
        return None if all(reached) else jax.tree.unflatten(jax.tree.structure(self._params), [not r for r in reached])
