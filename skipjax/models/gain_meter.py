"""How much a new block shrinks or swells its input, measured while a network is initialised."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.models.wirings.base import Block

_PROBED_POSITIONS = 64
# Larger probes repeat these values, so that tracing a huge network stays quick. A prime keeps their rows apart.
_MOST_VALUES = 1_048_573
# A block whose output starts at or near 0 was made that way on purpose.
_LARGEST_GAIN = 10.0


@functools.lru_cache(maxsize=4)
def _normal_values(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(count).astype(np.float32)


class GainMeter:
    """Collects each block's gain: 1 / rms(f(p)), for inputs p of independent standard normal values."""

    def __init__(self) -> None:
        self.gains: list[Array] = []

    def scaled(self, block: Block) -> Block:
        """The block times its gain. It must be called once."""

        def measured(z: Array) -> Array:
            rows = math.ceil(_PROBED_POSITIONS / math.prod(z.shape[1:-1]))
            shape = rows, *z.shape[1:]
            probes = jnp.resize(_normal_values(min(math.prod(shape), _MOST_VALUES)), shape).astype(z.dtype)
            # The probes join the batch, because a second call of a block might make a second set of weights.
            updates = block(jnp.concatenate([z, probes]))
            size = jnp.sqrt(jnp.square(updates[len(z) :].astype(jnp.float32)).mean())
            self.gains.append(jnp.minimum(1 / size, _LARGEST_GAIN))
            return self.gains[-1] * updates[: len(z)]

        return measured
