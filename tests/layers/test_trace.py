import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, find_layers, trace
from skipjax.models import ModelSpec, SkipMLP
from skipjax.regularizers import decorrelation_penalty
from skipjax.topology import Topology

KEY, X = jax.random.key(0), np.ones((2, 4), np.float32)


def arrays(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def filled(shapes):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.uniform(0.5, 1.5, leaf.shape).astype(leaf.dtype), shapes)


def read(inventory):
    return [(layer.name, layer.axes) for layer in inventory.layers]


@jax.custom_vjp
def opaque(x, w):
    return x @ w


opaque.defvjp(lambda x, w: (x @ w, None), lambda _, g: (g, g))
STACKED = [("w[0]", "sio"), ("w[1]", "sio"), ("w[2]", "sio")]


@pytest.mark.parametrize(
    ("shape", "apply", "expected"),
    [
        ((4, 4), lambda w, x: x @ w.T, [("w", "oi")]),
        ((4, 4), lambda w, x: (w @ x.T).T, [("w", "oi")]),
        ((4, 1), lambda w, x: x @ w.reshape(4), [("w", "io")]),
        ((4, 1), lambda w, x: x @ w.astype(jnp.bfloat16), [("w", "io")]),
        ((2, 4, 3), lambda w, x: jnp.einsum("bi,hio->bho", x, w), [("w", "oio")]),
        ((4, 6), lambda w, x: jnp.einsum("bi,iho->bho", x, w.reshape(4, 2, 3)), [("w", "io")]),
        ((2, 2, 5), lambda w, x: x @ w.reshape(4, 5), [("w", "iio")]),
        ((4, 6), lambda w, x: sum(x @ part for part in jnp.split(w, 2, 1)), [("w", "io")]),
        ((4, 4), lambda w, x: jax.jit(jax.checkpoint(opaque))(x, w), [("w", "io")]),
        ((4, 4), lambda w, x: jax.lax.cond(x.sum() > 0, lambda: x, lambda: x @ w.T), [("w", "oi")]),
        ((4, 4), lambda w, x: jax.lax.while_loop(lambda x: x.sum() < 9, lambda x: x @ w, x), [("w", "io")]),
        ((3, 4, 4), lambda w, x: x @ w[0] @ w[1] @ w[2], STACKED),
        ((3, 4, 4), lambda w, x: jax.lax.scan(lambda x, w: (x @ w, None), x, w, reverse=True)[0], STACKED[::-1]),
        ((3, 4, 4), lambda w, x: jax.lax.fori_loop(0, 3, lambda i, x: x @ w[2 - i], x), STACKED[::-1]),
        ((3, 4, 4), lambda w, x: jax.vmap(jnp.matmul, (None, 0))(x, w), [("w", "oio")]),
        ((3, 4, 4), lambda w, x: jnp.einsum("bi,bio->bo", x, w[x.argmax(1)]), STACKED),
        ((3, 4, 4), lambda w, x: jax.lax.ragged_dot(x, w, jnp.array([1, 1, 0])), STACKED),
        (
            (4, 2, 4),
            lambda w, x: jax.lax.scan(lambda x, w: (x @ w, x), x, w.swapaxes(0, 1))[0],
            [("w[0]", "iso"), ("w[1]", "iso")],
        ),
    ],
)
def test_a_kernel_is_followed_to_its_product(shape, apply, expected):
    params = arrays(w=shape, z=(4, 4))
    inventory = trace(lambda p, x: apply(p["w"], x @ p["z"]), params, X)
    assert read(inventory) == [("z", "io"), *expected]


@pytest.mark.parametrize("text", ["none", "1>3", "1>2,2>3,3>4", "1>4,2>3", "dense"])
def test_the_skips_are_the_topologys(text):
    topology = Topology.parse(text)
    model = SkipMLP(topology, width=4)
    inventory = trace(model.apply, jax.eval_shape(model.init, KEY, X), X)
    # Layer k reads the hidden state z_k.
    assert set(inventory.skips) == {(f"layer_{source}", f"layer_{target}") for source, target in topology.skips}
    assert inventory.adjacency()[range(4), range(1, 5)].all()
    assert inventory.adjacency()[0, 4] == (text in ("1>2,2>3,3>4", "1>4,2>3", "dense"))


@pytest.mark.parametrize("spec", [{"name": "cnn", "width": 4, "batch_norm": True}, {"name": "resnet18", "width": 4}])
def test_built_in_convolutions_are_read_as_their_names_say(spec):
    spec, x = ModelSpec(**spec), np.zeros((1, 16, 16, 3), np.float32)
    model = spec.build(3, spec.topologies(None)[0])
    variables = jax.eval_shape(model.init, KEY, x)
    traced, named = trace(model.apply, variables, x), find_layers(variables)
    assert (sorted(read(traced)), traced.parameters) == (sorted(read(named)), named.parameters)
    assert traced.warnings == named.warnings == ()


class Backwards(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, name="a")(nn.relu(nn.Dense(4, name="z")(nn.relu(nn.Dense(4, name="m")(x)))))


