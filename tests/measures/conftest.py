"""Float64 computations from the definitions, sharing no code with the package."""

from types import SimpleNamespace

import numpy as np
import pytest


def directions(vectors):
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms == 0, 1, norms)


def incoming(kernel):
    array = np.asarray(kernel, np.float64).reshape(-1, *kernel.shape[-2:])
    return directions(array[0].T[None] if len(array) == 1 else array.transpose(1, 2, 0))


def rho(kernel):
    vectors, units = incoming(kernel), kernel.shape[-1]
    off = ~np.eye(units, dtype=bool)
    return np.mean([np.abs(channel @ channel.T)[off].mean() for channel in vectors]) if units > 1 else 0.0


def matrix(kernels, pairing="inputs", chosen=None):
    """R. Given a mask, its other defined entries off the diagonal are left as NaN."""
    R = np.diag([rho(kernel) for kernel in kernels])
    for row, early in enumerate(kernels):
        a = incoming(early)
        for column, late in enumerate(kernels[row + 1 :], row + 1):
            if pairing == "inputs" and (early[..., 0].size, early.shape[-2]) == (late[..., 0].size, late.shape[-2]):
                value = np.nan
                if chosen is None or chosen[row, column]:
                    value = np.mean([np.abs(x @ y.T).mean() for x, y in zip(a, incoming(late), strict=True)])
            elif pairing == "flow" and early.shape[-1] == late.shape[-2]:
                writes = directions(np.float64(early).reshape(-1, early.shape[-1]))
                reads = directions(np.moveaxis(np.float64(late), -2, -1).reshape(-1, late.shape[-2]))
                value = np.abs(writes @ reads.T).mean()
            else:
                continue
            R[row, column] = R[column, row] = value
    return R


def spectral(w):
    return np.linalg.eigvalsh(w @ w.T if len(w) < w.shape[1] else w.T @ w)[-1] ** 0.5


def scores(kernels, R):
    depth = len(kernels)
    n, c, d = np.array([(k.shape[-1], k.shape[-2], k[..., 0].size) for k in kernels], float).T
    rhos = np.diag(R)
    M = np.diag(1 - rhos) + R * np.sqrt(np.outer(n, n))
    low = np.linalg.eigvalsh(M / np.sqrt(np.outer(np.diag(M), np.diag(M))))[0]
    shrinkage = 1 if low >= 0.001 else 0.999 / (1 - low)
    M = np.diag(np.diag(M)) + shrinkage * (M - np.diag(np.diag(M)))
    # Each input index is an independent block, over the layers that have so many inputs.
    edges = np.unique(d)
    logdet = sum(
        width * (((n - 1) * np.log1p(-rhos))[d >= edge].sum() + np.linalg.slogdet(M[np.ix_(d >= edge, d >= edge)])[1])
        for edge, width in zip(edges, np.diff(edges, prepend=0), strict=True)
    )
    within = -((n - 1) * np.log1p(-rhos) + np.log1p((n - 1) * rhos))
    flat = (np.float64(kernel).reshape(-1, kernel.shape[-1]) for kernel in kernels)
    log_pfn, log_psn = np.log([(np.linalg.norm(w), spectral(w)) for w in flat]).sum(0)
    values = {"log_pfn": log_pfn, "log_psn": log_psn, "wc": rhos.mean(), "wc_term": (c * within).mean()}
    values |= {"gwc_term": -logdet / depth, "cross_term": -logdet / depth - (d * within).mean()}
    return values | {"shrinkage": shrinkage}


@pytest.fixture
def reference():
    return SimpleNamespace(rho=rho, matrix=matrix, scores=scores, incoming=incoming)


@pytest.fixture
def random():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape).astype(np.float32)
