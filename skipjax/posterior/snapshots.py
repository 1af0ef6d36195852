"""Weights recorded along a training run. Both recorders are pytrees that a jitted, vmapped loop can carry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from skipjax._common.devices import on_cpu
from skipjax.errors import SkipjaxError
from skipjax.layers import Layer, stored_layers
from skipjax.posterior.correlated import matrices
from skipjax.posterior.gaussian import HIGHEST, Diagonal, LowRank, Tree

MAX_STORED_BYTES = 4_000_000_000
Result = TypeVar("Result")


def _if_due(when: ArrayLike, work: Callable[[], Result], idle: Callable[[], Result]) -> Result:
    """`work`, which must be harmless unless `when`. A CPU skips it; at a GPU's branch the host would have to wait."""
    return jax.lax.cond(when, work, idle) if on_cpu() else work()


def check_storage(values: int, what: str) -> None:
    """Refuse snapshots that would not fit."""
    if 4 * values > MAX_STORED_BYTES:
        raise SkipjaxError(
            f"{what} would take {4 * values / 1e9:,.1f} GB, over the limit of {MAX_STORED_BYTES / 1e9:g} GB; "
            "keep fewer, or use a sketch or streaming moments"
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Snapshots:
    """The first `len(values)` snapshots, one a row, in the order of `jax.flatten_util.ravel_pytree`.

    A sketched row is a fixed linear image of the move from the starting weights: weights get random signs and are
    summed into `sketch` buckets. Inner products survive to about 1 / sqrt(sketch), and a Gaussian stays one.
    """

    values: jax.Array
    taken: jax.Array
    origin: jax.Array | None
    signs: jax.Array | None

    @classmethod
    def start(cls, params: Tree, count: int, sketch: int | None = None) -> Self:
        """Make room for snapshots of these weights.

        Args:
            params: a pytree of weights.
            count: how many there will be.
            sketch: if there are more weights than this, keep only so many random sums of them.

        Returns:
            A recorder that holds no snapshot yet.
        """
        flat = ravel_pytree(params)[0]
        width = min(len(flat), sketch or len(flat))
        check_storage(count * width, f"{count:,} snapshots of {width:,} values")
        values = jnp.zeros((count, width), jnp.promote_types(flat.dtype, jnp.float32))
        taken = jnp.zeros((), jnp.int32)
        if width == len(flat):
            return cls(values, taken, None, None)
        return cls(values, taken, flat, jax.random.rademacher(jax.random.key(0), flat.shape, jnp.int8))

    def _row(self, params: Tree) -> jax.Array:
        flat = ravel_pytree(params)[0].astype(self.values.dtype)
        width = self.values.shape[1]
        if self.origin is None or self.signs is None:
            return flat
        signed = (flat - self.origin) * self.signs.astype(flat.dtype)
        return jnp.pad(signed, (0, -len(flat) % width)).reshape(-1, width).sum(0)

    def record(self, params: Tree, when: ArrayLike = True) -> Self:
        """Add a snapshot, if there is room.

        Args:
            params: a pytree of weights.
            when: whether to record this time. It may be traced.

        Returns:
            A new recorder. This one is unchanged.
        """
        row = _if_due(when, lambda: self._row(params), lambda: jnp.zeros(self.values.shape[1], self.values.dtype))
        values = self.values.at[jnp.where(when, self.taken, len(self.values))].set(row, mode="drop")
        taken = jnp.minimum(self.taken + jnp.asarray(when, jnp.int32), len(self.values))
        return replace(self, values=values, taken=taken)


def _input_sums(layers: tuple[Layer, ...], tree: Tree) -> jax.Array:
    """(layers, inputs): each input's weights summed over a layer's units, and 0 for inputs that it lacks."""
    most = max(layer.fan_in for layer in layers)
    return jnp.stack([jnp.pad(kernel.sum(1), (0, most - len(kernel))) for kernel in matrices(layers, tree)])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """Running summaries by Welford's method, in (rank + 3) copies of the weights however many snapshots there are.

    The mean is kept as an `offset` from the starting weights, since float32 would lose small steps beside them.
    """

    taken: jax.Array
    origin: Tree
    offset: Tree
    squares: Tree
    recent: Tree
    layer_products: jax.Array
    layers: tuple[Layer, ...] = field(metadata={"static": True})

    @classmethod
    def start(cls, params: Tree, rank: int = 20, layers: Sequence[Layer] = ()) -> Self:
        """Begin to summarise snapshots of these weights.

        Args:
            params: a pytree of weights.
            rank: how many of the last deviations from the running mean to keep, for `swag`.
            layers: those of `skipjax.layers.trace`, if names and shapes leave them in doubt.

        Returns:
            Summaries of no snapshot yet.
        """
        if rank < 2:
            raise SkipjaxError(f"rank is {rank}; keep at least 2 deviations")
        layers = tuple(layers) or stored_layers(params).layers
        origin = jax.tree.map(lambda w: jnp.array(w, jnp.promote_types(w.dtype, jnp.float32)), params)
        offset, squares = (jax.tree.map(jnp.zeros_like, origin) for _ in range(2))
        recent = jax.tree.map(lambda w: jnp.zeros((rank, *w.shape), w.dtype), origin)
        products = jnp.zeros((len(layers),) * 2, jnp.result_type(*jax.tree.leaves(origin)))
        return cls(jnp.zeros((), jnp.int32), origin, offset, squares, recent, products, layers)

    def _add(self, params: Tree, when: jax.Array) -> Self:
        def move(weights: jax.Array, origin: jax.Array, offset: jax.Array) -> jax.Array:
            return jnp.where(when, (weights - origin) - offset, 0)

        def remember(ring: jax.Array, deviation: jax.Array) -> jax.Array:
            return ring.at[jnp.where(when, self.taken % len(ring), len(ring))].set(kept * deviation, mode="drop")

        kept = (self.taken / (self.taken + 1)).astype(self.layer_products.dtype)
        step = jax.tree.map(move, params, self.origin, self.offset)
        sums = _input_sums(self.layers, step)
        return replace(
            self,
            taken=self.taken + when.astype(jnp.int32),
            offset=jax.tree.map(lambda offset, d: offset + d / (self.taken + 1), self.offset, step),
            squares=jax.tree.map(lambda total, d: total + kept * d * d, self.squares, step),
            recent=jax.tree.map(remember, self.recent, step),
            layer_products=self.layer_products + kept * jnp.matmul(sums, sums.T, precision=HIGHEST),
        )

    def record(self, params: Tree, when: ArrayLike = True) -> Self:
        """Add a snapshot.

        Args:
            params: a pytree of weights.
            when: whether to record this time. It may be traced.

        Returns:
            New summaries. These are unchanged.
        """
        return _if_due(when, lambda: self._add(params, jnp.asarray(when, bool)), lambda: self)

    def diagonal(self, floor: float = 1e-12) -> Diagonal:
        """Treat the weights as independent.

        Args:
            floor: the deviation of a weight that never moved.

        Returns:
            A Gaussian with each weight's sample mean and deviation.
        """
        degrees = jnp.where(self.taken > 1, self.taken - 1, jnp.nan)
        std = jax.tree.map(lambda squares: jnp.maximum(jnp.sqrt(squares / degrees), floor), self.squares)
        return Diagonal(jax.tree.map(jnp.add, self.origin, self.offset), std)

    def swag(self, floor: float = 1e-12) -> LowRank:
        """SWAG's covariance, diag(variance) / 2 + D^T D / 2(K - 1), from the last K deviations D.

        Args:
            floor: the deviation of a weight that never moved.

        Returns:
            A Gaussian with that covariance, round the snapshots' mean.
        """
        diagonal = self.diagonal(floor)
        factors = jax.tree.map(lambda ring: ring / jnp.sqrt(2 * (jnp.minimum(self.taken, len(ring)) - 1)), self.recent)
        return LowRank(diagonal.mean, jax.tree.map(lambda std: std / 2**0.5, diagonal.std), factors)

    def layer_correlation(self) -> jax.Array:
        """The R of a `CrossLayer` posterior, estimated from the snapshots.

        Entry (l, s) is the mean correlation of two weights, one of each layer, that read the same input, each pair
        weighted by the product of its deviations. It is 0 where no such pair moved.

        Returns:
            A matrix with a row and a column for each layer.
        """
        reach = _input_sums(self.layers, jax.tree.map(jnp.sqrt, self.squares))
        itself = jnp.diag(_input_sums(self.layers, self.squares).sum(1))
        most = jnp.matmul(reach, reach.T, precision=HIGHEST) - itself
        paired = ~(most <= 1e-5 * itself)
        return jnp.where(paired, (self.layer_products - itself) / jnp.where(paired, most, 1), 0)
