"""The interface of every wiring."""

import abc
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from skipjax.errors import SkipjaxError
from skipjax.layers import STATE_MARK, UPDATE_MARK

Block = Callable[..., Array]
Params = dict[str, Array]
Initial = dict[str, np.ndarray]


class Wiring(abc.ABC):
    """How a sequence of blocks is connected. It is a pair of pure functions, so it fits linen, NNX or plain JAX.

    A block maps a state to an update of the same shape, with the features last. It holds its own normalisation and no
    residual: in a transformer, attention is one block and the MLP the next.

    Attributes:
        has_depth_rule: true if it keeps the state's size in check by itself, so that CompleteP does not scale the
            blocks' updates.
    """

    has_depth_rule: bool = False

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        """Make the wiring's own trainable arrays.

        A built-in wiring's are flat, so that no measure takes one for a layer.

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


def takes(block: Block, keyword: str) -> bool:
    try:
        return keyword in inspect.signature(block).parameters
    except ValueError:
        # A function written in C may have no signature.
        return False


def require_keyword(blocks: Sequence[Block], keyword: str, design: str) -> None:
    if not all(takes(block, keyword) for block in blocks):
        raise SkipjaxError(f"{design} needs blocks that take the keyword {keyword}; use gpt or vit, or add it to yours")


def unnormed(norm: Block, z: Array) -> Array:
    """The `prepare` of a block that is to leave its norm out."""
    return z


def keeping_shape(block: Block) -> Block:
    """The block, with an error if it changes the shape of a state."""

    def call(z: Array, **options: Any) -> Array:
        update = block(z, **options)
        if (found := getattr(update, "shape", type(update).__name__)) != z.shape:
            raise SkipjaxError(
                f"a block maps shape {z.shape} to {found}; make it keep the shape, and change the width only before "
                "or after the wired blocks"
            )
        return update

    return with_keywords_of(block, call)


def marked(block: Block) -> Block:
    """The block, with its input and its output marked for a diagnosis."""

    def call(z: Array, **options: Any) -> Array:
        return checkpoint_name(block(checkpoint_name(z, STATE_MARK), **options), UPDATE_MARK)

    return with_keywords_of(block, call)


def with_keywords_of(block: Block, wrapper: Block) -> Block:
    """A wiring reads from a block's signature which keywords it takes."""
    return functools.update_wrapper(wrapper, block, assigned=(), updated=())
