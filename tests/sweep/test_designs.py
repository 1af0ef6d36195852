"""A wiring of the user's as a topology, its gain over the baseline, and that gain across sizes."""

import dataclasses
import math

import jax
import numpy as np
import pandas as pd
import pytest

from skipjax.analysis import Findings
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec, Wiring
from skipjax.models.wirings.designs import design_named
from skipjax.report.contents import Report
from skipjax.stats import Probe
from skipjax.store import Cost, Length, Measured, RunResult, Store, StoredStudy, run_name
from skipjax.sweep import Results, Search, Study, certify_run, sweep, verify
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.manifest import manifest_of
from skipjax.sweep.planning.tuning import SweepPlan
from skipjax.training import refuse_untrainable

MINE = """
import numpy as np
from skipjax.models import Wiring

class Gate(Wiring):
    def __init__(self, start=0.5, span=1):
        self.start, self.span = start, span

    def init(self, blocks, width):
        return {"gates": np.full((len(blocks), width), self.start)}

    def apply(self, params, blocks, x):
        for block, gate in zip(blocks, params["gates"]):
            x = x + gate[None] * block(x)
        return x
"""
TEXT = {"arrays": np.random.default_rng(0).integers(9, size=(60, 7)), "task": "language"}
GPT = {"name": "gpt", "width": 4, "heads": 1, "depth": 1}
IMAGES = 'data = { name = "fashion-mnist-sample", train_size = 100, test_size = 50, validation_size = 50, resize = 4 }'


@pytest.fixture
def study_of(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)

    def study(top):
        (tmp_path / "study.toml").write_text(
            f"{top}\n{IMAGES}\nmodel = {{ width = 4, depth = 3 }}\ntraining.steps = 10"
        )
        return Study.from_toml(tmp_path / "study.toml")

    return study


def test_runs_are_named_after_the_wirings_code_and_arguments(study_of, tmp_path):
    def names():
        listed = '["a = mine:Gate(start=0.1, span=1)", "b = mine:Gate( span=1,start=.1 )", "mine:Gate(start=0.2)"]'
        grid = Grid(study_of(f"topologies = {listed}"))
        assert [cell.topology for cell in grid.cells] == ["a", "mine:Gate(start=0.2)"]
        return {job.id for job in grid.jobs}

    before = names()
    assert len(before) == 2 and names() == before
    (tmp_path / "mine.py").write_text(MINE.replace("x + gate", "x - gate"))
    assert not names() & before


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ('topologies = [\'mine:Gate(start=open("x", "w"))\']', "write plain values"),
        ("topologies = ['mine:Gate(stat=1)']", "unexpected keyword argument 'stat'"),
        ("topologies = ['mine:np']", "is a module; name a subclass"),
        ("topologies = ['residual', 'ours = mine:Gate']\ncompare = 'our'", "did you mean 'ours'"),
        ("topologies = ['dense', 'ours = mine:Gate']\ncompare = 'dense'", "another topology as the baseline"),
    ],
)
def test_a_bad_entry_is_refused(study_of, top, message):
    with pytest.raises(SkipjaxError, match=message):
        Grid(study_of(top))


def test_a_search_takes_it_as_its_baseline(study_of, tmp_path):
    search = Search(study_of("topologies = ['ours = mine:Gate']\nbaseline = 'ours'"), tmp_path / "out", "")
    assert [cell.topology for cell in search.rivals] == ["residual", "rezero", "ours"]


@dataclasses.dataclass
class Stepwise(Wiring):
    step: object
    start: object = dict

    def init(self, blocks, width):
        return self.start()

    def apply(self, params, blocks, x):
        for block in blocks:
            x = self.step(block, x)
        return x


def test_an_object_is_named_after_what_it_computes():
    def name(factor):
        topologies = [{"ours": Stepwise(lambda block, x: x + factor * block(x))}]
        study = Study(topologies=topologies, data={"arrays": (np.eye(20), np.arange(20) % 2)}, model={"width": 2})
        return Grid(study).jobs[0].id

    assert name(0.5) == name(0.5) != name(0.25)


