"""The bare weights of the usual families are read in full, and those that fit two readings give no guessed figure."""

import json
import math

import flax.linen as nn
import jax
import numpy as np
import pytest

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, by_name, find_layers, trace
from skipjax.regularizers import decorrelation_penalty


def arrays(shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def readings(inventory):
    return {layer.array: (layer.axes, *layer.alternatives) for layer in inventory.layers}


def pytorch_families():
    nn = pytest.importorskip("torch").nn

    def named(**modules):
        return nn.ModuleDict(modules)

    def conv(inputs, units, size=3, **options):
        return nn.Conv2d(inputs, units, size, **options)

    def normed(*given, **options):
        return nn.Sequential(conv(*given, bias=False, **options), nn.BatchNorm2d(given[1]))

    def basic(inputs, units):
        convs = {"conv1": conv(inputs, units, bias=False), "conv2": conv(units, units, bias=False)}
        return named(**convs, bn1=nn.BatchNorm2d(units), bn2=nn.BatchNorm2d(units))

    def free(inputs, units):
        return nn.Linear(inputs, units, bias=False)

    def llama_layer():
        attention = named(**{f"{name}_proj": free(16, 16) for name in "qkvo"})
        return named(self_attn=attention, mlp=named(up_proj=free(16, 40), down_proj=free(40, 16)), norm=nn.RMSNorm(16))

    stages = {"layer1": nn.Sequential(basic(16, 16)), "layer2": nn.Sequential(basic(16, 32), basic(32, 32))}
    yield named(conv1=conv(3, 16, bias=False), bn1=nn.BatchNorm2d(16), **stages, fc=nn.Linear(32, 10))
    vgg = nn.Sequential(conv(3, 12), nn.ReLU(), conv(12, 12), nn.ReLU(), conv(12, 24))
    yield named(features=vgg, classifier=nn.Sequential(nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 10)))
    yield nn.Sequential(conv(1, 8), nn.ReLU(), conv(8, 8), nn.Flatten(), nn.Linear(72, 10))
    yield named(conv1=conv(1, 32), conv2=conv(32, 64), fc1=nn.Linear(576, 20), fc2=nn.Linear(20, 10))
    mobile = nn.Sequential(normed(3, 16), normed(16, 16, groups=16), normed(16, 16, 1))
    yield named(features=mobile, classifier=nn.Linear(16, 10))
    yield nn.Sequential(free(20, 32), nn.ReLU(), free(32, 32), nn.ReLU(), free(32, 10))
    yield named(embedding=nn.Embedding(50, 12), lstm=nn.LSTM(12, 16), fc=nn.Linear(16, 50))
    yield nn.Sequential(nn.Embedding(50, 16), nn.TransformerEncoderLayer(16, 2, 24), nn.Linear(16, 50))
    layers = nn.ModuleList([llama_layer(), llama_layer()])
    yield named(model=named(embed_tokens=nn.Embedding(50, 16), layers=layers), lm_head=free(16, 50))
    up = [nn.ConvTranspose2d(a, b, 4, bias=False) for a, b in ((20, 16), (16, 8), (8, 3))]
    yield named(main=nn.Sequential(up[0], nn.BatchNorm2d(16), up[1], nn.BatchNorm2d(8), up[2]))


def test_plain_state_dicts_are_read_as_their_modules_are():
    for model in pytorch_families():
        live, saved = find_layers(model), find_layers(model.state_dict())
        assert (readings(saved), saved.parameters, saved.warnings) == (readings(live), live.parameters, ()), model


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    "bert gpt2 gpt_neox llama qwen2 gemma opt t5 bart whisper vit swin resnet convnext regnet mobilenet_v2".split(),  # noqa: SIM905
)
def test_hugging_faces_families_without_their_configuration(family):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family))
    shapes = {name: jax.ShapeDtypeStruct(tuple(array.shape), "float32") for name, array in model.named_parameters()}
    assert readings(find_layers(shapes)) == readings(find_layers(model))


