"""Hyper-connections whose mixing can neither amplify nor lose the streams' sum."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError
from skipjax.models.wirings.base import Block, Initial, Params, unit_rms
from skipjax.models.wirings.folding import Folded, fold
from skipjax.models.wirings.hyper import first_shares, joined, read_mix_write

SINKHORN_STEPS = 20
_FIRST_SCALE = 0.01
_FIRST_DIAGONAL = 4.0


def sinkhorn(logits: Array) -> Array:
    """exp(logits), with its columns and then its rows scaled to sum to 1, twenty times. The matrices are last."""

    def step(matrices: Array, _: None) -> tuple[Array, None]:
        matrices = matrices / matrices.sum(axis=0, keepdims=True)
        return matrices / matrices.sum(axis=1, keepdims=True), None

    # With the small axes first, the sums run over whole vectors. The first step is in logarithms, lest it overflow.
    start = jax.nn.softmax(jax.nn.log_softmax(jnp.moveaxis(logits, (-2, -1), (0, 1)), axis=0), axis=1)
    return jnp.moveaxis(jax.lax.scan(step, start, length=SINKHORN_STEPS - 1)[0], (0, 1), (-2, -1))


@dataclass(frozen=True)
class ManifoldHyperConnections(Folded):
    """mHC (Xie et al. 2025). x is copied into n `streams` H, which are summed at the end.

    A block gives H' = sinkhorn(res) H + 2 sigmoid(post)^T f(sigmoid(pre) H), so the mixing is doubly stochastic. Each
    of pre, post and res is a rms_norm(vec H) phi + b, where the number a starts at 0.01.

    The paper leaves the rest of the start open. Here phi = 0, b_post = 0 and b_res = 4 I, and block k reads half from
    stream k mod n and half from all alike. So every stream starts as the plain residual network's. The streams
    and their mixing are float32 even where the blocks are in half precision. `averaged` is as in `HyperConnections`.
    """

    streams: int = 4
    averaged: bool = False

    def __post_init__(self) -> None:
        if self.streams < 2:
            raise SkipjaxError(f"mhc has {self.streams} streams; give 2 or more")

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        n = self.streams
        eye = np.eye(self.streams)
        shares = [(eye[index % n] + 1 / n) / 2 for index in range(len(blocks))]
        static = [np.hstack([np.log(read / (1 - read)), np.zeros(n), _FIRST_DIAGONAL * eye.ravel()]) for read in shares]
        return first_shares(n, self.averaged) | {
            "static": np.array(static, np.float32).ravel(),
            "dynamic": np.zeros(len(blocks) * n * width * n * (n + 2), np.float32),
            "strengths": np.full(3 * len(blocks), _FIRST_SCALE, np.float32),
        }

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        n = self.streams
        # In half precision the mixing's sums miss 1, and the error compounds with the depth.
        wide = jnp.promote_types(x.dtype, jnp.float32)
        params = {name: array.astype(wide) for name, array in params.items()}
        streams = jnp.stack([x.astype(wide)] * self.streams, axis=-2)
        static = params["static"].reshape(-1, n * (n + 2))
        strengths = params["strengths"].reshape(-1, 1, 3)[..., np.repeat(range(3), (n, n, n * n))]
        dynamic = strengths * params["dynamic"].reshape(-1, n * x.shape[-1], n * (n + 2))

        def step(streams: Array, block: Block, row: tuple[Array, Array]) -> Array:
            static, dynamic = row
            moved = unit_rms(streams.reshape(*x.shape[:-1], -1)) @ dynamic
            pre, post, res = jnp.split(moved + jnp.broadcast_to(static, moved.shape), (n, 2 * n), axis=-1)
            read, mix, write = jax.nn.sigmoid(pre), sinkhorn(res.reshape(*x.shape[:-1], n, n)), 2 * jax.nn.sigmoid(post)
            return read_mix_write(lambda z: block(z.astype(x.dtype)), streams, read, mix, write)

        return joined(fold(step, streams, blocks, (static, dynamic)), params).astype(x.dtype)