@pytest.mark.parametrize(
    ("wiring", "message"),
    [
        (Stepwise(lambda block, x: x + block(x) - x.mean(axis=1, keepdims=True)), "later tokens.*last axis only"),
        (Stepwise(lambda block, x: x + block(x[..., :2])), r"gives block 0 the shape \(1, 6, 2\)"),
        (Stepwise(lambda block, x: x + block(x + block(x))), r"calls the numbers \[0, 0, 1, 1\]"),
        (Stepwise(lambda block, x: x + block(x) * np.ones(3)), r"Stepwise.apply fails on a state of shape \(1, 6, 4\)"),
        (Stepwise(lambda block, x: block(x), lambda: {"w": np.random.default_rng().random(2)}), "another 'w' each"),
    ],
)
def test_a_faulty_wiring_is_told_what_is_wrong(wiring, message):
    with pytest.raises(SkipjaxError, match=message):
        refuse_untrainable(Grid(Study(topologies=wiring, data=TEXT, model=GPT)).jobs[0].static)


def test_at_one_size_all_topologies_get_the_same_tokens_or_the_same_operations():
    def steps(**length):
        study = Study(topologies=["residual", "dense", "mudd"], data=TEXT, model=GPT, training=length)
        return [job.timeline.total for job in Grid(study).jobs]

    assert len(set(steps(tokens_per_parameter=100))) == 1
    residual, dense, mudd = steps(operations=1e9)
    assert residual > dense > mudd


def test_under_completep_a_larger_network_starts_from_the_smallest_ones_rate():
    study = Study(data=TEXT, model=GPT | {"base_width": 4, "merge": "sum"}, vary={"model.width": [8, 4]})
    large, small = SweepPlan(study).tuning.cells
    assert large.next_probes() == []
    while probes := small.next_probes():
        small.scores |= {probe: (abs(probe.rung - 2),) for probe in probes}
    assert large.next_probes() == [Probe(None, 0, False)] and large.setting(Probe(None, 0, False))[0] == 0.03


@pytest.mark.parametrize("name", ["rezero", "hyper-connections:2", "mhc"])
def test_weights_from_before_a_correction_load_into_that_design_alone(name):
    today, tokens = ModelSpec(**GPT).build(9, name), np.zeros((1, 3), int)
    first = today.clone(topology=design_named(name, 4, 2).as_stored(None))
    variables = jax.eval_shape(first.init, jax.random.key(0), tokens)
    assert "norm_0" in variables["params"] and not {"shares", "alphas"} & set(variables["params"]["wiring"])
    with pytest.raises(SkipjaxError, match="belong to another wiring"):
        jax.eval_shape(today.apply, variables, tokens)


@pytest.mark.slow
def test_it_is_tuned_compared_rebuilt_and_certified(study_of, tmp_path, monkeypatch):
    study = study_of("topologies = ['residual', 'ours = mine:Gate(0.1)']\ncompare = 'ours'\nseeds = 2")
    results = sweep(study, tmp_path / "out", page=False)
    errors, gains = results.table.groupby("topology").test_error.mean(), pd.read_csv(tmp_path / "out/gains.csv")
    assert gains.gain.tolist() == pytest.approx([0, errors["residual"] - errors["ours"]])
    run = results.table.iloc[-1]
    data = results.data(run.run)
    logits = results.model(run.run).apply(results.weights(run.run), data.scale(data.test.x))
    assert np.mean(logits.argmax(axis=1) != data.test.y) == pytest.approx(run.test_error)
    with pytest.raises(SkipjaxError, match="code or arrays of yours"):
        Results(tmp_path / "out").model(run.run)
    certify_run(tmp_path / "out", tmp_path / "bound", run=run.run, study=tmp_path / "study.toml")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SkipjaxError, match="no code is run on a folder's word"):
        verify("bound")
    assert verify("bound", code="mine:Gate").certificate.errors == round(50 * run.test_error)


def loss_at(cost):
    return 1 + cost**-0.5


# What each topology's loss lies below the baseline's at a depth, whose cost is that depth.
LEADS = {
    "residual": lambda depth: 0,
    "rezero": lambda depth: loss_at(depth) - loss_at(2 * depth),
    "layerscale": lambda depth: 0.02 * math.log(depth),
    "mhc": lambda depth: 0.1,
    "unet-skips": lambda depth: 0,
}


