"""The signal against plain NumPy, and its causes on planted faults."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from skipjax.diagnosis import diagnose

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(32, 8)).astype(np.float32), RANDOM.integers(3, size=32)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def weights_of(depth, gain=1.0):
    random = np.random.default_rng(1)
    kernels = {f"w{at}": gain * random.normal(size=(8, 8)).astype(np.float32) / 2 for at in range(depth)}
    return kernels | {"head": random.normal(size=(8, 3)).astype(np.float32)}


def test_sizes_updates_and_gradients():
    def values(w, x):
        first = jax.nn.relu(x @ w["w0"])
        update = 0.5 * (jnp.tanh(jax.nn.standardize(first) @ w["w1"]) @ w["w2"])
        return first, update, first + update

    def apply(w, x):
        return values(w, x)[2] @ w["head"]

    weights = weights_of(3)
    found = diagnose(apply, weights, [(X, Y), (X, Y)])
    first, update, last = values(weights, X)
    assert [(state.after, state.size) for state in found.states] == [
        ("w0", pytest.approx(rms(first))),
        ("w2", pytest.approx(rms(last))),
    ]
    assert found.states[1].spread == pytest.approx(rms(np.std(last, axis=0, ddof=1)))
    assert found.states[0].updates == {"w1, w2": pytest.approx(rms(update))}
    gradients = jax.grad(lambda w: optax.softmax_cross_entropy_with_integer_labels(apply(w, X), Y).mean())(weights)
    expected = {name: np.linalg.norm(gradient) for name, gradient in gradients.items()}
    assert {layer.name: layer.gradient for layer in found.layers} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("bend", [jax.nn.relu, jax.nn.gelu, jax.nn.silu, lambda z: jnp.where(z > 0, z, 0)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_dead_units_are_those_that_fire_in_no_batch(bend, is_transposed):
    weights = weights_of(1) | {"bias": np.array([-99.0] * 5 + [0] * 3, np.float32)}
    x = X.copy()
    # The last example alone fires the first unit.
    x[-1] = np.linalg.solve(weights["w0"].T, np.eye(8)[0] * 200)

    def apply(w, x):
        if is_transposed:
            return jax.vmap(lambda row: w["head"].T @ bend(w["w0"].T @ row + w["bias"]))(x)
        return jax.nn.standardize(bend(x @ w["w0"] + w["bias"])) @ w["head"]

    found = diagnose(apply, weights, [(x[at : at + 8], Y[at : at + 8]) for at in range(0, 32, 8)])
    assert [(layer.dead, layer.watched) for layer in found.layers] == [(4, 8), (0, 0)]


def stack(step):
    def apply(w, x):
        for at in range(len(w) - 1):
            x = step(x, x @ w[f"w{at}"])
        return x @ w["head"]

    return apply


@pytest.mark.parametrize(
    ("step", "gain", "kind", "said"),
    [
        (lambda z, u: 2 * z + 0 * u, 1, "growing", "by a factor of 2.0 at each state"),
        (lambda z, u: z / 2 + 0 * u, 1, "fading", "by a factor of 0.50 at each state"),
        (lambda z, u: jax.nn.relu(u - 99), 1, "dead start", "8 of the 8 units of w0 never fire"),
        (lambda z, u: jnp.tanh(u) + jnp.sqrt(0 * u), 1, "not finite", "gradient of w7"),
        (lambda z, u: jax.lax.stop_gradient(jnp.tanh(u)), 1, "no gradient", "reaches w7"),
        (lambda z, u: jnp.sin(u), 5, "growing gradient", "on its way back"),
        (lambda z, u: z + jnp.tanh(u) / 8, 1, "none in the signal", "sound"),
    ],
)
def test_a_network_that_only_guesses_gets_its_cause(step, gain, kind, said):
    found = diagnose(stack(step), weights_of(8, gain), [(X, Y)], kinds=())
    assert (found.cause.kind, said in found.cause.finding, found.spare) == (kind, True, None)


def test_a_network_that_has_learnt_gets_no_cause_however_its_states_grow():
    apply, weights = stack(lambda z, u: 2 * z + 0 * u), weights_of(8)
    assert diagnose(apply, weights, [(X, np.argmax(apply(weights, X), 1))], kinds=()).cause is None
