"""The structured log-determinants against dense and banded Cholesky factors.

Run it alone with `python -m benchmarks.determinants`. Everything is float32, and each kernel is checked against its
peer before it is timed. A peer is given its matrix ready-made and is timed on the factorisation alone, while a kernel
is timed from R to the log-determinant.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from skipjax import linalg
from skipjax.linalg.core import cholesky_logdet

LAYERS, BLOCK = 8, 512
BANDED_BLOCK = 8
REPEATS = 7
_SECONDS_PER_SAMPLE = 0.02


def _timed(call: Callable[[], Any]) -> dict[str, float]:
    """Seconds per call. A quick call is repeated within each sample, and every call is waited for."""

    def sample(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = call()
            if isinstance(result, jax.Array):
                result.block_until_ready()
        return (time.perf_counter() - began) / calls

    sample(1)
    calls = max(1, int(_SECONDS_PER_SAMPLE / sample(1)))
    low, median, high = np.percentile([sample(calls) for _ in range(REPEATS)], [25, 50, 75]).tolist()
    return {"seconds": median, "lower_quartile": low, "upper_quartile": high}


def _jitted(function: Callable[..., jax.Array], expected: Any, *arrays: Any) -> dict[str, float]:
    """Compile, check against `expected`, then time."""
    arrays = jax.device_put(arrays)
    began = time.perf_counter()
    compiled = jax.jit(function).lower(*arrays).compile()
    compiling = time.perf_counter() - began
    error = float(np.max(np.abs(np.asarray(compiled(*arrays)) / expected - 1)))
    if not error < 1e-4:
        raise AssertionError(f"a result is off by a relative {error:.1e}")
    return _timed(lambda: compiled(*arrays)) | {"compile_seconds": compiling, "relative_error": error}


def _reduced_logdet(R: np.ndarray, size: int) -> np.ndarray:
    """The float64 value, for sizes and batches at which V cannot be built."""
    rho = np.diagonal(R, axis1=-2, axis2=-1).astype(float)
    M = size * R.astype(float) + np.eye(LAYERS) * (1 - rho)[..., None]
    return (size - 1) * np.log1p(-rho).sum(-1) + np.linalg.slogdet(M)[1]


def _blocks(rng: np.random.Generator) -> dict[str, Any]:
    half = rng.uniform(0, 0.015, (4096, LAYERS, LAYERS))
    batch = np.float32(half + half.transpose(0, 2, 1) + 0.25 * np.eye(LAYERS))
    R = batch[0]
    V = np.asarray(linalg.dense.block_matrix(R, BLOCK))
    exact = 2 * np.log(np.diag(np.linalg.cholesky(V.astype(float)))).sum()
    np.testing.assert_allclose(2 * np.log(np.diag(scipy.linalg.cholesky(V))).sum(dtype=float), exact, rtol=1e-4)
    peers = {
        "jax": _jitted(cholesky_logdet, exact, V),
        "scipy": _timed(lambda: scipy.linalg.cholesky(V.T, lower=True, check_finite=False)),
    }

    def kernel(R: jax.Array, sizes: jax.Array) -> jax.Array:
        return linalg.block_logdet(R, sizes).value

    by_size = {
        str(size): _jitted(kernel, exact if size == BLOCK else _reduced_logdet(R, size), R, np.full(LAYERS, size))
        for size in (8, BLOCK, 32_768, 2_097_152)
    }
    batched = _jitted(jax.vmap(kernel, (0, None)), _reduced_logdet(batch, BLOCK), batch, np.full(LAYERS, BLOCK))
    times = [entry["seconds"] for entry in by_size.values()]
    return {
        "layers": LAYERS,
        "size": BLOCK,
        "dense_cholesky": peers,
        "by_size": by_size,
        "speedup": min(peer["seconds"] for peer in peers.values()) / by_size[str(BLOCK)]["seconds"],
        "slowest_size_over_fastest": max(times) / min(times),
        "batched": batched | {"batch": len(batch), "matrices_per_second": len(batch) / batched["seconds"]},
    }


def _random_bands(rng: np.random.Generator, width: int, layers: int) -> tuple[np.ndarray, np.ndarray, float]:
    """R's bands, M's bands, and log det V from SciPy's float64 factor."""
    bands = np.float32([rng.uniform(0.2, 0.4, layers), *rng.uniform(0, 0.14 / width, (width, layers))])
    M = BANDED_BLOCK * bands.astype(float)
    M[0] += 1 - bands[0]
    pivots = scipy.linalg.cholesky_banded(M, lower=True)[0]
    exact = (BANDED_BLOCK - 1) * np.log1p(-bands[0].astype(float)).sum() + 2 * np.log(pivots).sum()
    return bands, np.asfortranarray(M, np.float32), exact


def _banded(rng: np.random.Generator, width: int) -> dict[str, Any]:
    def kernel(bands: jax.Array) -> jax.Array:
        if width == 1:
            return linalg.tridiagonal_logdet(bands[0], bands[1, :-1], BANDED_BLOCK).value
        return linalg.banded_logdet(bands, BANDED_BLOCK).value

    by_layers = {}
    for layers in (1000, 10_000, 100_000, 1_000_000):
        bands, M, exact = _random_bands(rng, width, layers)
        ours = _jitted(kernel, exact, bands)
        peer = _timed(lambda M=M: scipy.linalg.cholesky_banded(M, lower=True, check_finite=False))
        by_layers[str(layers)] = {
            "skipjax": ours,
            "scipy": peer,
            "speedup": peer["seconds"] / ours["seconds"],
            "nanoseconds_per_layer": 1e9 * ours["seconds"] / layers,
        }
    batch, _, exact = zip(*(_random_bands(rng, width, 1000) for _ in range(1024)), strict=True)
    batched = _jitted(jax.vmap(kernel), np.array(exact), jnp.asarray(np.stack(batch)))
    throughput = {"batch": len(batch), "layers": 1000, "matrices_per_second": len(batch) / batched["seconds"]}
    return {"bandwidth": width, "by_layers": by_layers, "batched": batched | throughput}


def run() -> dict[str, Any]:
    """Medians and quartiles in seconds, with compile times apart."""
    rng = np.random.default_rng(0)
    return {"block": _blocks(rng), "tridiagonal": _banded(rng, 1), "banded": _banded(rng, 4)}


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
