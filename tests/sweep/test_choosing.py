"""The choice that ends a sweep, and the search."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from skipjax.analysis.findings import Findings
from skipjax.errors import SkipjaxError
from skipjax.report.contents import Report
from skipjax.stats import choose_on_examples
from skipjax.store.results import StoredStudy
from skipjax.sweep import Results, Study, search, sweep
from skipjax.sweep.execution.worker import Worker
from skipjax.sweep.searching import Plan, Search, shortened
from skipjax.sweep.session import Session
from skipjax.topology import Topology
from skipjax.training import Recipe
from skipjax.training.timeline import Timeline

X = np.random.default_rng(0).normal(size=(300, 3))
Y = X[:, 0] * X[:, 1] + X[:, 2]
SETTINGS = {
    "seeds": 3,
    "tune": False,
    "data": {"arrays": (X, Y), "task": "regression", "validation_size": 60},
    "model": {"width": 8, "depth": 5},
    "training": {"optimizer": "adamw", "rate": 0.02, "steps": 40, "batch_size": 16},
    "execution": {"workers": 1},
}
STUDY = """
tune = false
data = { path = "data.npz", task = "regression" }
model = { width = 8, depth = 5 }
training = { optimizer = "adamw", rate = 0.02, steps = 40, batch_size = 16 }
execution = { workers = 1 }
search = { budget = 6, short = 0.125 }
"""


def study(**settings):
    return Study.from_dict(SETTINGS | settings)


def choice_in(out):
    return json.loads((out / "choice.json").read_text())


def test_a_sweep_chooses_on_validation_data_at_each_topologys_best_rate(tmp_path, cli):
    asked = study(topologies={"<b>": "none"}, baseline="residual", vary={"training.rate": [1e-6, 0.02, 1e30]})
    table, choice = sweep(asked, tmp_path).table, choice_in(tmp_path)
    assert (table.status == "diverged").sum() == 6
    results, data = Results(tmp_path), asked.data.load()

    def by_example(run):
        """The RMSE, linearised in each example's squared error. A run at the lowest rate learns nothing."""
        if run.rate != 0.02:
            return np.full(60, np.nan)
        outputs = results.model(run.run).apply(results.weights(run.run), data.scale(data.validation.x))
        squares = np.square(data.unscale(outputs) - data.validation.y)[:, 0]
        return (run.validation_rmse + squares / run.validation_rmse) / 2

    scores = {
        name: np.reshape([by_example(run) for run in rows.itertuples()], (3, 3, 60))
        for name, rows in table.groupby("topology")
    }
    expected = choose_on_examples(scores, baseline="residual", chance=data.train.y.std())
    assert choice["fair"] and choice["recommended"] == expected.recommended
    assert (choice["best"], choice["tied"], choice["baseline"]) == (expected.best, expected.tied, "residual")
    assert choice["metric"] == "validation_rmse"
    assert choice["gain"] == pytest.approx(
        {key: getattr(expected.gain, key) for key in ("value", "low", "high")}, abs=1e-5
    )
    plain, residual = (choice["topologies"][name] for name in ("<b>", "residual"))
    assert plain["rates"] == residual["rates"] == {"training.rate": 0.02}
    assert plain["cost"]["parameters"] == 4 * 8 + 3 * 9 * 8 + 9
    assert residual["cost"]["operations"] - plain["cost"]["operations"] == 3 * 8
    assert plain["cost"]["step_seconds"] > 0
    assert f"Best by validation RMSE: {expected.best} (" in cli("report", tmp_path).said
    assert "<b>" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_without_validation_data_nothing_is_chosen(tmp_path):
    asked = study(
        topologies=["none", "dense"], seeds=1, data={"arrays": (X, Y), "task": "regression", "validation_size": 0}
    )
    sweep(asked, tmp_path, page=False)
    assert (
        "These are test figures, so no topology is chosen" in Report(Findings(StoredStudy(tmp_path))).opening.headline
    )
    assert {path.name for path in tmp_path.glob("*.*")} == {"results.csv", "skipjax.json", "study.json"}


