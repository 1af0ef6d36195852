"""The benchmarks' own checks, at sizes too small to say anything about speed."""

import dataclasses
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


@pytest.mark.parametrize(
    "settings",
    [{"name": "mlp"}, {"name": "cnn", "batch_norm": True}, {"name": "resnet18"}, {"name": "vgg11*"}],
    ids=lambda settings: settings["name"],
)
def test_training_steps_equal_pytorchs(settings):
    from benchmarks.training import compare, images
    from skipjax.models import ModelSpec
    from skipjax.training import Recipe
    from skipjax.training.steps import Task

    dense = settings["name"] == "mlp"
    model = ModelSpec(**settings, width=4).build(10, "2,1,1(5)" if settings["name"] in ("mlp", "cnn") else None)
    peers = {"loop": {}} | ({"vmap": {"vmapped": True}} if dense else {})
    # `compare` raises unless both libraries move the weights alike.
    found = compare(Task(model, images(16), Recipe(batch_size=8, rate=1e-3)), 2, 1, peers, repeats=1)
    assert found["speedup"].keys() == peers.keys()


def test_gpts_training_steps_equal_pytorchs():
    from benchmarks.training import compare
    from benchmarks.transformer import language_task

    assert compare(language_task(2, 16, context=8, batch=4), 2, 1, {"eager": {}}, repeats=1)["speedup"]["eager"] > 0


def test_topologies_that_share_a_batch_equal_pytorchs():
    from benchmarks.training import compare, images
    from skipjax.models import ModelSpec
    from skipjax.topology import Topology, union
    from skipjax.training import Recipe
    from skipjax.training.steps import Task

    graphs, peers = Topology.named()[::9], {"loop": {}, "vmap": {"vmapped": True}}
    task = Task(ModelSpec(width=4).build(10, union(graphs)), images(16), Recipe(batch_size=8, rate=1e-3))
    assert compare(task, len(graphs), 1, peers, 1, graphs)["speedup"].keys() == peers.keys()


def test_the_bare_loop_takes_the_same_steps():
    from benchmarks.training import against_a_bare_loop
    from skipjax.topology import Topology

    # It raises unless both move the weights alike.
    assert against_a_bare_loop(4, Topology.named()[::9], repeats=1)["times"].keys() == {"skipjax", "bare loop"}


def test_the_benchmark_of_tables_reads_every_feature():
    from benchmarks import tables

    assert [found["features"] for found in tables.run(rows=200_000, repeats=1).values()] == [19, 1001]


def test_a_share_above_the_peak_is_refused():
    from benchmarks.peak import share_of

    assert share_of(100, 50, 2) == 0.25
    with pytest.raises(ValueError, match="117% of the peak"):
        share_of(100, 234, 2)


def test_the_accelerator_benchmark_runs_at_a_small_size():
    from benchmarks import gpu

    size = gpu.Size(8, 2, 1, 256, 40, 120, convolutional_runs=2, steps=2, families=("mlp",), precisions=("float32",))
    size = dataclasses.replace(size, peak_side=256, large_gpt=(1, 8, 8, 2))
    assert 0 < gpu.large_gpt(size)["share_of_peak"] < 1
    assert gpu.agreement(size)["mlp"] < 1e-3
    assert gpu.convolutions(size)["times"].keys() == {"lax.map", "vmap"}
    found = gpu.study(size)
    assert found["sweep"]["test_accuracy"] > 0.15
    assert found["projected_pytorch_seconds"] > 0
