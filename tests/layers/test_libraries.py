"""The adapter on real models of each library. Most are built as shapes only, which needs no compilation."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState

from skipjax import measures
from skipjax.layers import Layout, find_layers
from skipjax.regularizers import add_decorrelation

KEY = jax.random.key(0)


def geometry(tree, **layout):
    return {
        layer.name: (layer.taps, layer.channels, layer.units) for layer in find_layers(tree, Layout(**layout)).layers
    }


def reasons(tree):
    return {entry.name: entry.reason for entry in find_layers(tree).skipped}


def size(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def zeros(shapes):
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


class Zoo(nn.Module):
    bias: bool

    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(11, 8)(tokens) + self.param("pos_embedding", nn.initializers.zeros, (1, 6, 8))
        x = nn.MultiHeadDotProductAttention(2, qkv_features=6, use_bias=self.bias)(nn.LayerNorm()(x))
        x = nn.Conv(4, (5,), use_bias=self.bias)(x)[:, None]
        x = nn.BatchNorm(False)(nn.Conv(6, (3, 3), feature_group_count=2, use_bias=self.bias)(x))
        x = nn.Conv(6, (1, 7), feature_group_count=6, use_bias=self.bias)(x)
        x = nn.ConvTranspose(5, (2, 2), use_bias=self.bias)(x)
        x = nn.Conv(7, (3, 3, 3), use_bias=self.bias)(x[:, None])
        return nn.Dense(3, use_bias=self.bias, kernel_init=nn.with_partitioning(nn.zeros, ("a", None)))(x)


@pytest.mark.parametrize("bias", [True, False])
def test_linen(bias):
    variables = jax.eval_shape(Zoo(bias).init, KEY, np.zeros((1, 6), int))
    attention = {f"MultiHeadDotProductAttention_0/{name}": (1, 8, 6) for name in ("query", "key", "value")}
    convolutions = {"Conv_0": (5, 8, 4), "Conv_1": (9, 2, 6), "Conv_2": (7, 1, 6), "Conv_3": (27, 5, 7)}
    others = {"MultiHeadDotProductAttention_0/out": (1, 6, 8), "ConvTranspose_0": (4, 6, 5), "Dense_0": (1, 7, 3)}
    assert geometry(variables) == attention | convolutions | others
    assert find_layers(variables).parameters == size(variables["params"])
    assert reasons(variables)["batch_stats/BatchNorm_0/mean"] == "running statistic"
    assert reasons(variables)["Embed_0/embedding"] == reasons(variables)["pos_embedding"] == "embedding"


class Block(nn.Module):
    bias: bool

    @nn.compact
    def __call__(self, x, _):
        x = nn.MultiHeadDotProductAttention(3, use_bias=self.bias, name="attention")(nn.LayerNorm()(x))
        x = nn.Conv(6, (3,), use_bias=self.bias)(nn.Dense(4, use_bias=self.bias, name="up")(x))
        return nn.Conv(6, (3, 3), use_bias=self.bias)(x), None


@pytest.mark.parametrize("bias", [True, False])
def test_linen_scan(bias):
    class Stack(nn.Module):
        @nn.compact
        def __call__(self, x):
            scanned = nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
            return scanned(bias, name="blocks")(x, None)

    one = geometry(jax.eval_shape(Block(bias).init, KEY, np.zeros((1, 5, 6)), None))
    stacked = geometry(jax.eval_shape(Stack().init, KEY, np.zeros((1, 5, 6))))
    assert stacked == {f"blocks/{name}[{index}]": shape for name, shape in one.items() for index in range(3)}


def test_a_train_states_optimiser_is_not_measured():
    variables = {"params": {"Dense_0": {"kernel": jnp.ones((3, 2)), "bias": jnp.ones(2)}}}
    for params in (variables, variables["params"]):
        state = jax.eval_shape(lambda p: TrainState.create(apply_fn=None, params=p, tx=optax.adam(1.0)), params)
        assert (geometry(state), find_layers(state).parameters) == ({"Dense_0": (1, 3, 2)}, 8)


class Modern(nnx.Module):
    def __init__(self, rngs):
        self.table = nnx.Embed(11, 4, rngs=rngs)
        self.mix = nnx.MultiHeadAttention(2, 4, 6, decode=False, use_bias=False, rngs=rngs)
        self.conv = nnx.Conv(4, 6, (3,), feature_group_count=2, rngs=rngs)
        self.up = nnx.ConvTranspose(6, 5, (3, 3), transpose_kernel=True, rngs=rngs)
        self.norm = nnx.BatchNorm(5, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        self.stack = nnx.vmap(lambda key: nnx.Linear(5, 7, rngs=nnx.Rngs(key)))(jax.random.split(rngs(), 2))


def test_nnx():
    model = nnx.eval_shape(lambda: Modern(nnx.Rngs(0)))
    expected = {f"mix/{name}": (1, 4, 6) for name in ("query", "key", "value")}
    expected |= {"mix/out": (1, 6, 4), "conv": (3, 2, 6), "up": (9, 6, 5), "stack[0]": (1, 5, 7), "stack[1]": (1, 5, 7)}
    for tree in (model, nnx.state(model), nnx.state(model, nnx.Param), nnx.to_pure_dict(nnx.state(model))):
        assert geometry(tree) == expected
        assert find_layers(tree).parameters == size(nnx.state(model, nnx.Param))
    assert find_layers(model).layers[0].groups == 2


def test_equinox():
    eqx = pytest.importorskip("equinox")

    def build():
        return {
            "table": eqx.nn.Embedding(11, 4, key=KEY),
            "mix": eqx.nn.MultiheadAttention(2, 4, value_size=3, key=KEY),
            "conv": eqx.nn.Conv1d(4, 6, 3, groups=2, key=KEY),
            "deconv": eqx.nn.ConvTranspose2d(6, 5, 3, use_bias=False, key=KEY),
            "plane": eqx.nn.LayerNorm((3, 4), use_bias=False),
            "batch": eqx.nn.BatchNorm(5, "batch", mode="batch"),
            "stack": eqx.filter_vmap(lambda key: eqx.nn.Linear(5, 7, False, key=key))(jax.random.split(KEY, 2)),
        }

    model = eqx.filter_eval_shape(build)
    expected = {f"mix/{name}_proj": (1, 4, 4) for name in ("query", "key", "output")} | {"mix/value_proj": (1, 3, 4)}
    expected |= {"conv": (3, 2, 6), "deconv": (9, 6, 5), "stack[0]": (1, 5, 7), "stack[1]": (1, 5, 7)}
    assert geometry(model) == expected
    assert find_layers(model).parameters == 44 + 60 + 42 + 270 + 12 + 10 + 70


def test_an_equinox_model_is_measured_run_and_regularised_as_it_is():
    eqx = pytest.importorskip("equinox")
    model = eqx.nn.MLP(3, 3, 3, 1, key=KEY)
    plain = [{"kernel": layer.weight.T, "bias": layer.bias} for layer in model.layers]
    np.testing.assert_allclose(*(measures.correlation_matrix(tree, "flow") for tree in (model, plain)))
    batches = [(np.ones((2, 3), np.float32), np.zeros(2, int))]
    logits = model(batches[0][0][0])
    margin = measures.compute("margin", model, apply=lambda net, x: jax.vmap(net)(x), batches=batches)["margin"]
    assert margin == pytest.approx(float(logits[0] - logits[1:].max()), abs=1e-6)
    params, transformation = eqx.filter(model, eqx.is_array), add_decorrelation(1.0)
    updates, _ = jax.jit(transformation.update)(zeros(params), transformation.init(params), params)
    assert updates.layers[0].weight.any()


def test_haiku():
    hk = pytest.importorskip("haiku")

    def forward(tokens):
        x = hk.Embed(11, 4)(tokens)
        x = hk.MultiHeadAttention(2, 3, w_init=jnp.zeros)(x, x, x)
        x = hk.Conv2D(4, 3, with_bias=False)(hk.Conv1D(5, 3, with_bias=False)(x)[:, None])
        x = hk.DepthwiseConv2D(2, 3)(hk.BatchNorm(True, True, 0.9)(x, True))
        return hk.Linear(2)(hk.Conv2DTranspose(3, 2, with_bias=False)(x))

    params, state = jax.eval_shape(hk.transform_with_state(forward).init, KEY, np.zeros((1, 6), int))
    expected = {f"multi_head_attention/{name}": (1, 4, 6) for name in ("query", "key", "value")}
    expected |= {"multi_head_attention/linear": (1, 6, 6), "conv1_d": (3, 6, 5), "conv2_d": (9, 5, 4)}
    expected |= {"depthwise_conv2_d": (9, 1, 8), "conv2_d_transpose": (4, 8, 3), "linear": (1, 3, 2)}
    for tree in (params, {"params": params, "state": state}):
        assert (geometry(tree), find_layers(tree).parameters) == (expected, size(params))
    assert find_layers((params, state)).parameters == size(params)
    mlp = hk.transform(lambda x: hk.Linear(2)(hk.Linear(2)(hk.Linear(2)(x))))
    inventory = find_layers(jax.eval_shape(mlp.init, KEY, np.zeros((1, 2))))
    assert ([layer.name for layer in inventory.layers], inventory.ordered) == (["linear", "linear_1", "linear_2"], True)


def test_pytorch():
    torch = pytest.importorskip("torch")
    modules = {
        "token_emb": torch.nn.Embedding(11, 4),
        "mix": torch.nn.MultiheadAttention(4, 2, add_bias_kv=True),
        "rnn": torch.nn.LSTM(3, 2),
        "first": torch.nn.Conv1d(4, 6, 3, groups=2, bias=False),
        "depthwise": torch.nn.Conv2d(6, 6, 3, groups=6),
        "stem": torch.nn.Conv2d(3, 3, 16),
        "volume": torch.nn.Conv3d(2, 3, 2, bias=False).bfloat16(),
        "up": torch.nn.ConvTranspose2d(6, 5, 3),
        "deconv": torch.nn.ConvTranspose2d(6, 4, 3, groups=2),
        "bn": torch.nn.BatchNorm2d(5),
        "plane": torch.nn.LayerNorm((3, 4)),
        "head": torch.nn.Linear(4, 11, bias=False),
    }
    modules["head"].weight = modules["token_emb"].weight
    model = torch.nn.ModuleDict(modules)
    state = model.state_dict()
    expected = {"mix.in_proj_weight": (1, 4, 12), "mix.out_proj": (1, 4, 4), "first": (3, 2, 6), "depthwise": (9, 1, 6)}
    expected |= {"rnn.weight_ih_l0": (1, 3, 8), "rnn.weight_hh_l0": (1, 2, 8), "stem": (256, 3, 3)}
    expected |= {"volume": (8, 2, 3), "up": (9, 6, 5), "deconv": (9, 3, 4)}
    assert geometry(state) == geometry(model) == expected
    assert "volume.weight may be" in " ".join(find_layers(state).doubts)
    values = measures.compute(["parameters", "param_norm"], state, layout=find_layers(model))
    assert values["parameters"] == sum(tensor.numel() for tensor in model.parameters())
    inventory = find_layers(state)
    assert values["param_norm"] == pytest.approx(sum(state[x.array].float().square().sum() for x in inventory.layers))

    # Unit 3 is in the second group, so an impulse in input 4 reaches it through that group's channel 1.
    impulse = torch.zeros(1, 6, 1, 1)
    impulse[0, 4] = 1
    response = (model["deconv"](impulse)[0, 3] - model["deconv"].bias[3]).detach()
    np.testing.assert_allclose(inventory.layers[0].kernel(state)[:, :, 1, 3], response, atol=1e-6)
    live = find_layers(model)
    np.testing.assert_allclose(live.layers[0].kernel(model)[:, :, 1, 3], response, atol=1e-6)
    assert ({layer.basis for layer in live.layers}, live.warnings) == ({"module type"}, ())
    assert live.parameters == inventory.parameters
