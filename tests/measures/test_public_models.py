"""Public checkpoints, measured with no flags, against their own definitions and a float64 computation."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits

pytestmark = pytest.mark.slow

EXPECTED = json.loads((Path(__file__).parent / "cases" / "expected.json").read_text())
# The command reports its own peak, because a child's ru_maxrss starts from its parent's size.
WITH_PEAK = """
import atexit, pathlib, sys
from skipjax.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: status.exists() and print(status.read_text().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""


def measured(name):
    pytest.importorskip("huggingface_hub")
    command = [sys.executable, "-c", WITH_PEAK, "measure", name, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    assert done.returncode == 0, done.stderr
    if sys.platform == "linux":
        assert int(done.stderr.split()[-1]) * 1024 < (1.5e9 if "resnet" in name else 2e9)
    return json.loads(done.stdout)


def check(result, kernels, parameters, reference):
    assert {layer["name"] for layer in result["layers"]} == set(kernels)
    ordered = [kernels[layer["name"]] for layer in result["layers"]]
    assert [(layer["units"], layer["fan_in"]) for layer in result["layers"]] == [
        (k.shape[-1], k[..., 0].size) for k in ordered
    ]
    assert (result["measures"]["parameters"], result["sampled"]) == (parameters, None)
    # A transformer's whole R takes minutes in float64, so the diagonal and a twentieth of the rest are recomputed.
    chosen = np.random.default_rng(0).random((len(ordered),) * 2) < 0.05 if parameters > 5e7 else None
    with threadpool_limits(1):
        R = reference.matrix(ordered, chosen=chosen)
        known = ~np.isnan(R)
        scores = reference.scores(ordered, np.where(known, R, 0))
    np.testing.assert_allclose(np.array(result["R"])[known], R[known], rtol=1e-4)
    if not known.all():
        # These need the entries that the reference left out.
        scores = {name: value for name, value in scores.items() if name not in ("gwc_term", "cross_term", "shrinkage")}
    assert {name: result["measures"][name] for name in scores} == pytest.approx(scores, rel=1e-4)


@pytest.mark.parametrize(("name", "layers", "parameters"), [("resnet18", 21, 11_689_512), ("resnet50", 54, 25_557_032)])
def test_resnets(name, layers, parameters, reference):
    result = measured(f"timm/{name}.a1_in1k")
    weights = load_file(result["path"]).items()
    kernels = {key.removesuffix(".weight"): np.moveaxis(w, (1, 0), (-2, -1)) for key, w in weights if w.ndim > 1}
    assert len(kernels) == layers
    check(result, kernels, parameters, reference)
    if name == "resnet18":
        found = result["measures"] | {"layers": layers}
        expected = EXPECTED["timm/resnet18.a1_in1k"]["inputs"]
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("google/vit-base-patch16-224", "ViTForImageClassification"),
        ("google-bert/bert-base-uncased", "BertForPreTraining"),
        ("openai-community/gpt2", "GPT2Model"),
    ],
)
def test_transformers(name, definition, reference):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    result = measured(name)
    model = getattr(transformers, definition).from_pretrained(name)
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    # The library renames some modules as it loads them, so each is matched to the file by its values.
    stored = {w.flat[:64].tobytes(): key.removesuffix(".weight") for key, w in load_file(result["path"]).items()}
    kernels = {}
    for module in model.modules():
        as_stored = type(module).__name__ == "Conv1D"
        if (as_stored or isinstance(module, torch.nn.Linear | torch.nn.Conv2d)) and all(
            module.weight is not t for t in tables
        ):
            weight = module.weight.detach().numpy()
            kernels[stored[weight.flat[:64].tobytes()]] = weight if as_stored else np.moveaxis(weight, (1, 0), (-2, -1))
    check(result, kernels, sum(tensor.numel() for tensor in model.parameters()), reference)


def test_wav2vec2_is_read_with_no_flags():
    from skipjax.checkpoints import open_checkpoint
    from skipjax.layers import find_layers

    transformers, name = pytest.importorskip("transformers"), "facebook/wav2vec2-base-960h"
    tree = open_checkpoint(name).tree
    inventory = find_layers(tree)
    assert (len(inventory.layers), inventory.ordered, inventory.warnings) == (82, True, ())
    used = transformers.AutoModel.from_pretrained(name).encoder.pos_conv_embed.conv.weight.detach().numpy()
    np.testing.assert_allclose(inventory.layers[8].kernel(tree), used.transpose(2, 1, 0), rtol=1e-4, atol=1e-7)
