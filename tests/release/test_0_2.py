"""What release 0.2.0 (commit d859338) stored keeps working. Never regenerate the folder 0.2.0."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from skipjax._common import defaults
from skipjax.data import DataSpec, objective_of
from skipjax.sweep import Results, Study, certify_run, certify_study, load_certified, search, sweep, verify
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.session import Session
from skipjax.training.trainer import Trainer

RELEASE = Path(__file__).with_name("0.2.0")


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "release")


@pytest.fixture(params=["today's defaults", "other defaults"])
def any_defaults(request, monkeypatch):
    """Whatever a later edition changes, the first one's folders must not notice."""
    if request.param == "other defaults":
        training = {"optimizer": "adam", "rate": 0.5, "momentum": 0.5, "epochs": 3, "schedule": "cosine"}
        changes = {
            "networks": {name: {"merge": "mean", "init": "he", "width": 9} for name in ("mlp", "gpt", "compact")},
            "sweep": {"training": training, "data": {"seed": 5}, "seeds": [7], "search": {"seed": 3}},
        }
        later = {2: defaults.overlaid(defaults.CHANGES[2], changes)}
        monkeypatch.setattr(defaults, "CHANGES", later)


def missing_runs(study, folder):
    session = Session(Study.from_toml(study), folder, "")
    return session.inspect(Grid(session.study))


@pytest.mark.parametrize("name", ["table", "text", "search"])
def test_a_folder_opens_whole(name):
    results, written = Results(RELEASE / name), pd.read_csv(RELEASE / name / "results.csv")
    numbers = written.select_dtypes("number").columns
    pd.testing.assert_frame_equal(results.table[numbers], written[numbers], check_dtype=False)
    assert all(results.weights(run)["params"] for run in written.run)


@pytest.mark.parametrize("name", ["table", "text"])
def test_an_old_study_finds_its_runs_in_its_folder(name, any_defaults, caplog):
    assert missing_runs(RELEASE / f"{name}.toml", RELEASE / name) == {}
    assert sum("defaults of edition 1" in line for line in caplog.messages) == 1


def test_a_new_folder_gets_the_latest_defaults_unless_the_study_names_an_edition(release, caplog):
    stored = set(Results(release / "table").table.run)
    assert not set(missing_runs(release / "table.toml", release / "new")) & stored
    (release / "table.toml").write_text("edition = 1\n" + (release / "table.toml").read_text())
    assert set(missing_runs(release / "table.toml", release / "new")) == stored
    assert "edition" not in caplog.text


@pytest.mark.parametrize("name", ["compression", "held-out"])
def test_a_certificate_describes_the_same_network(name, any_defaults):
    written, found = json.loads((RELEASE / name / "certificate.json").read_text()), verify(RELEASE / name)
    assert (found.certificate.bits, found.certificate.statement) == (written["bits"], written["statement"])
    data = DataSpec(path=str(RELEASE / "houses.csv"), target="sold", categories=["zip"], edition=1).load()
    wrong = load_certified(RELEASE / name).predict(data.test.x).argmax(axis=1) != data.test.y
    assert np.mean(wrong) == pytest.approx(written["test_error"])


@pytest.mark.slow
def test_a_certificate_of_compact_is_corrected_without_training(release, caplog, monkeypatch):
    written = json.loads((release / "compact/certificate.json").read_text())
    loaded, checked = load_certified(release / "compact").certificate, verify(release / "compact").certificate
    assert (checked.errors, checked.bits) == (written["errors"], written["bits"] + 2350)
    assert loaded.bound == checked.bound > written["bound"] and "the bound that holds is" in caplog.text
    monkeypatch.setattr("skipjax.certificates.compression.compress", None)
    again = certify_study(release / "compact.toml", release / "compact")
    assert (again["weights_sha256"], again["bound"]) == (written["weights_sha256"], checked.bound)
    assert verify(release / "compact").certificate == checked


@pytest.mark.slow
def test_a_finished_sweep_and_search_train_nothing_more(release, monkeypatch):
    monkeypatch.setattr("skipjax.sweep.execution.worker.Worker.train", None)
    for command, name in ((sweep, "table"), (search, "search")):
        before = Results(release / name).table
        # The second time, the folder is in today's format and must still have its edition.
        for _ in range(2):
            after = command(release / f"{name}.toml", release / name).table
            pd.testing.assert_frame_equal(after[before.columns], before)
        assert after.test_auc.between(0, 1).all()
    written = json.loads((release / "held-out/certificate.json").read_text())
    again = certify_run(release / "table", release / "held-out", study=release / "table.toml")
    assert again["statement"] == written["statement"]


@pytest.mark.slow
def test_a_half_finished_sweep_ends_as_the_release_would_have_ended_it(release, monkeypatch):
    steps, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda *given: (steps.append(given[2]), advance(*given))[1])
    expected = pd.read_csv(release / "half-finished.csv")
    assert len(Results(release / "half").table) == 2
    table = sweep(release / "half.toml", release / "half").table
    assert steps[0] == 8
    pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_runs_that_no_longer_count_are_trained_again_and_stay_readable(release, caplog):
    """The file now has each row twice, which is the kind of data whose split that release let leak."""
    before, table = Results(release / "table").table, pd.read_csv(release / "houses.csv", dtype=str)
    pd.concat([table, table]).assign(Id=range(2 * len(table))).to_csv(release / "houses.csv", index=False)
    after = sweep(release / "table.toml", release / "table")
    assert not set(after.table.run) & set(before.run) and "trained again" in caplog.text
    (kept,) = (release / "table").glob("results-*.csv")
    assert all(after.weights(run) for run in pd.read_csv(kept).run)


@pytest.mark.parametrize("name", ["mlp", "gpt"])
def test_a_design_that_was_corrected_since_computes_what_it_did_and_is_trained_again(name):
    study, folder = RELEASE / f"designs/{name}.toml", RELEASE / "designs" / name
    results = Results(folder, study)
    for run in results.table.itertuples():
        data = results.data(run.run)
        logits = jax.jit(results.model(run.run).apply)(results.weights(run.run), data.scale(data.test.x))
        assert float(objective_of(data).mean_loss(logits, data.test.y)) == pytest.approx(run.test_loss, rel=1e-5)
    assert len(missing_runs(study, folder)) == len(results.table)


def test_a_certificate_of_such_a_design_still_holds():
    written = json.loads((RELEASE / "designs/certificate/certificate.json").read_text())
    assert verify(RELEASE / "designs/certificate").certificate.bound == written["bound"]
