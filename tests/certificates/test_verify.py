import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

from skipjax.bounds.inequalities import compression_bound
from skipjax.certificates.claim import Claim
from skipjax.errors import SkipjaxError
from skipjax.store.files import digest, read_record, write_record
from skipjax.sweep import CertificateStudy, Results, certify_study, load_certified, sweep, verify

RESULTS = Path(__file__).parents[2] / "experiments/results"
STUDY = """
method = "compression"
topologies = ["plain = none", "residual"]
data = { path = "points.npz" }
model = { width = 8, depth = 3, batch_norm = true }
compression = { steps = 600, pressure = 1 }
attempts = 8
"""
OWN = """
import flax.linen as nn

class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(8)(x))
        return nn.Dense(2)(nn.Dropout(0.5, deterministic=not train)(nn.relu(x)))
"""


def points(seed=0):
    z = np.random.default_rng(seed).normal(size=(4000, 3))
    x, y = (z * [1, 100, 0.01] + [0, 2000, 0]).astype("f"), (z[:, 0] + z[:, 1] > 0).astype(int)
    return {"x_train": x[:3000], "y_train": y[:3000], "x_test": x[3000:], "y_test": y[3000:]}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compression")
    np.savez(folder / "points.npz", **points())
    (folder / "study.toml").write_text(STUDY)
    certify_study(folder / "study.toml", folder / "out")
    return folder


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made, tmp_path / "moved") / "out"


def test_the_codeword_is_the_model_and_everything_is_charged(cli, out):
    record, data = json.loads((out / "certificate.json").read_text()), points()
    assert record["bound"] == min(row["bound"] for row in record["certificates"]) < 0.2
    assert record["bits"] == 8 * (out / "codeword.bin").stat().st_size + record["description_bits"] + 3
    assert record["network"]["std"] == [1, 128, 2**-7] and record["network"]["mean"] == [0, 1984, 0]
    assert record["description_bits"] > 150
    assert stats.binom.logcdf(record["errors"], 3000, record["bound"]) == pytest.approx(
        np.log(0.05) - record["bits"] * np.log(2)
    )
    shipped = load_certified(out)
    assert (shipped.predict(data["x_train"]).argmax(1) != data["y_train"]).sum() == pytest.approx(
        record["errors"], abs=2
    )
    for folder in (out, out / "topologies/0", out / "topologies/1"):
        outcome = cli("verify", folder, "--json")
        assert json.loads(outcome.out)["bound"] == read_record(folder / "certificate.json")["bound"]
    assert record["statement"] in cli("verify", out).said


def test_a_study_resumes_and_keeps_its_folder(cli, out):
    before, study = (out / "certificate.json").read_bytes(), out.parent / "study.toml"
    again = cli("certify", study, "--out", out)
    assert (again.code, again.err) == (0, "") and "codeword, bits" in again.out
    (out / "topologies/1/codeword.bin").write_bytes(b"cut")
    first_share = int(cli("certify", study, "--out", out).err.partition("% done")[0])
    assert first_share > 50
    study.write_text(STUDY.replace("600", "601"))
    assert "other settings" in cli("certify", study, "--out", out).err
    assert (out / "certificate.json").read_bytes() == before


def test_every_changed_byte_is_found(out):
    for name, stride in (("codeword.bin", 1), ("certificate.json", 7)):
        good = (out / name).read_bytes()
        for at in range(0, len(good), stride):
            (out / name).write_bytes(good[:at] + bytes([good[at] ^ 0x40]) + good[at + 1 :])
            with pytest.raises(SkipjaxError, match=r"checksum|unreadable"):
                verify(out)
        (out / name).write_bytes(good)


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("bound", lambda bound: bound - 1e-6, "its bound"),
        ("errors", lambda errors: errors - 1, "its errors"),
        ("bits", lambda bits: bits - 1, "its bits"),
        ("examples", lambda examples: examples + 1, "its examples"),
        ("delta", lambda delta: delta / 2, "its bound"),
        ("delta", str, "delta"),
        ("attempts", lambda _: 1, "its bound"),
        ("statement", lambda _: "It errs on at most 0.01% of inputs.", "its statement"),
        ("format", lambda _: 99, "upgrade"),
        ("network", lambda network: network | {"mean": [0.0, 2000.0, 0.0]}, "is false"),
        ("network", lambda network: network | {"std": [1.0, 1.0]}, "scaling"),
        ("network", lambda network: network | {"model": {"width": 10**6}}, "smaller network"),
        ("network", lambda network: network | {"model": {"name": "os:abort"}}, "no code is run"),
    ],
)
def test_an_altered_term_is_found_even_under_a_new_checksum(cli, out, key, change, cause):
    record = read_record(out / "certificate.json")
    write_record(out / "certificate.json", record | {key: change(record[key])})
    outcome = cli("verify", out)
    assert outcome.code == 1 and cause in outcome.err and not outcome.out


