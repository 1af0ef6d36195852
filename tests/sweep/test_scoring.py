"""A sweep's predictors, yardsticks and calibration, and `skipjax score`."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

from skipjax import measures
from skipjax.analysis.findings import Findings
from skipjax.errors import SkipjaxError
from skipjax.models import SkipMLP
from skipjax.stats import rank_table
from skipjax.store.results import StoredStudy
from skipjax.sweep import Results, Study, sweep, zoo
from skipjax.sweep.execution.worker import Worker
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.study import cells_of
from skipjax.topology import Topology

STUDY = """
topologies = ["none", "1>3", "1>4,2>3", "dense"]
seeds = 2
tune = false
measures = ["shift_response", "disagreement", "confidence_drop", "path_count"]
data = { path = "data.npz", validation_size = 40 }
model = { width = 8 }
training = { optimizer = "adam", rate = 0.02, steps = 30, batch_size = 20 }
execution = { workers = 1 }
"""
MINE = """
def reach(kernels):
    return sum(abs(kernel).sum() for kernel in kernels.values())


def broken(graph):
    return 1 / 0
"""
X = np.random.default_rng(0).normal(size=(160, 3, 3, 1)).astype(np.float32)
Y = (X[:, 0, 0, 0] + X[:, 1, 1, 0] * X[:, 2, 2, 0] > 0).astype(int)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    np.savez(folder / "data.npz", x_train=X[:120], y_train=Y[:120], x_test=X[120:], y_test=Y[120:])
    (folder / "study.toml").write_text(STUDY)
    (folder / "mine.py").write_text(MINE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("skipjax.report.contents.Report.sections", [])
        sweep(folder / "study.toml", folder / "out", page=False)
    return folder


@pytest.fixture
def here(swept, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(swept, tmp_path / "copy"))
    return tmp_path / "copy"


@pytest.mark.slow
def test_runs_measured_together_get_what_each_gets_alone(here):
    results, data = Results("out"), Study.from_toml("study.toml").data.load()
    train, test, validation = ([(data.scale(x), y)] for x, y in data.splits.values())
    runs = results.table[results.table.topology == "1>4,2>3"].set_index("run")
    graph, names = Topology.parse("1>4,2>3"), ["shift_response", "disagreement", "confidence_drop", "path_count"]
    given = {"apply": SkipMLP(graph, 8, 2).apply, "batches": train, "graph": graph, "validation": validation}
    first, second = map(results.weights, runs.index)
    unlabelled = [validation[0][0], test[0][0]]
    alone = measures.compute(
        [*names, "calibrated_gap"], second, unlabelled=unlabelled, peers=[first], test=test, **given
    )
    assert runs.iloc[1][list(alone)].to_dict() == pytest.approx(alone, rel=1e-3, abs=1e-5)
    np.testing.assert_allclose(runs.overconfidence + runs.calibrated_gap, runs.gap)


def test_rankings_have_groups_and_yardsticks_but_nothing_that_saw_a_held_out_label(swept):
    findings, runs = Findings(StoredStudy(swept / "out")), Results(swept / "out").table
    runs = runs.assign(
        by_loss=runs.validation_loss - runs.train_loss, by_error=runs.validation_error - runs.train_error
    )
    means = runs.groupby("topology").mean(True)
    loss, error, test = findings.rankings
    named = ("path_count", "wc", "shift_response", "disagreement")
    assert tuple(loss.sees[name] for name in named) == measures.needs.PREDICTING
    held_out = {"temperature", "calibrated_gap", "overconfidence"}
    assert not held_out & {*loss.sees, *rank_table(swept / "out/results.csv", "gap", resamples=10).measures}
    for found, values, gap in [
        (loss.yardsticks["minus the training loss"], -means.train_loss, means.gap),
        (loss.yardsticks["validation set"], means.by_loss, means.gap),
        (error.yardsticks["validation set"], means.by_error, means.error_gap),
        (test.measures["wc"], means.wc, means.test_error),
        (test.yardsticks["training score"], means.train_error, means.test_error),
        (test.yardsticks["validation score"], means.validation_error, means.test_error),
    ]:
        assert found.kendall == pytest.approx(stats.kendalltau(values, gap).statistic)
    assert findings.calibration.comparison.left.value == pytest.approx(means.calibrated_gap.std() / means.gap.std())


def test_a_value_that_rests_on_other_seeds_is_taken_again_when_they_change(here):
    study = Study.from_toml("study.toml")
    before, after = (Grid(study.model_copy(update={"seeds": seeds})).measuring.wanted for seeds in ([0, 1], [0, 1, 2]))
    assert [measure.name for key, measure in after.items() if key not in before] == ["disagreement"]


def test_a_named_measure_that_cannot_apply_is_refused_and_all_leaves_it_out():
    table = {"seeds": 1, "data": {"arrays": (X.reshape(160, 9), Y)}, "model": {"width": 4}}
    with pytest.raises(SkipjaxError, match="shift_response needs images"):
        Grid(Study.from_dict(table | {"measures": "shift_response"}))
    taken = {measure.name for measure in Grid(Study.from_dict(table | {"measures": "all"})).measuring.wanted.values()}
    assert set(measures.available()) - taken == {
        "shift_response",
        "shift_error_response",
        "inconsistency",
        "disagreement",
    }


def test_a_stored_sweep_is_a_zoo_and_is_left_as_it_was(here, cli):
    kept = {name: (here / "out" / name).read_bytes() for name in ("study.json", "results.csv")}
    code, printed, _ = cli("score", "mine:reach", "--zoo", "out", "--against", "stable_rank", "--json")
    results, found = Results("out"), json.loads(printed)["zoos"]["out"]
    kernels = ([layer["kernel"] for layer in results.weights(run)["params"].values()] for run in results.table.run)
    means = (
        results.table.assign(own=[sum(np.abs(k).sum() for k in run) for run in kernels]).groupby("topology").mean(True)
    )
    own, rival = (stats.kendalltau(values, means.error_gap).statistic for values in (means.own, means.shift_response))
    assert code == 0
    assert found["mine:reach"]["kendall"] == pytest.approx(stats.kendalltau(means.own, means.gap).statistic)
    assert found["shift_response"]["error_gap"]["lead"]["value"] == pytest.approx(own - rival)
    with_test = stats.kendalltau(means.own, means.test_error).statistic
    assert found["mine:reach"]["test_error"]["kendall"] == pytest.approx(with_test)
    assert "value" in found["mine:reach"]["at_equal_loss"] and not found["mine:reach"]["test_error"]["at_equal_loss"]
    assert found["mine:reach"]["granulated_kendall"] == pytest.approx(found["mine:reach"]["kendall"])
    assert {"stable_rank", "skip count", "other seeds"} <= found.keys() and "temperature" not in found
    assert kept == {name: (here / "out" / name).read_bytes() for name in kept}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["calibrated_gap"], "no predictor"),
        (["mine:absent"], "cannot import"),
        (["wc", "--zoo", "dep"], "did you mean 'deep'"),
        (["wc", "--data", "data.npz"], "exactly one"),
        (["wc", "--zoo", "out", "--data", "other.npz"], "had other data"),
        (["mine:broken", "--zoo", "out", "--against", "wc"], "division by zero"),
    ],
)
def test_bad_requests_are_refused(here, cli, arguments, message):
    np.savez("other.npz", x_train=X[:120], y_train=1 - Y[:120], x_test=X[120:], y_test=Y[120:])
    code, _, said = cli("score", *arguments)
    assert code == 1 and message in said


def test_code_that_a_folder_names_is_not_run(here, cli, with_model):
    store = StoredStudy("out").store
    manifest = store.manifest()
    (here / "trap.py").write_text("open('sprung', 'w')")
    store.write_manifest(with_model(manifest, {"name": "trap:Net"}))
    assert "--study" in cli("score", "wc", "--zoo", "out").err
    assert not (here / "sprung").exists()
    assert "of 1" in cli("score", "wc", "--zoo", "out", "--study", "study.toml", "--against", "wc").out


@pytest.mark.slow
def test_a_built_in_zoo_is_trained_once_and_gets_every_measure(here, cli, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(here / "cache"))
    monkeypatch.setitem(zoo.BUILT_IN, "deep", here / "study.toml")
    code, printed, said = cli("score", "mine:reach", "--zoo", "deep", "--all")
    assert code == 0 and "Training 8 networks" in said
    shown = {line.split()[0] for line in printed.splitlines() if line.strip()}
    assert set(measures.available()) - shown == {"shrinkage", "temperature", "calibrated_gap"}
    monkeypatch.delattr(Worker, "train")
    assert cli("score", "mine:reach", "--zoo", "deep", "--all").out == printed


def test_the_built_in_zoos_hold_500_networks_on_the_embedded_data():
    studies = [Study.from_toml(file) for file in zoo.BUILT_IN.values()]
    assert {(study.data.name, study.data.validation_size) for study in studies} == {("fashion-mnist-sample", 500)}
    assert sum(len(cells_of(study, None)) * len(study.seeds) for study in studies) >= 500
