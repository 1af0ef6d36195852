"""What a network does with each of its arrays, which is what an optimiser must know of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from skipjax.layers.evidence.dataflow import Dataflow
from skipjax.layers.evidence.traces import Tracing


class ArrayUses(NamedTuple):
    """Each is a tree like the variables, with true or false for each array.

    A *kernel* enters a matrix product or a convolution, and a *table* is indexed by the input. A *head* is a kernel
    whose output reaches no other kernel.
    """

    kernels: Any
    tables: Any
    heads: Any


def _feeding(flow: Dataflow) -> set[int]:
    """The uses whose output some use reads."""
    is_read = {use.reads for use in flow.uses}
    for place in reversed(range(len(flow.activations))):
        if place in is_read:
            is_read.update(flow.activations[place].parents)
    return {use for place in is_read if place is not None for use in flow.activations[place].uses}


def array_uses(apply: Callable[[Any, Any], Any], variables: Any, x: Any) -> ArrayUses:
    """From a trace of `apply(variables, x)`. Neither names nor shapes decide."""
    tracing = Tracing(apply, variables, x)
    flow = tracing.follow()
    feeding, (arrays, structure) = _feeding(flow), jax.tree.flatten(variables)

    def marked(names: set[str]) -> Any:
        places = {leaf.position for leaf in tracing.family.leaves if leaf.name in names}
        return jax.tree.unflatten(structure, [place in places for place in range(len(arrays))])

    return ArrayUses(
        marked({use.name for use in flow.uses} | flow.factors),
        marked(flow.looked_up),
        marked({use.name for place, use in enumerate(flow.uses) if place not in feeding}),
    )
