"""A mixture of all earlier layers' outputs, with weights that each token chooses."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.models.wirings.base import Block, Initial, Params, Wiring, in_groups, residuals, takes, unit_rms

_QUERY_KEY_VALUE_RESIDUAL = 4
_ROUNDED_TO, _WIDENING_OF_THE_LAST = 64, 4


def _ways_into(layer: Sequence[Block]) -> int:
    is_attention = takes(layer[0], "mix_values") and takes(layer[0], "prepare")
    return _QUERY_KEY_VALUE_RESIDUAL if is_attention else 1


def _run(layer: Sequence[Block], inputs: Sequence[Array]) -> Array:
    *attended, x = inputs
    if not attended:
        return residuals(layer, x)
    return residuals(layer[1:], x + layer[0](x, prepare=lambda norm, _: tuple(map(norm, attended))))


@dataclass(frozen=True)
class MUDD(Wiring):
    """Multiway dynamic dense connections (Xiao et al. 2025). X_0 = x, and X_i is the output of layer i.

    A layer is `span` blocks with their residuals. Each *way* into layer i + 1 is sum over j <= i of A_ij X_j, with
    A_i = gelu(rms_norm(X_i) W1_i) W2_i + a_i at each token. A layer that opens with attention has four ways: its
    queries, keys, values and residual. Any other has one, and so has the result. W2 starts at 0 and a_i picks X_i,
    which is the plain residual network.
    """

    span: int = 1

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        layers, generator, arrays = in_groups(blocks, self.span), np.random.default_rng(0), {}
        for index, ways in enumerate([*map(_ways_into, layers[1:]), 1], 1):
            outputs = ways * (index + 1)
            least = outputs * (_WIDENING_OF_THE_LAST if index == len(layers) else 1)
            hidden = (least // _ROUNDED_TO + 1) * _ROUNDED_TO
            arrays[f"first_{index}"] = generator.normal(0, width**-0.5, width * hidden).astype(np.float32)
            arrays[f"second_{index}"] = np.zeros(hidden * outputs, np.float32)
            arrays[f"static_{index}"] = np.tile(np.eye(index + 1, dtype=np.float32)[index], ways)
        return arrays

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        outputs, inputs = [x], [x]
        for index, layer in enumerate(in_groups(blocks, self.span), 1):
            outputs.append(_run(layer, inputs))
            hidden = unit_rms(outputs[-1]) @ params[f"first_{index}"].reshape(x.shape[-1], -1)
            moved = jax.nn.gelu(hidden, approximate=False) @ params[f"second_{index}"].reshape(hidden.shape[-1], -1)
            weights = moved + jnp.broadcast_to(params[f"static_{index}"], moved.shape)
            mixed = weights.reshape(*x.shape[:-1], -1, index + 1) @ jnp.stack(outputs, axis=-2)
            inputs = list(jnp.unstack(mixed, axis=-2))
        return inputs[0]
