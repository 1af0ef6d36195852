"""Batch normalisation with few passes over the activations."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

MOMENTUM = 0.9
_EPSILON = 1e-5


class BatchNorm(nn.Module):
    """scale (x - mean) / sqrt(var + 1e-5) + bias over the last axis, with the variables of `flax.linen.BatchNorm`.

    It is applied as one factor and one shift, so that neither the centred x nor its cotangent is ever stored.
    """

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        shape = x.shape[-1:]
        axes = tuple(range(x.ndim - 1))
        scale, bias = self.param("scale", nn.initializers.ones, shape), self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        mean, variance = running_mean.value, running_variance.value
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if train:
            mean = wide.mean(axes)
            variance = jnp.maximum(0, jnp.square(wide).mean(axes) - jnp.square(mean))
        if train and not self.is_initializing():
            running_mean.value = MOMENTUM * running_mean.value + (1 - MOMENTUM) * mean
            running_variance.value = MOMENTUM * running_variance.value + (1 - MOMENTUM) * variance
        factor = scale * lax.rsqrt(variance + _EPSILON)
        shift = bias - mean * factor
        return (wide * jnp.expand_dims(factor, axes) + jnp.expand_dims(shift, axes)).astype(x.dtype)
