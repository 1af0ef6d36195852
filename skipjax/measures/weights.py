"""A network's weights as layers, with their norms and how far training moved them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers import (
    Inventory,
    Layout,
    arrays_in,
    by_name,
    initial_store,
    kernel_in,
    load,
    logged,
    read_layers,
    trained_in_store,
    widen,
)
from skipjax.measures import host
from skipjax.measures.aliasing import shares_memory
from skipjax.measures.spectra import matrix_norms, power_law_exponent


class LayerNorms(NamedTuple):
    """Two norms of each layer's kernel."""

    frobenius: jax.Array
    spectral: jax.Array


@np.errstate(invalid="ignore", over="ignore")
def _difference(array: Any, start: Any, dtype: Any) -> Any:
    """array - start, or the array alone if `start` is None. NumPy computes it in `dtype`, and JAX if that is None."""
    convert: Any = widen if dtype is None else partial(np.asarray, dtype=dtype)
    return convert(array) if start is None else convert(array) - convert(start)


def _loaded(arrays: dict[str, Any], name: str) -> Any:
    array = load(arrays[name])
    return np.asarray(array) if host.can_take(array) else array


@dataclass(frozen=True, eq=False)
class Weights:
    """The arguments of `compute` that hold the weights. Each figure is computed once, when it is first asked for."""

    variables: Any
    init: Any = None
    layout: Layout | Inventory | None = None

    def log_doubts(self) -> None:
        """Log what is in doubt about the layers. Whoever made a given `Inventory` has logged its doubts already."""
        if self.variables is not None and not isinstance(self.layout, Inventory):
            logged(self.inventory)

    @cached_property
    def inventory(self) -> Inventory:
        return read_layers(self.variables, self.layout)

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return by_name(self.variables)

    @cached_property
    def arrays(self) -> dict[str, Any]:
        """The trainable arrays by name, not yet loaded."""
        return arrays_in(self.inventory, self._stored)

    def shares_memory_with(self, tree: Any) -> bool:
        """Whether `tree` is a view of these weights, which PyTorch changes in place."""
        trained = trained_in_store(self.inventory)
        return shares_memory([array for name, array in self._stored.items() if name in trained], by_name(tree).values())

    @cached_property
    def initial_store(self) -> dict[str, Any]:
        """The arrays of `init`, under the names that they have in `variables`."""
        if self.shares_memory_with(self.init):
            raise SkipjaxError(
                "init shares its memory with the weights, so training changed it too and no move would show; "
                "take copy.deepcopy(model.state_dict()) before training"
            )
        return initial_store(self.inventory, self.init, self.layout)

    @cached_property
    def initial_arrays(self) -> dict[str, Any]:
        """The initial values of `arrays`."""
        return arrays_in(self.inventory, self.initial_store)

    @cached_property
    def _load_stack(self) -> Callable[[str, bool], Any]:
        """A loader that keeps its last two arrays. Each layer of a stack would otherwise load the whole stack again."""
        arrays = self.arrays
        starts = {} if self.init is None else self.initial_arrays
        return lru_cache(maxsize=2)(lambda name, initial: _loaded(starts if initial else arrays, name))

    def kernel(self, position: int, *, initial: bool = False) -> Any:
        """A layer's weights as (*window, channels, units)."""
        layer = self.inventory.layers[position]
        if "s" in layer.axes:
            return kernel_in(layer, self._load_stack(layer.array, initial))
        return kernel_in(layer, _loaded(self.initial_arrays if initial else self.arrays, layer.array))

    def kernels(self, *, initial: bool = False) -> Iterator[Any]:
        return (self.kernel(position, initial=initial) for position in range(self.depth))

    @property
    def depth(self) -> int:
        """L, the number of layers."""
        return len(self.inventory.layers)

    @cached_property
    def _host_type(self) -> np.dtype | None:
        """The precision in which NumPy computes with these weights, or None if JAX has to."""
        arrays = list(self.arrays.values())
        if self.init is not None:
            arrays += self.initial_arrays.values()
        return np.result_type(*map(host.working_type, arrays)) if host.can_take(*arrays) else None

    def _norms(self, of_move: bool) -> LayerNorms:
        dtype = self._host_type

        def kernel_or_move(position: int) -> Any:
            start = self.kernel(position, initial=True) if of_move else None
            return _difference(self.kernel(position), start, dtype)

        if dtype is not None:
            work = 32 * self.inventory.parameters
            rows = host.each(lambda position: host.kernel_norms(kernel_or_move(position)), self.depth, work)
            return LayerNorms(*map(jnp.asarray, np.array(rows).T))
        kernels = map(kernel_or_move, range(self.depth))
        # Waiting keeps the loop from loading kernels faster than they are used.
        rows = [jax.block_until_ready(matrix_norms(kernel.reshape(-1, kernel.shape[-1]))) for kernel in kernels]
        return LayerNorms(*jnp.asarray(rows).T)

    @cached_property
    def norms(self) -> LayerNorms:
        """Of each kernel W."""
        return self._norms(of_move=False)

    @cached_property
    def move_norms(self) -> LayerNorms:
        """Of each W - W0."""
        return self._norms(of_move=True)

    @cached_property
    def squared_move(self) -> jax.Array:
        """|w - w0|^2 over every trainable value."""
        others = (entry.name for entry in self.inventory.skipped if entry.trainable)
        starts = self.initial_arrays
        moves = (_difference(load(self.arrays[name]), load(starts[name]), self._host_type) for name in others)
        return jnp.square(self.move_norms.frobenius).sum() + sum((move * move).sum() for move in moves)

    @cached_property
    def exponents(self) -> np.ndarray:
        """Each layer's `power_law_exponent`."""
        work = 64 * self.inventory.parameters
        return np.array(host.each(lambda position: power_law_exponent(self.kernel(position)), self.depth, work))
