"""Files whose names mislead, or that hold more than a model's plain weights."""

import re
import shlex

import numpy as np
import pytest

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, find_layers


def arrays(shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def read(tree, **layout):
    return {layer.array: (layer.axes, layer.basis) for layer in find_layers(tree, Layout(**layout)).layers}


ATTENTION = {f"m/{name}/kernel": (6, 2, 4) for name in "abc"} | {"m/conv/kernel": (2, 4, 6)}
ON_AXIS_1 = {"l/up/kernel": (8, 3, 10), "l/query/kernel": (8, 3, 2, 4), "l/norm/scale": (8, 3)}
ON_AXIS_1 |= {"l/down/kernel": (10, 3, 8)}
BLOCK = {"0.weight": (6, 4, 3, 3), "1.weight": (4,), "1.running_var": (4,)}
GPT2 = {"h.c_attn.weight": (4, 12), "h.c_attn.bias": (12,), "h.c_proj.weight": (4, 4), "h.c_proj.bias": (4,)}


@pytest.mark.parametrize(
    ("shapes", "name", "expected"),
    [
        (ATTENTION, "m/conv/kernel", ("iio", "siblings")),
        (ATTENTION, "m/a/kernel", ("ioo", "siblings")),
        (ON_AXIS_1, "l/up/kernel", ("iso", "shared axis")),
        ({"Conv_0/kernel": (3, 5, 6), "Dense_0/kernel": (6, 2)}, "Conv_0/kernel", ("tio", "names")),
        (
            {"l/a/kernel": (4, 5, 3), "l/norm/scale": (4, 3)} | {"l/b/kernel": (5, 4, 3)},
            "l/a/kernel",
            ("ios", "shared axis"),
        ),
        ({"a/kernel": (4, 3, 5), "a/bias": (5, 3)}, "a/kernel", ("iso", "bias")),
        (BLOCK, "0.weight", ("iott", "neighbouring norm")),
        (GPT2, "h.c_proj.weight", ("io", "siblings")),
        ({"e.gate_up_proj": (3, 4, 10), "e.down_proj": (3, 5, 4)}, "e.down_proj", ("sio", "siblings")),
        ({"e.gate_up_proj": (3, 10, 4), "e.down_proj": (3, 4, 5)}, "e.gate_up_proj", ("soi", "siblings")),
    ],
)
def test_the_evidence_decides_and_selecting_changes_nothing(shapes, name, expected):
    assert read(arrays(shapes))[name] == read(arrays(shapes), include=name)[name] == expected


@pytest.mark.parametrize("length", [4, 6])
def test_a_norm_that_may_come_first_leaves_a_warning(length):
    inventory = find_layers(arrays({"conv1.weight": (6, 4, 3, 3), "bn1.weight": (length,)}))
    assert (inventory.layers[0].axes, inventory.layers[0].alternatives) == ("oitt", ("iott",))
    assert inventory.warnings[0].startswith("conv1.weight may be oitt (a convolution) or iott")


@pytest.mark.parametrize(
    "shapes",
    [
        {"a/kernel": (3, 4, 5)},
        {"w1": (4, 4), "w2": (4, 4)},
        {"0/kernel": (3, 4, 5), "1/kernel": (5, 4)},
        {"0.weight": (4, 4, 3, 3), "1.weight": (4,), "2.weight": (5, 4)},
        {"a/kernel": (3, 4), "a/mixer": (2, 3, 4)},
        {"a/kernel": (3, 4), "a/bias": (7,)},
        {"a.weight_v": (3, 4)},
        {"wte.weight": (9, 4), "b/kernel": (4, 4)},
        {"net.a.weight": (3, 4), "net.a.bias": (3,), "ema.a.weight": (3, 4), "ema.a.bias": (3,)},
    ],
)
def test_every_option_that_a_refusal_or_warning_offers_works(shapes, cli, tmp_path):
    np.savez(tmp_path / "m.npz", **arrays(shapes | {"z/kernel": (2, 2)} if "a/kernel" in shapes else shapes))
    said = cli("measure", tmp_path / "m.npz").err
    options = re.findall(r"--axes '[^']*'", said)
    assert options
    for option in options:
        outcome = cli("measure", tmp_path / "m.npz", *shlex.split(option))
        is_all_left_out = option.endswith("=none'") and "no layers" in outcome.err
        assert (outcome.code == 0 or is_all_left_out) and option not in outcome.err


def test_a_module_named_ema_is_a_copy_only_if_it_mirrors_the_model():
    model = {"stem.weight": (8, 3), "stem.bias": (8,), "head.weight": (4, 8), "head.bias": (4,)}
    for name in ("ema", "opt"):
        block = find_layers(arrays(model | {f"{name}.fc.weight": (8, 8), f"{name}.fc.bias": (8,)}))
        assert (len(block.layers), block.warnings) == (3, ())
    for name in ("ema", "teacher"):
        twice = arrays({f"{prefix}.{key}": shape for prefix in ("model", name) for key, shape in model.items()})
        inventory = find_layers(twice)
        assert len(inventory.layers) == (2 if name == "ema" else 4) and name in inventory.warnings[0]
    moments = {f"opt_state/0/mu/{key}": shape for key, shape in model.items()}
    assert find_layers(arrays(model | moments)).warnings == ()


def test_replicas_are_one_network_and_a_stack_of_seeds_is_named():
    one = arrays({"Dense_0/kernel": (8, 6), "Dense_0/bias": (6,), "Dense_1/kernel": (6, 5), "Dense_1/bias": (5,)})
    four = {name: np.stack([array] * 4) for name, array in one.items()}
    start = {name: array / 2 for name, array in one.items()}
    assert measures.summarise(four, start).measures == pytest.approx(measures.summarise(one, start).measures)
    assert measures.summarise(start, four).measures == pytest.approx(measures.summarise(start, one).measures)
    assert "replicas" in find_layers(four).warnings[0]
    four["Dense_1/kernel"][3] += 1
    assert len(find_layers(four).layers) == 8 and "stack of 4" in find_layers(four).warnings[0]


def test_scores_under_file_names_are_no_weights():
    tree = arrays({"state_dict/0.weight": (3, 4), "state_dict/0.bias": (3,), "callbacks/best/logs/epoch=1.ckpt": ()})
    assert find_layers(tree).parameters == 15


@pytest.mark.parametrize(
    ("name", "dtype"), [("e.down_blocks", "uint8"), ("e.gate_up", "float8_e4m3fn"), ("fc.weight_packed", "int32")]
)
def test_quantised_weights_are_refused_under_any_name(name, dtype):
    tree = arrays({"head.weight": (3, 4), "head.bias": (3,)}) | {"position_ids": np.ones((2, 4), int)}
    with pytest.raises(SkipjaxError, match=f"quantised.*--exclude '{name}'"):
        find_layers(tree | {name: np.ones((4, 4), dtype)})
    assert find_layers(tree | {name: np.ones((4, 4), dtype)}, Layout(exclude=name)).warnings == ()


def test_a_module_that_peft_trains_whole_replaces_its_original():
    lora = {"fc.base_layer.weight": (4, 3), "fc.lora_A.default.weight": (2, 3), "fc.lora_B.default.weight": (4, 2)}
    tree = arrays(lora | {"head.original_module.weight": (2, 4), "head.modules_to_save.default.weight": (2, 4)})
    _, head = find_layers(tree).layers
    np.testing.assert_array_equal(head.kernel(tree), tree["head.modules_to_save.default.weight"].T)


def test_unequal_parts():
    tree = arrays({"qkv.weight": (12, 4), "qkv.bias": (12,)})
    layers = find_layers(tree, Layout(split={"qkv": [8, 2, 2]})).layers
    np.testing.assert_array_equal(layers[1].kernel(tree), tree["qkv.weight"][8:10].T)
    with pytest.raises(SkipjaxError, match="12 units, not 6"):
        find_layers(tree, Layout(split={"qkv": (4, 1, 1)}))


def test_a_mask_is_applied_unless_it_is_excluded():
    tree = arrays({"fc.weight": (3, 4), "fc.bias": (3,)}) | {"fc.weight_mask": np.eye(3, 4, dtype=bool)}
    masked, whole = (
        measures.compute("param_norm", tree, layout=Layout(exclude=left))["param_norm"] for left in ((), "*mask")
    )
    assert (masked, whole) == pytest.approx(
        [np.square(w).sum() for w in (np.diag(tree["fc.weight"]), tree["fc.weight"])]
    )


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "transformer.", "state_dict/model."])
def test_init_is_matched_across_wrappers_and_tied_heads(prefix):
    start = arrays({"wte.weight": (9, 4), "h.0.fc.weight": (5, 4), "h.0.fc.bias": (5,), "h.1.fc.weight": (4, 5)})
    final = {name: array + 1 for name, array in start.items()}
    wrapped = {prefix + name: array for name, array in start.items()} | {"lm_head.weight": start["wte.weight"]}
    for a, b in ((final, wrapped), (wrapped, final)):
        assert measures.evaluate(a, b)["pb"] == pytest.approx(81 / 2)
    with pytest.raises(SkipjaxError, match="that the weights lack"):
        measures.evaluate(final, wrapped | arrays({"score.weight": (2, 4)}))
    with pytest.raises(SkipjaxError, match="in init"):
        measures.evaluate(final, {name.replace("h.1", "h.2"): array for name, array in start.items()})


