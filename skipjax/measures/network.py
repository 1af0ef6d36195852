"""One network under measurement. What several measures share is computed once, when first asked for."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skipjax import linalg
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
    widen,
)
from skipjax.linalg import within_logdet
from skipjax.measures import correlation, host, sampling
from skipjax.measures.calling import Foreign
from skipjax.measures.spectra import matrix_norms
from skipjax.objectives import Classification, Objective
from skipjax.topology import Topology


class Norms(NamedTuple):
    """One value for each layer."""

    frobenius: jax.Array
    spectral: jax.Array


class Labelled(NamedTuple):
    """The batches of each split. Only a measure that explains the gap may read these."""

    train: Iterable[tuple[Any, Any]]
    test: Iterable[tuple[Any, Any]]
    validation: Iterable[tuple[Any, Any]] | None


def within_terms(rho: jax.Array, units: jax.Array, channels: jax.Array) -> jax.Array:
    """g = -c [(n - 1) log(1 - rho) + log(1 + (n - 1) rho)] for each layer."""
    return -channels * within_logdet(rho, units)


@jax.jit
def _terms(R: jax.Array, shapes: jax.Array, cap: float) -> dict[str, jax.Array]:
    units, channels, fan_ins = shapes.astype(R.dtype)
    shrunk = linalg.shrink(R, units)
    return {
        "wc": jnp.diag(R).mean(),
        "wc_term": jnp.minimum(within_terms(jnp.diag(R), units, channels), cap).mean(),
        "gwc_term": 0 - linalg.all_weights_logdet(shrunk.matrix, units, fan_ins).value / len(R),
        "cross_term": 0 - linalg.cross_logdet(shrunk.matrix, units, fan_ins).value / len(R),
        "shrinkage": shrunk.factor,
    }


@np.errstate(invalid="ignore", over="ignore")
def _difference(array: Any, start: Any, dtype: Any) -> Any:
    """array - start, by NumPy in `dtype` or, without one, by JAX."""
    convert: Any = widen if dtype is None else partial(np.asarray, dtype=dtype)
    return convert(array) if start is None else convert(array) - convert(start)


def _loaded(arrays: dict[str, Any], starts: dict[str, Any], name: str, initial: bool) -> Any:
    array = load((starts if initial else arrays)[name])
    return np.asarray(array) if host.holds(array) else array


@dataclass(frozen=True, eq=False)
class Network:
    """Weights, and whatever else is known of the network. `compute` describes most fields.

    An `unlabelled` batch is its inputs, and which positions count or None if all do. `data_seed` draws the changes to
    the examples. A `cohort` lists networks of one shape and the same data, this one among them, which are run together.
    A network that JAX cannot trace is called through `foreign`, and need have no `variables`.
    """

    variables: Any
    init: Any = None
    apply: Callable[[Any, Any], jax.Array] | None = None
    batches: Iterable[tuple[Any, Any]] | None = None
    pairing: str = "inputs"
    layout: Layout | Inventory | None = None
    sample: int | None = None
    seed: int = 0
    cap: float | None = None
    image_size: int = 32
    objective: Objective = field(default_factory=Classification)
    graph: Topology | None = None
    activations: Callable[[Any, Any], Sequence[jax.Array]] | None = None
    unlabelled: Sequence[tuple[Any, Any]] | None = None
    labelled: Labelled | None = None
    data_seed: int = 0
    foreign: Foreign | None = None
    peers: list["Network"] = field(default_factory=list, repr=False)
    cohort: list["Network"] = field(default_factory=list, repr=False)
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, function: Callable[..., Any], *arguments: Hashable) -> Any:
        """`function` of this network and the arguments, computed on the first request only."""
        if (key := (function, *arguments)) not in self._memo:
            self._memo[key] = function(self, *arguments)
        return self._memo[key]

    @property
    def channels_first(self) -> bool:
        """PyTorch's images are (examples, channels, height, width)."""
        return self.foreign is not None and self.foreign.takes_tensors

    def warned(self) -> "Network":
        """This network, once what is in doubt about its layers has been logged. A trace has logged its own."""
        if self.variables is not None and not isinstance(self.layout, Inventory):
            logged(self.inventory)
        return self

    def check(self) -> None:
        """Refuse a wrong layout, pairing, cap or init before any long computation."""
        if self.cap is not None and host.holds(self.cap) and not self.cap > 0:
            raise SkipjaxError(f"the cap {self.cap} is not positive; give one such as 50000, or none")
        if self.variables is not None:
            _ = self.plan, self.init is None or self.initial_arrays

    @cached_property
    def inventory(self) -> Inventory:
        return read_layers(self.variables, self.layout)

    @cached_property
    def arrays(self) -> dict[str, Any]:
        """The trainable arrays by name, not yet loaded."""
        return arrays_in(self.inventory, by_name(self.variables))

    @cached_property
    def initial_store(self) -> dict[str, Any]:
        """The arrays of `init`, under the names that they have in `variables`."""
        return initial_store(self.inventory, self.init, self.layout)

    @cached_property
    def initial_arrays(self) -> dict[str, Any]:
        """The initial values of `arrays`."""
        return arrays_in(self.inventory, self.initial_store)

    @cached_property
    def _load_stack(self) -> Callable[[str, bool], Any]:
        """The layers of a stack come one after another, and would each read all of it."""
        return lru_cache(maxsize=2)(partial(_loaded, self.arrays, {} if self.init is None else self.initial_arrays))

    def kernel(self, position: int, *, initial: bool = False) -> Any:
        """A layer's weights as (*window, channels, units)."""
        layer = self.inventory.layers[position]
        if "s" in layer.axes:
            return kernel_in(layer, self._load_stack(layer.array, initial))
        return kernel_in(layer, _loaded(self.arrays, self.initial_arrays if initial else {}, layer.array, initial))

    def vectors(self, which: correlation.Vectors) -> Any:
        return which.side(self.kernel(which.layer))

    def kernels(self, *, initial: bool = False) -> Iterator[Any]:
        return (self.kernel(position, initial=initial) for position in range(len(self.inventory.layers)))

    @cached_property
    def plan(self) -> list[correlation.Comparison]:
        return correlation.comparisons(self.inventory, str(self.pairing))

    @cached_property
    def replicates(self) -> jax.Array:
        assert self.sample is not None
        return sampling.replicates(self.plan, len(self.inventory.layers), self.vectors, self.sample, self.seed)

    @cached_property
    def R(self) -> jax.Array:
        if self.sample is not None:
            return self.replicates.mean(0)
        return correlation.mean_cosines(self.plan, len(self.inventory.layers), self.vectors)

    @cached_property
    def chance(self) -> np.ndarray:
        return correlation.chance_levels(self.plan, len(self.inventory.layers))

    def terms_of(self, R: jax.Array) -> dict[str, jax.Array]:
        """The measures that depend on the weights through R alone."""
        shapes = np.array([(layer.units, layer.channels, layer.fan_in) for layer in self.inventory.layers]).T
        return _terms(R, shapes, np.inf if self.cap is None else self.cap)

    @cached_property
    def terms(self) -> dict[str, jax.Array]:
        return self.terms_of(self.R)

    @cached_property
    def _host_type(self) -> np.dtype | None:
        """The precision in which the NumPy twins take these weights, or None if they do not."""
        arrays = [*self.arrays.values(), *(() if self.init is None else self.initial_arrays.values())]
        return np.result_type(*map(host.working_type, arrays)) if host.holds(*arrays) else None

    def _norms(self, of_move: bool) -> Norms:
        count, dtype = len(self.inventory.layers), self._host_type

        def weights(position: int) -> Any:
            return _difference(self.kernel(position), self.kernel(position, initial=True) if of_move else None, dtype)

        if dtype is not None:
            rows = host.each(
                lambda position: host.kernel_norms(weights(position)), count, 32 * self.inventory.parameters
            )
            return Norms(*map(jnp.asarray, np.array(rows).T))
        # Waiting keeps the loop from loading kernels faster than they are used.
        kernels = map(weights, range(count))
        rows = [jax.block_until_ready(matrix_norms(kernel.reshape(-1, kernel.shape[-1]))) for kernel in kernels]
        return Norms(*jnp.asarray(rows).T)

    @cached_property
    def norms(self) -> Norms:
        return self._norms(of_move=False)

    @cached_property
    def move_norms(self) -> Norms:
        return self._norms(of_move=True)

    @cached_property
    def squared_move(self) -> jax.Array:
        """|w - w0|^2 over every trainable value."""
        others, starts = (entry.name for entry in self.inventory.skipped if entry.trainable), self.initial_arrays
        moves = (_difference(load(self.arrays[name]), load(starts[name]), self._host_type) for name in others)
        return jnp.square(self.move_norms.frobenius).sum() + sum((move * move).sum() for move in moves)
