from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from skipjax import measures, regularizers
from skipjax.errors import SkipjaxError
from skipjax.regularizers import add_decorrelation, decorrelation_penalty

SHAPES = [(2, 2, 3, 6), (6, 6), (6, 4)]


def network(shapes=SHAPES):
    normal = np.random.default_rng(0).standard_normal
    return {
        f"layer_{index}": {"kernel": np.float32(normal(shape)), "bias": np.float32(normal(shape[-1]))}
        for index, shape in enumerate(shapes)
    }


def added(transformation, params, steps=1):
    """What the transformation adds to zero gradients on each of its first steps."""
    update, state, results = jax.jit(transformation.update), transformation.init(params), []
    for _ in range(steps):
        updates, state = update(jax.tree.map(jnp.zeros_like, params), state, params)
        results.append(updates)
    return results


@pytest.mark.parametrize(("options", "term"), [({}, "wc_term"), ({"cross_layer": True}, "gwc_term")])
def test_the_step_is_the_slope_of_the_penalty_and_the_penalty_is_the_measure(options, term):
    params = network()
    penalty = jax.jit(partial(decorrelation_penalty, **options))
    assert penalty(params) == pytest.approx(3 * float(measures.evaluate(params)[term]), rel=1e-5)
    (step,) = added(add_decorrelation(0.5, **options), params)
    change = jax.tree.map(lambda array: np.random.default_rng(array.size).standard_normal(array.shape), params)
    with jax.enable_x64():
        moved = (jax.tree.map(lambda a, b, h=h: a + h * b, params, change) for h in (1e-6, -1e-6))
        ahead, behind = (float(penalty(point)) for point in moved)
    assert optax.tree.vdot(step, change) == pytest.approx(0.5 * (ahead - behind) / 2e-6, rel=1e-3)
    assert not any(layer["bias"].any() for layer in step.values())


def test_the_gradient_is_equation_10():
    params = network([(6, 4)])
    w, (d, n) = np.float64(params["layer_0"]["kernel"]), (6, 4)
    norms = np.linalg.norm(w, axis=0)
    cosines = (w / norms).T @ (w / norms) - np.eye(n)
    np.fill_diagonal(cosines, 0)
    rho = np.abs(cosines).sum() / (n * (n - 1))
    slope = 2 / (n * (n - 1)) * (w / norms @ np.sign(cosines) - w / norms * np.abs(cosines).sum(0)) / norms
    expected = (d * (n - 1) / (1 - rho) - d * (n - 1) / (1 + (n - 1) * rho)) * slope
    np.testing.assert_allclose(added(add_decorrelation(1.0), params)[0]["layer_0"]["kernel"], expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"cross_layer": True, "pairing": "flow"}])
def test_steps_stay_modest_for_dead_units_and_parallel_ones(options):
    params = network([(16, 16), (16, 16)])
    healthy = params["layer_0"]["kernel"]
    slope = jax.jit(jax.grad(lambda kernel: decorrelation_penalty(params | {"layer_0": {"kernel": kernel}}, **options)))
    kernels = [healthy * np.float32([scale] + [1] * 15) for scale in (0, 1e-40, 1e-21, 1e-6, 1e-2, 0.06, 0.1)]
    kernels += [healthy[:, :1] + np.float32(spread) * healthy for spread in (0, 1e-6, 1e-3, 0.1, 0.3)]
    kernels += [0 * healthy, np.float32(1e-21) * healthy, np.eye(16, dtype=np.float32)]
    limit = 50 * np.abs(slope(healthy)).max()
    assert all(np.abs(slope(kernel)).max() < limit for kernel in kernels)
    assert np.abs(slope(healthy[:, :1] + np.float32(0.1) * healthy)).max() > 0.1  # and it still pushes them apart


def test_descent_lowers_the_correlation():
    params = network([(6, 4)])
    optimiser = optax.chain(add_decorrelation(1.0), optax.sgd(0.05))
    step, state, before = jax.jit(optimiser.update), optimiser.init(params), measures.correlation_matrix(params)
    for _ in range(50):
        updates, state = step(jax.tree.map(np.zeros_like, params), state, params)
        params = jax.tree.map(np.add, params, updates)
    assert measures.correlation_matrix(params) < 0.5 * before


def test_schedule_mask_and_every():
    params = network([(6, 4), (4, 4)])
    mask = lambda tree: {"layer_0": True, "layer_1": {"kernel": False, "bias": True}}  # noqa: E731
    steps = added(add_decorrelation(lambda count: 1.0 + count, mask=mask, every=2), params, 3)
    (plain,) = added(add_decorrelation(1.0), network([(6, 4)]))
    for step, factor in zip(steps, (2, 0, 6), strict=True):
        np.testing.assert_allclose(step["layer_0"]["kernel"], factor * plain["layer_0"]["kernel"], rtol=1e-5, atol=1e-6)
        assert not step["layer_1"]["kernel"].any()


def test_every_skips_the_work_under_vmap_with_a_strength_for_each_seed(monkeypatch):
    calls = []

    def counted(params, **options):
        jax.debug.callback(lambda: calls.append(1))
        return jnp.square(params["layer_0"]["kernel"]).sum() / 2

    monkeypatch.setattr(regularizers, "decorrelation_penalty", counted)
    params = {"layer_0": {"kernel": jnp.ones((2, 3, 3), jnp.bfloat16)}}
    update = jax.jit(jax.vmap(lambda alpha, p, state: add_decorrelation(alpha, every=4).update(p, state, p)))
    state, seen = regularizers.DecorrelationState(jnp.array([0, 1])), []
    for _ in range(4):
        updates, state = update(jnp.array([1.0, 2.0]), params, state)
        seen.append(updates["layer_0"]["kernel"][:, 0, 0].tolist())
    jax.effects_barrier()
    assert seen == [[5, 1], [1, 1], [1, 1], [1, 9]]
    assert len(calls) == 2
    assert updates["layer_0"]["kernel"].dtype == jnp.bfloat16


def test_bad_input_is_refused():
    params, transformation = network(), add_decorrelation(1.0)
    with pytest.raises(SkipjaxError, match="needs the parameters"):
        transformation.update(params, transformation.init(params))
    with pytest.raises(SkipjaxError, match="1 or more"):
        add_decorrelation(1.0, every=0)
    with pytest.raises(SkipjaxError, match="mask does not fit"):
        decorrelation_penalty(params, mask={"layer_0": True})
