"""The device policy, pointed at a GPU but run on whatever is here. `tests/gpu` compiles it for a real one."""

import dataclasses

import jax
import numpy as np
import pytest

from skipjax._common.devices import Machine, pointed_at
from skipjax.data import DataSpec
from skipjax.models import ModelSpec
from skipjax.posterior import Moments, Snapshots
from skipjax.studies import traced_digest
from skipjax.training import Recipe, loop, memory, operations_of
from skipjax.training.checks import profile_of
from skipjax.training.sizing import runs_per_device
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer

MIB = 2**20


@pytest.fixture(scope="module")
def data():
    return DataSpec(name="fashion-mnist-sample", train_size=300, test_size=50, resize=8).load()


def task_of(data, name="mlp", **recipe):
    return Task(ModelSpec(name=name, width=8, depth=2).build(10), data, Recipe(batch_size=50, **recipe))


def as_gpu(free_bytes=None):
    return pointed_at(Machine("gpu", tuple(jax.local_devices()[:1]), free_bytes))


def stepped(task, seeds, steps):
    cost = profile_of(task)
    trainer = Trainer(task, scan=cost.scan, vmap=cost.vmap)
    return trainer, jax.device_get(trainer.advance(trainer.start(seeds), 0, steps).params)


@pytest.mark.slow
def test_runs_with_one_seed_share_a_shuffle_and_train_as_they_would_alone(data):
    task = task_of(dataclasses.replace(data, augment=True))
    trainer, together = stepped(task, [3, 3, 3, 3, 7, 7], 8)
    order = trainer.feeder.shuffle((3, 3, 3, 3, 7, 7), 0)
    assert (order.shape, order.dtype) == ((3, 6, 50), np.uint16)
    assert order.max() == 299
    for row, seed in ((3, 3), (4, 7)):
        alone = trainer.advance(trainer.start([seed]), 0, 8).params
        jax.tree.map(lambda a, b, row=row: np.testing.assert_allclose(a[row], b[0], atol=2e-6), together, alone)


@pytest.mark.parametrize(
    ("name", "layout"), [("mlp", (6, True)), pytest.param("cnn", (1, False), marks=pytest.mark.slow)]
)
def test_a_gpus_layout_takes_the_same_steps(data, name, layout):
    expected = stepped(task_of(data, name), [0, 0, 1, 1], 8)[1]
    with as_gpu():
        task = task_of(data, name)
        trainer, found = stepped(task, [0, 0, 1, 1], 8)
        assert (trainer.loop_length, profile_of(task).vmap) == layout
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


def test_a_gpu_decorrelates_on_the_same_steps_without_a_branch(data):
    recipe = {"decorrelation": 0.01, "decorrelation_every": 3}
    expected = stepped(task_of(data, **recipe), [0], 8)[1]
    with as_gpu():
        found = stepped(task_of(data, **recipe), [0], 8)[1]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, expected)


def test_a_gpu_records_the_same_snapshots_without_a_branch():
    weights = np.random.default_rng(0).standard_normal((9, 4, 3), np.float32)
    # Weights that are not recorded leave no trace.
    weights[1] = np.nan

    def recorded():
        def step(recorders, given):
            return [one.record({"kernel": given[0]}, given[1]) for one in recorders], None

        empty = [kind.start({"kernel": weights[0]}, 3) for kind in (Snapshots, Moments)]
        return jax.lax.scan(step, empty, (weights, np.arange(9) % 2 == 0))[0]

    expected = recorded()
    with as_gpu():
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, equal_nan=False), recorded(), expected)


def test_on_a_gpu_the_clock_does_not_decide_which_program_takes_a_step(data, monkeypatch):
    counts = []
    with as_gpu():
        trainer = Trainer(Task(task_of(data).model, data, Recipe(batch_size=10, steps=200)))
    monkeypatch.setattr(trainer, "advance", lambda state, step, count: (counts.append(count), state)[1])
    monkeypatch.setattr(loop, "SECONDS_PER_CALL", 0.0)
    monkeypatch.setattr(loop, "_log", lambda trainer, progress: None)
    list(loop.proceed(trainer, loop.BatchState(None, history={"train_loss": np.ones((1, 1))})))
    # An epoch has 30 steps, the loop 15, and the scores are 20 apart.
    assert counts[:6] == [15, 5, 10, 10, 15, 5]


def test_a_batch_leaves_room_for_the_data_and_for_snapshots(data, monkeypatch):
    monkeypatch.setattr("skipjax.training.sizing.batch_bytes", lambda task, runs: runs * MIB)
    # 70 MiB of that may be used.
    with as_gpu(free_bytes=100 * MIB):
        task = task_of(data)
        assert runs_per_device(task, 10_000, data_bytes=30 * MIB) == 40
        assert runs_per_device(task, 10_000, extra_bytes=3 * MIB, data_bytes=30 * MIB) == 10
        assert runs_per_device(task, 5) == 5


def test_trainers_of_one_data_set_share_one_copy_of_it():
    data = DataSpec(name="fashion-mnist-sample", train_size=123, test_size=50, resize=8).load()
    trainers = [Trainer(task_of(data, rate=rate)) for rate in (0.1, 0.2)]
    for trainer in trainers:
        trainer.score(trainer.start([0]))
    assert sum(array.shape == data.train.x.shape for array in jax.live_arrays()) == 1


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        # A Slurm job, whose limit is on a parent.
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/memory.max": "9000",
                "job/memory.current": "5000",
                "job/memory.stat": "anon 4000\ninactive_file 700\nactive_file 300",
            },
            5000,
        ),
        # A container of the older kind, which sees its own group as the root.
        (
            "3:cpu,cpuacct:/docker/a\n2:memory:/docker/a",
            {
                "memory/memory.limit_in_bytes": "9000",
                "memory/memory.usage_in_bytes": "8000",
                "memory/memory.stat": "total_inactive_file 500",
            },
            1500,
        ),
    ],
)
def test_free_memory_respects_control_groups(tmp_path, membership, files, free):
    assert memory.free_on_host(tmp_path) > MIB
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.free_on_host(tmp_path) == free


@pytest.mark.parametrize("spec", [{"name": "cnn", "width": 4, "depth": 2}, {"name": "mlp", "width": 8, "depth": 7}])
def test_a_networks_operations_and_its_runs_names_are_the_same_on_a_gpu(data, spec):
    def read():
        task = Task(ModelSpec(**spec).build(10, "residual"), data, Recipe(batch_size=50))
        return operations_of(task), traced_digest(task)

    here = read()
    with as_gpu():
        assert read() == here
