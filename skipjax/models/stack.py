"""The one place where blocks are wired together."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from skipjax.layers import STATE_MARK
from skipjax.models.gain_meter import GainMeter
from skipjax.models.scaling import CompleteP
from skipjax.models.wirings.base import Block, Wiring, keeping_shape, marked, refuse_other_arrays
from skipjax.models.wirings.designs import ResidualDesign
from skipjax.models.wirings.folding import Repeated
from skipjax.models.wirings.graph import BALANCE, Merge, SkipGraph
from skipjax.topology import Topology

Graph = Topology | ResidualDesign


def wiring_of(graph: Graph, merge: Merge = "sum", learnt: bool = False, scaling: CompleteP | None = None) -> Wiring:
    if isinstance(graph, ResidualDesign):
        return graph.wiring
    return SkipGraph(graph, merge, learnt, 1 / scaling.deeper if scaling else 1.0)


def update_factor(graph: Graph, scaling: CompleteP | None) -> float:
    """What each block multiplies its update by. A skip graph does that itself, only where it has skips."""
    is_scaled = isinstance(graph, ResidualDesign) and not graph.wiring.has_depth_rule
    return 1 / scaling.deeper if scaling and is_scaled else 1.0


def block_count(graph: Graph) -> int:
    return graph.depth - 2


def connect(module: nn.Module, wiring: Wiring, blocks: Sequence[Block], x: Array, **options: Any) -> Array:
    """Run `blocks` on `x` as `wiring` connects them, inside a compact linen `module`, which keeps its parameters.

    Args:
        module: `self`. It gets a parameter named "wiring", if the wiring has any.
        wiring: a `SkipGraph` or one of the designs.
        blocks: modules or functions, each from a state to an update of the same shape.
        x: the first state, with the features last.
        **options: for the wiring's `apply`. One that is None is left out.

    Returns:
        The last state.

    Examples:
        >>> import flax.linen as nn
        >>> import jax
        >>> from skipjax.models import ReZero
        >>> class Net(nn.Module):
        ...     @nn.compact
        ...     def __call__(self, x):
        ...         return connect(self, ReZero(), [nn.Dense(4), nn.Dense(4)], x)
        >>> sorted(Net().init(jax.random.key(0), jax.numpy.ones((1, 4)))["params"])
        ['Dense_0', 'Dense_1', 'wiring']
    """
    options = {name: value for name, value in options.items() if value is not None}
    initial = jax.tree.map(jnp.asarray, wiring.init(blocks, x.shape[-1]))
    if not module.is_initializing():
        refuse_other_arrays(wiring, module.get_variable("params", "wiring", {}), initial)
    elif BALANCE in initial and x.ndim > 1:
        meter = GainMeter()
        last = wiring.apply(initial, [meter.scaled(block) for block in blocks], x, **options)
        module.param("wiring", lambda _: initial | {BALANCE: jnp.stack(meter.gains)})
        return last
    elif not isinstance(wiring, SkipGraph):
        # A graph may change the width wherever it has no skip, and says so itself where it has.
        blocks = [keeping_shape(block) for block in blocks]
    params = module.param("wiring", lambda _: initial) if initial else {}
    blocks = blocks if isinstance(blocks, Repeated) else [marked(block) for block in blocks]
    return checkpoint_name(wiring.apply(params, blocks, x, **options), STATE_MARK)
