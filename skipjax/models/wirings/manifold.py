"""Hyper-connections whose mixing can neither amplify nor lose the streams' sum."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError
from skipjax.models.wirings.base import Block, Initial, Params, Wiring, unit_rms
from skipjax.models.wirings.hyper import read_mix_write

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
class ManifoldHyperConnections(Wiring):
    """mHC (Xie et al. 2025). x is copied into n `streams` H, which are summed at the end.

    A block gives H' = sinkhorn(res) H + 2 sigmoid(post)^T f(sigmoid(pre) H), so the mixing is doubly stochastic. Each
    of pre, post and res is a rms_norm(vec H) phi + b, where the number a starts at 0.01.

    The paper leaves the rest of the start open. Here phi = 0, b_post = 0 and b_res = 4 I, and block k reads half from
    stream k mod n and half from all alike. So every stream starts as the plain residual network's.
    """

    streams: int = 4

    def __post_init__(self) -> None:
        if self.streams < 2:
            raise SkipjaxError(f"mhc has {self.streams} streams; give 2 or more")

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        n = self.streams
        eye = np.eye(self.streams)
        shares = [(eye[index % n] + 1 / n) / 2 for index in range(len(blocks))]
        static = [np.hstack([np.log(read / (1 - read)), np.zeros(n), _FIRST_DIAGONAL * eye.ravel()]) for read in shares]
        return {
            "static": np.array(static, np.float32).ravel(),
            "dynamic": np.zeros(len(blocks) * n * width * n * (n + 2), np.float32),
            "strengths": np.full(3 * len(blocks), _FIRST_SCALE, np.float32),
        }

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        n = self.streams
        streams = jnp.stack([x] * self.streams, axis=-2)
        static = params["static"].reshape(-1, n * (n + 2))
        strengths = params["strengths"].reshape(-1, 1, 3)[..., np.repeat(range(3), (n, n, n * n))]
        dynamic = strengths * params["dynamic"].reshape(-1, n * x.shape[-1], n * (n + 2))
        for index, block in enumerate(blocks):
            moved = unit_rms(streams.reshape(*x.shape[:-1], -1)) @ dynamic[index]
            pre, post, res = jnp.split(moved + jnp.broadcast_to(static[index], moved.shape), (n, 2 * n), axis=-1)
            mix = sinkhorn(res.reshape(*x.shape[:-1], n, n))
            streams = read_mix_write(block, streams, jax.nn.sigmoid(pre), mix, 2 * jax.nn.sigmoid(post))
        return streams.sum(axis=-2)