def stored(folder, **top):
    """A folder whose runs follow `LEADS`, with a little noise."""
    variants = [{"model.depth": depth} for depth in (2, 4, 8)] + [{"model.depth": 32, "topologies": "residual"}]
    study = Study(topologies=list(LEADS), seeds=4, data=TEXT, model=GPT, variants=variants, **top)
    manifest, store, generator = manifest_of(Grid(study), ""), Store.for_writing(folder, 2), np.random.default_rng(0)
    length, costs = Length(steps=10, batch_size=4, tokens_per_step=24, steps_per_epoch=10), {}
    cells = [cell.model_copy(update={"length": length, "chance": {"loss": 9.0}}) for cell in manifest.cells]
    store.write_manifest(manifest.model_copy(update={"cells": cells}))
    for cell in cells:
        depth, slowness = cell.settings["model.depth"], 4 if cell.topology == "rezero" else 1
        costs[cell.id] = Cost(parameters=1, operations=depth, step_seconds=slowness * depth, device="")
        for seed in manifest.seeds:
            loss = loss_at(depth) - LEADS[cell.topology](depth) + generator.normal(0, 0.001)
            scores = {
                f"{split}_{name}": loss for split in ("train", "test", "validation") for name in ("loss", "error")
            }
            history = {name: [3, loss + 1, loss] for name in scores} | {"epoch": [0, 0.5, 1], "rho": [[0.1]] * 3}
            facts = {"identity": {}, "seed": seed, "status": "ok", "data": "", "batch": "", "execution": []}
            store.write_run(
                run_name(cell.id, seed), RunResult(metrics=scores | {"gap": 0}, history=history, **facts), {}
            )
            store.write_measures(run_name(cell.id, seed), Measured(values={manifest.measures["parameters"]: depth}))
    store.write_costs(costs)
    return Findings(StoredStudy(folder))


def test_a_study_of_sizes_gives_each_gain_its_course_and_its_worth(tmp_path):
    findings = stored(tmp_path, compare="mhc")
    (series,) = findings.series
    courses = {"rezero": "shrinks", "layerscale": "grows", "mhc": "holds", "unet-skips": "cannot be told"}
    assert {name: trend.course for name, trend in series.trends.items()} == courses
    predicted = series.trends["layerscale"].predicted
    assert series.trends["layerscale"].next_size == 16 and predicted.low < 0.02 * math.log(16) < predicted.high
    Report(findings).write(page=False)
    gains = pd.read_csv(tmp_path / "gains.csv")
    assert list(gains)[:6] == ["topology", "model.depth", "gain", "low", "high", "speedup"] and len(gains) == 15
    rezero = gains[gains.topology == "rezero"]
    np.testing.assert_allclose(rezero[["speedup", "time_speedup"]], [[2, 0.5]] * 3, rtol=0.03)
    assert (rezero.speedup_low < 2).all() and (rezero.speedup_high > 2).all()


def test_only_the_comparison_named_in_advance_pays_for_no_selection(tmp_path):
    named, plain = stored(tmp_path / "named", compare="mhc").gains, stored(tmp_path / "plain").gains
    pairs = zip(named, plain, strict=True)
    assert {one.topology for one, other in pairs if one.on_test.low > other.on_test.low} == {"mhc"}


def test_the_export_has_a_papers_figures_and_table(tmp_path):
    from skipjax.report import gains
    from skipjax.report.export import export

    section = gains.section(stored(tmp_path / "runs", compare="mhc"))
    export([block for block in section.blocks if getattr(block, "name", "") == "paper-table"], tmp_path)
    table = (tmp_path / "paper-table.tex").read_text()
    assert "\\toprule" in table and "\\hline" not in table and "mhc & +0.10" in table and "$\\pm$" in table
    for figure in (block.figure for block in section.blocks if hasattr(block, "figure")):
        assert {text.get_text().strip() for text in figure.legends[0].get_texts()} == set(LEADS)
    assert figure.axes[0].lines[0].get_xdata().tolist() == [120, 240] and len(figure.axes[0].collections) == 5