def test_the_order_of_the_examples_does_not_matter_and_each_value_does(cli, out, tmp_path):
    data = {name: array[::-1].copy() for name, array in points().items()}
    np.savez(tmp_path / "copy.npz", **data)
    assert cli("verify", out, "--data", tmp_path / "copy.npz").code == 0
    for name in ("x_train", "y_train"):
        changed = data[name].copy()
        changed[5] = 1 - changed[5]
        np.savez(tmp_path / "copy.npz", **data | {name: changed})
        assert "not the certified examples" in cli("verify", out, "--data", tmp_path / "copy.npz").err


@pytest.mark.slow
def test_a_module_of_your_own_runs_only_when_you_name_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("points.npz", **points())
    Path("coded.py").write_text(OWN)
    Path("study.toml").write_text(
        'method = "compression"\ndata.path = "points.npz"\nmodel.name = "coded:Net"\n'
        "compression = { steps = 600, decorrelation = 1e-4, pressure = 1 }"
    )
    assert json.loads(cli("certify", "study.toml", "--out", "out", "--json").out)["bound"] < 0.25
    assert "'coded:Net'" in cli("verify", "out").err
    assert cli("verify", "out", "--code", "coded:Net").code == 0
    Path("coded.py").write_text(OWN.replace("relu", "gelu"))
    assert "not what was certified" in cli("verify", "out", "--code", "coded:Net").err


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "compression", "prior": {"share": 0.2}}, 'prior belongs to method = "stochastic"'),
        ({"compression": {"steps": 5}}, 'compression belongs to method = "compression"'),
        ({"method": "compression", "data": {"label_noise": 0.1}}, "label_noise"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(settings, cause):
    with pytest.raises(SkipjaxError, match=cause):
        CertificateStudy.from_dict(settings)


@pytest.mark.slow
def test_a_stored_run_is_certified_on_test_examples_and_pays_for_its_rivals(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("points.npz", **points())
    Path("sweep.toml").write_text(
        'topologies = ["none", "residual"]\nseeds = 2\ntune = false\n'
        'data = { path = "points.npz", validation_size = 500 }\n'
        "model = { width = 4, depth = 3, batch_norm = true }\ntraining = { epochs = 1, tail_epochs = 0 }"
    )
    table = sweep("sweep.toml", "runs", page=False).table
    record = json.loads(cli("certify", "runs", "--attempts", 3, "--json").out)
    best, worst = table.loc[table["validation_error"].idxmin()], table.loc[table["validation_error"].idxmax()]
    assert (record["run"], record["attempts"], record["examples"]) == (best["run"], 12, 1000)
    assert record["errors"] == pytest.approx(1000 * best["test_error"], abs=1)
    assert stats.binom.cdf(record["errors"], 1000, record["bound"]) == pytest.approx(0.05 / 12)
    assert "as named" in cli("certify", "runs", "--run", worst["run"], "--out", "worst").out
    assert "no good run" in cli("certify", "runs", "--run", "x").err
    assert "sweep's folder" in cli("certify", "sweep.toml", "--run", "x").err
    weights = Results("runs").weights(worst["run"])
    shutil.rmtree("runs")
    jax.tree.map(np.testing.assert_array_equal, verify("worst").variables, weights)
    with Path("worst/network.safetensors").open("ab") as file:
        file.write(b" ")
    assert "checksum" in cli("verify", "worst").err and "has no certificate" in cli("verify", ".").err


@pytest.mark.parametrize("name", ["", "-mnist", "-cifar10", "-cifar100"])
def test_the_committed_codewords_decode_and_give_their_bounds(name):
    folder = RESULTS / f"certificate-compression{name}"
    record, codeword = read_record(folder / "certificate.json"), (folder / "codeword.bin").read_bytes()
    claim = Claim.from_dict({key: record[key] for key in Claim.model_fields})
    bits = 8 * len(codeword) + claim.description_bits + (0 if name == "-cifar100" else 2350)
    assert (
        load_certified(folder).certificate.bits == pytest.approx(bits) and digest(codeword) == record["weights_sha256"]
    )
    assert record["bound"] == pytest.approx(compression_bound(record["errors"], record["examples"], 0.05, bits))


@pytest.mark.slow
def test_the_committed_certificate_is_verified_on_all_of_fashion_mnist(cli):
    outcome = cli("verify", RESULTS / "certificate-compression")
    assert outcome.code == 0 and outcome.out.startswith("Verified")
