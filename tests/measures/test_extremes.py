"""Weights that are very large, very small or very many, and measuring from several threads."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.measures import correlation, host

DEPTH, WIDTH = 12, 16


def chain(params, x, dtype=None):
    for index in range(DEPTH):
        x = jnp.matmul(
            jax.nn.relu(x).astype(dtype or x.dtype), params[f"Dense_{index}"]["kernel"].astype(dtype or x.dtype)
        )
    return x


def in_float32(params, x):
    return chain(params, x, jnp.float32)


def with_a_float32_constant(params, x):
    return jax.lax.mul(chain(params, x), np.float32(1))


def path_norm(apply, deviation):
    kernels = deviation * np.random.default_rng(0).normal(size=(DEPTH, WIDTH, WIDTH)).astype("f")
    params = {f"Dense_{index}": {"kernel": kernel} for index, kernel in enumerate(kernels)}
    found = measures.compute("path_norm", params, apply=apply, batches=[(np.ones((2, WIDTH), "f"), np.zeros(2, int))])
    return found["path_norm"], np.sqrt(np.linalg.multi_dot(kernels.astype(float) ** 2).sum())


@pytest.mark.parametrize("apply", [chain, in_float32, with_a_float32_constant])
@pytest.mark.parametrize("deviation", [15, 2e-3, 0])
def test_the_path_norm_is_right_where_its_square_leaves_float32(apply, deviation):
    found, right = path_norm(apply, deviation)
    assert not 1e-19 < right < 1e19 and found == pytest.approx(right, rel=1e-4, abs=0)


@pytest.mark.parametrize("deviation", [1e4, 1e-6])
def test_a_path_norm_that_the_network_cannot_reach_is_nan(deviation):
    found, right = path_norm(chain, deviation)
    assert found == pytest.approx(right, rel=1e-4, abs=0) and np.isnan(path_norm(in_float32, deviation)[0])


def test_blas_gets_its_threads_back_when_the_first_caller_is_not_the_last_to_leave():
    entered, may_leave = threading.Event(), threading.Event()
    late = threading.Thread(target=host.each, args=(lambda _: (entered.set(), may_leave.wait()), 1, 0))
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        host.each(lambda _: (late.start(), entered.wait()), 1, 0)
        may_leave.set()
        late.join()
        assert threadpool_info() == before


def test_many_tiny_layers_give_each_pairs_mean_cosine(monkeypatch):
    monkeypatch.setattr(correlation, "_PANEL_LAYERS", 32)
    kernels = np.random.default_rng(0).normal(size=(90, 4, 3)).astype("f")
    units = kernels / np.linalg.norm(kernels, axis=1, keepdims=True)
    sums = np.abs(np.einsum("aki,bkj->abij", units, units)).sum((2, 3))
    found = measures.correlation_matrix({f"Dense_{index}": {"kernel": kernel} for index, kernel in enumerate(kernels)})
    np.testing.assert_allclose(found, np.where(np.eye(90), (sums - 3) / 6, sums / 9), atol=1e-6)


def test_too_many_layers_are_refused(cli, tmp_path):
    arrays = {"blocks/kernel": np.ones((5000, 2, 2), "f")}
    np.savez(tmp_path / "many.npz", **arrays)
    outcome = cli("measure", tmp_path / "many.npz", "--axes", "*=sio")
    assert outcome.code == 1 and "5,000 layers" in outcome.err and "--include" in outcome.err
    with pytest.raises(SkipjaxError, match="limited to 4,096"):
        measures.compute("wc", arrays, layout=measures.Layout(axes={"*": "sio"}))
