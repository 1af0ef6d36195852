import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.sweep import Study, search, sweep
from skipjax.sweep.execution.example_scores import auc, balanced_error
from skipjax.sweep.planning.grid import Grid
from skipjax.training import Recipe
from skipjax.training.steps import Task

X = np.random.default_rng(0).normal(size=(600, 3))
TABLE = pd.DataFrame(X).assign(label=np.where(X[:, 0] + X[:, 1] > 1.8, "rare", "usual"))
DATA = {"arrays": TABLE, "target": "label", "validation_size": 100}


def own_loss(logits, labels):
    right = jnp.take_along_axis(jax.nn.softmax(logits), labels[:, None], 1)[:, 0]
    return {"loss": -jnp.log(right), "hits": right > 0.5, "doubt": 1 - right, "size": jnp.abs(logits).sum(1)}


@pytest.mark.parametrize("classes", [2, 4])
def test_the_scores_are_scikit_learns(classes):
    generator = np.random.default_rng(0)
    labels = generator.geometric(0.5, 300) % classes
    logits = (generator.normal(size=(300, classes)) + np.eye(classes)[labels])[generator.integers(300, size=300)]
    p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert balanced_error(logits, labels).mean() == pytest.approx(
        1 - metrics.balanced_accuracy_score(labels, p.argmax(1))
    )
    assert auc(logits, labels).mean() == pytest.approx(
        metrics.roc_auc_score(labels, p[:, 1] if classes == 2 else p, multi_class="ovr")
    )
    assert np.isnan(auc(logits, 0 * labels)).all()


@pytest.mark.parametrize("score", [balanced_error, auc])
def test_the_examples_values_vary_as_the_score_does_from_one_set_to_the_next(score):
    generator, means, variances = np.random.default_rng(0), [], []
    for _ in range(400):
        labels = (generator.random(300) < 0.15).astype(int)
        values = score(generator.normal(size=(300, 2)) + np.eye(2)[labels], labels)
        means.append(values.mean())
        variances.append(values.var(ddof=1) / 300)
    assert np.mean(variances) == pytest.approx(np.var(means), rel=0.2)


def test_balanced_weights_make_the_loss_the_mean_over_classes():
    data, model = DataSpec(**DATA).load(), ModelSpec(width=4, depth=3).build(2)
    task = Task(model, data, Recipe(class_weights="balanced"))
    state = task.start(jnp.uint32(0))
    losses = np.asarray(task.objective.losses(task.outputs(state.variables, data.scale(data.train.x)), data.train.y))
    expected = np.mean([losses[data.train.y == label].mean() for label in (0, 1)])
    assert task.loss(state.params, state, data.train, 0)[0] == pytest.approx(expected, rel=1e-5)
    rare, usual = Task(model, data, Recipe(class_weights={"rare": 5})).class_weights
    assert rare / usual == pytest.approx(5)
    with pytest.raises(SkipjaxError, match="did you mean 'rare'"):
        _ = Task(model, data, Recipe(class_weights={"rares": 5})).class_weights


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({"choose_by": "auc"}, True),
        ({"choose_by": "balanced_error"}, False),
        ({"choose_by": "hits"}, True),
        ({"choose_by": "doubt"}, False),
        ({"choose_by": "size", "prefer": "highest"}, True),
        ({"choose_by": "hit"}, "did you mean 'hits'"),
        ({"choose_by": "rmse"}, "which the study lacks"),
        ({"choose_by": "auc", "prefer": "lowest"}, "is the worst"),
    ],
)
def test_which_way_a_score_is_better(settings, outcome):
    study = Study.from_dict(
        {"data": DATA, "model": {"width": 4}, "training": {"loss": own_loss, "steps": 1}} | settings
    )
    if isinstance(outcome, str):
        with pytest.raises(SkipjaxError, match=outcome):
            Grid(study)
    else:
        assert Grid(study).criterion.prefers_highest == outcome


def test_a_sweep_chooses_the_highest_auc_and_stores_its_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("skipjax.report.contents.Report.sections", [])
    settings = {"topologies": ["none", "residual"], "seeds": 2, "model": {"width": 4, "depth": 3}, "choose_by": "auc"}
    table = sweep(
        Study.from_dict(settings | {"data": DATA, "tune": False, "training": {"steps": 30, "rate": 0.1}}), tmp_path
    ).table
    means, choice = table.groupby("topology").validation_auc.mean(), json.loads((tmp_path / "choice.json").read_text())
    assert (choice["best"], choice["metric"]) == (means.idxmax(), "validation_auc") and means.nunique() == 2
    assert choice["gain"]["value"] == pytest.approx(means.max() - means["residual"])
    (stored,) = (tmp_path / "encodings").iterdir()
    assert [column["kind"] for column in json.loads(stored.read_text())["columns"]] == [*["number"] * 3, "target"]


@pytest.mark.slow
def test_a_search_takes_the_highest_auc_for_its_winner(tmp_path):
    settings = {"seeds": 1, "model": {"width": 4}, "choose_by": "auc", "search": {"budget": 10, "short": 0.25}}
    search(Study.from_dict(settings | {"data": DATA, "training": {"steps": 20}}), tmp_path)
    trials = json.loads((tmp_path / "study.json").read_text())["search"]["trials"]
    finalists = [trial["short"] for trial in trials if trial["finalist"]]
    assert 0 < np.median([trial["short"] for trial in trials if not trial["finalist"]]) <= min(finalists) <= 1
