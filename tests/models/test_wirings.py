"""Each wiring against its paper's equations, written out in NumPy for one token at a time."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf, expit, softmax

from skipjax.errors import SkipjaxError
from skipjax.models import (
    MUDD,
    AttentionResidual,
    DeepNorm,
    DenseFormer,
    HyperConnections,
    LayerNormScaling,
    LayerScale,
    ManifoldHyperConnections,
    ModelSpec,
    ReZero,
    SandwichNorm,
    SkipGraph,
    UNetSkips,
    ValueResidual,
    connect,
)
from skipjax.models.wirings.base import unit_rms
from skipjax.models.wirings.designs import DESIGNS
from skipjax.models.wirings.manifold import sinkhorn
from skipjax.topology import Topology

# Compiling takes most of these tests' time, and about half of it goes on optimising the machine code.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
WIDTH, COUNT = 6, 5
MATRICES = np.random.default_rng(0).normal(0, 0.5, (COUNT, WIDTH, WIDTH)).astype("f")
TOKENS = np.random.default_rng(1).normal(size=(2, 3, WIDTH)).astype("f")
BLOCKS = [lambda z, matrix=matrix: jnp.tanh(z @ matrix) for matrix in MATRICES]


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def f(index, z):
    return np.tanh(z @ MATRICES[index])


def rms(z):
    return z / np.sqrt(np.mean(z**2) + 1e-6)


def residual(x):
    for index in range(COUNT):
        x = x + f(index, x)
    return x


def assert_computes(wiring, params, equations, blocks=BLOCKS):
    found = quick_jit(lambda params, x: wiring.apply(params, blocks, x))(params, TOKENS)
    np.testing.assert_allclose(found, np.apply_along_axis(equations, -1, TOKENS.astype(float)), rtol=2e-4, atol=2e-4)


def trained(wiring, blocks=BLOCKS):
    """Weights far from their start, so that every term matters."""
    generator = np.random.default_rng(2)
    return {name: (a + generator.normal(0, 0.4, a.shape)).astype("f") for name, a in wiring.init(blocks, WIDTH).items()}


@pytest.mark.parametrize(("merge", "power"), [("sum", 0), ("mean", 1), ("scaled", 0.5)])
def test_a_skip_graph_static_or_as_gates_of_a_larger_one(merge, power):
    graph = Topology.parse("1>2,1>4,3>4,2>6", COUNT + 2)

    def equations(x, gates):
        z = {1: x}
        for target in range(2, COUNT + 2):
            skips = [gate * z[source] for gate, (source, to) in zip(gates, graph.skips, strict=True) if to == target]
            z[target] = (f(target - 2, z[target - 1]) + sum(skips)) / (1 + len(skips)) ** power
        return z[COUNT + 1]

    fixed, learnt = SkipGraph(graph, merge), SkipGraph(graph, merge, learnt=True)
    assert_computes(fixed, {}, lambda x: equations(x, [1] * 4))
    assert_computes(learnt, learnt.init(BLOCKS, WIDTH), lambda x: equations(x, [1] * 4))
    assert_computes(learnt, trained(learnt), lambda x: equations(x, trained(learnt)["gates"]))
    gated = SkipGraph(Topology.parse("dense", COUNT + 2), merge).apply({}, BLOCKS, TOKENS, graph.adjacency() * 1.0)
    np.testing.assert_allclose(gated, fixed.apply({}, BLOCKS, TOKENS), atol=1e-6)


def test_a_graph_of_the_wrong_depth_is_refused():
    with pytest.raises(SkipjaxError, match="give it the depth 7"):
        SkipGraph(Topology.parse("residual", 5)).apply({}, BLOCKS, TOKENS)


@pytest.mark.parametrize(
    ("wiring", "gain"),
    [
        (ReZero(), lambda gains, index: gains[index]),
        (ReZero(span=2), lambda gains, index: gains[index // 2]),
        (LayerScale(), lambda gains, index: gains[index * WIDTH : (index + 1) * WIDTH]),
    ],
)
def test_scaled_branches(wiring, gain):
    params = trained(wiring)

    def equations(x):
        for index in range(COUNT):
            x = x + gain(params["gains"], index) * f(index, x)
        return x

    assert_computes(wiring, params, equations)


def test_layerscale_starts_smaller_in_deeper_networks():
    starts = [set(LayerScale(span=2).init([None] * 2 * layers, 3)["gains"]) for layers in (18, 24, 36)]
    assert starts == [{np.float32(0.1)}, {np.float32(1e-5)}, {np.float32(1e-6)}]


def test_unet_skips():
    def equations(x, w):
        y1 = x + f(0, x)
        y2 = y1 + f(1, y1)
        x = y2 + f(2, y2) + w[1] * y2
        x = x + f(3, x) + w[0] * y1
        return x + f(4, x)

    assert_computes(UNetSkips(), trained(UNetSkips()), lambda x: equations(x, trained(UNetSkips())["gains"]))
    assert_computes(UNetSkips(), UNetSkips().init(BLOCKS, WIDTH), lambda x: equations(x, [1, 1]))


def test_denseformer():
    params = trained(DenseFormer())

    def equations(y):
        outputs = [y]
        for i in range(1, COUNT + 1):
            outputs.append(y + f(i - 1, y))
            y = sum(params[f"average_{i}"][j] * outputs[j] for j in range(i + 1))
        return y

    assert_computes(DenseFormer(), params, equations)


def test_value_residuals():
    def attention(index):
        return lambda z, mix_values: jnp.sin(mix_values(z @ MATRICES[index]))

    blocks = [BLOCKS[index] if index % 2 else attention(index) for index in range(COUNT)]

    def equations(x, a, b):
        first = x @ MATRICES[0]
        x = x + np.sin(first)
        for n, index in enumerate((2, 4)):
            x = x + f(index - 1, x)
            x = x + np.sin(a[n] * first + b[n] * (x @ MATRICES[index]))
        return x

    wiring, params = ValueResidual(), trained(ValueResidual(), blocks)
    assert_computes(wiring, params, lambda x: equations(x, params["first"], params["own"]), blocks)
    assert_computes(wiring, wiring.init(blocks, WIDTH), lambda x: equations(x, [0.5] * 2, [0.5] * 2), blocks)
    with pytest.raises(SkipjaxError, match="two attention blocks"):
        wiring.init(BLOCKS, WIDTH)


def test_hyper_connections():
    n, params = 3, trained(HyperConnections(3))
    static, dynamic = params["static"].reshape(COUNT, n, n + 2), params["dynamic"].reshape(COUNT, WIDTH, n + 2)

    def equations(x):
        H = np.tile(x, (n, 1))
        for k, (s_alpha, s_beta) in enumerate(params["strengths"].reshape(COUNT, 2)):
            normed = np.array([rms(stream - stream.mean()) for stream in H])
            A_m = s_alpha * np.tanh(normed @ dynamic[k][:, :1]) + static[k][:, :1]
            A_r = s_alpha * np.tanh(normed @ dynamic[k][:, 1:-1]) + static[k][:, 1:-1]
            B = (s_beta * np.tanh(normed @ dynamic[k][:, -1:]) + static[k][:, -1:]).T
            H = B.T @ f(k, A_m.T @ H) + A_r.T @ H
        return H.sum(axis=0)

    assert_computes(HyperConnections(n), params, equations)


def test_manifold_constrained_hyper_connections():
    n, params = 3, trained(ManifoldHyperConnections(3))
    b, phi = params["static"].reshape(COUNT, -1), params["dynamic"].reshape(COUNT, n * WIDTH, -1)

    def equations(x):
        H = np.tile(x, (n, 1))
        for k, strengths in enumerate(params["strengths"].reshape(COUNT, 3)):
            pre, post, res = (
                a * rms(H.ravel()) @ phi[k][:, part] + b[k][part]
                for a, part in zip(strengths, (slice(n), slice(n, 2 * n), slice(2 * n, None)), strict=True)
            )
            M = np.exp(res.reshape(n, n))
            for _ in range(20):
                M = M / M.sum(axis=0)
                M = M / M.sum(axis=1)[:, None]
            H = M @ H + np.outer(2 * expit(post), f(k, expit(pre) @ H))
        return H.sum(axis=0)

    assert_computes(ManifoldHyperConnections(n), params, equations)


def test_mhc_keeps_the_streams_sum_in_half_precision():
    wiring, blocks = ManifoldHyperConnections(), [jnp.zeros_like] * 24
    params = {name: jnp.asarray(array, jnp.bfloat16) for name, array in wiring.init(blocks, 4).items()}
    found = jax.jit(lambda x: wiring.apply(params, blocks, x))(jnp.ones((1, 4), jnp.bfloat16))
    assert found.dtype == jnp.bfloat16
    np.testing.assert_array_equal(found, 4)


def with_norm(index):
    def block(z, prepare=lambda norm, z: norm(z), init_gain=1.0):
        return init_gain * BLOCKS[index](prepare(unit_rms, z))

    return block


def layer_norm(z, params, index):
    return rms(z - z.mean()) * params["scales"].reshape(COUNT, -1)[index] + params["shifts"].reshape(COUNT, -1)[index]


@pytest.mark.parametrize(
    ("wiring", "step"),
    [
        (ReZero(), lambda x, k, params: x + params["alphas"][k] * f(k, x)),
        (ReZero(keeps_norms=True), lambda x, k, params: x + params["gains"][k] * f(k, rms(x))),
        (LayerNormScaling(span=2), lambda x, k, params: x + f(k, rms(x) / np.sqrt(k // 2 + 1))),
        (SandwichNorm(), lambda x, k, params: x + layer_norm(f(k, rms(x)), params, k)),
        (DeepNorm(span=2), lambda x, k, params: layer_norm(6**0.25 * x + 24**-0.25 * f(k, x), params, k)),
    ],
)
def test_designs_that_move_the_norms(wiring, step):
    blocks = [with_norm(index) for index in range(COUNT)]
    params = trained(wiring, blocks)
    assert_computes(
        wiring, params, lambda x: functools.reduce(lambda x, k: step(x, k, params), range(COUNT), x), blocks
    )


def test_deepnorm_starts_all_but_queries_and_keys_smaller():
    def kernels(topology):
        model = ModelSpec(name="gpt", width=4, heads=1, depth=1).build(3, topology)
        params = quick_jit(model.init)(jax.random.key(0), np.zeros((1, 2), int))["params"]
        return np.array([params[f"layer_{index}"]["kernel"][0, 0] for index in range(7)])

    np.testing.assert_allclose(kernels("deepnorm") / kernels("residual"), [1, 1, *[8**-0.25] * 4, 1], rtol=1e-5)
    with pytest.raises(SkipjaxError, match="use gpt or vit"):
        DeepNorm().init(BLOCKS, WIDTH)


def test_mudd():
    def attention(z, mix_values=None, prepare=lambda norm, z: [norm(z)] * 3):
        query, key, value = prepare(unit_rms, z)
        return query * jnp.sin(key) + value @ MATRICES[0]

    blocks = [attention, BLOCKS[1], attention, BLOCKS[3]]
    params = trained(MUDD(span=2), blocks)

    def equations(x):
        outputs, ways = [x], [x] * 4
        for i in (1, 2):
            query, key, value, x = ways
            x = x + rms(query) * np.sin(rms(key)) + rms(value) @ MATRICES[0]
            outputs.append(x + f(2 * i - 1, x))
            hidden = rms(outputs[-1]) @ params[f"first_{i}"].reshape(WIDTH, 64)
            A = hidden * (1 + erf(hidden / 2**0.5)) / 2 @ params[f"second_{i}"].reshape(64, -1) + params[f"static_{i}"]
            ways = A.reshape(-1, i + 1) @ outputs
        (x,) = ways
        return x

    assert_computes(MUDD(span=2), params, equations, blocks)


def test_sinkhorn_is_doubly_stochastic_and_cannot_overflow():
    logits = np.random.default_rng(0).normal(size=(50, 4, 4)).astype("f")
    matrices = np.asarray(quick_jit(sinkhorn)(logits))
    for axis in (1, 2):
        np.testing.assert_allclose(matrices.sum(axis=axis), 1, atol=1e-3)
    np.testing.assert_allclose(quick_jit(sinkhorn)(1000 * np.eye(4, dtype="f")), np.eye(4))


@pytest.mark.parametrize("group", [1, 2])
def test_attention_residuals(group):
    def equations(x, queries):
        outputs, h = [], x
        for index in range(COUNT):
            outputs.append(f(index, h))
            values = [x, *(sum(outputs[first : first + group]) for first in range(0, len(outputs), group))]
            h = softmax([queries[index] @ rms(value) for value in values]) @ np.array(values)
        return h

    wiring = AttentionResidual(group)
    assert_computes(wiring, trained(wiring), lambda x: equations(x, trained(wiring)["queries"].reshape(COUNT, -1)))
    assert_computes(wiring, wiring.init(BLOCKS, WIDTH), lambda x: equations(x, np.zeros((COUNT, WIDTH))))


@pytest.mark.parametrize(
    ("wiring", "start"),
    [
        (ReZero(), lambda x: x),
        (DenseFormer(), residual),
        (DenseFormer(span=2), residual),
        (HyperConnections(), lambda x: 4 * residual(x)),
        (ManifoldHyperConnections(), lambda x: 4 * residual(x)),
        (DESIGNS["hyper-connections"].make(1), residual),
        (DESIGNS["mhc"].make(1), residual),
        (MUDD(), residual),
    ],
)
def test_starts(wiring, start):
    assert_computes(wiring, wiring.init(BLOCKS, WIDTH), start)


def test_a_design_in_a_users_linen_model_is_trained_with_it():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return connect(self, ReZero(), [nn.Dense(WIDTH) for _ in range(3)], x)

    variables = quick_jit(Net().init)(jax.random.key(0), TOKENS)
    slopes = quick_jit(jax.grad(lambda variables: Net().apply(variables, TOKENS).sum()))(variables)["params"]
    assert np.all(slopes["wiring"]["gains"] != 0)


@pytest.mark.slow
@pytest.mark.parametrize("topology", [*DESIGNS, "dense", "attention-residual:2"])
def test_no_token_of_gpt_sees_a_later_one_and_each_sees_the_earlier(topology):
    model, generator = ModelSpec(name="gpt", width=8, depth=2, heads=2).build(7, topology), np.random.default_rng(0)
    tokens = np.tile(generator.integers(7, size=6), (7, 1))
    shapes = jax.eval_shape(model.init, jax.random.key(0), tokens)
    variables = jax.tree.map(lambda leaf: generator.normal(0, 0.4, leaf.shape).astype("f"), shapes)
    # Row k + 1 differs from row 0 in token k alone.
    logits = np.array(jax.jit(model.apply)(variables, (tokens + np.eye(7, 6, -1, dtype=int)) % 7))
    moved = np.abs(logits[1:] - logits[0]).max(axis=-1) > 1e-6
    np.testing.assert_array_equal(moved, np.tri(6, dtype=bool).T)
