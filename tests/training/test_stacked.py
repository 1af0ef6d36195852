"""Deep stacks run under a scan. The network as it is stored, with a Python loop over its blocks, is the reference."""

import dataclasses
import re

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.studies import traced_digest
from skipjax.sweep import Study, sweep
from skipjax.sweep.execution import worker
from skipjax.topology import Topology
from skipjax.training import Recipe, Task, Trainer, profile_of, refuse_untrainable, shaped_model

slow = pytest.mark.slow
IMAGES = {"name": "fashion-mnist-sample", "train_size": 40, "test_size": 20, "resize": 8}


class Normed(nn.Module):
    width: int

    @nn.compact
    def __call__(self, z, train):
        return nn.Dense(self.width)(nn.BatchNorm(use_running_average=not train)(z))


class OfNNX(nnx.Module):
    def __init__(self, width, rngs):
        self.inner = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, z):
        return jax.numpy.tanh(self.inner(z))


class ByDepth(nn.Module):
    @nn.compact
    def __call__(self, z):
        return nn.Dense(z.shape[-1])(z) / int(self.name.split("_")[1])


class HalvedOnce(nn.Module):
    @nn.compact
    def __call__(self, z):
        return nn.Dense(z.shape[-1])(z) / (2 if self.name == "layer_7" else 1)


class OnlyDropout(nn.Module):
    @nn.compact
    def __call__(self, z, train):
        return self.param("gain", nn.initializers.ones, (1,))[0] * nn.Dropout(0.5, deterministic=not train)(z)


class Widening(nn.Module):
    @nn.compact
    def __call__(self, z):
        return nn.Dense(z.shape[-1], dtype=np.float32)(z)


def task_of(topology="residual", recipe=(), **settings):
    if settings.get("name") == "gpt":
        data = DataSpec(arrays=np.random.default_rng(0).integers(10, size=(100, 7)), task="language").load()
    else:
        data = DataSpec(**IMAGES).load()
    model = ModelSpec(**{"width": 8, "depth": 11} | settings).build(10, topology)
    return Task(model, data, Recipe(**{"batch_size": 20, "steps": 100} | dict(recipe)))


def unrolled(task):
    return dataclasses.replace(task, unrolled=True)


def stirred(task):
    """Every gain, gate and query differs from the others, and none is 0."""
    variables, generator = task.drawing(0), np.random.default_rng(0)
    params = jax.tree.map(lambda w: w + 0.1 * generator.standard_normal(w.shape, np.float32), variables["params"])
    return variables | {"params": params}


def gradients(task, variables, gates):
    def of(variables):
        state = task.start(np.uint32(0), task.as_state(variables))._replace(gates=gates)
        return task.as_stored(task.gradients(state, task.data.train.take(np.arange(20)), 0)[1:])

    return jax.jit(of)(variables)


def assert_alike(found, expected, share=1e-4):
    largest = max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=share * largest), found, expected)


GPT = {"name": "gpt", "depth": 5, "heads": 2}


@pytest.mark.parametrize(
    "settings",
    [
        {"topology": "residual + random-2", "merge": "balanced", "batch_norm": True},
        {"topology": "unet + residual:3", "merge": "scaled", "gates": "learnt"},
        {"topology": "unet-skips", "block": Normed},
        pytest.param({"topology": "none"}, marks=slow),
        pytest.param({"topology": "dense", "merge": "mean"}, marks=slow),
        pytest.param({"topology": "layerscale", "block": OfNNX}, marks=slow),
        pytest.param({"topology": "hyper-connections:2"}, marks=slow),
        pytest.param({"topology": "mhc:2", "depth": 10}, marks=slow),
        pytest.param({"topology": "rezero", "name": "vit", "depth": 4}, marks=slow),
        pytest.param({"topology": "deepnorm", "style": "llama"} | GPT, marks=slow),
        pytest.param({"topology": "layernorm-scaling", "base_depth": 2} | GPT, marks=slow),
        pytest.param({"topology": "value-residual", "recipe": {"remat": True}} | GPT, marks=slow),
        pytest.param(
            {"topology": "denseformer", "depth": 4, "batch_norm": True, "recipe": {"remat": True}}, marks=slow
        ),
    ],
    ids=lambda settings: settings["topology"],
)
def test_stacked_blocks_give_the_same_gradients_and_statistics(settings):
    task = task_of(**settings)
    assert task.step_stacking
    variables = stirred(task)
    assert_alike(gradients(task, variables, None), gradients(unrolled(task), variables, None))


def test_a_scanned_union_computes_each_graph_within_it():
    within = Topology.parse("1>4,2>3,3>9,5>9,8>9", 11)
    task, own = (task_of(graph, merge="balanced") for graph in ("dense", within))
    variables, x = stirred(task), task.data.scale(task.data.test.x)
    found = jax.jit(task.outputs)(variables, x, np.float32(within.adjacency()))
    assert_alike(found, jax.jit(own.unrolled_outputs)(variables, x))


