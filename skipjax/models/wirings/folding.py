"""One loop over a wiring's blocks: a `lax.scan` if they are `Repeated`, and plain Python otherwise."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from skipjax._common.devices import on_cpu
from skipjax.models.wirings.base import Block, Wiring, in_groups

Carry = TypeVar("Carry")
# step(carry, a layer's blocks, that layer's row of each table) gives the next carry, and an output to keep.
LayerStep = Callable[[Carry, Sequence[Block], Any], tuple[Carry, Any]]
# A scan's gradient keeps a value with this `checkpoint_name`, and so not the carry that it was taken from.
KEPT = "kept"
_LONGEST_CHAIN = 4


class Repeated(Sequence[Block]):
    """Blocks that share their code, so that it is traced and compiled once, however many they are."""

    @abc.abstractmethod
    def scan(self, step: LayerStep[Carry], carry: Carry, tables: Any, span: int) -> tuple[Carry, Any]:
        """As `fold_layers`, with the outputs stacked."""


class Folded(Wiring):
    """A wiring whose `apply` goes through `fold` or `fold_layers`, or scans `Repeated` blocks by itself."""

    @property
    def suits_scan(self) -> bool:
        return True


def settled(x: Array, index: int) -> Array:
    """x, the state after block number `index` of a Python loop, made to exist in memory at every fourth block.

    On CPU, XLA would add up the whole chain of sums again for each state, in time quadratic in the depth. It does not
    repeat a division, and the barrier hides that this one is by 1.
    """
    if not on_cpu() or (index + 1) % _LONGEST_CHAIN:
        return x
    return x / lax.optimization_barrier(jnp.ones((), x.dtype))


def fold_layers(
    step: LayerStep[Array], x: Array, blocks: Sequence[Block], tables: Any, span: int
) -> tuple[Array, Array | None]:
    """x, output = step(x, layer, row), for each layer of `span` blocks. Returns the last x, and the outputs stacked.

    Each array of `tables` has a row for each layer.
    """
    if isinstance(blocks, Repeated):
        return blocks.scan(step, x, tables, span)
    outputs = []
    for index, layer in enumerate(in_groups(blocks, span)):
        x, output = step(x, layer, jax.tree.map(lambda table, index=index: table[index], tables))
        x = settled(x, index)
        outputs.append(output)
    return x, None if not outputs or outputs[0] is None else jnp.stack(outputs)


def fold(step: Callable[[Array, Block, Any], Array], x: Array, blocks: Sequence[Block], tables: Any) -> Array:
    """x = step(x, block, row), for each block. Each array of `tables` has a row for each block."""
    return fold_layers(lambda x, layer, row: (step(x, layer[0], row), None), x, blocks, tables, 1)[0]