def test_every_measure_takes_a_trace_and_flow_needs_no_order():
    variables, order = filled(jax.eval_shape(Backwards().init, KEY, X)), Layout(order=["m", "z", "a"])
    traced = trace(Backwards().apply, variables, X)
    expected = measures.correlation_matrix(variables, "flow", layout=order)
    jitted = jax.jit(measures.correlation_matrix, static_argnames=("pairing", "layout"))
    np.testing.assert_allclose(jitted(variables["params"], "flow", layout=traced), expected, rtol=1e-5)
    for function in (measures.skip_evidence, decorrelation_penalty):
        np.testing.assert_allclose(function(variables, layout=traced), function(variables, layout=order))
    assert measures.compute("wc", variables, layout=traced) == pytest.approx({"wc": np.diag(expected).mean()})
    with pytest.raises(SkipjaxError, match="trace this model"):
        measures.evaluate({"a": variables["params"]["a"]}, layout=traced)


@pytest.mark.parametrize("wrap", [nn.WeightNorm, nn.SpectralNorm])
def test_linens_norms_give_the_weight_that_is_used(wrap):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            options = {"update_stats": False} if wrap is nn.SpectralNorm else {}
            return wrap(nn.Dense(3, use_bias=False))(x, **options)

    variables = filled(jax.eval_shape(Net().init, KEY, X))
    used = Net().apply(variables, np.eye(4, dtype=np.float32))
    for inventory in (trace(Net().apply, variables, X), find_layers(variables)):
        (layer,) = inventory.layers
        np.testing.assert_allclose(layer.kernel(variables), used, rtol=1e-5)
        measured = jax.jit(lambda variables, layout=inventory: measures.evaluate(variables, layout=layout)["log_pfn"])
        assert measured(variables) == pytest.approx(np.log(np.linalg.norm(used)), abs=1e-5)


def test_a_kernel_that_is_changed_inside_a_scan_is_measured_as_changed():
    params = arrays(conv=(3, 4, 4), gate=(3, 4))

    def apply(params, x):
        return jax.lax.scan(lambda x, p: (x @ (p["conv"] * p["gate"]).T, None), x, params)[0]

    inventory = trace(apply, params, X)
    np.testing.assert_allclose(inventory.layers[2].kernel(params), (params["conv"][2] * params["gate"][2]).T)
    assert (inventory.edges, inventory.parameters) == ((("conv[0]", "conv[1]"), ("conv[1]", "conv[2]")), 48)
    values = measures.compute(
        ["hessian_trace", "path_norm"], params, apply=apply, layout=inventory, batches=[(X, [0, 1])]
    )
    assert np.isfinite(values["hessian_trace"]) and np.isnan(values["path_norm"])


def test_an_unmerged_lora_is_one_layer():
    model = nnx.LoRALinear(4, 3, lora_rank=2, use_bias=False, b_initializer=nnx.initializers.ones, rngs=nnx.Rngs(0))
    for inventory in (trace(None, model, X), find_layers(model)):
        (layer,) = inventory.layers
        np.testing.assert_allclose(layer.kernel(model), model(np.eye(4, dtype=np.float32)), rtol=1e-5)


def test_a_recurrent_cell_an_embedding_and_its_tied_head():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            table = nn.Embed(7, 4, name="dense")
            return table.attend(nn.RNN(nn.OptimizedLSTMCell(4, name="cell"))(table(tokens)))

    tokens = np.zeros((1, 500), int)
    inventory = trace(Net().apply, jax.eval_shape(Net().init, KEY, tokens), tokens)
    assert sorted(read(inventory)) == sorted((f"cell/{source}{gate}", "io") for source in "hi" for gate in "ifgo")
    assert ("cell/ii", "cell/hi") in inventory.edges and inventory.parameters == 28 + 8 * 16 + 16


def test_what_is_left_out_or_read_twice_is_named():
    params = arrays(a=(4, 4), spare=(4, 4), kernel=(2, 4))
    inventory = trace(lambda p, x: x @ p["a"] @ p["a"].T + p["kernel"], params, X)
    assert [warning.split(":")[0].split()[0] for warning in inventory.warnings] == ["kernel", "spare", "a"]


def test_batch_norm_is_folded_into_the_layer_that_it_follows():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.Dense(4, use_bias=False)(nn.relu(nn.BatchNorm(True)(x)))
            return nn.BatchNorm(True)(nn.Dense(4, use_bias=False)(nn.relu(x)))

    variables = filled(jax.eval_shape(Net().init, KEY, X))
    first, second = trace(Net().apply, variables, X, layout=Layout(fold_norms=True)).layers
    params, variance = variables["params"], variables["batch_stats"]["BatchNorm_1"]["var"]
    np.testing.assert_array_equal(first.kernel(variables), params["Dense_0"]["kernel"])
    expected = params["Dense_1"]["kernel"] * params["BatchNorm_1"]["scale"] / np.sqrt(variance + 1e-5)
    np.testing.assert_allclose(second.kernel(variables), expected, rtol=1e-5)


def test_a_function_that_cannot_be_traced_is_refused():
    with pytest.raises(SkipjaxError, match="cannot be traced"):
        trace(lambda p, x: np.asarray(x) @ p["w"], arrays(w=(4, 4)), X)


def test_learnt_tokens_are_an_input_and_no_kernel():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            latents = nn.LayerNorm()(jnp.broadcast_to(self.param("kernel", nn.zeros, (9, 4)), (len(x), 9, 4)))
            return nn.MultiHeadAttention(2, name="a")(latents, x)

    inventory = trace(Net().apply, jax.eval_shape(Net().init, KEY, X[None]), X[None])
    assert read(inventory) == [("a/query", "ioo"), ("a/key", "ioo"), ("a/value", "ioo"), ("a/out", "iio")]