@pytest.mark.parametrize(
    "recipe",
    [
        {"optimizer": "muon", "weight_decay": 0.5, "rate": 0.01},
        pytest.param({"decorrelation": 0.01, "clip_norm": 0.1}, marks=slow),
    ],
)
def test_training_a_stack_moves_each_layer_as_it_would_alone(recipe):
    task, found = task_of(recipe=recipe, depth=10, batch_norm=recipe.get("optimizer") is None), []
    for trainer in map(Trainer, (task, unrolled(task))):
        state = trainer.advance(trainer.start([1]), 0, 2)
        found.append((trainer.stored(state), trainer.correlations(state)))
    assert_alike(*found, share=1e-5)


def test_weights_are_those_that_flax_draws():
    task = task_of(merge="balanced")
    assert_alike(task.drawing(3), jax.jit(task.initial_variables)(np.uint32(3)), share=1e-6)


@pytest.mark.parametrize("settings", [{"topology": "unet"}, pytest.param(GPT, marks=slow)])
def test_no_program_grows_with_the_depth(settings):
    def lengths(depth):
        programs = Trainer(task_of(recipe={"optimizer": "adamw"}, **settings | {"depth": depth})).programs(1)
        return {
            name: len(re.findall(r"stablehlo\.(?!constant)", program.as_text())) for name, program in programs.items()
        }

    assert lengths(12) == lengths(20)


def test_blocks_that_a_scan_would_change_or_slow_stay_unrolled():
    assert not task_of(block=ByDepth).stacking
    assert not task_of(block=HalvedOnce).stacking
    assert not task_of("to-last", depth=30).stacking
    assert not task_of("dense", gates="learnt").stacking
    with pytest.raises(SkipjaxError, match="remat needs a stack of like blocks"):
        refuse_untrainable(task_of(block=ByDepth, recipe={"remat": True}))


def test_a_long_run_on_cpu_scans_all_but_its_step():
    task = task_of(recipe={"steps": 10**6})
    products = {name: program.as_text().count("dot_general") for name, program in Trainer(task).programs(1).items()}
    assert (products["advance"], products["score"]) == (3 * 11 - 1, 3)


@pytest.mark.parametrize("remat", [False, True])
def test_a_scans_memory_grows_no_faster_than_the_depth(remat):
    def kept(depth):
        return profile_of(task_of("unet", {"remat": remat}, depth=depth, gates="learnt", width=32)).activation_bytes

    assert kept(40) < 2.2 * kept(20)


def test_a_block_may_answer_half_precision_with_float32():
    task = task_of("unet", {"precision": "bfloat16"}, block=Widening)
    refuse_untrainable(task)
    assert task.step_stacking


def test_scanning_does_not_rename_the_runs_of_live_code(monkeypatch):
    scanned = traced_digest(task_of(block=Widening, depth=10))
    monkeypatch.setattr(shaped_model, "_FEWEST_SCANNED", 1000)
    assert traced_digest(task_of(block=Widening, depth=10)) == scanned


def test_each_block_has_its_own_dropout():
    task = task_of("none", block=OnlyDropout, depth=10, width=64)
    variables, x = task.drawing(0), task.data.scale(task.data.train.x)
    variables["params"]["layer_9"] = {"kernel": np.eye(64, 10, dtype="f"), "bias": np.zeros(10, "f")}
    outputs = task.model.apply(task.stacked(variables), x, train=True, rngs={"dropout": jax.random.key(0)})
    # With one mask for all eight blocks, a quarter would survive.
    assert np.count_nonzero(outputs) < 0.05 * outputs.size


@slow
def test_a_checkpoint_of_an_unrolled_run_resumes_under_a_scan(tmp_path, monkeypatch):
    model = {"width": 8, "depth": 10, "merge": "mean", "batch_norm": True}
    training = {"optimizer": "sgd", "rate": 0.01, "steps": 6, "batch_size": 20}
    study = Study(topologies=["residual"], seeds=2, data=IMAGES, model=model, training=training)
    study = study.model_copy(update={"execution": study.execution.model_copy(update={"checkpoint_seconds": 0})})
    proceed, begun_at = worker.proceed, []

    def interrupted(trainer, progress):
        for _ in proceed(trainer, progress):
            yield
            if progress.step >= 3:
                raise RuntimeError("cut short")

    with monkeypatch.context() as patch:
        patch.setattr(shaped_model, "_FEWEST_SCANNED", 1000)
        whole = sweep(study, tmp_path / "whole", page=False)
        patch.setattr(worker, "proceed", interrupted)
        with pytest.raises(SkipjaxError, match="cut short"):
            sweep(study, tmp_path / "parts", page=False)
    monkeypatch.setattr(worker, "proceed", lambda *given: (begun_at.append(given[1].step), proceed(*given))[1])
    resumed = sweep(study, tmp_path / "parts", page=False)
    assert 3 in begun_at
    for run in whole.table.run:
        assert_alike(resumed.weights(run), whole.weights(run), share=1e-5)
        assert_alike(resumed.weights(run, initial=True), whole.weights(run, initial=True), share=0)
