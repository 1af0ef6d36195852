"""Files as Keras, ONNX, PEFT and training scripts write them."""

import argparse
import json
import os

import numpy as np
import pytest
from flax import serialization
from safetensors.numpy import save_file

from skipjax import measures
from skipjax.checkpoints import open_checkpoint
from skipjax.errors import SkipjaxError
from skipjax.layers import find_layers

NORMAL = np.random.default_rng(0).standard_normal


def kernels(source, **options):
    tree = open_checkpoint(source, **options).tree
    inventory = find_layers(tree)
    return inventory, {layer.name: layer.kernel(tree) for layer in inventory.layers}


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.h5"])
def test_keras(name, tmp_path):
    os.environ.setdefault("KERAS_BACKEND", "jax")
    keras = pytest.importorskip("keras")
    layers, tokens = keras.layers, keras.Input((4,), dtype="int32")
    start = {"kernel_initializer": keras.initializers.Constant(0)}
    x = layers.Embedding(9, 6, name="dense", embeddings_initializer="zeros")(tokens)
    x = layers.MultiHeadAttention(2, 3, name="conv", **start)(x, x)
    x = layers.LSTM(6, return_sequences=True, name="z", recurrent_initializer="zeros", **start)(x)
    x = layers.Conv2DTranspose(6, 3, use_bias=False, name="query", **start)(layers.Reshape((2, 2, 6))(x))
    x = layers.DepthwiseConv2D(3, depth_multiplier=2, name="b", depthwise_initializer="zeros")(x)
    x = layers.BatchNormalization(scale=False, name="n")(x)
    model = keras.Model(tokens, layers.Dense(3, use_bias=False, name="embed", **start)(x))
    model.set_weights([np.float32(NORMAL(weight.shape)) for weight in model.weights])
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    inventory, found = kernels(tmp_path / name)
    own = {layer.name: layer.get_weights() for layer in model.layers}
    expected = [*(own["conv"][k].reshape(6, 6) for k in (0, 2, 4, 6)), *own["z"][:2], own["query"][0].swapaxes(2, 3)]
    expected += [own["b"][0].reshape(3, 3, 1, 12), own["embed"][0]]
    assert (inventory.warnings, inventory.ordered) == ((), "weights" not in name)
    assert inventory.parameters == sum(np.prod(weight.shape) for weight in model.trainable_weights)
    arrange = list if inventory.ordered else lambda arrays: sorted(arrays, key=lambda array: array.sum())
    for got, right in zip(arrange(found.values()), arrange(expected), strict=True):
        np.testing.assert_array_equal(got, right)


def test_a_damaged_hdf5_file_gets_one_line(tmp_path):
    (tmp_path / "m.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(120))
    with pytest.raises(SkipjaxError, match="damaged"):
        open_checkpoint(tmp_path / "m.h5")


@pytest.mark.parametrize("external", [False, True])
def test_onnx(external, tmp_path):
    onnx = pytest.importorskip("onnx")
    shapes = {"w": (9, 4), "z": (4, 4), "y": (4, 4), "onnx::MatMul_7": (4, 4), "embed": (4, 2, 3, 3), "m": (4,)}
    arrays, node = {name: np.float32(NORMAL(shape)) for name, shape in shapes.items()}, onnx.helper.make_node
    nodes = [
        node("Gather", ["w", "x"], ["0"]),
        node("Gemm", ["0", "z"], ["1"], transB=1),
        node("Transpose", ["y"], ["flipped"]),
        node("MatMul", ["1", "flipped"], ["2"]),
        node("MatMul", ["2", "onnx::MatMul_7"], ["3"], name="/net/fc/MatMul"),
        node("ConvTranspose", ["3", "embed", "m"], ["4"], group=2),
    ]
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "net", [], [], tensors))
    onnx.save_model(model, tmp_path / "m.onnx", save_as_external_data=external, location="m.data", size_threshold=0)
    inventory, found = kernels(tmp_path)
    assert [(layer.name, layer.axes, layer.units) for layer in inventory.layers] == [
        ("z", "oi", 4),
        ("y", "oi", 4),
        ("net.fc", "io", 4),
        ("embed", "iott", 4),
    ]
    assert (inventory.ordered, inventory.warnings, inventory.parameters) == (True, (), 36 + 48 + 72 + 4)
    np.testing.assert_array_equal(found["y"], arrays["y"].T)


