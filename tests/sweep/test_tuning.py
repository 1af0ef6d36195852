"""Sweeps that find their own rates and merges."""

import json
import shutil

import flax.linen as nn
import numpy as np
import optax
import pytest

from skipjax.errors import SkipjaxError
from skipjax.models import Wiring, connect
from skipjax.store import Store, StoredStudy
from skipjax.sweep import Results, Study, Zoo, certify_run, sweep
from skipjax.sweep.execution.worker import Worker
from skipjax.sweep.planning.tuning import SweepPlan
from skipjax.training.trainer import Trainer

X = np.random.default_rng(0).normal(size=(900, 4)).astype(np.float32)
Y = (X[:, 0] * X[:, 1] > 0).astype(int)
STEPS = 100
STUDY = f"""
topologies = ["residual", "dense"]
seeds = 2
data = {{ path = "data.npz" }}
model = {{ width = 8, depth = 5 }}
training = {{ steps = {STEPS}, batch_size = 32 }}
execution = {{ workers = 1 }}
"""
SMALL = {"data": {"arrays": (X, Y)}, "model": {"width": 8, "depth": 3}, "training": {"steps": STEPS}, "seeds": 1}


def write(folder, test_labels):
    np.savez(folder / "data.npz", x_train=X[:700], y_train=Y[:700], x_test=X[700:], y_test=test_labels)
    (folder / "study.toml").write_text(STUDY)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Its folder, and the number of programs that were made to take steps."""
    folder, made, compile_advance = tmp_path_factory.mktemp("tuned"), [], Trainer._compile_advance
    write(folder, Y[700:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_compile_advance", lambda *given: (made.append(1), compile_advance(*given))[1])
        patch.setattr("skipjax.sweep.execution.runner.Runner.take_costs", lambda *_: None)
        sweep(folder / "study.toml", folder / "out", page=False)
    return folder, len(made)


@pytest.fixture
def folder(tuned, tmp_path, monkeypatch):
    monkeypatch.setattr("skipjax.sweep.execution.runner.Runner.take_costs", lambda *_: None)
    return shutil.copytree(tuned[0], tmp_path / "copy")


@pytest.fixture
def trained(monkeypatch):
    runs, train = [], Worker.train
    monkeypatch.setattr(Worker, "train", lambda self, batch: (runs.extend(batch.runs), train(self, batch)))
    return runs


def test_each_topology_is_compared_at_its_best_trial_within_five_runs(tuned):
    folder, programs = tuned
    stored = StoredStudy(folder / "out")
    for cell in stored.manifest.cells:
        trials = cell.tuned.trials
        best = min((trial for trial in trials if trial.steps == STEPS), key=lambda trial: (trial.score, trial.loss))
        rows = stored.table[stored.table.topology == cell.topology]
        assert set(zip(rows.rate, rows["merge"], strict=True)) == {(best.rate, best.merge)}
        assert {trial.merge for trial in trials} == {"sum", "balanced"}
        assert sum(trial.steps for trial in trials) <= 5 * STEPS
        assert rows.test_error.mean() < 0.15
    assert cell.data.endswith("630 train, 70 validation, 200 test")
    seeds = {run.name.partition("-")[2] for run in (folder / "out/runs").iterdir()}
    assert seeds == {"0", "1", "1000000"}
    # One for each merge, and one for a topology that has its merge to itself.
    assert programs <= 4
    choice = json.loads((folder / "out/choice.json").read_text())
    assert choice["topologies"][cell.topology]["rate"] == cell.rate
    assert choice["recommendation"].startswith(("Keep residual (rate=", "Use dense (rate="))


def test_a_new_studys_recipe(tuned):
    training = StoredStudy(tuned[0] / "out").manifest.cells[0].configuration.training
    assert (training["optimizer"], training["schedule"], training["warmup_steps"]) == ("adamw", "cosine", "5%")


def test_a_runs_model_is_rebuilt_from_the_folder_alone(tuned):
    results = Results(tuned[0] / "out")
    for run in results.table.itertuples():
        data = Results(tuned[0] / "out", tuned[0] / "study.toml").data(run.run)
        outputs = results.model(run.run).apply(results.weights(run.run), data.scale(data.validation.x))
        assert np.mean(outputs.argmax(axis=1) != data.validation.y) == pytest.approx(run.validation_error)
        assert results.model(run.run).merge == run.merge
    with pytest.raises(SkipjaxError, match="no finished run"):
        results.model("other")


def test_tuning_resumes_and_more_seeds_do_not_repeat_it(folder, trained):
    before = Results(folder / "out").table
    trial = next((folder / "out/runs").glob("*-1000000"))
    (trial / "result.json").write_text("{")
    (folder / "renamed.toml").write_text(STUDY.replace("seeds = 2", "seeds = 3"))
    after = sweep(folder / "renamed.toml", folder / "out", page=False).table
    assert sorted(trained) == sorted([trial.name, *after.run[after.seed == 2]])
    assert set(before.run) < set(after.run)


def test_the_test_labels_play_no_part(folder, tuned):
    write(folder, 1 - Y[700:])
    sweep(folder / "study.toml", folder / "other", page=False)
    found, usual = ([cell.tuned for cell in Store(out).manifest().cells] for out in (folder / "other", folder / "out"))
    assert found == usual


def test_a_dry_run_shows_the_tuning(folder, cli, monkeypatch):
    monkeypatch.setattr("skipjax.sweep.execution.forecast._SECONDS_TIMED", 0.01)
    new = cli("sweep", folder / "study.toml", "--out", folder / "new", "--dry-run").said
    assert "Tuning the rate and merge of 2 networks on validation data: at most 10 runs' worth" in new
    assert "to tune and train" in new and not (folder / "new").exists()
    assert (
        "data: done 4 runs: 4 stored" in cli("sweep", folder / "study.toml", "--out", folder / "out", "--dry-run").said
    )


def test_a_tuned_folder_can_be_scored_and_certified(folder, monkeypatch):
    monkeypatch.chdir(folder)
    runs = set(Results("out").table.run)
    assert (
        set(Zoo.stored(folder / "out").grid.runs)
        == set(Zoo.stored(folder / "out", folder / "study.toml").grid.runs)
        == runs
    )
    assert certify_run("out", "certified")["bound"] < 0.5


def test_a_lost_file_of_the_examples_scores_is_made_again_without_training(folder, trained):
    before = (folder / "out/choice.json").read_text()
    next((folder / "out/runs").glob("*-0/examples.safetensors")).write_bytes(b"")
    sweep(folder / "study.toml", folder / "out", page=False)
    assert (trained, (folder / "out/choice.json").read_text()) == ([], before)


def test_a_rate_far_from_the_usual_one_is_found(tmp_path):
    def timid(learning_rate):
        return optax.adam(learning_rate / 300)

    settings = SMALL | {"model": SMALL["model"] | {"merge": "sum"}, "training": {"steps": STEPS, "optimizer": timid}}
    (run,) = sweep(Study.from_dict(settings), tmp_path, page=False).table.itertuples()
    assert run.rate >= 3 and run.test_error < 0.15


@pytest.mark.parametrize(
    ("changes", "open_keys", "has_validation"),
    [
        ({}, {"rate", "merge"}, True),
        ({"training": {"rate": 0.1}}, {"merge"}, True),
        ({"topologies": ["rezero"]}, {"rate"}, True),
        ({"model": {"name": "fcn"}}, {"rate"}, True),
        ({"training": {"optimizer": optax.adam(0.1)}}, {"merge"}, True),
        ({"training": {"rate": 0.1}, "model": {"merge": "mean"}}, set(), False),
        ({"training": {"rate": 0.1}, "model": {"merge": "mean"}, "topologies": ["none", "dense"]}, set(), True),
        ({"data": {"arrays": (X, Y), "validation_size": 0}}, set(), False),
        ({"tune": False}, set(), False),
        ({"edition": 1, "topologies": ["none", "dense"]}, set(), False),
    ],
)
def test_what_a_study_leaves_open(changes, open_keys, has_validation):
    grid = SweepPlan(Study.from_dict(SMALL | changes)).untuned
    assert grid.cells[0].open_keys == open_keys
    assert (grid.jobs[0].static.data.validation is not None) == has_validation


class Net(nn.Module):
    wiring: Wiring
    depth: int
    classes: int
    stacks: int = 1

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(8)(x)
        for _ in range(self.stacks):
            x = connect(self, self.wiring, [nn.Sequential([nn.tanh, nn.Dense(8)]) for _ in range(self.depth - 2)], x)
        return nn.Dense(self.classes)(x)


def test_your_own_model_is_balanced_and_rebuilt(tmp_path):
    model = {"name": Net, "depth": 3, "merge": "balanced"}
    results = sweep(Study.from_dict(SMALL | {"model": model, "tune": False}), tmp_path, page=False)
    (run,) = results.table.itertuples()
    assert (run.merge, results.model(run.run).wiring.merge) == ("balanced", "balanced")
    data = results.data(run.run)
    outputs = results.model(run.run).apply(results.weights(run.run), data.scale(data.test.x))
    assert np.mean(outputs.argmax(axis=1) != data.test.y) == pytest.approx(run.test_error)
    with pytest.raises(SkipjaxError, match=r"Results\(folder, study\)"):
        Results(tmp_path).model(run.run)


def test_a_model_that_cannot_be_balanced_is_tuned_with_sums(caplog):
    plan = SweepPlan(Study.from_dict(SMALL | {"model": {"name": Net, "args": {"stacks": 2}}}))
    assert plan.tuning.cells[0].ladder.merges == ["sum"] and 'only merge = "sum"' in caplog.text


def test_adding_a_topology_after_an_upgrade_does_not_call_the_stored_runs_superseded(folder, caplog):
    store = Store(folder / "out")
    store.write_manifest(store.manifest().model_copy(update={"skipjax": "0.0.1"}))
    (folder / "study.toml").write_text(STUDY.replace('"dense"', '"dense", "none"'))
    sweep(folder / "study.toml", folder / "out", page=False)
    assert "trained again" not in caplog.text and not list((folder / "out").glob("results-*.csv"))
