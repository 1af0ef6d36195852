"""NumPy versions of the cosine sums and the spectral norm, for weights that lie in main memory and are not traced.

A checkpoint has dozens of layer shapes and is measured once. On a CPU, compiling for each shape takes several times
longer than the arithmetic.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from skipjax._common.devices import cores, on_cpu
from skipjax.measures.directions import CPU_BLOCK

T = TypeVar("T")

RESIDUAL = 5e-5
_MOST_THREADS = 8
_THREADS_FROM = 2**22
_CHECK_EVERY = 8
_DIRECT_UP_TO = 96
_SMALL_TILE = 1024
_LIMITING_BLAS = threading.Lock()


def can_take(*values: Any) -> bool:
    """Whether NumPy should compute with these values: none is traced, and there is no accelerator to use."""
    return on_cpu() and not any(isinstance(value, jax.core.Tracer) for value in values)


def working_type(array: Any) -> np.dtype:
    """The precision that JAX would compute in."""
    return jax.dtypes.canonicalize_dtype(np.float64 if str(array.dtype).endswith("float64") else np.float32)


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread.

    The limit applies to the whole process, so only the first of several callers sets it. A second would take 1 for the
    original number of threads, and restore that when it ends.
    """
    if not _LIMITING_BLAS.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING_BLAS.release()


def each(function: Callable[[int], T], count: int, work: float) -> list[T]:
    """`function` of 0 to `count` - 1, over threads if `work`, in multiplications, is worth it.

    BLAS is held to one thread meanwhile. Its own threads wait for each other after every product, which is over ten
    times slower on a machine with other jobs running.
    """
    with single_threaded_blas():
        if min(cores(), count) == 1 or work < _THREADS_FROM:
            return [function(index) for index in range(count)]
        with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as pool:
            return list(pool.map(function, range(count)))


def to_tiles(vectors: Sequence[Any], size: int) -> np.ndarray:
    """As `directions.to_tiles`. The norms are taken in float64, where no float32 value's square underflows."""
    blocks = [
        np.asarray(array)[:, start : start + size] for array in vectors for start in range(0, array.shape[1], size)
    ]
    batch, _, dimension = blocks[0].shape
    tiles = np.zeros((len(blocks), batch, size, dimension), np.result_type(*map(working_type, vectors)))

    @np.errstate(invalid="ignore")
    def fill(index: int) -> None:
        wide = blocks[index].astype(np.float64)
        if blocks[index].dtype == np.float64:
            # There is no wider type, so scale each vector by a power of two, to a largest entry near 1.
            wide = np.ldexp(wide, -np.frexp(np.abs(wide).max(-1, keepdims=True))[1])
        norms = np.sqrt(np.einsum("bnd,bnd->bn", wide, wide))[..., None]
        np.multiply(wide, 1 / np.where(norms == 0, 1, norms), out=tiles[index, :, : wide.shape[1]])

    each(fill, len(blocks), 16 * tiles.size)
    return tiles