class Convolutional(nn.Module):
    names: tuple

    @nn.compact
    def __call__(self, x):
        for name in self.names:
            x = nn.Conv(8, (3,) * (x.ndim - 2), use_bias=x.shape[-1] == 8, name=name)(x)
        return nn.Dense(3)(nn.MultiHeadAttention(2)(x).mean(1))


@pytest.mark.parametrize(
    ("names", "shape"),
    [((None, None), (4, 4, 3)), ((None,), (6, 5)), (("stem", "conv"), (4, 4, 3)), (("c1", "c2"), (4, 4, 8))],
)
def test_plain_flax_trees_are_read_as_their_traces_are(names, shape):
    model, x = Convolutional(names), np.zeros((1, *shape), np.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), x)
    assert readings(find_layers(variables)) == readings(trace(model.apply, variables, x))


HEAD = {"head/kernel": (8, 3), "head/bias": (3,)}
TORCH_HEAD = {"head.weight": (3, 8), "head.bias": (3,)}


@pytest.mark.parametrize(
    ("shapes", "name", "true"),
    [
        ({"up/kernel": (3, 3, 8, 8), "up/bias": (8,)} | HEAD, "up/kernel", "ttoi"),
        ({"stage/kernel": (3, 3, 8, 6)} | HEAD, "stage/kernel", "ttoi"),
        ({f"layer_{k}/attn/kv_einsum/w": (2, 1, 8, 4) for k in (0, 1)} | HEAD, "layer_0/attn/kv_einsum/w", "ooio"),
        ({f"layer_{k}/attn/kv_einsum/w": (2, 2, 8, 4) for k in (0, 1)} | HEAD, "layer_0/attn/kv_einsum/w", "ooio"),
        ({"mix/scale": (8, 8)} | HEAD, "mix/scale", "io"),
        ({"mix/mask": (8, 8)} | HEAD, "mix/mask", "io"),
        ({"A": (8, 8), "B": (8, 8)} | HEAD, "B", "io"),
        ({"a.weight": (8, 3, 3, 3), "a.bias": (8,), "b.weight": (8, 4, 3, 3), "b.bias": (8,)}, "b.weight", "iott"),
        ({"0.weight": (8, 3, 3, 3), "0.bias": (8,), "2.weight": (8, 8, 3, 3), "2.bias": (8,)}, "2.weight", "iott"),
        ({"conv1.weight": (8, 3, 3, 3), "conv2.weight": (8, 8, 2, 2)} | TORCH_HEAD, "conv2.weight", "iott"),
        ({"embed.weight": (8, 8)} | TORCH_HEAD, "embed.weight", "oi"),
        ({"users.weight": (20, 8), "items.weight": (30, 8)} | TORCH_HEAD, "users.weight", "none"),
    ],
)
def test_the_true_reading_stays_among_several(shapes, name, true):
    options = readings(find_layers(arrays(shapes)))[name]
    assert true in options and len(options) > 1


@pytest.mark.parametrize(
    ("shapes", "given"),
    [
        ({"w": (8, 8)}, {"parameters", "pb", "log_pfn", "log_psn", "sosp"}),
        ({"up/kernel": (3, 3, 8, 8)}, {"parameters", "pb", "log_pfn"}),
        ({"tokens.weight": (8, 8), "norm.weight": (8,)}, {"parameters", "pb"}),
    ],
)
def test_just_the_figures_that_all_readings_share_are_given(shapes, given):
    tree = arrays(shapes | HEAD)
    init, name = {key: array / 3 for key, array in tree.items()}, next(iter(shapes))
    summary = measures.summarise(tree, init)
    assert {key for key, value in jax.jit(measures.evaluate)(tree, init).items() if math.isfinite(value)} == given
    (doubted,) = (row for row in summary.layers if row["alternatives"])
    assert (doubted["axes"], doubted["units"], doubted["rho"]) == (None, None, None)
    for axes in doubted["alternatives"]:
        settled = measures.summarise(tree, init, layout=Layout(axes={name: axes}))
        assert not settled.reasons
        shown = {key: value for key, value in summary.measures.items() if key not in summary.reasons}
        assert shown == pytest.approx({key: settled.measures[key] for key in shown}, rel=1e-5)
        for row in summary.layers:
            figures = {key: value for key, value in row.items() if isinstance(value, float)}
            for other in (other for other in settled.layers if other["name"] == row["name"]):
                assert figures == pytest.approx({key: other[key] for key in figures}, rel=1e-5)
    with pytest.raises(SkipjaxError, match="--axes"):
        decorrelation_penalty(tree)


