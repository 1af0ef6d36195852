"""An accelerator's results against the CPU's, and every figure for one. It needs no network."""

import dataclasses
import functools
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import determinants
from benchmarks.timing import race
from benchmarks.training import CHECKED_STEPS, Ours, compare, images, mlp_operations
from benchmarks.transformer import gpt_operations, language_task
from skipjax._common.devices import Machine, on_cpu, pointed_at
from skipjax.data import DataSpec
from skipjax.models import ModelSpec
from skipjax.models.attention import attend
from skipjax.sweep import Study, sweep
from skipjax.topology import Topology, union
from skipjax.training import Recipe
from skipjax.training.sizing import batch_bytes
from skipjax.training.steps import Task


@dataclasses.dataclass(frozen=True)
class Size:
    """The default is the skip paper's. The study is cut short if its steps would take over `study_seconds`."""

    width: int = 256
    graphs: int = 64
    seeds: int = 8
    examples: int = 60_000
    epochs: int = 85
    study_seconds: float = 120
    convolutional_runs: int = 8
    steps: int = 48
    families: tuple[str, ...] = ("mlp", "cnn", "resnet18", "vit", "gpt")
    precisions: tuple[str, ...] = ("float32", "tf32", "bfloat16")
    peak_side: int = 8192
    # Depth, width, context and batch.
    large_gpt: tuple[int, int, int, int] = (24, 512, 1024, 8)


def _moves(name):
    """How the first steps change every weight of two runs of a small network."""
    if name == "gpt":
        task = language_task(1, 32, context=16, batch=8)
    else:
        settings = {"cnn": {"batch_norm": True}, "vit": {"depth": 1}}.get(name, {})
        task = Task(ModelSpec(name=name, width=8, **settings).build(10), images(64), Recipe())
    # Adam would make a full step of a gradient that is only rounding.
    ours = Ours(dataclasses.replace(task, recipe=Recipe(rate=1e-3, batch_size=8)), 2, per_batch=2)

    def weights():
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(ours.states[0].params)])

    before = weights()
    ours.train(CHECKED_STEPS)
    return weights() - before


def _attention_error():
    """In bfloat16 a GPU's attention is another kernel. This is its gradient's distance from float32's, under vmap."""
    *inputs, weights = np.random.default_rng(0).standard_normal((4, 2, 2, 128, 2, 64), np.float32)

    def gradients(dtype):
        def total(inputs, weights):
            return (attend(*inputs, True, inputs[0].shape[-1] ** -0.5) * weights).sum()

        with jax.default_matmul_precision("highest"):
            found = jax.jit(jax.vmap(jax.grad(total)))([jnp.asarray(array, dtype) for array in inputs], weights)
        return np.array(found, np.float32)

    exact = gradients(jnp.float32)
    return float(np.linalg.norm(gradients(jnp.bfloat16) - exact) / np.linalg.norm(exact))


@functools.cache
def _peak(precision, side):
    """The most operations a second that a large square product reaches on this device."""
    square = jax.random.normal(jax.random.key(0), (side, side), jnp.bfloat16 if precision == "bfloat16" else None)
    product = jax.jit(functools.partial(jnp.matmul, precision="highest" if precision == "float32" else "default"))
    return 2 * side**3 / race({"product": lambda: product(square, square)}, 9)["product"]["lower_quartile"]


def _with_share(timing, operations, precision, size):
    peak = _peak(precision, size.peak_side)
    return timing | {"peak": peak, "share_of_peak": operations / timing["seconds"] / peak}


def agreement(size):
    """The distance between the device's moves and the CPU's, as a share of the CPU's. It raises above 1%.

    Attention in bfloat16, whose numbers have 8 bits, may be 3% from that in float32.
    """
    here, cpu = {name: _moves(name) for name in size.families}, jax.devices("cpu")[0]
    with pointed_at(Machine("cpu", (cpu,))), jax.default_device(cpu):
        there = {name: _moves(name) for name in size.families}
    errors = {name: float(np.linalg.norm(here[name] - there[name]) / np.linalg.norm(there[name])) for name in here}
    if not all(error < 0.01 for error in errors.values()):
        raise ValueError(f"the device and the CPU train differently: {errors}")
    if not (attention := _attention_error()) < 0.03:
        raise ValueError(f"attention in bfloat16 is {attention:.1%} from that in float32")
    return errors | {"attention in bfloat16": attention}


