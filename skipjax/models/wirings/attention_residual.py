"""Attention over depth in place of the residual sum."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError
from skipjax.models.wirings.base import Block, Initial, Params, Wiring, unit_rms


@dataclass(frozen=True)
class AttentionResidual(Wiring):
    """Block l reads sum over i < l of softmax_i(w_l . rms_norm(v_i)) v_i (Kimi Team 2026).

    v_0 = x, v_i is block i's output, and one more such sum is the result. Each query w starts at 0, which gives the
    plain mean. With a `group` above 1, the outputs of that many blocks are summed into one v, as in the paper's block
    form, which costs less in a deep network.
    """

    group: int = 1
    has_depth_rule = True

    def __post_init__(self) -> None:
        if self.group < 1:
            raise SkipjaxError(f"attention residuals have groups of {self.group} blocks; give 1 or more")

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        return {"queries": np.zeros(len(blocks) * width, np.float32)}

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        values = [x]
        for index, (block, query) in enumerate(zip(blocks, params["queries"].reshape(-1, x.shape[-1]), strict=True)):
            output = block(x)
            values.append(values.pop() + output if index % self.group else output)
            stacked = jnp.stack(values)
            x = (jax.nn.softmax(unit_rms(stacked) @ query, axis=0)[..., None] * stacked).sum(axis=0)
        return x
