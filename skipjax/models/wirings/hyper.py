"""Several residual streams, which each block reads, mixes and writes with learnt weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.errors import SkipjaxError
from skipjax.models.wirings.base import Block, Initial, Params, unit_rms
from skipjax.models.wirings.folding import Folded, fold

_FIRST_SCALE = 0.01


def read_mix_write(block: Block, streams: Array, read: Array, mix: Array, write: Array) -> Array:
    """H'_i = sum_j mix_ij H_j + write_i f(sum_j read_j H_j), for streams of shape (..., n, features)."""
    update = block((read[..., None] * streams).sum(axis=-2))
    # The matrices are too small for a batched product to be fast.
    mixed = (mix[..., None] * streams[..., None, :, :]).sum(axis=-2)
    return mixed + write[..., None] * update[..., None, :]


def first_shares(streams: int, averaged: bool) -> Initial:
    return {"shares": np.full(streams, 1 / streams, np.float32)} if averaged else {}


def joined(streams: Array, params: Params) -> Array:
    """The streams' sum, weighted by any shares."""
    if "shares" in params:
        streams *= jnp.broadcast_to(params["shares"][:, None], streams.shape)
    return streams.sum(axis=-2)


@dataclass(frozen=True)
class HyperConnections(Folded):
    """Dynamic hyper-connections (Zhu et al. 2025). x is copied into n `streams` H, which are summed at the end.

    Block k gives H' = A_r^T H + B^T f(A_m^T H). Each of A_m (n x 1), A_r (n x n) and B (1 x n) is a static part plus
    s tanh(norm(H) W), with a layer norm that has no parameters. At the start W = 0, s = 0.01, B is ones, A_r is the
    identity and A_m picks stream k mod n, so every stream is the plain residual network's.

    The sum is then n times as large, which suits only a head with a norm. If `averaged`, each stream has a share in it
    that is trained from 1 / n.
    """

    streams: int = 4
    averaged: bool = False

    def __post_init__(self) -> None:
        if self.streams < 1:
            raise SkipjaxError(f"hyper-connections have {self.streams} streams; give 1 or more")

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        n = self.streams
        eye = np.eye(self.streams)
        # Row j of a block's table holds stream j's entries of A_m, A_r and B.
        static = [np.column_stack([eye[index % n], eye, np.ones(n)]) for index in range(len(blocks))]
        return first_shares(n, self.averaged) | {
            "static": np.array(static, np.float32).ravel(),
            "dynamic": np.zeros(len(blocks) * width * (n + 2), np.float32),
            "strengths": np.full(2 * len(blocks), _FIRST_SCALE, np.float32),
        }

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        n = self.streams
        streams = jnp.stack([x] * self.streams, axis=-2)
        static, dynamic = params["static"].reshape(-1, n, n + 2), params["dynamic"].reshape(-1, x.shape[-1], n + 2)
        strengths = params["strengths"].reshape(-1, 2)[:, np.arange(n + 2) // (n + 1)]

        def step(streams: Array, block: Block, row: tuple[Array, ...]) -> Array:
            static, dynamic, strengths = row
            moved = jnp.tanh(unit_rms(streams - streams.mean(axis=-1, keepdims=True)) @ dynamic)
            table = jnp.broadcast_to(static, moved.shape) + jnp.broadcast_to(strengths, moved.shape) * moved
            return read_mix_write(block, streams, table[..., 0], table[..., 1:-1].swapaxes(-1, -2), table[..., -1])

        return joined(fold(step, streams, blocks, (static, dynamic, strengths)), params)