def convolutions(size):
    """Seconds for one step of one run of the paper's CNN, with the runs under `lax.map` and under vmap."""
    task = Task(ModelSpec(name="cnn", width=size.width).build(10), images(256), Recipe(rate=1e-4))
    runs = size.convolutional_runs
    layouts = {name: Ours(task, runs, runs, vmap=name == "vmap") for name in ("lax.map", "vmap")}
    times = race({name: lambda ours=ours: ours.train(2) for name, ours in layouts.items()}, 3, 2 * runs)
    return {"times": times, "expected_bytes": batch_bytes(task, runs)}


def _against_pytorch(task, runs, steps):
    """None without a PyTorch that sees the device."""
    try:
        import torch
    except ImportError:
        return None
    peers = {"loop": {"device": "cpu" if on_cpu() else "cuda"}}
    return compare(task, runs, steps, peers, repeats=3) if on_cpu() or torch.cuda.is_available() else None


def transformer(size):
    return _against_pytorch(language_task(8, size.width), 4, 16)


def large_gpt(size):
    """Seconds for one step of one run, with all seeds on one device, in bfloat16 and with rematerialisation."""
    task = language_task(*size.large_gpt, heads=max(1, size.large_gpt[1] // 64), precision="bfloat16", remat=True)
    ours = Ours(task, size.seeds, size.seeds)
    steps = ours.trainer.loop_length or 1
    timing = race({"step": lambda: ours.train(steps)}, 2, size.seeds * steps)["step"]
    held = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return _with_share(timing, gpt_operations(*size.large_gpt), "bfloat16", size) | {"peak_bytes_so_far": held}


def study(size):
    """Steps of all runs at each precision, and then the whole sweep. The packaged images repeat, to fill an epoch."""
    sample, graphs = DataSpec(name="fashion-mnist-sample").load(), Topology.all()[: size.graphs]
    train = sample.train.take(np.arange(size.examples) % len(sample.train.y))
    spec = DataSpec(arrays={"x_train": train.x, "y_train": train.y, "x_test": sample.test.x, "y_test": sample.test.y})
    model, data = ModelSpec(width=size.width), spec.load()
    steps, runs = {}, size.graphs * size.seeds
    for precision in size.precisions:
        task = Task(model.build(10, union(graphs)), data, Recipe(precision=precision))
        ours = Ours(task, runs, runs, graphs)
        timing = race({"step": lambda ours=ours: ours.train(size.steps)}, 3, runs * size.steps)["step"]
        steps[precision] = _with_share(timing, mlp_operations(size.width, task.batch_size), precision, size)
    del ours
    each_epoch = steps["float32"]["seconds"] * runs * task.steps_per_epoch
    epochs = int(np.clip(size.study_seconds / each_epoch, 1, size.epochs))
    settings = Study(
        topologies=[graph.name for graph in graphs],
        seeds=size.seeds,
        data=spec,
        model=model,
        training={"epochs": epochs, "tail_epochs": 0},
        # The paper's recipe, with nothing tuned.
        edition=1,
    )
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        table = sweep(settings, out).table
        seconds = time.perf_counter() - began
    found = {"sweep": {"seconds": seconds, "epochs": epochs, "test_accuracy": 1 - table.test_error.mean()}}
    found |= {"steps": steps, "projected_seconds": seconds + (size.epochs - epochs) * each_epoch}
    # A loop over all runs would take hours, so this scales up its steps, and leaves out scoring.
    if peer := _against_pytorch(Task(model.build(10, "1,1,1(1)"), data, Recipe()), 1, size.steps):
        found["projected_pytorch_seconds"] = (
            peer["times"]["loop"]["seconds"] * runs * task.steps_per_epoch * size.epochs
        )
    return found


def run():
    for part in (agreement, large_gpt, study, convolutions, transformer):
        yield part.__name__, part(Size())
    yield "determinants", determinants.run()
