"""A skip from the first attention block's values to those of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError
from skipjax.models.wirings.base import Block, Initial, Params, takes
from skipjax.models.wirings.folding import Folded, fold


def _attends(block: Block) -> bool:
    return takes(block, "mix_values")


@dataclass(frozen=True)
class ValueResidual(Folded):
    """A residual network whose n-th attention block uses the values a_n V_1 + b_n V_n, for n > 1 (Zhou et al. 2025).

    a and b are trained from 0.5. An attention block takes the keyword `mix_values`, a function, and passes its values
    through that before it attends.
    """

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        later = sum(map(_attends, blocks)) - 1
        if later < 1:
            raise SkipjaxError(
                "value residuals need two attention blocks or more, which take the keyword mix_values; "
                "use a transformer of depth 2 or more"
            )
        return {"first": np.full(later, 0.5, np.float32), "own": np.full(later, 0.5, np.float32)}

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        attending = np.flatnonzero([_attends(block) for block in blocks])
        # The blocks before the second attention block make the first values, and the rest read them.
        second, seen = int(attending[1]), []

        def keep(values: Array) -> Array:
            seen.append(values)
            return values

        def step(x: Array, block: Block, weights: tuple[Array, Array]) -> Array:
            if not _attends(block):
                return x + block(x)
            return x + block(x, mix_values=lambda values: weights[0] * seen[0] + weights[1] * values)

        for block in blocks[:second]:
            x = x + (block(x, mix_values=keep) if _attends(block) else block(x))
        latest = np.searchsorted(attending[1:], np.arange(second, len(blocks)), side="right") - 1
        return fold(step, x, blocks[second:], (params["first"][latest], params["own"][latest]))