def parametrised(torch):
    from torch.nn import utils
    from torch.nn.utils import parametrizations, prune

    nn = torch.nn
    yield prune.l1_unstructured(nn.LSTM(3, 4), "weight_hh_l0", 0.5), "weight_hh_l0"
    yield prune.l1_unstructured(nn.MultiheadAttention(4, 2), "in_proj_weight", 0.5), "in_proj_weight"
    for wrap in (utils.weight_norm, utils.spectral_norm, parametrizations.weight_norm, parametrizations.spectral_norm):
        for module in (nn.Linear(3, 4), nn.Conv1d(3, 4, 2), nn.ConvTranspose1d(3, 3, 2)):
            with torch.no_grad():
                for parameter in wrap(module).parameters():
                    parameter.mul_(1 + torch.rand_like(parameter))
            for mode in [True] * 10 + [False]:
                module.train(mode)(torch.ones(1, 3, 3))
            yield module, "weight"


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_pytorchs_factors_give_the_weight_that_is_used():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for module, name in parametrised(torch):
        model = torch.nn.ModuleDict({"net": module})
        for tree in (model, model.state_dict()):
            layer = next(layer for layer in find_layers(tree).layers if layer.array == f"net.{name}")
            used = getattr(module, name).detach().numpy()
            np.testing.assert_allclose(np.sort(layer.kernel(tree), None), np.sort(used, None), rtol=1e-5, atol=1e-7)


def test_batch_norm_is_folded_as_pytorch_folds_it():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
    with torch.no_grad():
        model[1].weight.copy_(torch.arange(4.0))
        model[1].running_var.copy_(torch.arange(2.0, 6))
    fused = torch.nn.utils.fuse_conv_bn_eval(*model.eval())
    assert "--fold-norms" in find_layers(model).notes[0]
    folded = measures.evaluate(model, layout=Layout(fold_norms=True))
    assert folded["log_psn"] == pytest.approx(float(measures.evaluate(fused)["log_psn"]), abs=1e-5)


def test_a_live_module_is_no_optimiser_whatever_its_name_and_shape():
    nn = pytest.importorskip("torch").nn
    assert len(find_layers(nn.ModuleDict({"opt": nn.Linear(4, 4), "head": nn.Linear(4, 4)})).layers) == 2


def test_a_convolution_whose_bias_fits_no_reading_is_refused():
    with pytest.raises(SkipjaxError, match="does not fit its bias"):
        find_layers({"conv": {"kernel": np.ones((3, 3, 2)), "bias": np.ones(6)}})
