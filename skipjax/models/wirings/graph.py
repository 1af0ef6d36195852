"""Any skip graph."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError, suggest
from skipjax.models.wirings.base import Block, Initial, Params, Wiring, refuse_other_arrays, settled
from skipjax.topology import Topology

Merge = Literal["sum", "mean", "scaled", "balanced"]
BALANCE = "balance"


def _balanced_shares(adjacency: Array | np.ndarray) -> tuple[Array, Array]:
    """For each state, the factors on its block's update and on the sum of its skips."""
    arriving = jnp.asarray(adjacency, jnp.float32).sum(axis=0)
    entered = jnp.maximum(1, (arriving > 0).sum())
    return jnp.where(arriving > 0, 1 / entered, 1), 1 / jnp.maximum(1, arriving)


@dataclass(frozen=True)
class SkipGraph(Wiring):
    """z_1 = x, and z_l = (f(z_(l-1)) + sum of g_kl z_k over the skips k>l) / c, with f the block before z_l.

    With n terms in that sum, f's included, c is 1 if `merge` is "sum", n if "mean" and sqrt(n) if "scaled". The gates
    g are 1, or if `learnt` are trained from 1. N blocks have N + 1 states, so `topology` has the depth N + 2.

    The merge "balanced" keeps the states at one size in any graph. If m states have a skip, each of those is the mean
    of its skips plus a f(z_(l-1)) / m, and any other is a f(z_(l-1)). Each block has its own trained factor a.
    `connect` starts it so that a f keeps the size of its input; `init` starts it at 1.
    """

    topology: Topology
    merge: Merge = "sum"
    learnt: bool = False

    def __post_init__(self) -> None:
        if self.merge not in get_args(Merge):
            raise SkipjaxError(f"unknown merge {self.merge!r}; {suggest(self.merge, get_args(Merge))}")

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        sizes = {
            "gates": len(self.topology.skips) if self.learnt else 0,
            BALANCE: len(blocks) if self.merge == "balanced" else 0,
        }
        return {name: np.ones(size, np.float32) for name, size in sizes.items() if size}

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
        arriving = defaultdict(list)
        for index, (source, target) in enumerate(self.topology.skips):
            arriving[target].append((index, source))
        if self.merge == "balanced":
            of_update, of_skips = _balanced_shares(self.topology.adjacency() if gates is None else gates)
        states = [x]
        for target, block in enumerate(blocks, 2):
            z = block(states[-1])
            skips = []
            for index, source in arriving[target]:
                skipped = project(states[source - 1], z) if project else states[source - 1]
                skipped = params["gates"][index] * skipped if self.learnt else skipped
                skips.append(skipped if gates is None else gates[source - 1, target - 1] * skipped)
            if self.merge == "balanced":
                z *= (params[BALANCE][target - 2] * of_update[target - 1]).astype(z.dtype)
                z += jnp.asarray(of_skips[target - 1], z.dtype) * sum(skips)
            else:
                z = sum(skips, z)
            if self.merge in ("mean", "scaled"):
                terms = 1 + (len(arriving[target]) if gates is None else gates[:, target - 1].sum())
                z /= jnp.asarray(terms if self.merge == "mean" else terms**0.5, z.dtype)
            states.append(settled(after(z) if after else z, target - 2))
        return states[-1]
