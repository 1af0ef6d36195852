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
from skipjax.layers import Layout, find_layers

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
    unscaled, given = (cli("measure", tmp_path / "adapter", "--json", *flags) for flags in ([], ["--lora-scale", 3]))
    assert "--lora-scale" in unscaled.err and json.loads(unscaled.out)["measures"]["log_pfn"] is None
    assert json.loads(given.out)["measures"]["log_pfn"] == pytest.approx(np.log(np.linalg.norm(3 * b @ a)))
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


def save_adapter(folder, factors, settings):
    (folder / "adapter").mkdir()
    named = {f"base_model.model.fc.lora_{key}": np.ascontiguousarray(array) for key, array in factors.items()}
    save_file(named, folder / "adapter/adapter_model.safetensors")
    (folder / "adapter/adapter_config.json").write_text(json.dumps({"r": 2, "lora_alpha": 6} | settings))
    return folder / "adapter"


@pytest.mark.parametrize("start", ["pissa", "olora"])
def test_an_adapter_that_starts_as_a_part_of_its_weight_moves_it_only_as_it_trains(start, tmp_path):
    weight, trained = np.float32(NORMAL((6, 5))), np.float32(NORMAL((2, 5)))
    save_file({"fc.weight": weight, "fc.bias": np.zeros(6, np.float32)}, tmp_path / "base")
    (left, values, right), (q, r) = np.linalg.svd(weight), np.linalg.qr(weight)
    b, a = (left[:, :2] * values[:2] / 3, right[:2]) if start == "pissa" else (q[:, :2], r[:2])
    adapter = save_adapter(tmp_path, {"A.weight": a + trained, "B.weight": b}, {"init_lora_weights": start})
    np.testing.assert_allclose(kernels(adapter, base=tmp_path / "base")[1]["fc"].T, weight + 3 * b @ trained, atol=1e-5)
    with pytest.raises(SkipjaxError, match=f"{start}.*--base"):
        kernels(adapter)


def test_an_adapters_bias_moves_the_layers(tmp_path):
    weight, own, a, b, bias = (np.float32(NORMAL(shape)) for shape in ((6, 5), 6, (2, 5), (6, 2), 6))
    save_file({"fc.weight": weight, "fc.bias": own}, tmp_path / "base")
    adapter = save_adapter(tmp_path, {"A.weight": a, "B.weight": b, "B.bias": bias}, {"lora_bias": True})
    tree, base = open_checkpoint(adapter, base=tmp_path / "base").tree, open_checkpoint(tmp_path / "base").tree
    expected = {"parameters": 36, "distance": 3 * np.sqrt(np.square(b @ a).sum() + np.square(bias).sum())}
    assert measures.compute(list(expected), tree, init=base) == pytest.approx(expected)


@pytest.mark.parametrize(
    "settings",
    [{"layer_replication": [[0, 2], [1, 2]]}, {"init_lora_weights": "pissa_niter_4"}, {"use_dora": True}, {"new": 3}],
)
def test_a_setting_of_peft_that_cannot_be_followed_is_refused_by_name(settings, tmp_path):
    adapter = save_adapter(
        tmp_path, {"A.weight": np.ones((2, 5)), "B.weight": np.ones((6, 2))}, {"old": None} | settings
    )
    with pytest.raises(SkipjaxError, match=f"has {min(settings)} = "):
        open_checkpoint(adapter)


@pytest.mark.parametrize("header", [{"lora_adapter_metadata": '{"unet.lora_alpha": 6}'}, {"ss_network_alpha": "6"}])
def test_a_header_gives_an_adapters_scale(header, tmp_path):
    a, b = np.float32(NORMAL((2, 5))), np.float32(NORMAL((6, 2)))
    save_file({"unet.fc.lora_A.weight": a, "unet.fc.lora_B.weight": b}, tmp_path / "m", header)
    np.testing.assert_allclose(kernels(tmp_path / "m")[1]["unet.fc"].T, 3 * b @ a, rtol=1e-5)


def test_nnx_lora_round_a_layer():
    from flax import nnx

    rngs = nnx.Rngs(0)
    base = nnx.Linear(4, 3, use_bias=False, rngs=rngs)
    model = nnx.Dict({"fc": nnx.LoRA(4, 2, 3, base_module=base, b_initializer=nnx.initializers.ones, rngs=rngs)})
    (layer,) = find_layers(model).layers
    np.testing.assert_allclose(layer.kernel(model), model["fc"](np.eye(4)), atol=1e-6)


