import dataclasses
import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

from skipjax import measures
from skipjax.analysis.findings import Findings
from skipjax.errors import SkipjaxError
from skipjax.measures.catalogue import CATALOGUE
from skipjax.models.catalogue import FAMILIES
from skipjax.report.contents import Report
from skipjax.store.batches import stored_batches
from skipjax.store.folder import Store
from skipjax.store.results import StoredStudy
from skipjax.sweep import Results, Study, sweep
from skipjax.sweep.execution.worker import Worker
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer


@pytest.fixture(scope="module")
def finished(tmp_path_factory, write_study):
    folder = tmp_path_factory.mktemp("finished")
    sweep(write_study(folder), folder / "out")
    return folder / "out"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


@pytest.fixture
def trained(monkeypatch):
    """The batches that get trained. Drawing the page is left to the report's tests."""
    batches, train = [], Worker.train
    monkeypatch.setattr(Worker, "train", lambda self, batch: (batches.append(batch.runs), train(self, batch)))
    monkeypatch.setattr("skipjax.report.contents.Report.sections", [])
    return batches


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_table_has_a_row_for_each_run_that_agrees_with_its_stored_weights(finished):
    table = pd.read_csv(finished / "results.csv")
    assert list(table.columns[:8]) == [
        "topology",
        "seed",
        "status",
        "train_loss",
        "test_loss",
        "train_error",
        "test_error",
        "gap",
    ]
    assert list(zip(table.topology, table.seed, table.skips, strict=True))[3:5] == [
        ("1,0,0(3)", 1, 1),
        ("1>3,2>4", 0, 2),
    ]
    assert set(table.status) == {"ok"}
    assert table.data.str.startswith("fashion-mnist-sample").all()
    np.testing.assert_allclose(table.gap, table.test_loss - table.train_loss, atol=1e-12)
    results, row = Results(finished), table.iloc[5]
    for name, value in jax.jit(measures.evaluate)(
        results.weights(row.run), results.weights(row.run, initial=True)
    ).items():
        assert row[name] == pytest.approx(float(value), rel=1e-3)


def test_the_same_study_gives_the_same_bytes(finished, tmp_path, write_study, trained):
    shares = []
    sweep(write_study(tmp_path), tmp_path / "again", on_progress=shares.append, page=False)
    assert (tmp_path / "again/results.csv").read_bytes() == (finished / "results.csv").read_bytes()
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_a_second_run_trains_nothing(cli, out, tmp_path, write_study, trained):
    before = contents(out / "runs")
    outcome = cli("sweep", write_study(tmp_path, execution="runs_per_batch = 1"), "--out", out)
    assert (outcome.code, trained) == (0, [])
    assert "8 runs: 8 stored, 0 to train" in outcome.out
    assert "counting the skips" in outcome.said and "retraining from other seeds" in outcome.said
    assert contents(out / "runs") == before


def test_more_seeds_and_topologies_add_to_the_store(out, tmp_path, write_study, trained):
    before = contents(out / "runs")
    table = sweep(write_study(tmp_path, top='topologies = ["0,0,0(1)", "1>2"]\nseeds = 3'), out, page=False).table
    assert sum(map(len, trained)) == 4
    assert table.topology.tolist() == ["0,0,0"] * 3 + ["1,0,0(1)"] * 3
    assert before.items() <= contents(out / "runs").items()


def test_a_changed_study_reuses_nothing_and_loses_nothing(out, tmp_path, write_study, trained):
    before = Results(out).table
    changed = sweep(write_study(tmp_path, training="epochs = 4"), out, page=False).table
    assert sum(map(len, trained)) == 8
    assert not set(changed.run) & set(before.run)
    pd.testing.assert_frame_equal(sweep(write_study(tmp_path), out, page=False).table, before)
    assert sum(map(len, trained)) == 8


def test_new_measures_come_from_stored_weights(out, tmp_path, write_study, trained):
    (tmp_path / "own_measure.py").write_text(
        "def biggest(kernels):\n    return max(k.max() for k in kernels.values())\n"
    )
    top = 'topologies = "0,0,0"\nseeds = 2\nmeasures = ["own_measure:biggest", "path_norm"]'
    results = sweep(write_study(tmp_path, top=top), out, page=False)
    row = results.table.iloc[1]
    assert row["own_measure:biggest"] == max(
        layer["kernel"].max() for layer in results.weights(row.run)["params"].values()
    )
    assert row.path_norm > 0
    assert trained == []


