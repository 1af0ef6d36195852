"""A matrix product whose gradient is fast on CPU."""

import jax
from jax import Array, lax

from skipjax._common.devices import on_cpu

_NARROWING = 64


def multiply_for_training(x: Array, kernel: Array) -> Array:
    """x @ kernel. On CPU it has no forward mode for rows of tokens, or a layer with far fewer outputs than inputs."""
    inputs, units = kernel.shape
    if not on_cpu() or (x.ndim == 2 and inputs < _NARROWING * units):
        return x @ kernel
    return _product(x, kernel)


@jax.custom_vjp
def _product(x: Array, kernel: Array) -> Array:
    return x @ kernel


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # XLA's fast product wants the narrower side transposed beforehand. The barriers keep it from undoing that.
    x, kernel = saved
    inputs, outputs = (array.reshape(-1, array.shape[-1]) for array in (x, cotangent))
    if kernel.shape[0] <= kernel.shape[1]:
        return cotangent @ kernel.T, lax.optimization_barrier(inputs.T) @ outputs
    return cotangent @ kernel.T, lax.optimization_barrier(lax.optimization_barrier(outputs.T) @ inputs).T


_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _backward)