def test_ties_that_an_exporter_hid(tmp_path):
    table, rest = np.float32(NORMAL((30, 4))), {"h.0.fc.weight": np.float32(NORMAL((4, 4))), "h.0.fc.bias": np.ones(4)}
    (tmp_path / "config.json").write_text('{"vocab_size": 30}')
    save_file({"lm_head.weight": table} | rest, tmp_path / "model.safetensors")
    save_file({"lm_head.weight": table} | rest, tmp_path / "noted", {"wte.weight": "lm_head.weight"})
    save_file({"wte.weight": table, "out/kernel": table.T.copy()} | rest, tmp_path / "transposed")
    for name in ("model.safetensors", "noted", "transposed"):
        inventory, found = kernels(tmp_path / name)
        assert (list(found), inventory.parameters, inventory.doubts) == (["h.0.fc"], 140, ())


@pytest.mark.parametrize(
    ("architectures", "is_layer"), [(["HubertForCTC"], True), (None, True), (["BertForMaskedLM"], False)]
)
def test_a_lone_head_is_the_embedding_only_of_a_model_that_reads_tokens(tmp_path, architectures, is_layer):
    (tmp_path / "config.json").write_text(json.dumps({"vocab_size": 30, "architectures": architectures}))
    shapes = {"lm_head.weight": (30, 4), "lm_head.bias": 30, "fc.weight": (4, 6), "fc.bias": 4}
    save_file({name: np.float32(NORMAL(shape)) for name, shape in shapes.items()}, tmp_path / "model.safetensors")
    assert ("lm_head" in kernels(tmp_path)[1]) == is_layer


def test_codes_that_are_packed_into_floats_are_refused(tmp_path):
    codes = {
        "fc.weight": np.ones((64, 1), np.float16),
        "fc.weight.absmax": np.ones(4),
        "fc.weight.quant_map": np.ones(16),
    }
    with pytest.raises(SkipjaxError, match="quantised"):
        find_layers(codes | {"head/kernel": np.ones((4, 2))})


def test_mlx_keeps_a_convolutions_inputs_last(tmp_path):
    save_file({"conv.weight": np.ones((8, 3, 3, 5), np.float32)}, tmp_path / "m", {"format": "mlx"})
    assert kernels(tmp_path / "m")[1]["conv"].shape == (3, 3, 5, 8)


def test_shards_on_the_hub_are_those_of_the_index(tmp_path, monkeypatch):
    save_file({"a/kernel": np.ones((2, 3))}, tmp_path / "part[1].safetensors")
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a/kernel": "part[1].safetensors"}}')
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, **more: asked.append(more) or tmp_path)
    assert list(open_checkpoint("hf://owner/name").tree) == ["a/kernel"]
    assert asked[-1]["allow_patterns"] == ["part[[]1].safetensors"]


def test_keras_shards_statistics_and_a_batch_norm_of_its_own(tmp_path):
    os.environ.setdefault("KERAS_BACKEND", "jax")
    keras = pytest.importorskip("keras")
    layers, start = keras.layers, {"kernel_initializer": "zeros"}
    norm = layers.BatchNormalization(scale=False, epsilon=0.3, name="bn1")
    stack = [
        layers.Normalization(),
        layers.Dense(40, name="dense1", **start),
        norm,
        layers.Dense(40, name="z", **start),
    ]
    model = keras.Sequential([keras.Input((40,)), *stack])
    model.set_weights([np.abs(NORMAL(weight.shape)) for weight in model.weights])
    model.save(tmp_path / "m.keras")
    (tmp_path / "shards").mkdir()
    model.save_weights(tmp_path / "shards/m.weights.json", max_shard_size=6500 / 2**30)
    shards = sorted((tmp_path / "shards").glob("*.h5"))
    assert len(shards) > 2
    for source in (tmp_path / "m.keras", tmp_path / "shards", tmp_path / "shards/m.weights.json", shards[1]):
        inventory, found = kernels(source)
        assert (sorted(found), inventory.parameters) == (["dense1", "z"], 2 * 1640 + 40)
    tree, folding = open_checkpoint(tmp_path / "m.keras").tree, Layout(fold_norms=True)
    expected = stack[1].get_weights()[0] / np.sqrt(norm.get_weights()[-1] + 0.3)
    np.testing.assert_allclose(find_layers(tree, folding).layers[0].kernel(tree), expected, rtol=1e-5)
    with pytest.raises(SkipjaxError, match="save the whole model"):
        find_layers(open_checkpoint(shards[0]).tree, folding)
    shards[-1].unlink()
    with pytest.raises(SkipjaxError, match="is missing"):
        open_checkpoint(shards[0])
