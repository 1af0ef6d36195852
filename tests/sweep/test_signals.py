"""What a sweep records of its signal, the causes that it finds, and the diagnosis of its runs."""

import csv
import json

import jax
import numpy as np
import pytest
from scipy import special

from skipjax.analysis import Findings, cause_of, failure_of
from skipjax.analysis.signals import signal_history
from skipjax.data import DataSpec
from skipjax.diagnosis import Outline, Signal, cause_of_run, fault_in
from skipjax.models import ModelSpec
from skipjax.store import StoredStudy
from skipjax.sweep import Results, Study, sweep
from skipjax.training import BatchState, Recipe, Task, Trainer, outcomes, proceed

DATA = {"name": "fashion-mnist-sample", "train_size": 128, "test_size": 100, "validation_size": 100, "resize": 8}
STUDY = """
topologies = ["none", "dense", "residual"]
seeds = 2

[data]
name = "fashion-mnist-sample"
train_size = 128
test_size = 100
validation_size = 100
resize = 8

[model]
width = 16
depth = 12
merge = "sum"

[training]
optimizer = "sgd"
rate = 0.01
steps = 150
batch_size = 32
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Without skips the signal fades, with all of them it doubles at each layer, and residual ones learn."""
    folder = tmp_path_factory.mktemp("signals")
    (folder / "study.toml").write_text(STUDY)
    sweep(Study.from_toml(folder / "study.toml"), folder / "runs", page=False)
    return folder / "runs"


def test_a_failed_run_gets_its_cause_and_a_sound_one_none(folder):
    causes = {(run.cell.topology, cause_of(run) and cause_of(run).kind) for run in StoredStudy(folder).runs}
    assert causes == {("none", "fading"), ("dense", "growing"), ("residual", None)}


def test_the_recorded_signal_is_that_of_the_stored_weights(folder):
    results, run = Results(folder), next(run for run in StoredStudy(folder).runs if run.cell.topology == "residual")
    outline, epochs, signal = signal_history(run)
    data = results.data(run.name)
    assert outline.layers == tuple(f"layer_{at}" for at in range(12)) and signal.sizes.shape == (len(epochs), 11)
    for log, initial in ((0, True), (-1, False)):
        weights, z = results.weights(run.name, initial)["params"], data.scale(data.train.x).reshape(128, -1)
        sizes, updates, dead = [], [], []
        for at in range(11):
            update = np.maximum(0, z @ weights[f"layer_{at}"]["kernel"] + weights[f"layer_{at}"]["bias"])
            z = z + update if at else update
            sizes, updates, dead = [*sizes, z], [*updates, update], [*dead, np.sum(~update.any(axis=0))]
        for recorded, values in ((signal.sizes, sizes), (signal.updates, updates[1:])):
            np.testing.assert_allclose(recorded[log], [np.sqrt(np.square(one).mean()) for one in values], rtol=1e-3)
        assert signal.dead[log].tolist() == [*dead, 0]
        head = weights["layer_11"]
        errors = special.softmax(z @ head["kernel"] + head["bias"], axis=1) - np.eye(10)[data.train.y]
        assert signal.gradients[log, -1] == pytest.approx(np.linalg.norm(z.T @ errors / 128), rel=1e-3)


def test_the_report_names_the_cure_and_exports_the_signal(folder, cli, tmp_path):
    said = cli("report", folder, "--export", tmp_path).said
    assert "by a factor of 2.0 at each state" in said and 'use merge = "balanced"' in said
    assert "The signal, by depth" in (tmp_path / "report.html").read_text()
    rows = list(csv.DictReader((tmp_path / "signal.csv").open()))
    assert {row["configuration"] for row in rows} == {"none", "dense", "residual"}


def test_a_sweep_in_which_nothing_learnt_is_not_offered_a_certificate(folder, cli, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.replace(', "dense", "residual"', ""))
    said = cli("sweep", tmp_path / "study.toml", "--out", tmp_path / "runs").said
    assert "Why did runs fail?" in said and "skipjax certify" not in said
    assert "skipjax certify" in cli("report", folder).said


def test_a_dry_run_shows_the_start(folder, cli, tmp_path):
    said = cli("sweep", folder.parent / "study.toml", "--out", tmp_path / "new", "--dry-run").said
    assert "none may train badly: what tells examples apart fades" in said and "dense may train badly" in said
    assert not (tmp_path / "new").exists()


