"""Tiny Hugging Face models, saved as the library saves them, against what they do when they run."""

import itertools

import numpy as np
import pytest
from safetensors.numpy import save_file

from skipjax import measures
from skipjax.checkpoints import open_checkpoint
from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, find_layers
from skipjax.layers.evidence.transformers import PRE_NORMS, TRANSFORMERS

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24}
TEXT = {"vocab_size": 16, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TWO_STACKS = TEXT | {"decoder_layers": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
TOKENS = {"input_ids": torch.ones(1, 4, dtype=int)}
DECODED = {"decoder_input_ids": TOKENS["input_ids"]}
IMAGES = {"image_size": 8, "patch_size": 4}, {"pixel_values": torch.ones(1, 3, 8, 8)}
SOUND = {"conv_dim": (4, 4), "conv_stride": (1, 1), "conv_kernel": (2, 2), "num_conv_pos_embedding_groups": 2}
FAMILIES = {
    **dict.fromkeys(
        ("llama", "mistral", "phi3", "qwen2", "qwen3"), (TEXT | {"num_key_value_heads": 2, "head_dim": 4}, TOKENS)
    ),
    **dict.fromkeys(("vit", "deit", "dinov2"), IMAGES),
    "bart": (TWO_STACKS, TOKENS),
    "t5": (TEXT | {"num_decoder_layers": 2, "d_kv": 4, "d_ff": 8}, TOKENS | DECODED),
    "whisper": (
        TWO_STACKS | {"num_mel_bins": 4, "max_source_positions": 2},
        {"input_features": torch.ones(1, 4, 4)} | DECODED,
    ),
    "wav2vec2": (SOUND | {"num_conv_pos_embeddings": 3}, {"input_values": torch.ones(1, 9)}),
}


def saved(family, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES.get(family, (TEXT,))[0])
    model = transformers.AutoModel.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    model.save_pretrained(folder)
    return model, open_checkpoint(folder).tree


@pytest.mark.parametrize("family", TRANSFORMERS)
def test_a_folder_and_a_live_model_are_read_in_the_order_in_which_they_run(family, tmp_path):
    model, tree = saved(family, tmp_path)
    called = []
    for module in model.modules():
        if type(module).__name__.endswith(("Linear", "Conv1D", "Conv1d", "Conv2d")):
            module.register_forward_hook(lambda module, *_: called.append(module))
    model(**FAMILIES.get(family, (TEXT, TOKENS))[1])
    units = [getattr(module, "nf", len(module.weight)) for module in called]
    lengths = [float(module.weight.detach().norm()) for module in called]
    for source in (tree, model):
        inventory = find_layers(source)
        assert (inventory.ordered, inventory.warnings) == (True, ())
        found = [(layer.units, np.linalg.norm(layer.kernel(source))) for layer in inventory.layers]
        # Query, key and value stand side by side, and a library may compute them in any order.
        steps = ["heads" if layer.heads else layer.name for layer in inventory.layers]
        assert len(steps) == len(called)
        for _, group in itertools.groupby(range(len(called)), steps.__getitem__):
            places = list(group)
            np.testing.assert_allclose(
                sorted(found[k] for k in places), sorted((units[k], lengths[k]) for k in places), rtol=1e-5
            )
        assert inventory.parameters + 3 * (family == "wav2vec2") == sum(map(torch.numel, model.parameters()))


def test_fused_attention_is_cut_by_its_heads(tmp_path):
    model, tree = saved("phi3", tmp_path)
    summary = measures.summarise(tree, layout=Layout(qkv=True))
    described = [(row["role"], row["heads"], row["units"]) for row in summary.layers[:4]]
    assert described == [("query", 4, 16), ("key", 2, 8), ("value", 2, 8), ("attention output", None, 16)]
    heads = model.layers[0].self_attn.qkv_proj.weight.detach().numpy()[16:24].reshape(2, 4, 16)
    expected = np.mean([measures.weight_correlation(head.T) for head in heads])
    assert summary.layers[1]["rho_within_heads"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("family", PRE_NORMS)
def test_folding_and_paths_find_each_norm(family, tmp_path):
    model, tree = saved(family, tmp_path)
    shares = measures.path_shares(tree)
    np.testing.assert_allclose(shares.shares, measures.path_shares(model).shares, rtol=1e-4)
    assert shares.sublayers == ["0 attention", "0 MLP", "1 attention", "1 MLP"]
    # The norm that last ran before a layer is the one that it reads.
    ran = []
    for module in model.modules():
        if type(module).__name__.endswith(("Linear", "Conv1D", "Norm")) and module.weight.shape[-1] > 4:
            module.register_forward_hook(lambda module, *_: ran.append(module))
    model(**FAMILIES.get(family, (TEXT, TOKENS))[1])
    starts = [place for place, module in enumerate(ran) if module.weight.ndim == 1]

    def matrix(module):
        return np.float64(module.weight.detach() if family == "gpt2" else module.weight.detach().T)

    writers, sizes = [matrix(ran[end - 1]) for end in starts[1:5]], np.full((4, 4), np.nan)
    for k, s in itertools.combinations(range(4), 2):
        norm, readers = ran[starts[s]], ran[starts[s] + 1 : starts[s + 1] - 1]
        written = writers[k] - isinstance(norm, torch.nn.LayerNorm) * writers[k].mean(1, keepdims=True)
        sizes[k, s] = np.square(written * norm.weight.detach().numpy() @ np.hstack(list(map(matrix, readers)))).sum()
    np.testing.assert_allclose(shares.shares[:, 1:], sizes[:, 1:] / np.nansum(sizes[:, 1:], 0), rtol=1e-4)


def test_norms_that_come_after_are_refused(tmp_path):
    _, tree = saved("bert", tmp_path)
    with pytest.raises(SkipjaxError, match="come before"):
        measures.path_shares(tree)
    with pytest.raises(SkipjaxError, match="none can be folded"):
        find_layers(tree, Layout(fold_norms=True))


def test_paths_wait_for_an_adapters_scale(tmp_path):
    model, _ = saved("llama", tmp_path / "base")
    a, b, layer = torch.randn(2, 16), torch.randn(16, 2), "base_model.model.layers.0.self_attn.o_proj"
    save_file({f"{layer}.lora_A.weight": a.numpy(), f"{layer}.lora_B.weight": b.numpy()}, tmp_path / "lora.safetensors")
    tree = open_checkpoint(tmp_path / "lora.safetensors", base=tmp_path / "base").tree
    with pytest.raises(SkipjaxError, match="--lora-scale"):
        measures.path_shares(tree)
    model.layers[0].self_attn.o_proj.weight.data += 2 * b @ a
    expected = measures.path_shares(model).shares
    np.testing.assert_allclose(measures.path_shares(tree, lora_scale=2).shares, expected, rtol=1e-4)
