"""Any skip graph."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from skipjax.errors import SkipjaxError, suggest
from skipjax.models.wirings.base import Block, Initial, Params, refuse_other_arrays
from skipjax.models.wirings.folding import KEPT, Folded, Repeated, settled
from skipjax.models.wirings.shelf import shelf_of
from skipjax.topology import Topology

Merge = Literal["sum", "mean", "scaled", "balanced"]
BALANCE = "balance"
_MOST_READS_PER_SKIP = 4


def _balanced_shares(adjacency: Array | np.ndarray) -> tuple[Array, Array]:
    """For each state, the factors on its block's update and on the sum of its skips."""
    arriving = jnp.asarray(adjacency, jnp.float32).sum(axis=0)
    entered = jnp.maximum(1, (arriving > 0).sum())
    return jnp.where(arriving > 0, 1 / entered, 1), 1 / jnp.maximum(1, arriving)


@dataclass(frozen=True)
class SkipGraph(Folded):
    """z_1 = x, and z_l = (f(z_(l-1)) + sum of g_kl z_k over the skips k>l) / c, with f the block before z_l.

    With n terms in that sum, f's included, c is 1 if `merge` is "sum", n if "mean" and sqrt(n) if "scaled". The gates
    g are 1, or if `learnt` are trained from 1. N blocks have N + 1 states, so `topology` has the depth N + 2.

    The merge "balanced" keeps the states at one size in any graph. If m states have a skip, each of those is the mean
    of its skips plus a f(z_(l-1)) / m, and any other is a f(z_(l-1)). Each block has its own trained factor a.
    `connect` starts it so that a f keeps the size of its input; `init` starts it at 1.

    Under the merge "sum", f is multiplied by `branch` wherever a skip joins it.
    """

    topology: Topology
    merge: Merge = "sum"
    learnt: bool = False
    branch: float = 1.0

    def __post_init__(self) -> None:
        if self.merge not in get_args(Merge):
            raise SkipjaxError(f"unknown merge {self.merge!r}; {suggest(self.merge, get_args(Merge))}")

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        sizes = {
            "gates": len(self.topology.skips) if self.learnt else 0,
            BALANCE: len(blocks) if self.merge == "balanced" else 0,
        }
        return {name: np.ones(size, np.float32) for name, size in sizes.items() if size}

    @property
    def suits_scan(self) -> bool:
        """A scan reads as many states at every block as the fullest sum has, and learnt gates keep each one read."""
        sources = shelf_of(self.topology).sources
        if self.learnt:
            return sources.shape[1] <= _MOST_READS_PER_SKIP
        return sources.size <= _MOST_READS_PER_SKIP * (int(np.count_nonzero(sources)) + len(sources))

    def apply(
        self,
        params: Params,
        blocks: Sequence[Block],
        x: Array,
        gates: Array | None = None,
        *,
        project: Callable[[Array, Array], Array] | None = None,
        after: Block | None = None,
    ) -> Array:
        """Call each block once, in order, and add the skips.

        Args:
            params: the arrays from `init`, as trained.
            blocks: the functions or modules to connect, each from a state to an update of the same shape.
            x: the first state, with the features last.
            gates: the `Topology.adjacency` of a graph within `topology`, to compute that one instead. It may be traced.
            project: project(z_k, f(z_(l-1))) gives z_k the shape of the state that it joins.
            after: a function, such as ReLU, of each merged state.

        Returns:
            The last state.
        """
        if self.topology.depth != len(blocks) + 2:
            raise SkipjaxError(
                f"a topology of depth {self.topology.depth} wires {self.topology.depth - 2} blocks, not {len(blocks)}; "
                f"give it the depth {len(blocks) + 2}"
            )
        refuse_other_arrays(self, params, self.init(blocks, x.shape[-1]))
        if isinstance(blocks, Repeated) and self.suits_scan and not project and not after:
            return self._scanned(params, blocks, x, gates)
        arriving = defaultdict(list)
        for index, (source, target) in enumerate(self.topology.skips):
            arriving[target].append((index, source))
        adjacency = self.topology.adjacency() if gates is None else gates
        if self.merge == "balanced":
            of_update, of_skips = _balanced_shares(adjacency)
        states = [x]
        for target, block in enumerate(blocks, 2):
            z = block(states[-1])
            skips = []
            for index, source in arriving[target]:
                skipped = project(states[source - 1], z) if project else states[source - 1]
                if skipped.shape != z.shape:
                    raise SkipjaxError(
                        f"the skip {source}>{target} would add shape {skipped.shape} to {z.shape}; make every block "
                        "keep its input's shape, and change the width only before or after the wired blocks"
                    )
                skipped = params["gates"][index] * skipped if self.learnt else skipped
                skips.append(skipped if gates is None else gates[source - 1, target - 1] * skipped)
            if self.merge == "balanced":
                z *= (params[BALANCE][target - 2] * of_update[target - 1]).astype(z.dtype)
                z += jnp.asarray(of_skips[target - 1], z.dtype) * sum(skips)
            else:
                if self._scales_branches:
                    z *= self._branches(adjacency)[target - 1].astype(z.dtype)
                z = sum(skips, z)
            if self.merge in ("mean", "scaled"):
                terms = 1 + (len(arriving[target]) if gates is None else gates[:, target - 1].sum())
                z /= jnp.asarray(terms if self.merge == "mean" else terms**0.5, z.dtype)
            states.append(settled(after(z) if after else z, target - 2))
        return states[-1]

    @property
    def _scales_branches(self) -> bool:
        return self.merge == "sum" and self.branch != 1

    def _branches(self, adjacency: Array | np.ndarray) -> Array:
        return jnp.where(adjacency.sum(axis=0) > 0, self.branch, 1.0)

    def _factors(self, params: Params, gates: Array | None) -> tuple[Array, Array]:
        """Each block's factor on its update, and those on its skips as (source state, block). No state is number 0."""
        adjacency = jnp.asarray(self.topology.adjacency() if gates is None else gates, jnp.float32)
        terms = 1 + adjacency.sum(axis=0)
        of_update = of_skips = terms ** -{"mean": 1.0, "scaled": 0.5}.get(self.merge, 0.0)
        if self.merge == "balanced":
            of_update, of_skips = _balanced_shares(adjacency)
        if self._scales_branches:
            of_update = self._branches(adjacency)
        if "gates" in params:
            sources, targets = np.transpose(self.topology.skips) - 1
            adjacency *= jnp.zeros_like(adjacency).at[sources, targets].set(params["gates"].astype(jnp.float32))
        return of_update[1:] * params.get(BALANCE, 1), jnp.pad((adjacency * of_skips[None])[:, 1:], ((1, 0), (0, 0)))

    def _scanned(self, params: Params, blocks: Repeated, x: Array, gates: Array | None) -> Array:
        (slots, sources), numbers = shelf_of(self.topology), np.arange(len(blocks))
        of_update, of_skips = (factors.astype(x.dtype) for factors in self._factors(params, gates))

        def step(carry: tuple[Array, Array], layer: Sequence[Block], row: Any) -> tuple[tuple[Array, Array], None]:
            (x, shelf), (own, near, far, written, read) = carry, row
            z = own * layer[0](x) + near * x
            if sources.size:
                # Adding, to a slot that is never used again, lets the gradient work on the shelf in place too.
                shelf = shelf.at[written].add(x, mode="promise_in_bounds", unique_indices=True)
            for factor, slot in zip(far, read, strict=True):
                z += factor * checkpoint_name(lax.dynamic_index_in_dim(shelf, slot, keepdims=False), KEPT)
            return (z, shelf), None

        near, far = of_skips[numbers + 1, numbers], of_skips[sources, numbers[:, None]]
        empty = jnp.zeros((slots.max() + bool(sources.size), *x.shape), x.dtype)
        (x, _), _ = blocks.scan(step, (x, empty), (of_update, near, far, slots[numbers + 1], slots[sources]), 1)
        return x
