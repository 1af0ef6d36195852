import csv
import importlib
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from skipjax.measures import summary

CASES = Path(__file__).parents[1] / "measures" / "cases"
CNN = CASES / "small_cnn.npz"
EXPECTED = json.loads((CASES / "expected.json").read_text())


def as_json(cli, *arguments):
    outcome = cli("measure", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def saved(path, **changes):
    arrays = {name.removeprefix("final/"): array for name, array in np.load(CNN).items() if name.startswith("final/")}
    np.savez(path, **arrays | changes)
    return path


def test_json_has_the_measures_the_layers_and_what_was_skipped(cli, tmp_path):
    final = saved(tmp_path / "final.npz", step=np.array(3))
    result = as_json(
        cli, final, "--init", f"{CNN}::init", "--pairing", "flow", "--measure", "log_pon", "--image-size", 4
    )
    expected = dict(EXPECTED["small_cnn"]["flow"])
    np.testing.assert_allclose(result["R"], expected.pop("R"), rtol=1e-5)
    assert {name: result["measures"][name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert result["measures"]["log_pon"] > result["measures"]["log_psn"]
    first = result["layers"][0]
    assert (first["name"], first["units"], first["fan_in"], round(first["chance"], 4)) == ("layer_0", 4, 18, 0.2734)
    assert [(entry["name"], entry["reason"]) for entry in result["skipped"]] == [("step", "not floating point")]
    assert "only 94.8% of" in result["warnings"][0]
    assert result["sampled"] is None


def test_the_table_and_the_figures(cli, tmp_path):
    path = saved(tmp_path / "a.npz", **{"[red]$\\x$/kernel": np.eye(2), "layer_0/bias": np.ones(4)})
    outcome = cli("measure", path, "--skipped", "--plot", tmp_path / "figures", "--measure", "power_law_alpha")
    rows = [line.split() for line in outcome.out.splitlines()]
    assert ["layer_0", "ttio", "4", "18", "0.206", "0.273"] in [row[:6] for row in rows]
    assert ["layer_0/bias", "(4,)", "bias"] in rows
    assert "[red]$\\x$" in outcome.out
    assert {file.name: file.read_bytes()[1:4] for file in (tmp_path / "figures").iterdir()} == {
        "R.png": b"PNG",
        "filters.png": b"PNG",
    }


def test_several_checkpoints_give_one_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = [saved(Path("=a.npz")), f"{CNN}::init"]
    outcome = cli("measure", *sources, "--init", sources[1], "--csv", "table.csv")
    assert ["pb", "2.081", "0"] in [line.split() for line in outcome.out.splitlines()]
    rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert [(row["checkpoint"], round(float(row["pb"]), 4)) for row in rows] == [("'=a.npz", 2.0815), (sources[1], 0)]
    assert [entry["checkpoint"] for entry in as_json(cli, *sources)["checkpoints"]] == list(map(str, sources))


def test_a_nan_weight_is_flagged(cli, tmp_path):
    path = saved(tmp_path / "a.npz", **{"layer_4/kernel": np.full((4, 3), np.nan), "layer_0/bias": np.full(4, np.inf)})
    outcome = cli("measure", path, "--json")
    assert "NaN or infinite values in layer_4, layer_0/bias" in outcome.err
    assert [name for name, value in json.loads(outcome.out)["measures"].items() if value is not None] == ["parameters"]


def test_a_costly_model_is_sampled_and_says_so(cli, monkeypatch):
    monkeypatch.setattr(importlib.import_module("skipjax.cli.measure"), "EXACT_UP_TO", 1)
    monkeypatch.setattr(summary, "SAMPLE", 16)
    source, exact = f"{CASES}/trained_mlp.npz::final", EXPECTED["trained_mlp"]["inputs"]
    result = as_json(cli, source)
    assert result["warnings"] == ["R is estimated from 16 draws of 16 units per layer (seed 0)"]
    for name in ("wc", "gwc_term"):
        assert (
            0
            < abs(result["measures"][name] - exact[name])
            < 4 * result["sampled"]["standard_errors"][name]
            < exact[name] / 5
        )
    assert as_json(cli, source, "--exact")["sampled"] is None


def gpt2(folder):
    """Save a GPT-2 of two blocks and two heads as Hugging Face would, and return its arrays."""
    shapes = {"wte.weight": (11, 8), "wpe.weight": (5, 8), "ln_f.weight": (8,), "ln_f.bias": (8,)}
    modules = {"ln_1": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    modules |= {"ln_2": (8,), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}
    for block, (module, shape) in itertools.product(range(2), modules.items()):
        shapes |= {f"h.{block}.{module}.weight": shape, f"h.{block}.{module}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(arrays, folder / "model.safetensors")
    config = {"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 2, "vocab_size": 11, "n_positions": 5}
    (folder / "config.json").write_text(json.dumps(config))
    return arrays


def test_paths_give_each_writers_share_of_what_a_sublayer_reads(cli, tmp_path):
    arrays = gpt2(tmp_path)
    parts = [("ln_1", "attn.c_attn", "attn.c_proj"), ("ln_2", "mlp.c_fc", "mlp.c_proj")]
    sublayers = [
        [np.float64(arrays[f"h.{block}.{name}.weight"]) for name in part] for block in (0, 1) for part in parts
    ]
    sizes = np.zeros((4, 4))
    for earlier, later in itertools.combinations(range(4), 2):
        writes = sublayers[earlier][2]
        gain, reads, _ = sublayers[later]
        sizes[earlier, later] = np.square((writes - writes.mean(1, keepdims=True)) * gain @ reads).sum()
    expected = sizes[:, 1:] / sizes[:, 1:].sum(0)
    names = ["0 attention", "0 MLP", "1 attention", "1 MLP"]

    paths = as_json(cli, tmp_path, "--paths")["paths"]
    assert paths["sublayers"] == names
    np.testing.assert_allclose(np.nan_to_num(np.array(paths["shares"], float))[:, 1:], expected, rtol=1e-4)
    last_row = " ".join(f"{names[writer]} ({expected[writer, -1]:.0%})" for writer in np.argsort(-expected[:3, -1]))
    assert f"1 MLP {last_row}" in " ".join(cli("measure", tmp_path, "--paths").out.split())


def test_qkv_measures_query_key_and_value_apart(cli, tmp_path):
    def rho(kernel):
        units = kernel / np.linalg.norm(kernel, axis=0)
        return np.abs(units.T @ units)[~np.eye(kernel.shape[1], dtype=bool)].mean()

    fused = gpt2(tmp_path)["h.0.attn.c_attn.weight"]
    assert as_json(cli, tmp_path)["layers"][0]["rho"] == pytest.approx(rho(fused), rel=1e-5)
    rows = as_json(cli, tmp_path, "--qkv")["layers"][:3]
    assert [(row["role"], row["heads"]) for row in rows] == [("query", 2), ("key", 2), ("value", 2)]
    for row, kernel in zip(rows, np.hsplit(fused, 3), strict=True):
        expected = [np.linalg.norm(kernel), rho(kernel), np.mean([rho(head) for head in np.hsplit(kernel, 2)])]
        assert [row["frobenius"], row["rho"], row["rho_within_heads"]] == pytest.approx(expected, rel=1e-5)


def test_a_doubt_is_printed_once_and_a_measure_that_cannot_be_taken_says_why(cli, tmp_path, caplog):
    np.savez(path := tmp_path / "a.npz", **{"1.weight": np.random.default_rng(0).standard_normal((3, 32))})
    outcome = cli("measure", path, "--measure", "path_count", "--json")
    result = json.loads(outcome.out)
    assert [outcome.err.count(warning) for warning in result["warnings"]] == [1] and not caplog.records
    assert result["reasons"].pop("path_count") == "it needs a skip graph (`graph`)"
    assert set(result["reasons"].values()) == {"withheld, since it depends on layers that are in doubt"}


def test_a_fault_in_the_last_checkpoint_shows_before_the_first_is_measured(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("skipjax.measures.summarise", lambda *_, **__: pytest.fail("it was measured"))
    np.savez(path := tmp_path / "a.npz", bias=np.ones(3))
    outcome = cli("measure", f"{CNN}::final", path)
    assert outcome.code == 1 and f"{path}: " in outcome.err


def test_layout_flags(cli):
    flags = ["--include", "final", "--exclude", "*_0", "--axes", "*_4=oi", "--split", "*_3=2", "--groups", "*_1=2"]
    layers = as_json(cli, CNN, *flags, "--order", "*_4", "--order", "*")["layers"]
    assert [(layer["name"][-4:], layer["units"]) for layer in layers] == [
        ("er_4", 4),
        ("er_1", 4),
        ("er_2", 4),
        ("3[0]", 2),
        ("3[1]", 2),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--init", f"{CASES}/trained_mlp.npz::init"], "in init"),
        (["--init", CNN, "--init", CNN], "2 --init for 1"),
        (["--axes", "layer_0"], "write PATTERN=AXES"),
        (["--split", "layer_0=two"], "write PATTERN=COUNT"),
        (["--measure", "margin"], "runs the network"),
        (["--pairing", "flwo"], "did you mean 'flow'"),
        (["--sample", 8, "--exact"], "contradict"),
        (["--paths"], "norms come before"),
        (["--cap", -1], "cap"),
        (["--csv", "weights.npz"], "ending in .csv"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, message):
    outcome = cli("measure", f"{CNN}::final", *arguments)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
