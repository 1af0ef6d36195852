"""PyTorch modules and Hugging Face models, against the same with a part taken out."""

import copy
import json

import numpy as np
import pytest

from skipjax.diagnosis import diagnose, diagnose_language_model
from skipjax.errors import SkipjaxError

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Basic(nn.Module):
    """As a ResNet's block, which adds in place and calls one ReLU twice."""

    def __init__(self, inputs, units):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(inputs, units, 3, padding=1), nn.Conv2d(units, units, 3, padding=1)
        self.bn, self.relu = nn.BatchNorm2d(units), nn.ReLU(inplace=True)
        self.shortcut = nn.Conv2d(inputs, units, 1) if inputs != units else nn.Identity()
        self.cut = None

    def forward(self, x):
        if self.cut == "block":
            return torch.relu(self.shortcut(x))
        out = self.bn(self.conv2(self.relu(self.conv1(x))))
        if self.cut != "skip":
            out += self.shortcut(x)
        return self.relu(out)


def test_a_resnet_is_cut_as_by_hand_and_left_as_it_was():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), Basic(4, 4), Basic(4, 6), nn.Flatten(), nn.Linear(54, 3))
    model[1].conv1.bias.data[:3] = -99
    model[0].requires_grad_(False)
    x, y, before = torch.randn(8, 2, 5, 5), torch.randint(3, (8,)), copy.deepcopy(model.state_dict())
    found = diagnose(None, model, [(x, y), (x, y)])
    assert model.training and not model[0].weight.requires_grad and model[4].weight.grad is None
    assert all(torch.equal(before[name], array) for name, array in model.state_dict().items())

    def loss(block=None, kind=None):
        rebuilt = copy.deepcopy(model).eval()
        rebuilt[block or 1].cut = kind
        return functional.cross_entropy(rebuilt(x), y).item()

    assert [cut.name for cut in found.cuts] == ["1", "around 1", "2.conv1, 2.conv2", "around 2.conv1, 2.conv2"]
    expected = [loss(block, kind) - loss() for block in (1, 2) for kind in ("block", "skip")]
    assert [cut.loss_rise for cut in found.cuts] == pytest.approx(expected, abs=1e-5)
    assert [(layer.name, layer.dead) for layer in found.layers if layer.dead] == [("1.conv1", 3)]
    (gradient,) = torch.autograd.grad(functional.cross_entropy(model.eval()(x), y), model[2].conv1.weight)
    assert found.layers[3].gradient == pytest.approx(gradient.norm().item(), rel=1e-4)


def test_pytorchs_own_transformer_layer():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(7, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 7))
    x, y = torch.randint(7, (2, 8, 5))
    found = diagnose(None, model.eval(), [(x, y)], task="language", kinds="block")
    assert [cut.name for cut in found.cuts] == ["1.self_attn", "1.linear1, 1.linear2"]
    whole = functional.cross_entropy(model(x).flatten(0, 1), y.flatten())
    for parameter in model[1].linear2.parameters():
        parameter.data.zero_()
    without = functional.cross_entropy(model(x).flatten(0, 1), y.flatten())
    assert found.cuts[1].loss_rise == pytest.approx((without - whole).item(), abs=1e-5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny Llama with its tokenizer, and a text."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    folder, words = tmp_path_factory.mktemp("llama"), ["the", "cat", "sat", "on", "a", "mat"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=6, initializer_range=0.5, max_position_embeddings=64, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    (folder / "text.txt").write_text(" ".join(np.random.default_rng(0).choice(words, 300)))
    return folder


def test_a_language_model_by_its_folder(folder, cli):
    from skipjax.diagnosis.language import load_language_model, passages_of

    found = json.loads(cli("diagnose", folder, "--data", folder / "text.txt", "--examples", 8, "--json").out)
    names = [f"model.layers.{at}.{part}" for at in range(2) for part in ("self_attn", "mlp")]
    assert [(cut["name"], cut["kind"]) for cut in found["cuts"]] == [(name, "block") for name in names]
    model, tokenizer = load_language_model(str(folder))
    x, y = (
        torch.tensor(np.concatenate(part))
        for part in zip(*passages_of(folder / "text.txt", tokenizer, 8, 64), strict=True)
    )
    assert (y == -1).any()

    def loss():
        return functional.cross_entropy(model(x).logits.flatten(0, 1), y.flatten(), ignore_index=-1).item()

    assert found["loss"] == pytest.approx(whole := loss(), rel=1e-5)
    model.model.layers[1].self_attn.o_proj.weight.data.zero_()
    assert found["cuts"][2]["loss_rise"] == pytest.approx(loss() - whole, abs=1e-5)


def test_no_code_of_a_models_folder_is_run(folder, tmp_path):
    config = json.loads((folder / "config.json").read_text())
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config | own))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(SkipjaxError, match="none of a model's own is run"):
        diagnose_language_model(str(tmp_path), folder / "text.txt")
    assert not (tmp_path / "ran").exists()
    (tmp_path / "config.json").write_text(json.dumps(config | {"architectures": ["BertForMaskedLM"]}))
    with pytest.raises(SkipjaxError, match="does not predict the next token"):
        diagnose_language_model(str(tmp_path), folder / "text.txt")


def test_a_text_that_is_too_short_or_a_context_that_is_too_long(folder, tmp_path):
    (tmp_path / "short.txt").write_text("the cat")
    with pytest.raises(SkipjaxError, match="too short"):
        diagnose_language_model(str(folder), tmp_path / "short.txt")
    with pytest.raises(SkipjaxError, match="at most 64 tokens"):
        diagnose_language_model(str(folder), folder / "text.txt", context=65)
