"""The structured log-determinants against dense and banded Cholesky factors.

Everything is float32, and each kernel is checked against a float64 factorisation before it is timed. A peer is given
its matrix ready-made and is timed on the factorisation alone, while a kernel is timed from R to the log-determinant.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.linalg

from benchmarks.timing import race
from skipjax import linalg
from skipjax.linalg.core import cholesky_logdet

LAYERS, BLOCK = 8, 512
BANDED_BLOCK = 8
Prepared = tuple[Callable[[], Any], dict[str, float]]


def _checked(value: Any, expected: Any) -> dict[str, float]:
    error = float(np.max(np.abs(np.asarray(value) / expected - 1)))
    if not error < 1e-4:
        raise AssertionError(f"a result is off by a relative {error:.1e}")
    return {"relative_error": error}


def _jitted(function: Callable[..., jax.Array], expected: Any, *arrays: Any) -> Prepared:
    """A compiled call that gives the `expected` value, with its compile time and its error."""
    arrays = jax.device_put(arrays)
    began = time.perf_counter()
    call = partial(jax.jit(function).lower(*arrays).compile(), *arrays)
    return call, {"compile_seconds": time.perf_counter() - began} | _checked(call(), expected)


def _timed(prepared: dict[str, Prepared]) -> dict[str, dict[str, float]]:
    for call, _ in prepared.values():
        call()
    times = race({name: call for name, (call, _) in prepared.items()})
    return {name: times[name] | facts for name, (_, facts) in prepared.items()}


def _throughput(prepared: Prepared, batch: int) -> dict[str, float]:
    timed = _timed({"batched": prepared})["batched"]
    return timed | {"batch": batch, "matrices_per_second": batch / timed["seconds"]}


def _twice_log_sum(pivots: np.ndarray) -> float:
    return 2 * np.log(pivots).sum(dtype=float)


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
    exact = _twice_log_sum(np.diag(np.linalg.cholesky(V.astype(float))))
    lapack = partial(scipy.linalg.cholesky, V.T, lower=True, check_finite=False)
    peers = _timed(
        {
            "jax": _jitted(cholesky_logdet, exact, V),
            "scipy": (lapack, _checked(_twice_log_sum(np.diag(lapack())), exact)),
        }
    )

    def kernel(R: jax.Array, sizes: jax.Array) -> jax.Array:
        return linalg.block_logdet(R, sizes).value

    expected = {size: exact if size == BLOCK else _reduced_logdet(R, size) for size in (8, BLOCK, 32_768, 2_097_152)}
    by_size = _timed({str(size): _jitted(kernel, value, R, np.full(LAYERS, size)) for size, value in expected.items()})
    many = _reduced_logdet(batch, BLOCK), batch, np.full(LAYERS, BLOCK)
    batched = _jitted(jax.vmap(kernel, (0, None)), *many)
    # Most of a lone call is JAX's dispatch. One matrix after another in a compiled loop shows the kernel without it.
    looped = _throughput(_jitted(lambda Rs, sizes: jax.lax.map(lambda R: kernel(R, sizes), Rs), *many), len(batch))
    dense = min(peer["seconds"] for peer in peers.values())
    times = [entry["seconds"] for entry in by_size.values()]
    return {
        "layers": LAYERS,
        "size": BLOCK,
        "dense_cholesky": peers,
        "by_size": by_size,
        "speedup": dense / by_size[str(BLOCK)]["seconds"],
        "speedup_inside_jit": dense * looped["matrices_per_second"],
        "looped": looped,
        "slowest_size_over_fastest": max(times) / min(times),
        "batched": _throughput(batched, len(batch)),
    }


def _random_bands(rng: np.random.Generator, width: int, layers: int) -> tuple[np.ndarray, np.ndarray, float, float]:
    """R's bands, M's bands, and in float64 log det M and log det V."""
    bands = np.float32([rng.uniform(0.2, 0.4, layers), *rng.uniform(0, 0.14 / width, (width, layers))])
    M = BANDED_BLOCK * bands.astype(float)
    M[0] += 1 - bands[0]
    reduced = _twice_log_sum(scipy.linalg.cholesky_banded(M, lower=True)[0])
    within = (BANDED_BLOCK - 1) * np.log1p(-bands[0].astype(float)).sum()
    return bands, np.asfortranarray(M, np.float32), reduced, within + reduced


def _banded(rng: np.random.Generator, width: int) -> dict[str, Any]:
    def kernel(bands: jax.Array) -> jax.Array:
        if width == 1:
            return linalg.tridiagonal_logdet(bands[0], bands[1, :-1], BANDED_BLOCK).value
        return linalg.banded_logdet(bands, BANDED_BLOCK).value

    by_layers = {}
    for layers in (1000, 10_000, 100_000, 1_000_000):
        bands, M, reduced, exact = _random_bands(rng, width, layers)
        lapack = partial(scipy.linalg.cholesky_banded, M, lower=True, check_finite=False)
        times = _timed(
            {
                "skipjax": _jitted(kernel, exact, bands),
                "scipy": (lapack, _checked(_twice_log_sum(lapack()[0]), reduced)),
            }
        )
        ours = times["skipjax"]["seconds"]
        ratios = {"speedup": times["scipy"]["seconds"] / ours, "nanoseconds_per_layer": 1e9 * ours / layers}
        by_layers[str(layers)] = times | ratios
    batch, _, _, exact = zip(*(_random_bands(rng, width, 1000) for _ in range(1024)), strict=True)
    batched = _throughput(_jitted(jax.vmap(kernel), np.array(exact), np.stack(batch)), len(batch))
    return {"bandwidth": width, "by_layers": by_layers, "batched": batched | {"layers": 1000}}


def run() -> dict[str, Any]:
    """Medians and quartiles in seconds, with compile times apart."""
    rng = np.random.default_rng(0)
    return {"block": _blocks(rng), "tridiagonal": _banded(rng, 1), "banded": _banded(rng, 4)}
