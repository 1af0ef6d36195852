"""The pieces that every built-in network is made of."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

from skipjax.models.batch_norm import BatchNorm
from skipjax.models.calling import mode_arguments, mode_fields
from skipjax.models.kernels.convolution import convolve
from skipjax.models.kernels.dense import multiply_for_training
from skipjax.models.scaling import CompleteP
from skipjax.models.stacked_blocks import StackedBlocks
from skipjax.models.stacking import OWN_BLOCK, STACK, Modules, Stacking
from skipjax.models.wirings.base import Block, keeping_shape

Init = Literal["uniform", "he"]
MakeBlock = Callable[..., nn.Module]


def _initializers(init: Init, fan_in: int, gain: float = 1.0) -> tuple[Initializer, Initializer]:
    if init == "he":
        return nn.initializers.normal(gain * math.sqrt(2 / fan_in)), nn.initializers.zeros
    limit = gain * fan_in**-0.5

    def uniform(key: Array, shape: tuple[int, ...], dtype: jnp.dtype = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -limit, limit)

    return uniform, uniform  # type: ignore[return-value]


class Parts:
    """Makes layers inside a compact module, named layer_0, layer_1, ... in the order that they are applied.

    The numbering lets measures read the true order of the layers from a parameter dict or a file.
    """

    def __init__(self, init: Init, train: bool, in_stack: bool = False) -> None:
        self._init = init
        self._train = train
        self._in_stack = in_stack
        self._number_after(Modules(0, 0))

    def _number_after(self, made: Modules) -> None:
        self._layers = (f"layer_{index}" for index in itertools.count(made.layers))
        self._norms = (f"norm_{index}" for index in itertools.count(made.norms))

    def blocks(
        self, module: nn.Module, stacking: Stacking, kinds: Sequence[Callable[["Parts"], Block]], remat: bool
    ) -> Sequence[Block]:
        """`module`'s blocks, made by each of `kinds` in turn. They can be scanned if its variables are stacked."""
        if not module.has_variable("params", STACK):
            return [kinds[index % len(kinds)](self) for index in range(stacking.blocks)]

        def alone(kind: Callable[[Parts], Block]) -> Block:
            return kind(Parts(self._init, self._train, in_stack=True))

        self._number_after(stacking.modules_before(stacking.blocks))
        keys = jax.random.split(module.make_rng("dropout"), stacking.blocks) if module.has_rng("dropout") else None
        makers = [functools.partial(alone, kind) for kind in kinds]
        return StackedBlocks(module, makers, [make() for make in makers], range(stacking.blocks), keys, remat)

    def dense(self, x: Array, units: int, bias: bool = True, init_gain: float = 1.0) -> Array:
        kernel_init, bias_init = _initializers(self._init, x.shape[-1], init_gain)
        apply = multiply_for_training if self._train else jnp.matmul
        return nn.Dense(
            units,
            use_bias=bias,
            kernel_init=kernel_init,
            bias_init=bias_init,
            dot_general=lambda inputs, kernel, *_, **__: apply(inputs, kernel),
            name=next(self._layers),
        )(x)

    def head(self, x: Array, units: int, scaling: CompleteP | None, bias: bool = True) -> Array:
        """The output layer."""
        if scaling is None:
            return self.dense(x, units, bias)
        return self.dense(x / scaling.wider, units, bias, math.sqrt(scaling.wider))

    def conv(self, x: Array, units: int, size: int = 3, stride: int = 1, bias: bool = True) -> Array:
        kernel_init, bias_init = _initializers(self._init, size * size * x.shape[-1])
        return nn.Conv(
            units,
            (size, size),
            use_bias=bias,
            kernel_init=kernel_init,
            bias_init=bias_init,
            conv_general_dilated=lambda images, kernel, *_, **__: convolve(images, kernel, stride, self._train),
            name=next(self._layers),
        )(x)

    def whole_image(self, x: Array, units: int) -> Array:
        """A dense layer on the flattened image, stored as a convolution with one position."""
        kernel_init, bias_init = _initializers(self._init, math.prod(x.shape[1:]))

        def product(images: Array, kernel: Array, *_: Any, **__: Any) -> Array:
            return (flatten(images) @ kernel.reshape(-1, units))[:, None, None]

        options: dict[str, Any] = {"kernel_init": kernel_init, "bias_init": bias_init, "name": next(self._layers)}
        return flatten(nn.Conv(units, x.shape[1:3], padding="VALID", conv_general_dilated=product, **options)(x))

    def own(self, make: MakeBlock) -> Callable[..., Array]:
        """The user's block, in this network's mode."""
        # A block that reads its depth from its name must fail in a stack, where one call stands for all.
        name = OWN_BLOCK if self._in_stack else next(self._layers)
        module = make(name=name, **mode_fields(make(parent=None), self._train))
        block = functools.partial(module, **mode_arguments(module, self._train))
        return keeping_shape(block)

    def batch_norm(self, x: Array) -> Array:
        return BatchNorm(name=next(self._norms))(x, self._train)

    def norm(self, rms: bool) -> Block:
        """A layer norm or an RMS norm. It takes its number even if it is never applied."""
        return (nn.RMSNorm if rms else nn.LayerNorm)(name=next(self._norms))


def flatten(x: Array) -> Array:
    return x.reshape(len(x), -1)


def _corners(x: Array) -> list[Array]:
    batch, height, width, channels = x.shape
    windows = x[:, : height // 2 * 2, : width // 2 * 2].reshape(batch, height // 2, 2, width // 2, 2, channels)
    # The gradient of unstacking is one concatenation, where that of indexing is a padding for each corner.
    return [corner for row in jnp.unstack(windows, axis=2) for corner in jnp.unstack(row, axis=3)]


def max_pool(x: Array) -> Array:
    """2x2 max pooling, by comparisons: the gradient of a windowed reduction is slow on CPU."""
    a, b, c, d = _corners(x)
    top, bottom = jnp.where(a >= b, a, b), jnp.where(c >= d, c, d)
    return jnp.where(top >= bottom, top, bottom)


def mean_pool(x: Array) -> Array:
    a, b, c, d = _corners(x)
    return (a + b + c + d) / 4


def pad_to(x: Array, side: int) -> Array:
    """Centre smaller images in a square of zeros."""
    missing = [max(0, side - size) for size in x.shape[1:3]]
    return jnp.pad(x, ((0, 0), *((count // 2, count - count // 2) for count in missing), (0, 0)))