def _small_tile_sums(first: np.ndarray, second: np.ndarray, pairs: np.ndarray, together: int) -> np.ndarray:
    """`tile_sums` with `together` pairs in each product, since a call for each would cost more than its arithmetic."""
    diagonal = np.arange(first.shape[2])

    @np.errstate(invalid="ignore")
    def sums_of_part(index: int) -> np.ndarray:
        rows, columns, same = pairs[index * together : (index + 1) * together].T
        cosines = np.abs(first[rows] @ second[columns].swapaxes(2, 3))
        # No vector is paired with itself. Multiplying by 0, unlike assigning it, keeps a NaN.
        cosines[..., diagonal, diagonal] *= 1 - same[:, None, None]
        return cosines.sum((1, 2, 3), dtype=np.float64)

    sums = each(sums_of_part, -(-len(pairs) // together), len(pairs) * first[0].size * len(diagonal))
    return np.concatenate(sums).astype(np.result_type(first, second))


def tile_sums(first: np.ndarray, second: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """As `directions.tile_sums`."""
    _, batch, size, dimension = first.shape
    if (values := batch * size * max(size, dimension)) <= _SMALL_TILE:
        return _small_tile_sums(first, second, pairs, CPU_BLOCK // values)
    together = min(max(1, CPU_BLOCK // size**2), batch)
    dtype = np.result_type(first, second)

    @np.errstate(invalid="ignore")
    def one(index: int) -> float:
        row, column, same = pairs[index]
        scratch = np.empty((together, size, size), dtype)
        ones = np.ones(size, dtype)
        total = 0.0
        for start in range(0, batch, together):
            a, b = first[row, start : start + together], second[column, start : start + together]
            # NumPy's shortcut for A A^T mirrors its result, which costs more than it saves on short vectors.
            if same and b.shape[-1] < 64:
                b = b.copy()
            cosines = np.matmul(a, b.swapaxes(1, 2), out=scratch[: len(a)])
            if same:
                cosines.reshape(len(a), -1)[:, :: size + 1] *= 0
            total += (np.abs(cosines, out=cosines).reshape(-1, size) @ ones).sum(dtype=np.float64)
        return total

    return np.array(each(one, len(pairs), len(pairs) * first[0].size * size), dtype)


def totals_within(tiles: np.ndarray) -> np.ndarray:
    """As `directions.totals_within`."""

    def one(index: int) -> np.ndarray:
        own = tiles[:, index]
        return np.concatenate([sum(np.abs(a @ b.T).sum(0) for a in own) - np.square(b).sum(-1) for b in own])

    return np.stack(each(one, tiles.shape[1], tiles.size * len(tiles) * tiles.shape[2]))


def _top_eigenvalue(matrix: np.ndarray) -> float:
    """The largest eigenvalue of A^T A, by Lanczos with full reorthogonalisation, until the residual is small."""
    side = matrix.shape[1]
    if side <= _DIRECT_UP_TO:
        return np.linalg.eigvalsh(matrix.T @ matrix)[-1]
    rest: Any = np.random.default_rng(0).standard_normal((side,)).astype(matrix.dtype)
    basis = np.empty((0, side), matrix.dtype)
    diagonal = []
    lengths = [np.linalg.norm(rest)]
    while True:
        basis = np.vstack([basis, rest / lengths[-1]])
        rest = (matrix @ basis[-1]) @ matrix
        diagonal.append(rest @ basis[-1])
        for _ in range(2):
            rest -= (basis @ rest) @ basis
        lengths.append(np.linalg.norm(rest))
        exhausted = len(basis) == side or lengths[-1] <= 1e-6 * max(diagonal)
        if exhausted or len(basis) % _CHECK_EVERY == 0:
            values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(lengths[1:-1], -1))
            if exhausted or abs(lengths[-1] * vectors[-1, -1]) <= RESIDUAL * values[-1]:
                return values[-1]


def kernel_norms(kernel: np.ndarray) -> tuple[Any, Any]:
    """As `spectra.matrix_norms`, of the fan-in x units matrix."""
    # The order of the rows changes no norm, so take the one that needs no copy.
    inputs = sorted(range(kernel.ndim - 1), key=lambda axis: -kernel.strides[axis])
    matrix = kernel.transpose(*inputs, -1).reshape(-1, kernel.shape[-1])
    peak = np.maximum(matrix.max(), -matrix.min())
    if peak == 0:
        return peak, peak
    if not np.isfinite(peak):
        nan = matrix.dtype.type("nan")
        return nan, nan
    scaled = (matrix.T if matrix.shape[1] > matrix.shape[0] else matrix) / peak
    # Products of the near-dead filters would be subnormal, which is slow on many processors and adds nothing.
    np.copyto(scaled, 0, where=np.abs(scaled) <= 1e-15)
    return tuple(peak * np.sqrt([np.square(scaled).sum(), _top_eigenvalue(scaled)], dtype=matrix.dtype))