def test_gguf_is_refused_by_name(tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF\x03" + bytes(60))
    with pytest.raises(SkipjaxError, match="GGUF"):
        open_checkpoint(tmp_path)


def test_a_training_checkpoint_may_hold_numpy_values_and_arguments(tmp_path):
    torch = pytest.importorskip("torch")
    extras = {"loss": np.float64(0.5), "epoch": np.int64(3), "args": argparse.Namespace(rate=0.1, out=tmp_path)}
    model = torch.nn.Sequential(torch.nn.Linear(3, 4))
    torch.save({"model": model.state_dict(), "losses": np.ones(5), **extras}, tmp_path / "m.pt")
    assert kernels(tmp_path / "m.pt")[0].parameters == 16


def test_the_latest_step_of_any_series(tmp_path):
    ocp = pytest.importorskip("orbax.checkpoint")
    options = ocp.CheckpointManagerOptions(step_prefix="my-run_v2", step_format_fixed_length=3)
    (legacy := tmp_path / "legacy").mkdir()
    with ocp.CheckpointManager(tmp_path / "orbax", options=options) as manager:
        for step in (9, 10):
            tree = {"a": {"kernel": np.full((2, 2), step, np.float32)}}
            manager.save(step, args=ocp.args.StandardSave(tree))
            (legacy / f"checkpoint_{step}").write_bytes(serialization.to_bytes(tree))
    assert [kernels(folder)[1]["a"][0, 0] for folder in (tmp_path / "orbax", legacy)] == [10, 10]
    (legacy / "best_3").write_bytes(serialization.to_bytes(tree))
    with pytest.raises(SkipjaxError, match="several series"):
        open_checkpoint(legacy)


def test_a_subfolder_on_the_hub(tmp_path, monkeypatch):
    (tmp_path / "unet").mkdir()
    save_file({"a.weight": np.ones((2, 3))}, tmp_path / "unet/diffusion_pytorch_model.safetensors")
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda *given, **more: asked.append((given, more)) or tmp_path
    )
    assert open_checkpoint("hf://owner/name/unet@v2").path.parent == tmp_path / "unet"
    assert {(given, more["revision"]) for given, more in asked} == {(("owner/name",), "v2")}
    assert all(pattern.startswith("unet/") for _, more in asked for pattern in more["allow_patterns"])


@pytest.mark.parametrize(
    ("settings", "scale"), [({}, 3), ({"use_rslora": True}, 6 / 2**0.5), ({"alpha_pattern": {"c_proj": 2}}, 1)]
)
def test_a_lora_adapter_alone_and_on_its_base(settings, scale, tmp_path, cli):
    weight, a, b = (np.float32(NORMAL(shape)) for shape in ((4, 4), (2, 4), (4, 2)))
    for name in ("base", "adapter"):
        (tmp_path / name).mkdir()
    save_file(
        {"h.0.attn.c_proj.weight": weight, "h.0.mlp.c_fc.weight": b.T.copy()}, tmp_path / "base/model.safetensors"
    )
    (tmp_path / "base/config.json").write_text('{"model_type": "gpt2"}')
    module = "base_model.model.transformer.h.0.attn.c_proj"
    save_file(
        {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}, tmp_path / "adapter/adapter_model.safetensors"
    )
    assert "taken as 1" in kernels(tmp_path / "adapter")[0].warnings[1]
    (tmp_path / "adapter/adapter_config.json").write_text(json.dumps({"lora_alpha": 6} | settings))
    update = scale * (b @ a).T
    inventory, alone = kernels(tmp_path / "adapter")
    assert "--base" in inventory.warnings[0]
    np.testing.assert_allclose(alone[module], update, rtol=1e-5)
    inventory, whole = kernels(tmp_path / "adapter", base=tmp_path / "base")
    np.testing.assert_allclose(whole["h.0.attn.c_proj"], weight + update, rtol=1e-5)
    assert (inventory.warnings, inventory.parameters) == ((), 24)
    adapted, base = open_checkpoint(tmp_path / "adapter", base=tmp_path / "base"), open_checkpoint(tmp_path / "base")
    assert measures.compute("distance", adapted.tree, init=base.tree)["distance"] == pytest.approx(
        np.linalg.norm(update)
    )
    moves = json.loads(cli("diff", tmp_path / "base", tmp_path / "adapter", "--json").out)["layers"]
    assert [row["move"] for row in moves] == pytest.approx([np.linalg.norm(update), 0])
