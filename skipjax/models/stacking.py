"""A network's variables in two forms. *Stored*, each layer has its own name. *Stacked*, like blocks share each array.

A network that is given stacked variables runs its blocks under `lax.scan`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from skipjax.models.wirings.base import Wiring
from skipjax.models.wirings.folding import Folded

STACK, OWN_BLOCK = "stack", "block"


class Modules(NamedTuple):
    """So many modules named layer_0, layer_1, ..., and so many named norm_0, norm_1, ..."""

    layers: int
    norms: int = 0


@dataclass(frozen=True)
class Stacking:
    """After the modules `before` them come `blocks` blocks, whose `kinds` take turns. `is_own` if they are the user's.

    Stacked, the k-th kind's arrays lie under "stack" and str(k), with the modules numbered from 0, and a row for each
    block of that kind.
    """

    wiring: Wiring
    blocks: int
    before: Modules
    kinds: tuple[Modules, ...]
    is_own: bool = False

    @property
    def repeats(self) -> int:
        return self.blocks // len(self.kinds)

    @property
    def suits_scan(self) -> bool:
        return isinstance(self.wiring, Folded) and self.wiring.suits_scan

    def modules_before(self, block: int) -> Modules:
        repeats, kind = divmod(block, len(self.kinds))
        counted = [self.before, *self.kinds[:kind], *(Modules(repeats * a, repeats * b) for a, b in self.kinds)]
        return Modules(*map(sum, zip(*counted, strict=True)))

    def _names(self, block: int) -> dict[str, str]:
        """The stored name of each of a block's modules, under its stacked name."""
        first, own = self.modules_before(block), self.kinds[block % len(self.kinds)]
        if self.is_own:
            return {OWN_BLOCK: f"layer_{first.layers}"}
        layers = {f"layer_{index}": f"layer_{first.layers + index}" for index in range(own.layers)}
        return layers | {f"norm_{index}": f"norm_{first.norms + index}" for index in range(own.norms)}

    def stack(self, tree: Any, join: Callable[[Sequence[Any]], Any] = jnp.stack) -> Any:
        """`tree` with every collection in it stacked: variables, say, or an optimiser's state.

        `join` makes one leaf of the blocks' leaves. What is stacked already stays as it is.
        """
        first = {STACK, *self._names(0).values()}

        def is_collection(node: Any) -> bool:
            return isinstance(node, dict) and not first.isdisjoint(node)

        def stacked(collection: Any) -> Any:
            if not is_collection(collection) or STACK in collection:
                return collection
            rest = dict(collection)
            rows = [
                {name: rest.pop(stored) for name, stored in self._names(block).items() if stored in rest}
                for block in range(self.blocks)
            ]
            kinds = {
                str(kind): jax.tree.map(lambda *arrays: join(arrays), *rows[kind :: len(self.kinds)])
                for kind in range(len(self.kinds))
            }
            return rest | {STACK: kinds}

        return jax.tree.map(stacked, tree, is_leaf=is_collection)

    def unstack(self, tree: Any, split: Callable[[Any], Sequence[Any]] = jnp.unstack) -> Any:
        """Undo `stack`."""

        def is_stacked(node: Any) -> bool:
            return isinstance(node, dict) and STACK in node

        def stored(collection: dict[str, Any]) -> dict[str, Any]:
            rest = dict(collection)
            for kind, modules in rest.pop(STACK).items():
                arrays, structure = jax.tree.flatten(modules)
                rows = [split(array) for array in arrays]
                for repeat in range(self.repeats):
                    names = self._names(repeat * len(self.kinds) + int(kind))
                    row = jax.tree.unflatten(structure, [each[repeat] for each in rows])
                    rest |= {names[name]: module for name, module in row.items()}
            return rest

        return jax.tree.map(lambda node: stored(node) if is_stacked(node) else node, tree, is_leaf=is_stacked)
