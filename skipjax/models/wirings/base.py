"""The interface of every wiring."""

import abc
from collections.abc import Callable, Collection, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from skipjax.errors import SkipjaxError

Block = Callable[..., Array]
Params = dict[str, Array]
Initial = dict[str, np.ndarray]


class Wiring(abc.ABC):
    """How a sequence of blocks is connected. It is a pair of pure functions, so it fits linen, NNX or plain JAX.

    A block maps a state to an update of the same shape, with the features last. It holds its own normalisation and no
    residual: in a transformer, attention is one block and the MLP the next.
    """

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        """Make the wiring's own trainable arrays.

        Each is flat, so that no measure takes it for a layer and AdamW does not decay it.

        Args:
            blocks: the functions or modules to connect, each from a state to an update of the same shape.
            width: the number of features of a state.

        Returns:
            Each array under its name. It is empty if the wiring has nothing to train.
        """
        return {}

    @abc.abstractmethod
    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        """Call each block once, in order.

        Args:
            params: the arrays from `init`, as trained.
            blocks: the functions or modules to connect, each from a state to an update of the same shape.
            x: the first state, with the features last.

        Returns:
            The last state.
        """


def refuse_other_arrays(wiring: Wiring, given: Collection[str], needed: Collection[str]) -> None:
    """Flax ignores an array that no module asks for, so another wiring's weights would load without a word."""
    if set(given) != set(needed):
        has, needs = (" and ".join(map(repr, sorted(names))) or "none" for names in (given, needed))
        raise SkipjaxError(
            f"these weights belong to another wiring: its arrays are {has}, and this {type(wiring).__name__}'s are "
            f"{needs} ('balance' means merge = \"balanced\"); build the network with the topology and merge that it "
            "was trained with, as Results.model does"
        )


def residuals(blocks: Sequence[Block], x: Array) -> Array:
    """x + f(x) for each block f in turn."""
    for block in blocks:
        x = x + block(x)
    return x


def in_groups(blocks: Sequence[Block], span: int) -> list[Sequence[Block]]:
    """Runs of `span` blocks, such as a transformer layer's two."""
    return [blocks[first : first + span] for first in range(0, len(blocks), span)]


def unit_rms(x: Array) -> Array:
    """x / sqrt(mean(x^2) + 1e-6) over the last axis."""
    return x * lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + 1e-6)
