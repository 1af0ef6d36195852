import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import stats

from skipjax.linalg import dense

STUDY = """
attempts = 3
[data]
name = "fashion-mnist-sample"
resize = 4
train_size = 2000
test_size = 200
[model]
name = "fcn"
hidden = [6]
[prior]
share = 0.5
[training]
epochs = 20
batch_size = 50
[posterior]
families = ["diagonal", "cross-learnt"]
steps = 60
rate = 0.01
[monte_carlo]
draws = 400
"""


@pytest.fixture
def certify(cli, tmp_path):
    def run(text):
        (tmp_path / "study.toml").write_text(text)
        return cli("certify", tmp_path / "study.toml", "--out", tmp_path / "out")

    return run


@pytest.mark.slow
def test_a_study_stores_certificates_that_can_be_checked_from_its_files(certify, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / ".DS_Store").write_bytes(b"\0")
    outcome, out = certify(STUDY), tmp_path / "out"
    assert "10 classes (train + test examples): T-shirt " in outcome.out and "probability 0.9." in outcome.out
    result = json.loads((out / "certificate.json").read_text())
    assert outcome.code == 0 and result["statement"] in outcome.said and "held-out bound" in outcome.said
    assert result["test_error"] < result["bound"] == min(row["bound"] for row in result["certificates"]) < 0.7
    assert (result["prior_examples"], result["examples"], result["choices"], result["attempts"]) == (1000, 1000, 3, 6)
    held = result["held_out"]
    assert stats.binom.cdf(round(1000 * held["error"]), 1000, held["bound"]) == pytest.approx(0.05 / 3)

    row = result["certificates"][1]
    saved = load_file(out / row["weights"])
    names = ["layer_0/kernel", "layer_1/kernel", "layer_0/bias", "layer_1/bias"]
    mean, std, centre, allowed = (
        np.hstack([saved[f"{part}/{name}"].ravel() for name in names], dtype=float)
        for part in ("mean", "std", "prior_mean", "prior_std")
    )
    volume = np.linalg.slogdet(np.asarray(dense.all_weights_matrix(saved["R"], (6, 10), (16, 6)), float))[1]
    kl = np.sum(((mean - centre) ** 2 + std**2) / allowed**2 - 1 - 2 * np.log(std / allowed)) / 2 - volume / 2
    assert saved["R"][0, 1] != 0 and row["kl"] == pytest.approx(kl, rel=1e-5)

    again = certify(STUDY)
    assert (again.out, again.err) == (outcome.out, "")
    (out / "topologies/0/posterior.safetensors").write_bytes(b"cut short")
    monkeypatch.setattr("skipjax.certificates.priors.train_task", None)
    untouched = (out / "topologies/1/posterior.safetensors").read_bytes()
    assert certify(STUDY).out == outcome.out and (out / row["weights"]).read_bytes() == untouched
    other = certify(STUDY.replace("steps = 60", "steps = 61"))
    assert other.code == 1 and "other settings" in other.err
    assert json.loads((out / "certificate.json").read_text()) == result


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STUDY.replace("share = 0.5", "share = 0.999"), "2 for the bound"),
        (STUDY.replace("share = 0.5", "share = 0"), "prior.share is 0"),
        (STUDY.replace("cross-learnt", "cross-learned"), "did you mean 'cross-learnt'"),
        ('bound = "macallester"' + STUDY, "did you mean 'mcallester'"),
        ("delta = 5" + STUDY, "less than 1"),
    ],
)
def test_a_bad_study_gets_one_line_and_writes_nothing(certify, tmp_path, text, cause):
    outcome = certify(text)
    assert outcome.code == 1 and cause in outcome.err and outcome.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("notes.txt", "mine", "something else"), ("certificate-study.json", '{"format": 99}', "upgrade skipjax")],
)
def test_a_folder_that_is_not_this_studys_is_left_alone(certify, tmp_path, name, content, cause):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(content)
    assert cause in certify(STUDY).err
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == [content]


@pytest.mark.slow
def test_with_no_arguments_the_bound_is_not_vacuous_and_can_be_verified(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = json.loads(cli("certify", "--json").out)
    assert result["test_error"] < result["bound"] < 0.5 and not result["vacuous"]
    assert result["statement"] in cli("verify", "certificates/quick").said


@pytest.mark.slow
def test_features_far_from_zero_keep_their_offset_beside_the_certificate(certify, tmp_path):
    x = 1.7e9 + np.random.default_rng(0).normal(size=(600, 2))
    np.savez(
        tmp_path / "far.npz", x_train=x[:500], y_train=x[:500, 0] > 1.7e9, x_test=x[500:], y_test=x[500:, 0] > 1.7e9
    )
    study = '[data]\npath = "far.npz"\n' + STUDY[STUDY.index("[model]") :].replace(', "cross-learnt"', "")
    assert certify(study).code == 0
    result = json.loads((tmp_path / "out" / "certificate.json").read_text())
    assert result["test_error"] < 0.2
    np.testing.assert_allclose(load_file(tmp_path / "out" / result["weights"])["scaling/offset"], 1.7e9, atol=5)
