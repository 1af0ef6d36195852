"""One network under measurement. What several measures share is computed once, when first asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skipjax import linalg
from skipjax.errors import SkipjaxError
from skipjax.layers import Inventory, Layout, find_layers
from skipjax.layers.inventory import trained_names
from skipjax.layers.leaves import flatten, load, widen
from skipjax.linalg.core import within_logdet
from skipjax.measures import correlation, sampling
from skipjax.measures.spectra import matrix_norms


class Norms(NamedTuple):
    """One value for each layer."""

    frobenius: jax.Array
    spectral: jax.Array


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


@jax.jit
def _kernel_norms(kernel: jax.Array, start: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    array = widen(kernel) if start is None else widen(kernel) - widen(start)
    return matrix_norms(array.reshape(-1, array.shape[-1]))


@jax.jit
def _squared_distance(array: jax.Array, start: jax.Array | float) -> jax.Array:
    return jnp.square(widen(array) - widen(start)).sum()


@jax.jit
def _gather(rows: Sequence[Any]) -> Any:
    """A list of scalars, or of tuples of them, as arrays, in one compilation."""
    return jax.tree.map(lambda *values: jnp.stack(values), *rows)


@dataclass(frozen=True, eq=False)
class Network:
    """Weights, and whatever else is known of the network. `compute` describes the fields."""

    variables: Any
    init: Any = None
    apply: Callable[[Any, Any], jax.Array] | None = None
    batches: Iterable[tuple[Any, Any]] | None = None
    pairing: str = "inputs"
    layout: Layout | None = None
    sample: int | None = None
    seed: int = 0
    cap: float | None = None
    image_size: int = 32
    _memo: dict[Callable[..., Any], Any] = field(default_factory=dict, repr=False)

    def once(self, function: Callable[["Network"], Any]) -> Any:
        """`function` of this network, computed on the first request only."""
        if function not in self._memo:
            self._memo[function] = function(self)
        return self._memo[function]

    def check(self) -> None:
        """Refuse a wrong layout, pairing or init before any long computation."""
        _ = self.plan, self.init is None or self.initial_arrays

    @cached_property
    def inventory(self) -> Inventory:
        return find_layers(self.variables, self.layout)

    @cached_property
    def arrays(self) -> dict[str, Any]:
        """The trainable arrays by name, not yet loaded."""
        trainable = self.inventory.trainable
        return {leaf.name: leaf.value for leaf in flatten(self.variables) if leaf.name in trainable}

    @cached_property
    def initial_arrays(self) -> dict[str, Any]:
        """The initial values of `arrays`, which have to match in names and shapes."""
        leaves = {leaf.name: leaf for leaf in flatten(self.init)}
        fix = "pass the same model's initial weights, saved the same way"
        for name, shape in self.inventory.trainable.items():
            if name not in leaves:
                raise SkipjaxError(f"init has no array named {name!r}; {fix}")
            if leaves[name].shape != shape:
                raise SkipjaxError(f"{name!r} has shape {shape}, but {leaves[name].shape} in init; {fix}")
        known = {*self.inventory.trainable, *(entry.name for entry in self.inventory.skipped)}
        if extra := [name for name in trained_names(list(leaves.values()), self.layout) if name not in known]:
            raise SkipjaxError(f"init has an array {extra[0]!r} that the weights lack; {fix}")
        return {name: leaves[name].value for name in self.arrays}

    def kernel(self, position: int, *, initial: bool = False) -> Any:
        """A layer's weights as (*window, channels, units)."""
        layer = self.inventory.layers[position]
        return layer._view((self.initial_arrays if initial else self.arrays)[layer.array])

    def kernels(self, *, initial: bool = False) -> Iterator[Any]:
        return (self.kernel(position, initial=initial) for position in range(len(self.inventory.layers)))

    @cached_property
    def plan(self) -> list[correlation.Comparison]:
        return correlation.comparisons(self.inventory, str(self.pairing))

    @cached_property
    def replicates(self) -> jax.Array:
        assert self.sample is not None
        return sampling.replicates(self.plan, len(self.inventory.layers), self.kernel, self.sample, self.seed)

    @cached_property
    def R(self) -> jax.Array:
        if self.sample is not None:
            return self.replicates.mean(0)
        return correlation.mean_cosines(
            self.plan, len(self.inventory.layers), lambda vectors: self.kernel(vectors.layer)
        )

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
    def norms(self) -> Norms:
        return Norms(*_gather([jax.block_until_ready(_kernel_norms(kernel)) for kernel in self.kernels()]))

    @cached_property
    def move_norms(self) -> Norms:
        pairs = zip(self.kernels(), self.kernels(initial=True), strict=True)
        return Norms(*_gather([jax.block_until_ready(_kernel_norms(*pair)) for pair in pairs]))

    def _squared(self, norms: Norms, starts: dict[str, Any]) -> jax.Array:
        others = (entry.name for entry in self.inventory.skipped if entry.trainable)
        rest = [_squared_distance(load(self.arrays[name]), load(starts.get(name, 0.0))) for name in others]
        return jnp.square(norms.frobenius).sum() + (_gather(rest).sum() if rest else 0)

    @cached_property
    def squared_norm(self) -> jax.Array:
        """|w|^2 over every trainable value."""
        return self._squared(self.norms, {})

    @cached_property
    def squared_move(self) -> jax.Array:
        """|w - w0|^2 over every trainable value."""
        return self._squared(self.move_norms, self.initial_arrays)
