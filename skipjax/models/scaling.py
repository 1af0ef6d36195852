"""CompleteP (Dey et al. 2025): rules by which a network's best learning rate stays put as it widens and deepens."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from skipjax.models.wirings.base import Block, with_keywords_of


@dataclass(frozen=True)
class CompleteP:
    """A network is `wider` and `deeper` than its base network by these factors, w and d.

    The network scales each block's update by 1 / d, attention's scores by 1 / the size of a head, and what the output
    layer reads by 1 / w. That layer starts as the base network's does, and so do embeddings. AdamW scales its steps for
    hidden kernels by 1 / w, but not their decay, and its epsilon by 1 / (w d).
    """

    wider: float = 1.0
    deeper: float = 1.0


def scaled(block: Block, factor: float) -> Block:
    """factor x the block, with the block's keywords."""

    def call(z: Array, **options: Any) -> Array:
        return factor * block(z, **options)

    return block if factor == 1 else with_keywords_of(block, call)
