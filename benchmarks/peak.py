"""The most floating-point operations a second that any float32 product reaches on this processor."""

import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from skipjax._common.devices import cores

SHAPES = ((512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (128, 784, 2048))
_OPERATIONS_PER_SAMPLE, _SAMPLES = 10**10, 5


def _rate(product, operations, threads=1):
    """The best of several samples, since a limit is wanted."""
    count, seconds = max(1, _OPERATIONS_PER_SAMPLE // operations), []

    def repeat(_):
        for _ in range(count):
            product()

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_SAMPLES):
            began = time.perf_counter()
            list(pool.map(repeat, range(threads)))
            seconds.append(time.perf_counter() - began)
    return threads * count * operations / min(seconds)


def _rates(rows, inner, columns):
    generator, operations = np.random.default_rng(0), 2 * rows * inner * columns
    pair = generator.random((rows, inner), np.float32), generator.random((inner, columns), np.float32)
    on_device, tensors, jitted = jax.device_put(pair), [*map(torch.tensor, pair)], jax.jit(jax.numpy.matmul)
    products = {
        "jax": lambda: jitted(*on_device).block_until_ready(),
        "numpy": lambda: np.matmul(*pair),
        "torch": lambda: torch.matmul(*tensors),
    }
    rates = {name: _rate(product, operations) for name, product in products.items()}
    with threadpool_limits(1):
        apart = {f"{name}, one on each core": _rate(products[name], operations, cores()) for name in ("jax", "numpy")}
    return rates | apart


def matmul_rates():
    return {f"{name}, {shape}": rate for shape in SHAPES for name, rate in _rates(*shape).items()}


def share_of(peak, operations, seconds):
    if (share := operations / seconds / peak) > 1:
        raise ValueError(f"training ran at {share:.0%} of the peak, so that is no peak; measure on an idle machine")
    return share
