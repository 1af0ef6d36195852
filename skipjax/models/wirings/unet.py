"""Long skips between mirrored layers of a residual network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from skipjax.models.wirings.base import Block, Initial, Params, in_groups, residuals
from skipjax.models.wirings.folding import Folded, fold_layers


@dataclass(frozen=True)
class UNetSkips(Folded):
    """Of N residual layers, number N + 1 - i reads x + w_i y_i, where y_i is the output of number i <= N / 2.

    A layer is `span` blocks. Each w starts at 1, which is the additive long skip of U-ViT (Bao et al. 2023), and is
    trained, as in modded-nanogpt (Jordan et al. 2024).
    """

    span: int = 1

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        pairs = len(in_groups(blocks, self.span)) // 2
        return {"gains": np.ones(pairs, np.float32)} if pairs else {}

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        layers = len(in_groups(blocks, self.span))
        pairs, turn = layers // 2, (layers - layers // 2) * self.span

        def down(x: Array, layer: Sequence[Block], _: None) -> tuple[Array, Array]:
            x = residuals(layer, x)
            return x, x

        def up(x: Array, layer: Sequence[Block], mirror: tuple[Array, Array]) -> tuple[Array, None]:
            gain, output = mirror
            return residuals(layer, x + gain * output), None

        x, outputs = fold_layers(down, x, blocks[:turn], None, self.span)
        if outputs is None or not pairs:
            return x
        return fold_layers(up, x, blocks[turn:], (params["gains"][::-1], outputs[:pairs][::-1]), self.span)[0]
