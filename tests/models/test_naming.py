import pytest

from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.sweep import Study
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.manifest import manifest_of
from skipjax.topology import Topology

DATA = {"name": "fashion-mnist-sample", "train_size": 20, "test_size": 10, "resize": 4}


def grid(topologies, **model):
    return Grid(Study(topologies=topologies, data=DATA, model={"width": 4} | model))


@pytest.mark.parametrize(
    ("name", "skips"),
    [
        ("residual", "1>2,2>3,3>4,4>5"),
        ("residual:2", "1>3,3>5"),
        ("residual:3", "1>4"),
        ("dense", "1>2,1>3,1>4,1>5,2>3,2>4,2>5,3>4,3>5,4>5"),
        ("unet", "1>5,2>4"),
        ("from-first", "1>2,1>3,1>4,1>5"),
        ("to-last", "1>5,2>5,3>5,4>5"),
        ("residual:2 + unet + 1>2", "1>2,1>3,1>5,2>4,3>5"),
    ],
)
def test_families(name, skips):
    assert Topology.parse(name, 6) == Topology.parse(skips, 6)


def test_random_graphs_differ_keep_their_names_and_have_the_density_asked_for():
    spec = ModelSpec(depth=40)
    graphs = spec.topologies("random:30:0.25")
    assert len(set(graphs)) == 30
    assert spec.topologies("random:3:0.25") == graphs[:3] != spec.topologies("random:3:0.25:1")
    assert spec.topologies("random-2:0.25") == [graphs[1]]
    assert sum(len(graph.skips) for graph in graphs) / 30 / (39 * 38 / 2) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("model", "entry", "message"),
    [
        ({}, "resdual", "residual"),
        ({}, "residual:9", "stride from 1 to 3"),
        ({}, "random:65", "finds only"),
        ({}, "random:3:1.5", "probability"),
        ({}, "random:99999", "ask for 1 to"),
        ({}, "mhc:1", "2 or more"),
        ({}, "mhc:x", "after the colon"),
        ({}, "rezero:2", "write rezero"),
        ({"name": "resnet18"}, "mhc", "mask"),
        ({"name": "fcn"}, "dense", "no skips to choose"),
        ({}, ["a = dense", "a = unet"], "labelled 'a'"),
    ],
)
def test_bad_names(model, entry, message):
    with pytest.raises(SkipjaxError, match=message):
        ModelSpec(**model).topologies(entry)


def test_a_label_or_another_spelling_does_not_rename_a_run():
    spellings = (["residual", "mhc"], {"mine": "1>2,2>3,3>4", "streams": "mhc:4"})
    first, second = map(grid, spellings)
    assert list(first.runs) == list(second.runs)
    assert [cell.topology for cell in second.cells] == ["mine", "streams"]


def test_a_long_list_of_skips_gets_a_short_label_and_a_drawing():
    spelt = Topology.parse("dense", 12).name
    cell = manifest_of(grid([spelt, "none"], depth=12), "").cells[0]
    assert cell.label.startswith("55 skips #")
    assert (cell.topology, len(cell.graph.skips)) == (spelt, 55)


def test_sparse_graphs_share_a_program_that_holds_only_their_union():
    jobs = grid(["residual", "unet", "rezero"], depth=30).jobs
    assert jobs[0].gated is jobs[1].gated is not jobs[2].gated
    assert jobs[0].gated.model.topology == Topology.parse("residual + unet", 30)