@pytest.mark.slow
def test_settings_are_judged_apart_and_gates_are_shown(tmp_path, cli):
    model = {"depth": 4, "gates": "learnt"}
    results = sweep(study(topologies=["none", "1>3"], model=model, vary={"model.width": [4, 6]}), tmp_path / "out")
    choice = choice_in(tmp_path / "out")
    assert [found["setting"] for found in (choice, *choice["other_settings"])] == ["model.width=4", "model.width=6"]
    assert (choice["baseline"], choice["gain"]) == (None, None)
    cli("report", tmp_path / "out", "--export", tmp_path / "tables")
    gate = np.mean([results.weights(run)["params"]["wiring"]["gates"] for run in results.table.run[3:6]])
    assert list(pd.read_csv(tmp_path / "tables/effects.csv")["learnt gate"]) == [pytest.approx(gate, abs=0.005)]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    np.savez(folder / "data.npz", x_train=X[:240], y_train=Y[:240], x_test=X[240:], y_test=Y[240:])
    (folder / "study.toml").write_text(STUDY)
    search(folder / "study.toml", folder / "out", page=False)
    return folder


def trials_in(out):
    return json.loads((out / "study.json").read_text())["search"]


def test_a_search_ends_with_the_winner_and_the_baseline_on_fresh_seeds(searched):
    table, choice = Results(searched / "out").table, choice_in(searched / "out")
    record = trials_in(searched / "out")
    (finalist,) = [trial for trial in record["trials"] if trial["finalist"]]
    assert (len(record["trials"]), record["spent"]) == (8, 6)
    assert table.seed.tolist() == [4, 5, 4, 5]
    assert table.edges.tolist() == ["1,1,1(1)"] * 2 + [finalist["topology"]] * 2
    means = table.groupby("topology").test_rmse.mean()
    assert (choice["metric"], choice["baseline"]) == ("test_rmse", "residual")
    assert choice["gain"]["value"] == pytest.approx(means["residual"] - means["winner"])
    assert choice["best"] == ("winner" if choice["gain"]["low"] > 0 else "residual")


@pytest.mark.slow
def test_other_test_data_changes_no_run_before_the_last_comparison(searched, tmp_path, monkeypatch):
    folder, seeds, train = shutil.copytree(searched, tmp_path / "copy"), set(), Worker.train
    monkeypatch.setattr(Worker, "train", lambda self, b: (seeds.update(run[-1] for run in b.runs), train(self, b)))
    np.savez(folder / "data.npz", x_train=X[:240], y_train=Y[:240], x_test=X[240:], y_test=-Y[240:])
    search(folder / "study.toml", folder / "out", page=False)
    assert seeds == {"4", "5"}
    assert trials_in(folder / "out") == trials_in(searched / "out")


