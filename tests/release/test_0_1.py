"""What release 0.1.0 (commit f3bb8fc) stored keeps working. Never regenerate the folder 0.1.0."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from skipjax import measures
from skipjax.models import SkipMLP
from skipjax.studies import for_folder
from skipjax.sweep import Results, Study, certify_study, sweep
from skipjax.sweep.planning.grid import Grid
from skipjax.topology import Topology
from skipjax.training import train
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer

RELEASE = Path(__file__).with_name("0.1.0")
STUDIES, MEASURES = (json.loads((RELEASE / f"{name}.json").read_text()) for name in ("studies", "measures"))
QUICK_TO_COMPILE = ("adam", "own module", "data settings")
# Dozens of layers of batch norm on a pixel or two are chaotic from the first step on.
CHAOTIC = ("resnet34", "resnet50", "wide-resnet50", "densenet121")


def test_runs_keep_their_identities(monkeypatch):
    monkeypatch.chdir(RELEASE)
    found = {name: list(Grid(Study.from_dict(pin["study"] | {"edition": 1})).runs) for name, pin in STUDIES.items()}
    assert found == {name: pin["runs"] for name, pin in STUDIES.items()}


def pinned(name):
    """The model, data, recipe and seeds of a released study."""
    study = for_folder(Study.from_dict(STUDIES[name]["study"] | {"edition": 1}), "sweep", None, "")
    data = study.data.load()
    model = study.model.build(data.classes, study.model.topologies(study.topologies)[0])
    return model, data, study.training, study.seeds


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK_TO_COMPILE else pytest.mark.slow)
        for name, pin in STUDIES.items()
        if "train_loss" in pin and name not in CHAOTIC
    ],
)
def test_an_identity_still_means_the_same_training(name, monkeypatch):
    """If this fails because a model was corrected, raise that model's revision and take its pin out."""
    monkeypatch.syspath_prepend(RELEASE)
    pin = STUDIES[name]
    (run,) = train(*pinned(name))
    moves = jax.tree.map(lambda a, b: np.square(np.float64(a) - b).sum(), run.final["params"], run.init["params"])
    assert run.history["train_loss"][0] == pytest.approx(pin["train_loss"][0], rel=1e-5)
    assert run.history["train_loss"] == pytest.approx(pin["train_loss"], rel=1e-4)
    assert sum(jax.tree.leaves(moves)) == pytest.approx(pin["squared_move"], rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAOTIC)
def test_an_identity_still_means_the_same_start(name):
    model, data, recipe, seeds = pinned(name)
    trainer = Trainer(Task(model, data, recipe))
    scores = trainer.score(trainer.start(seeds), trainer.task.timeline.samples(0))
    assert scores["train_loss"][0] == pytest.approx(STUDIES[name]["train_loss"][0], rel=1e-5)


def test_a_measure_keeps_its_value_unless_its_revision_is_raised():
    results = Results(RELEASE / "adam")
    run, data = results.table.run[0], Study.from_toml(RELEASE / "adam.toml").data.load()
    model, x = SkipMLP(Topology.parse("1,0,0(3)"), width=4), data.scale(data.train.x)
    final, init = results.weights(run), results.weights(run, initial=True)
    unrevised = [name for name in MEASURES if not measures.available()[name].revision]
    found = measures.compute(
        unrevised, final, init=init, apply=model.apply, batches=[(x, model.apply(final, x).argmax(1))]
    )
    assert found == pytest.approx({name: MEASURES[name] for name in unrevised}, rel=1e-2, nan_ok=True)


@pytest.mark.slow
def test_a_half_finished_adam_sweep_ends_as_the_release_would_have_ended_it(tmp_path, monkeypatch):
    steps, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda *given: (steps.append(given[2]), advance(*given))[1])
    out, expected = shutil.copytree(RELEASE / "adam", tmp_path / "out"), pd.read_csv(RELEASE / "adam-finished.csv")
    assert len(Results(out).table) == 2
    table = sweep(RELEASE / "adam.toml", out).table
    assert steps[0] == 4
    pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_a_certificate_folder_is_reused_whole_and_completed_with_its_own_prior(tmp_path, monkeypatch):
    out = shutil.copytree(RELEASE / "certificate", tmp_path / "out")
    written = json.loads((out / "certificate.json").read_text())["certificates"]
    monkeypatch.setattr("skipjax.certificates.priors.train_task", None)
    with monkeypatch.context() as patch:
        patch.setattr("skipjax.certificates.stochastic.fit_posterior", None)
        found = certify_study(RELEASE / "certificate.toml", out)
    for row, before in zip(found["certificates"], written, strict=True):
        assert {key: row[key] for key in before} == before | {key: row[key] for key in ("weights", "statement")}
        assert (out / row["weights"]).read_bytes() == (out / before["weights"]).read_bytes()
    shutil.rmtree(out / "topologies")
    (out / "posteriors/1.json").unlink()
    found = certify_study(RELEASE / "certificate.toml", out)
    assert found["certificates"][1]["held_out"] == written[1]["held_out"]
    assert found["certificates"][1]["bound"] == pytest.approx(written[1]["bound"], abs=2e-3)
