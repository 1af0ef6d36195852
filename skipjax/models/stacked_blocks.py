"""A network's blocks, as functions of its stacked variables."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from skipjax.models.calling import streams_of
from skipjax.models.stacking import STACK
from skipjax.models.wirings.base import Block, in_groups, marked, with_keywords_of
from skipjax.models.wirings.folding import KEPT, Carry, LayerStep, Repeated

Variables = dict[str, Any]
# What a scan's gradient keeps of each turn. Whatever is kept must be copied, so cheap steps are better done again.
_LEAST = jax.checkpoint_policies.save_only_these_names(KEPT)
_PRODUCTS = jax.checkpoint_policies.save_from_both_policies(_LEAST, jax.checkpoint_policies.dots_saveable)


class _Alone(nn.Module):
    """One block, outside its network."""

    make: Callable[[], Block]

    @nn.compact
    def __call__(self, z: Array, **options: Any) -> Array:
        return marked(self.make())(z, **options)


@dataclass(frozen=True)
class StackedBlocks(Repeated):
    """Those blocks of `module` whose numbers are in `numbers`. Each of `kinds` makes one inside a compact module.

    `samples` holds a block of each kind, for its signature, and `keys` a key for each block's dropout. With `remat`, a
    gradient keeps only each block's input, and computes the rest again.
    """

    module: nn.Module
    kinds: Sequence[Callable[[], Block]]
    samples: Sequence[Block]
    numbers: range
    keys: Array | None
    remat: bool

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return dataclasses.replace(self, numbers=self.numbers[index])
        number = self.numbers[index]
        row, kind = divmod(number, len(self.kinds))

        def block(z: Array, **options: Any) -> Array:
            update, changed = self._call(kind, self._each[number], self._key(number), z, options)
            self._write(kind, row, changed)
            return update

        return self._signed(block, kind)

    @functools.cached_property
    def _each(self) -> dict[int, Variables]:
        """Each block's variables. The gradient of unstacking is one concatenation, and that of indexing a padding."""
        found: dict[int, Variables] = {}
        period = len(self.kinds)
        for first in self.numbers[:period]:
            numbers = range(first, self.numbers.stop, period)
            rows = slice(first // period, first // period + len(numbers))
            arrays, structure = jax.tree.flatten(self._read(first % period, rows))
            split = [jnp.unstack(array) for array in arrays]
            found |= {n: jax.tree.unflatten(structure, [each[at] for each in split]) for at, n in enumerate(numbers)}
        return found

    def _signed(self, block: Block, kind: int) -> Block:
        return with_keywords_of(self.samples[kind], block)

    def _key(self, numbers: int | slice) -> Array | None:
        return None if self.keys is None else self.keys[numbers]

    def _read(self, kind: int, rows: slice) -> Variables:
        held = {name: arrays[STACK][str(kind)] for name, arrays in self.module.variables.items() if STACK in arrays}
        return jax.tree.map(lambda array: jnp.asarray(array)[rows], held)

    def _write(self, kind: int, rows: int | slice, changed: Variables) -> None:
        for name, new in changed.items():
            stack: Variables = self.module.get_variable(name, STACK)
            written = jax.tree.map(lambda old, new: jnp.asarray(old).at[rows].set(new), stack[str(kind)], new)
            self.module.put_variable(name, STACK, stack | {str(kind): written})

    def _call(
        self, kind: int, variables: Variables, key: Array | None, z: Array, options: dict[str, Any]
    ) -> tuple[Array, Variables]:
        """A block's update, and the collections that it may have changed, such as its batch statistics."""
        mutable = [name for name in variables if name != "params" and self.module.is_mutable_collection(name)]
        rngs = {} if key is None else streams_of(key)

        def alone(variables: Variables, z: Array) -> Any:
            return _Alone(self.kinds[kind], parent=None).apply(variables, z, rngs=rngs, mutable=mutable, **options)

        # `mix_values` may hand a value out of the block, which `jax.checkpoint` does not allow.
        return (jax.checkpoint(alone) if self.remat and "mix_values" not in options else alone)(variables, z)

    def scan(self, step: LayerStep[Carry], carry: Carry, tables: Any, span: int) -> tuple[Carry, Any]:
        period, first, end = len(self.kinds), self.numbers.start, self.numbers.stop
        assert period % span == first % period == end % period == 0
        rows, layers = slice(first // period, end // period), period // span
        # The whole turn is computed again, so no block needs to be by itself.
        plain = dataclasses.replace(self, remat=False)

        def turn(carry: Carry, given: Any) -> tuple[Carry, Any]:
            """One block of each kind."""
            (variables, keys, own_tables), types = given, jax.tree.map(jnp.result_type, carry)
            changed, outputs = {}, []

            def call(kind: int, z: Array, **options: Any) -> Array:
                update, changed[kind] = plain._call(kind, variables[kind], keys[kind], z, options)
                return update

            blocks = [self._signed(functools.partial(call, kind), kind) for kind in range(period)]
            for layer, row in zip(in_groups(blocks, span), own_tables, strict=True):
                carry, output = step(carry, layer, row)
                outputs.append(output)
            # A user's block may answer half precision with float32.
            return jax.tree.map(jnp.astype, carry, types), (changed, outputs)

        given = (
            [self._read(kind, rows) for kind in range(period)],
            [self._key(slice(first + kind, end, period)) for kind in range(period)],
            [jax.tree.map(lambda table, at=at: table[at::layers], tables) for at in range(layers)],
        )
        body = jax.checkpoint(turn, prevent_cse=False, policy=_LEAST if self.remat else _PRODUCTS)
        carry, (changed, outputs) = lax.scan(body, carry, given)
        for kind, new in changed.items():
            self._write(kind, rows, new)
        return carry, jax.tree.map(lambda *each: lax.collapse(jnp.stack(each, axis=1), 0, 2), *outputs)
