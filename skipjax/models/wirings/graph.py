"""Any skip graph."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError, suggest
from skipjax.models.wirings.base import Block, Initial, Params, Wiring, settled
from skipjax.topology import Topology

Merge = Literal["sum", "mean", "scaled"]


@dataclass(frozen=True)
class SkipGraph(Wiring):
    """z_1 = x, and z_l = (f(z_(l-1)) + sum of g_kl z_k over the skips k>l) / c, with f the block before z_l.

    With n terms in that sum, f's included, c is 1 if `merge` is "sum", n if "mean" and sqrt(n) if "scaled". The gates
    g are 1, or if `learnt` are trained from 1. N blocks have N + 1 states, so `topology` has the depth N + 2.
    """

    topology: Topology
    merge: Merge = "sum"
    learnt: bool = False

    def __post_init__(self) -> None:
        if self.merge not in get_args(Merge):
            raise SkipjaxError(f"unknown merge {self.merge!r}; {suggest(self.merge, get_args(Merge))}")

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        return {"gates": np.ones(len(self.topology.skips), np.float32)} if self.learnt and self.topology.skips else {}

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
        arriving = defaultdict(list)
        for index, (source, target) in enumerate(self.topology.skips):
            arriving[target].append((index, source))
        states = [x]
        for target, block in enumerate(blocks, 2):
            z = block(states[-1])
            for index, source in arriving[target]:
                skipped = project(states[source - 1], z) if project else states[source - 1]
                skipped = params["gates"][index] * skipped if self.learnt else skipped
                z += skipped if gates is None else gates[source - 1, target - 1] * skipped
            if self.merge != "sum":
                terms = 1 + (len(arriving[target]) if gates is None else gates[:, target - 1].sum())
                z /= jnp.asarray(terms if self.merge == "mean" else terms**0.5, z.dtype)
            states.append(settled(after(z) if after else z, target - 2))
        return states[-1]