@pytest.mark.slow
def test_a_larger_budget_keeps_the_earlier_trials_and_prints_a_winner_to_paste(searched, tmp_path, cli):
    out = shutil.copytree(searched / "out", tmp_path / "out")
    code, printed, _ = cli("search", searched / "study.toml", "--out", out, "--budget", 9)
    before, after = (
        [(t["topology"], t["short"]) for t in trials_in(where)["trials"]] for where in (searched / "out", out)
    )
    assert (code, len(after), after[:8]) == (0, 24, before)
    pasted = json.loads(printed.partition("topologies = ")[2].splitlines()[0])
    edges = {name: Topology.parse(one["edges"]) for name, one in choice_in(out)["topologies"].items()}
    assert Topology.parse(pasted[0]) == edges[choice_in(out)["recommended"]] and edges["winner"].name in printed
    assert "Over 24 graphs" in (out / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("budget", [6, 7, 13, 60, 500])
def test_a_plan_keeps_within_its_budget_and_its_fresh_seeds_are_fresh(budget):
    plan = Plan.of(study(seeds=[0, 2, 5], search={"budget": budget}), 1003)
    assert budget - 0.2 < plan.cost <= budget
    assert plan.finalists >= 1 and not {0, 2, 5} & set(plan.fresh_seeds)


@pytest.mark.parametrize("budget", [6, 7, 13, 22, 60, 500])
@pytest.mark.parametrize("open_keys", [(), ("merge",), ("rate",), ("rate", "merge")])
def test_tuning_comes_out_of_a_searchs_budget(budget, open_keys):
    plan = Plan.of(study(tune=True, search={"budget": budget}), 1000, 2, frozenset(open_keys))
    assert budget - 0.2 < plan.cost <= budget + 1e-9
    assert plan.trials >= plan.finalists >= 1 and not set(plan.full_seeds) & {0, 1, 2, *plan.fresh_seeds}


@pytest.mark.parametrize(("lucky", "expected"), [(0.0, 0.003), (0.05, 0.003), (0.5, 0.01)])
def test_one_lucky_trial_does_not_set_the_baselines_rate(tmp_path, monkeypatch, lucky, expected):
    """Balanced residual is best at 0.003, by 0.04. On the tuning's own seed, 0.01 is better by `lucky` less that."""

    def scores(self, grid, *_):
        def score(cell, seed):
            rate, is_plain = cell.setup.training.peak_rate, cell.merge == "balanced" and cell.topology == "residual"
            luck = lucky * (rate == 0.01 and seed == 1_000_000 and cell.stop is None)
            return {0.003: 1.0, 0.01: 1.04}.get(rate, 2.0) - luck if is_plain else 3.0

        cells = {job.id: cell for job, cell in zip(grid.jobs, grid.cells, strict=True)}
        found = {run: score(cells[job.id], seed) for run, (job, seed) in grid.runs.items()}
        return {run: {"test_rmse": value, "test_loss": value} for run, value in found.items()}

    monkeypatch.setattr(Session, "scores", scores)
    monkeypatch.setattr(Session, "complete", lambda *_: None)
    searching = Search(study(tune=True, model={"width": 8, "depth": 4}, training={"steps": 40}), tmp_path, "")
    searching.complete(lambda _: None)
    baseline = searching.session.grid.cells[0]
    assert (baseline.topology, baseline.merge, baseline.setup.training.rate) == ("residual", "balanced", expected)


@pytest.mark.parametrize(("budget", "replays"), [(13, 0), (16, 1)])
def test_a_search_is_judged_against_the_best_tuned_simple_wiring(tmp_path, monkeypatch, budget, replays):
    training, model = {"steps": 40, "batch_size": 16}, {"width": 8, "depth": 4}
    asked = study(tune=True, model=model, training=training, search={"budget": budget, "short": 0.5, "fresh_seeds": 2})
    assert Search(asked, tmp_path, "").plan.replays == replays
    table = search(asked, tmp_path, page=False).table
    record, choice = trials_in(tmp_path), choice_in(tmp_path)
    assert list(record["rivals"]) == ["residual", "rezero"] and record["spent"] <= budget
    assert choice["baseline"] in (record["rivals"] if replays else [min(record["rivals"], key=record["rivals"].get)])
    assert set(table.topology) == {choice["baseline"], "winner"}
    cells = json.loads((tmp_path / "study.json").read_text())["cells"]
    assert all("rate" in cell["tuned"]["keys"] and len(cell["tuned"]["trials"]) > 3 for cell in cells)
    monkeypatch.setattr(Worker, "train", None)
    assert search(asked, tmp_path, page=False).table.equals(table)


def test_a_short_trial_has_a_whole_schedule():
    warm = shortened(Timeline(Recipe(steps=1000, warmup_steps=100, schedule="linear", rate=0.1), 7), 50)
    assert warm == Recipe(steps=50, warmup_steps=5, schedule="linear", rate=0.1)
    assert shortened(Timeline(Recipe(epochs=9), 7), 10) == Recipe(steps=10, schedule="cosine")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vary": {"training.rate": [0.1]}}, "under one setup"),
        ({"model": {"name": "fcn"}}, "no skips to search"),
        ({"model": {"depth": 100}}, "2 to 64 hidden states"),
        ({"topologies": ["rezero"]}, "cannot start from rezero"),
        ({"baseline": "random:3"}, "several topologies"),
        ({"choose_by": "error"}, "'error', which the study lacks"),
        ({"search": {"budget": 6, "fresh_seeds": 3}}, "budget of 8 or more"),
        ({"search": {"budget": 9000}}, "past the limit"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused_at_once(tmp_path, settings, message):
    with pytest.raises(SkipjaxError, match=message):
        Search(study(**settings), tmp_path / "out", "")
    assert not (tmp_path / "out").exists()
