import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skipjax.report.estimates import GUESS_MISSED_BY
from skipjax.sweep import Results


@pytest.fixture
def truth(table, tmp_path, monkeypatch):
    """The labels of new.csv."""
    monkeypatch.chdir(tmp_path)
    new = table(1000, 5)
    new.drop(columns=["kind", "price"]).to_csv("new.csv", index=False)
    return new.kind


@pytest.fixture
def estimate(cli, classifiers):
    return lambda *options: cli("estimate", classifiers, "new.csv", *options)


def labelled(truth, file="new-labels.csv"):
    asked = pd.read_csv(file)
    return asked.assign(label=truth[asked.row - 1].to_numpy())


def test_the_command_asks_for_labels_and_reads_them_back(estimate, classifiers, truth):
    assert "only a guess" in estimate().said
    asked = pd.read_csv("new-labels.csv")
    assert len(asked) == 100 and asked.label.isna().all() and list(asked.id) == [f"p5-{row - 1}" for row in asked.row]
    assert "'=green" in set(asked.colour) and "line 2 of new-labels.csv" in estimate().said
    # As a spreadsheet might return it.
    labelled(truth).sort_values("label").to_csv(
        "new-labels.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig"
    )
    found, results = json.loads(estimate("--json").out), Results(classifiers)
    pool = results.pool("new.csv")
    expected = pool.estimate(pool.ask(100), truth[pool.ask(100)])
    assert (found["labels"], found["best"], found["tied"]) == (100, expected.best, expected.tied)
    for name, own in found["networks"].items():
        assert own["error"] == pytest.approx({end: getattr(expected[name], end) for end in own["error"]}, abs=1e-5)
        error = np.mean(results.predictor(name).predict("new.csv").prediction != truth)
        assert own["error"]["low"] < error < own["error"]["high"]
    assert "labels of 100 of the 1,000 inputs" in estimate().said


def test_more_labels_go_in_another_file_and_none_is_written_over(estimate, truth):
    estimate("--ask", 40)
    labelled(truth).to_csv("new-labels.csv", index=False)
    first = Path("new-labels.csv").read_bytes()
    assert "new-labels-2.csv" in estimate("--ask", 100).said and Path("new-labels.csv").read_bytes() == first
    more = labelled(truth, "new-labels-2.csv")
    assert len(more) == 60 and not set(more.row) & set(labelled(truth).row)
    more.loc[50, "label"] = ""
    more.to_csv("new-labels-2.csv", index=False)
    said = estimate().said
    assert "labels of 90 of" in said and "line 52 of new-labels-2.csv. The 9 labels after it" in said
    # Other networks can be scored by these labels, but cannot add to them.
    assert len(json.loads(estimate("--runs", "--json").out)["networks"]) == 4
    assert "other networks chose" in estimate("--runs", "--ask", 200).err


def test_a_class_that_no_network_knows_is_an_error_of_all(estimate, truth):
    estimate()
    labelled(truth).assign(label="None of these").to_csv("new-labels.csv", index=False)
    assert all(own["error"]["value"] > 0.9 for own in json.loads(estimate("--json").out)["networks"].values())


def test_inputs_that_have_all_their_labels_need_no_file(estimate, classifiers, truth):
    pd.read_csv("new.csv").assign(kind=truth).to_csv("new.csv", index=False)
    found = json.loads(estimate("--json").out)
    error = np.mean(Results(classifiers).predictor().predict("new.csv").prediction != truth)
    assert found["networks"][found["predicts"]]["error"]["value"] == pytest.approx(error)
    assert found["to_label"] is None and not Path("new-labels.csv").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda asked: asked.replace({"label": {"high": "hihg"}}), "did you mean 'high'"),
        (lambda asked: asked.drop(index=4), "comes after one that is gone"),
        (lambda asked: pd.concat([asked, asked[:1]]), "is there twice"),
        (lambda asked: asked.assign(ticket=7), "not one that skipjax wrote"),
        (lambda asked: asked.drop(columns="label"), "'label'"),
    ],
)
def test_a_spoilt_file_is_named_and_kept(estimate, truth, spoil, message):
    estimate()
    spoil(labelled(truth)).to_csv("new-labels.csv", index=False)
    before, outcome = Path("new-labels.csv").read_bytes(), estimate()
    assert outcome.code == 1 and message in outcome.err and Path("new-labels.csv").read_bytes() == before


def test_labels_of_other_inputs_are_refused(estimate, truth):
    estimate()
    pd.read_csv("new.csv")[::-1].to_csv("new.csv", index=False)
    assert "for other inputs" in estimate().err


def test_a_guess_comes_with_the_miss_that_was_measured():
    found = pd.read_csv(Path(__file__).parents[2] / "experiments/results/estimates/without-labels.csv")
    misses = 100 * found.query("method == 'guess'").set_index("sweep").miss
    far = misses.pop("unseen-turned-far")
    assert (round(misses.mean()), round(far)) == GUESS_MISSED_BY
