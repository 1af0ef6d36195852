"""Residual branches that start switched off, or nearly so."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.models.wirings.base import Block, Initial, Params, in_groups, takes, unnormed
from skipjax.models.wirings.folding import Folded, fold


@dataclass(frozen=True)
class ReZero(Folded):
    """x + a f(x), with one number a for each block, starting at 0 (Bachlechner et al. 2021).

    So the whole stack starts as the identity. Each run of `span` blocks shares one a, as a transformer layer's two do.
    The a replaces the norm of any block that takes the keyword `prepare`, unless it `keeps_norms`.
    """

    span: int = 1
    keeps_norms: bool = False

    def _drops_norm(self, block: Block) -> bool:
        return not self.keeps_norms and takes(block, "prepare")

    def _array(self, blocks: Sequence[Block]) -> str:
        """Flax would ignore the norms among weights that were trained with them, so another name refuses those."""
        return "alphas" if any(map(self._drops_norm, blocks[: self.span])) else "gains"

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        return {self._array(blocks): np.zeros(len(in_groups(blocks, self.span)), np.float32)}

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        def step(x: Array, block: Block, gain: Array) -> Array:
            return x + gain * (block(x, prepare=unnormed) if self._drops_norm(block) else block(x))

        gains = params[self._array(blocks)]
        return fold(step, x, blocks, gains if self.span == 1 else jnp.repeat(gains, self.span)[: len(blocks)])


@dataclass(frozen=True)
class LayerScale(Folded):
    """x + diag(a) f(x), with a number in a for each feature of each block (Touvron et al. 2021).

    They begin at `start`. By default that is 0.1 up to 18 layers of `span` blocks, 1e-5 up to 24, and 1e-6 beyond.
    """

    start: float | None = None
    span: int = 1

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        layers = len(in_groups(blocks, self.span))
        usual = 0.1 if layers <= 18 else 1e-5 if layers <= 24 else 1e-6
        return {"gains": np.full(len(blocks) * width, usual if self.start is None else self.start, np.float32)}

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        gains = params["gains"].reshape(len(blocks), x.shape[-1])
        return fold(lambda x, block, gain: x + jnp.broadcast_to(gain, x.shape) * block(x), x, blocks, gains)
