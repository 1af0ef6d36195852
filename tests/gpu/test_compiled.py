"""The training step, compiled for H100s that are not there. `.ci/run` installs the compiler; no kernel is run."""

import contextlib
import importlib.util
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental import topologies

from skipjax._common.devices import Machine, pointed_at
from skipjax.bounds.risk import one_by_one
from skipjax.data import Dataset, DataSpec
from skipjax.data.dataset import Split
from skipjax.models import ModelSpec
from skipjax.posterior import Moments, Snapshots
from skipjax.topology import Mask
from skipjax.training import Recipe
from skipjax.training.checks import profile_of
from skipjax.training.sizing import batch_bytes, runs_per_device, splits_batch
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer

pytestmark = [
    pytest.mark.slow,
    # A program for an absent device is written to JAX's cache, but cannot be read back.
    pytest.mark.filterwarnings("ignore:Error reading persistent compilation cache"),
    pytest.mark.skipif(not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs JAX's CUDA 12 plugin"),
]
GIB = 2**30
# One network for each class of model. The others are these with more or wider layers.
FAMILIES = {
    "mlp": {"depth": 3},
    "fcn": {"batch_norm": True, "hidden": [64]},
    "cnn": {"depth": 3},
    "compact": {},
    "vgg11": {},
    "resnet18": {},
    "densenet121": {},
    "vit": {"depth": 1},
    "gpt": {"depth": 1},
}
# Each kind of block once, since compiling takes a second or two for each layer.
SHORTENED = {
    "vgg11": {"convolutions": (1, 1), "channels": (64, 128)},
    "resnet18": {"topology": Mask("1-1")},
    "densenet121": {"blocks": (1, 1)},
}


@contextlib.contextmanager
def h100s(count, free_bytes=60 * GIB):
    target = Path(__file__).with_name("h100.txtpb").read_text()
    devices = topologies.get_topology_desc(platform="cuda", target_config=target, topology=f"1x1x{count}").devices
    with pointed_at(Machine("gpu", tuple(devices), free_bytes)):
        yield devices


def task_of(name, recipe=None, **settings):
    generator = np.random.default_rng(0)
    if name == "gpt":
        data = DataSpec(arrays=generator.integers(10, size=(1600, 65)), task="language").load()
    else:
        split = Split(np.zeros((1280, 32, 32, 3), np.uint8), np.zeros(1280, np.int32))
        data = Dataset(split, split, None, 10, np.zeros(3, "f"), np.ones(3, "f"), False, "blank")
    return Task(ModelSpec(name=name, **settings).build(10).clone(**SHORTENED.get(name, {})), data, recipe or Recipe())


def step(task, devices, runs, group_size=1, **layout):
    layout = {"scan": profile_of(task).scan, "vmap": profile_of(task).vmap} | layout
    return Trainer(task, devices=devices, **layout).programs(runs, group_size)["advance"]


def compiled(lowered):
    return lowered.compile({"xla_gpu_autotune_level": 0})


def products(lowered):
    return re.findall(r"stablehlo\.(?:dot_general|convolution).*", lowered.as_text())


def faults(lowered):
    program = compiled(lowered)
    text, memory = program.as_text(), program.memory_analysis()
    found = {
        "the host ends a loop": any("known_trip_count" not in line for line in re.findall(r" while\(.*", text)),
        "the host takes a branch": " conditional(" in text,
        "devices wait for each other": re.search("all-reduce|all-gather|all-to-all|collective-permute", text),
        "a product is not float32": any("HIGHEST" not in line for line in products(lowered)),
        "the state is copied": memory.alias_size_in_bytes < 0.99 * memory.output_size_in_bytes - 4096,
        "cuDNN's backward kernel is lost": "stablehlo.convolution" in lowered.as_text()
        and "convBackwardFilter" not in text,
    }
    return [fault for fault, is_there in found.items() if is_there]


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_step_keeps_the_device_busy_with_the_right_kernels(name, count):
    with h100s(count) as devices:
        assert faults(step(task_of(name, **FAMILIES[name]), devices, 4 * count, group_size=2)) == []


def test_the_checks_catch_vmapped_convolutions_and_a_loop_of_unknown_length(monkeypatch):
    monkeypatch.setattr("skipjax.training.trainer.loop_length", lambda *_: None)
    with h100s(1) as devices:
        found = faults(step(task_of("cnn", depth=3), devices, 4, vmap=True))
    assert found == ["the host ends a loop", "cuDNN's backward kernel is lost"]


@pytest.mark.parametrize("recipe", [{"optimizer": "muon"}, {"decorrelation": 0.1, "decorrelation_every": 5}])
def test_a_scanned_step_and_its_optimiser_stay_in_float32_on_the_device(recipe):
    with h100s(1) as devices:
        task = task_of("mlp", Recipe(**recipe), depth=10, width=16)
        assert task.step_stacking
        assert faults(step(task, devices, 2)) == []


def test_snapshots_are_taken_without_the_host():
    params = {"kernel": np.zeros((4, 8, 8), "f")}

    def record(params, step):
        return [kind.start(params, 5).record(params, step % 3 == 0) for kind in (Snapshots, Moments)]

    def lowered():
        shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), (params, np.int32(0)))
        return jax.jit(jax.vmap(record, (0, None))).lower(*shapes).as_text()

    assert "stablehlo.case" in lowered()
    with h100s(1):
        assert "stablehlo.case" not in lowered()


def large_gpt(monkeypatch, batch_size):
    # JAX asks the cuDNN library for its version, and only the compiler is installed.
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91200)
    tokens = np.random.default_rng(0).integers(50_257, size=(400, 1025))
    data = DataSpec(arrays=tokens, task="language").load()
    recipe = Recipe(optimizer="adamw", precision="bfloat16", batch_size=batch_size, remat=True)
    return Task(ModelSpec(name="gpt", depth=24, width=512, heads=8).build(data.classes), data, recipe)


def test_eight_seeds_of_a_large_gpt_fit_on_one_card_with_fused_attention(monkeypatch):
    with h100s(1) as devices:
        task = large_gpt(monkeypatch, 8)
        programs = {name: compiled(lowered) for name, lowered in Trainer(task, devices=devices).programs(8).items()}
    assert "__cudnn$fmhaSoftmaxBackward" in programs["advance"].as_text()
    assert not re.search(r"1024,1024\]", programs["advance"].as_text())
    most = max(program.memory_analysis().temp_size_in_bytes for program in programs.values())
    assert most + programs["advance"].memory_analysis().argument_size_in_bytes < 30 * GIB


def test_a_run_too_large_for_one_card_fits_with_its_batch_split_over_four(monkeypatch):
    with h100s(4, free_bytes=16 * GIB):
        task = large_gpt(monkeypatch, 64)
        assert splits_batch(task)
        assert batch_bytes(task, 1, split=True) < 0.7 * 16 * GIB


def test_a_batch_fills_its_share_of_the_device():
    with h100s(1, free_bytes=4 * GIB):
        task = task_of("mlp", depth=3)
        assert 0.6 < batch_bytes(task, runs_per_device(task, 100_000)) / (4 * GIB) < 0.72


def test_a_certificate_counts_errors_in_float32():
    task = task_of("cnn", depth=3)
    with h100s(1):
        variables = jax.eval_shape(task.initial_variables, np.uint32(0))
        lowered = jax.jit(one_by_one, static_argnums=0).lower(
            task.model.apply, variables, np.zeros((2, 32, 32, 3), "f")
        )
    assert ["HIGHEST" in line for line in products(lowered)] == [True] * 3