def test_a_network_that_can_be_run_settles_its_own_doubts():
    tree, x = arrays({"w": (8, 8)} | HEAD), np.ones((2, 8), np.float32)

    def apply(w, x):
        return x @ w["w"].T @ w["head/kernel"] + w["head/bias"]

    expected = measures.compute("wc", tree, layout=Layout(axes={"w": "oi"}))
    assert measures.compute("wc", tree, apply=apply, batches=[(x, np.zeros(2, int))]) == pytest.approx(expected)


MODELS = """
import flax.linen as nn
from flax import nnx


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.ConvTranspose(4, (3, 3), transpose_kernel=True, name="up")(x)
        return nn.Dense(3)(nn.BatchNorm(not train, epsilon=0.5)(x).mean((1, 2)))


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.up = nnx.ConvTranspose(4, 4, (3, 3), transpose_kernel=True, rngs=rngs)
        self.norm = nnx.BatchNorm(4, epsilon=0.5, rngs=rngs)


def in_pytorch():
    import torch

    modules = {"deconv1": torch.nn.ConvTranspose2d(4, 4, 3), "debn1": torch.nn.BatchNorm2d(4, eps=0.5)}
    return torch.nn.ModuleDict(modules)
"""


@pytest.mark.parametrize("model", ["Linen", "Nnx", "in_pytorch"])
def test_the_model_itself_settles_a_file(model, cli, tmp_path, monkeypatch):
    from flax import nnx

    (tmp_path / "mine.py").write_text(MODELS)
    monkeypatch.chdir(tmp_path)
    exec(MODELS, code := {})
    flags = ["--model", f"mine:{model}"]
    if model == "Linen":
        made = code[model]().init(jax.random.key(0), np.ones((1, 5, 5, 4)))
        assert "--input" in cli("measure", np.savez("m", **by_name(made)) or "m.npz", *flags).err
        flags += ["--input", "5,5,4"]
    else:
        made = code[model](nnx.Rngs(0)) if model == "Nnx" else pytest.importorskip("torch") and code[model]()
    saved = {
        name: np.abs(array) for name, array in arrays({k: tuple(v.shape) for k, v in by_name(made).items()}).items()
    }
    np.savez("m.npz", **saved)
    unsure = cli("measure", "m.npz", "--html", "m.html")
    assert "withheld" in unsure.out and "--model" in unsure.err
    found = json.loads(cli("measure", "m.npz", *flags, "--init", "m.npz", "--json").out)
    kernel = next(array for array in saved.values() if array.ndim == 4)
    kernel = kernel.transpose(2, 3, 0, 1) if model == "in_pytorch" else kernel.swapaxes(2, 3)
    assert found["layers"][0]["rho"] == pytest.approx(float(measures.weight_correlation(kernel)), rel=1e-5)
    assert (found["reasons"], found["measures"]["pb"]) == ({}, 0)
    if model != "Nnx":
        gain, variance = (
            next(a for name, a in saved.items() if name.endswith(end)) for end in (("scale", "bn1.weight"), "var")
        )
        folded = json.loads(cli("measure", "m.npz", *flags, "--fold-norms", "--json").out)["layers"][0]
        assert folded["frobenius"] == pytest.approx(np.linalg.norm(kernel * gain / np.sqrt(variance + 0.5)), rel=1e-5)
    np.savez("m.npz", **{name: array for name, array in saved.items() if array.ndim != 4})
    assert "the checkpoint lacks" in cli("measure", "m.npz", *flags).err