def test_measures_that_run_the_network_run_each_topology(out, tmp_path, write_study):
    names = ["margin", "path_norm", "fisher_rao"]
    study = Study.from_toml(
        write_study(tmp_path, top=f'topologies = ["1,0,0(3)", "3,2,1"]\nseeds = 1\nmeasures = {names}')
    )
    results, data = sweep(study, out, page=False), study.data.load()
    batches = [(data.scale(data.train.x), data.train.y)]
    for _, row in results.table.iterrows():
        static = study.model.build(data.classes, row.topology)
        expected = measures.compute(names, results.weights(row.run), apply=static.apply, batches=batches)
        assert row[names].to_dict() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("file", ["final.safetensors", "result.json"])
def test_a_damaged_run_is_named_and_redone_to_the_same_result(cli, finished, out, tmp_path, write_study, trained, file):
    run = Results(out).table.run[2]
    content = bytearray((out / "runs" / run / file).read_bytes())
    content[len(content) // 2] ^= 1
    (out / "runs" / run / file).write_bytes(content)
    assert f"({run}) {file}" in cli("status", out).out
    code, _, warned = cli("sweep", write_study(tmp_path), "--out", out)
    assert code == 0
    assert f"run {run} is damaged" in warned
    assert (out / "results.csv").read_bytes() == (finished / "results.csv").read_bytes()
    assert len(list((out / "damaged").iterdir())) == len(trained) == 1


def test_divergence_is_a_result(cli, tmp_path, write_study):
    study = write_study(tmp_path, top="seeds = 4", more="[vary]\ntraining.rate = [0.02, 1e6]")
    code, _, warned = cli("sweep", study, "--out", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/results.csv")
    assert code == 0
    assert table.groupby("training.rate").status.agg(set).to_dict() == {0.02: {"ok"}, 1e6: {"diverged"}}
    assert table[table.status == "diverged"][["gap", "pbgc"]].isna().all(axis=None)
    assert "4 of 8 runs diverged" in warned
    assert json.loads(cli("status", tmp_path / "out", "--json").out)["counts"]["diverged"] == 4


def test_running_out_of_memory_halves_the_batch_and_keeps_its_checkpoint(
    finished, tmp_path, write_study, trained, monkeypatch
):
    advance = Trainer.advance

    def cramped(self, state, step, count):
        if len(state.seed) > 2 and step >= 8:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 bytes")
        return advance(self, state, step, count)

    monkeypatch.setattr(Trainer, "advance", cramped)
    results = sweep(
        write_study(tmp_path, execution="runs_per_batch = 4\ncheckpoint_seconds = 0"), tmp_path / "out", page=False
    )
    np.testing.assert_allclose(results.table.test_loss, Results(finished).table.test_loss, rtol=1e-5)
    store = Store(tmp_path / "out")
    assert [len(batch.runs) for batch in stored_batches(store)] == [2] * 4
    segments = store.result(results.table.run[0]).execution
    assert [(segment.runs_per_batch, segment.from_step) for segment in segments] == [(4, 0), (2, 8)]


def test_seeds_are_measured_together_even_if_another_thread_replaces_the_compiled_network(
    finished, out, write_study, trained, monkeypatch, tmp_path
):
    # From Python 3.12 on, two threads that fill a cached property at once each store a value of their own.
    monkeypatch.setattr(Task, "jitted", property(Task.jitted.func))
    for cached in out.glob("runs/*/measures.json"):
        cached.unlink()
    table = sweep(write_study(tmp_path), out, page=False).table
    np.testing.assert_allclose(table.temperature, Results(finished).table.temperature, rtol=1e-5)


def test_a_failure_shows_in_status_and_the_other_batches_finish(cli, tmp_path, write_study, trained, monkeypatch):
    start = Trainer.start
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "start", lambda *given: 1 / 0 if given[1][0] else start(*given))
        with pytest.raises(SkipjaxError, match=r"4 runs are unfinished after a failure \(ZeroDivisionError"):
            sweep(write_study(tmp_path), tmp_path / "out", page=False)
    assert "4 done, 0 running, 0 waiting, 0 diverged, 4 failed" in cli("status", tmp_path / "out").out
    assert "Only 4 of 8 runs are finished" in cli("report", tmp_path / "out").err
    assert len(sweep(write_study(tmp_path), tmp_path / "out", page=False).table) == 8


OWN_MODEL = """
import flax.linen as nn

class Net(nn.Module):
    num_classes: int
    sizes: tuple

    @nn.compact
    def __call__(self, x, deterministic):
        x = nn.Conv(self.sizes[0], (3, 3))(x)
        x = nn.Dropout(0.2)(nn.relu(nn.BatchNorm(use_running_average=deterministic)(x)), deterministic)
        return nn.Dense(self.num_classes)(x.reshape(len(x), -1))
"""


@pytest.mark.slow
def test_the_users_own_module_and_a_change_to_its_source(tmp_path, write_study, trained):
    (tmp_path / "own_model.py").write_text(OWN_MODEL)
    study = write_study(tmp_path, top="seeds = 1", model='name = "own_model:Net"\nargs = {sizes = [3]}', execution="")
    results = sweep(study, tmp_path / "out")
    assert results.table.parameters[0] == 30 + 6 + 1930
    assert results.table.train_error[0] < 0.8
    assert results.weights(results.table.run[0])["batch_stats"]["BatchNorm_0"]["mean"].any()
    (tmp_path / "own_model.py").write_text(OWN_MODEL.replace("(3, 3)", "(1, 1)"))
    edited = sweep(study, tmp_path / "out", page=False).table
    assert (edited.parameters[0], len(trained)) == (6 + 6 + 1930, 2)


def test_each_study_builds_the_module_beside_it(tmp_path, write_study):
    studies = []
    for classes in (3, 4):
        (tmp_path / str(classes)).mkdir()
        (tmp_path / f"{classes}/net.py").write_text(f"import flax.linen as nn\ndef Net(): return nn.Dense({classes})")
        studies.append(Study.from_toml(write_study(tmp_path / str(classes), top="", model='name = "net:Net"')))
    assert [study.model.build(10).features for study in studies] == [3, 4]


def test_an_edited_or_corrected_measure_is_taken_again_and_no_other(out, tmp_path, write_study, trained, monkeypatch):
    study = write_study(tmp_path, top='topologies = "0,0,0"\nseeds = 1\nmeasures = "test:mine"')
    for value in (1, 2):
        (tmp_path / "test.py").write_text(f"def mine(): return {value}")
        before = sweep(study, out, page=False).table
        assert before["test:mine"][0] == value
    monkeypatch.setitem(CATALOGUE, "pb", dataclasses.replace(CATALOGUE["pb"], _function=lambda _: 7, revision=1))
    monkeypatch.setitem(CATALOGUE, "pbc", dataclasses.replace(CATALOGUE["pbc"], _function=lambda _: 7))
    assert "Corrected since they were stored: pb." in " ".join(Report(Findings(StoredStudy(out))).warnings)
    after = sweep(study, out, page=False)
    assert (after.table.pb[0], after.table.pbc[0], trained) == (7, before.pbc[0], [])
    assert "Corrected" not in " ".join(Report(Findings(StoredStudy(out))).warnings)


def test_a_corrected_model_is_trained_again(out, tmp_path, write_study, trained, monkeypatch):
    monkeypatch.setitem(FAMILIES, "mlp", dataclasses.replace(FAMILIES["mlp"], revision=1))
    sweep(write_study(tmp_path), out, page=False)
    assert sum(map(len, trained)) == 8


def test_a_folder_that_holds_something_else_is_left_alone(cli, out, tmp_path, write_study):
    study = write_study(tmp_path)
    (tmp_path / "newer").mkdir()
    (tmp_path / "newer/skipjax.json").write_text('{"format": 4}')
    (tmp_path / "other.toml").write_text(
        study.read_text().replace('"small"', '"other"').replace("width = 8", "width = 9")
    )
    before = contents(tmp_path)
    for arguments, message in [
        (("sweep", study, "--out", tmp_path), "holds something else"),
        (("sweep", study, "--out", study), "is a file"),
        (("sweep", study, "--out", tmp_path / "newer"), "format 4 and this skipjax reads up to 3; upgrade"),
        (("report", tmp_path / "newer"), "upgrade skipjax"),
        (("status", tmp_path), "holds no sweep"),
        (("sweep", tmp_path / "other.toml", "--out", out), "holds another study, 'small'"),
    ]:
        code, _, error = cli(*arguments)
        assert (code, error.count("\n")) == (1, 1)
        assert message in error
    assert contents(tmp_path) == before


def test_a_study_from_python_objects(out, trained):
    study = Study.from_dict(
        {
            "topologies": "3,2,1",
            "seeds": [1],
            "data": {"name": "fashion-mnist-sample", "train_size": 200, "test_size": 100, "resize": 8},
            "tune": False,
            "model": {"width": 8, "depth": 5},
            "training": {"batch_size": 50, "epochs": 3, "tail_epochs": 2, "rate": 0.003},
        }
    )
    assert (len(sweep(study, out).table), trained) == (1, [])