def test_a_sweeps_cuts_are_means_over_its_seeds(folder, cli, tmp_path):
    found = json.loads(cli("diagnose", folder, "--json", "--html", tmp_path / "page.html").out)
    assert (found["seeds"], found["examples"], found["cause"], len(found["cuts"])) == (2, 200, None, 20)
    results = Results(folder)
    runs = results.table.query("topology == 'residual'").run
    data = results.data(runs.iloc[0])
    x, y = (np.concatenate(both) for both in zip(data.validation, data.test, strict=True))

    def loss(skips):
        apply = jax.jit(ModelSpec(width=16, depth=12).build(10, ",".join(f"{at}>{at + 1}" for at in skips)).apply)
        log_p = [special.log_softmax(apply(results.weights(run), data.scale(x)), axis=1) for run in runs]
        return -np.mean([each[np.arange(200), y] for each in log_p])

    (cut,) = (cut for cut in found["cuts"] if cut["name"] == "4>5 around layer_4")
    assert cut["loss_rise"] == pytest.approx(loss([1, 2, 3, 5, 6, 7, 8, 9, 10]) - loss(range(1, 11)), rel=1e-4)
    assert cut["low"] < cut["loss_rise"] < cut["high"] and "Without each part" in (tmp_path / "page.html").read_text()
    assert "the states grow" in cli("diagnose", folder, "--run", "dense").said
    assert "did you mean 'dense'" in cli("diagnose", folder, "--run", "dens").err
    assert "does not apply to a sweep" in cli("diagnose", folder, "--context", 8).err


def test_a_rate_that_is_too_high_or_too_low(tmp_path):
    settings = {"topologies": ["residual"], "seeds": 1, "data": DATA, "model": {"width": 16, "merge": "balanced"}}
    training = {"optimizer": "sgd", "steps": 60, "schedule": "constant", "warmup_steps": 0}
    grid = {"training.rate": [1e-7, 0.03, 300.0]}
    sweep(Study.from_dict(settings | {"training": training, "vary": grid}), tmp_path, page=False)
    runs = Findings(StoredStudy(tmp_path)).study.runs
    assert [cause_of(run) and cause_of(run).kind for run in runs] == ["rate too low", None, "rate too high"]
    assert failure_of(runs[-1]) == "diverged" and "lower training.rate from 300.0" in cause_of(runs[-1]).remedy


def test_units_that_die_in_training_are_blamed_on_the_rate():
    outline = Outline(("a", "b"), (), (), ("a", "b"), (8, 0))
    start = Signal(np.ones(2), np.ones(2), np.ones(0), np.ones(2), np.zeros(2))
    cause = cause_of_run(outline, start, start._replace(dead=np.array([8, 0])), has_exploded=False)
    assert cause.kind == "rate too high" and "8 of the 8 units of a never fire" in cause.finding


@pytest.mark.parametrize(
    ("settings", "topology"),
    [
        ({"depth": 24, "merge": "balanced"}, "dense"),
        ({"depth": 24}, "rezero"),
        ({"name": "cnn", "batch_norm": True, "width": 8}, "none"),
        ({"name": "vit", "width": 16, "depth": 6}, None),
    ],
)
def test_a_sound_start_has_no_fault(settings, topology):
    task = Task(ModelSpec(**{"width": 32} | settings).build(10, topology), DataSpec(**DATA).load(), Recipe(steps=10))
    trainer = Trainer(task)
    outline, signal = trainer.signal(trainer.start([0]))
    assert fault_in(outline, signal.at(0)) is None and np.isfinite(signal.sizes).all()
    assert outline.layers == tuple(layer.name for layer in task.layers.layers)


def test_a_batch_from_before_signals_resumes_and_one_whose_signal_fails_trains(monkeypatch, caplog):
    task = Task(ModelSpec(width=4, depth=3).build(10), DataSpec(**DATA).load(), Recipe(steps=10))
    trainer = Trainer(task)
    progress = BatchState(trainer.start([0]))
    next(proceed(trainer, progress))
    progress.records_signal = True
    list(proceed(trainer, progress))
    (outcome,) = outcomes(trainer, progress, 1)
    assert np.isnan(outcome.signal.sizes[:, 0]).tolist() == [True] * 2 + [False] * 9
    monkeypatch.setattr(trainer, "signal", lambda _: 1 / 0)
    list(proceed(trainer, again := BatchState(trainer.start([0]), records_signal=True)))
    assert outcomes(trainer, again, 1)[0].metrics == pytest.approx(outcome.metrics, nan_ok=True)
    assert "signal cannot be recorded" in caplog.text
