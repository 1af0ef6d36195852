"""Training steps against PyTorch's, on the same weights and the same batches."""

import itertools
import math
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks.peers.bare_loop import BareLoop
from benchmarks.timing import race
from skipjax.data import Dataset, DataSpec
from skipjax.data.dataset import Split
from skipjax.models import ModelSpec
from skipjax.topology import Topology, union
from skipjax.training import Recipe
from skipjax.training.loop import SECONDS_PER_CALL
from skipjax.training.placement import profile, workers
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer

CHECKED_STEPS = 2
MLP_PEERS = {
    "loop": {},
    "vmap": {"vmapped": True},
    "compiled loop": {"compiled": True},
    "compiled vmap": {"vmapped": True, "compiled": True},
}


class Ours:
    """Runs batched and spread over threads as a sweep does it, unless told otherwise.

    Each run has a seed of its own. Given `graphs` that the task's model can gate, each seed has a run for every one.
    """

    def __init__(self, task, runs, per_batch=None, graphs=None, **layout):
        cost = profile(task)
        per_batch = per_batch or min(runs, cost.most_runs())
        self.trainer = Trainer(task, **{"scan": cost.scan, "vmap": cost.vmap} | layout)
        self.seeds = tuple(run // len(graphs) if graphs else run for run in range(runs))

        def start(first):
            rows = range(first, first + per_batch)
            gates = np.float32([graphs[row % len(graphs)].adjacency() for row in rows]) if graphs else None
            return self.trainer.start([self.seeds[row] for row in rows], gates)

        began = time.perf_counter()
        self.states = [start(first) for first in range(0, runs, per_batch)]
        threads = workers(per_batch * cost.bytes_per_run)
        self.pool, self.turns = ThreadPoolExecutor(threads), math.ceil(len(self.states) / threads)
        started = time.perf_counter()
        jax.block_until_ready(self.trainer.advance(start(0), 0, 1))
        self.compile_seconds = {"start": started - began, "step": time.perf_counter() - started}

    def train(self, steps):
        self.states = list(
            self.pool.map(lambda state: jax.block_until_ready(self.trainer.advance(state, 0, steps)), self.states)
        )

    def heads(self):
        last = f"layer_{sum(name.startswith('layer') for name in self.trainer.task.shapes['params']) - 1}"
        return np.concatenate([state.params[last]["kernel"] for state in self.states])


def images(count):
    """Noise in the shape of CIFAR-10: time does not depend on what the images show."""
    generator = np.random.default_rng(0)
    split = Split(generator.integers(0, 256, (count, 32, 32, 3), np.uint8), generator.integers(0, 10, count, np.int32))
    return Dataset(split, split, None, 10, np.full(3, 128, np.float32), np.full(3, 74, np.float32), False, "noise")


def compare(task, runs, steps, peers, repeats, graphs=None):
    """Seconds for one step of one run. `peers` maps names to the options of a PyTorch `Peer`.

    With `steps` None, each call takes as many as the training loop would.
    """
    from benchmarks.peers.torch_training import Peer

    ours = Ours(task, runs, graphs=graphs)
    starts, before = [task.drawing(seed)["params"] for seed in ours.seeds], ours.heads()
    order = np.concatenate([ours.trainer.feeder.shuffle((seed,), 0) for seed in ours.seeds])
    theirs = {name: Peer(task, starts, graphs, **options) for name, options in peers.items()}
    ours.train(CHECKED_STEPS)
    moves = ours.heads() - before
    for peer in theirs.values():
        peer.train(order[:, :CHECKED_STEPS])
        found = np.stack([peer.head(run) for run in range(runs)]) - before
        np.testing.assert_allclose(found, moves, atol=1e-2 * np.abs(moves).max())
    if steps is None:
        seconds = race({"step": lambda: ours.train(CHECKED_STEPS)}, 1, CHECKED_STEPS * ours.turns)["step"]["seconds"]
        steps = max(1, min(task.steps_per_epoch, int(SECONDS_PER_CALL / seconds)))
    calls = {name: lambda peer=peer: peer.train(order[:, :steps]) for name, peer in theirs.items()}
    times = race({"skipjax": lambda: ours.train(steps)} | calls, repeats, runs * steps)
    speedups = {name: times[name]["seconds"] / times["skipjax"]["seconds"] for name in theirs}
    return {"times": times, "speedup": speedups, "steps_per_call": steps, "compile_seconds": ours.compile_seconds}


def mlp_operations(width, batch):
    """Those of one step's products: three for each layer, less the gradient of the input, which nobody needs."""
    weights = sum(a * b for a, b in itertools.pairwise([784, *[width] * 4, 10]))
    return 2 * batch * (3 * weights - 784 * width)


def _mlp_task(width, graphs):
    model = ModelSpec(width=width).build(10, union(graphs) if graphs else None)
    return Task(model, DataSpec(name="fashion-mnist-sample").load(), Recipe())


def mlp(width, runs, graphs=None):
    task = _mlp_task(width, graphs)
    found = compare(task, runs, task.steps_per_epoch, MLP_PEERS, 5, graphs)
    return found | {"operations": mlp_operations(width, task.batch_size)}


def against_a_bare_loop(width, graphs, repeats=15):
    """Seconds for one step of one run, with a batch of `graphs` on each core."""
    task, cores = _mlp_task(width, graphs), workers(1)
    ours = Ours(task, cores * len(graphs), len(graphs), graphs)
    loops = [BareLoop(task, task.drawing(seed)["params"], graphs) for seed in range(cores)]
    orders = [np.asarray(ours.trainer.feeder.shuffle((seed,), 0)[0], np.int32) for seed in range(cores)]

    def bare(steps):
        list(ours.pool.map(lambda loop, order: loop.train(order[:steps]), loops, orders))

    ours.train(CHECKED_STEPS)
    bare(CHECKED_STEPS)
    np.testing.assert_allclose(np.concatenate([loop.heads() for loop in loops]), ours.heads(), atol=1e-6)
    steps = task.steps_per_epoch
    calls = {"skipjax": lambda: ours.train(steps), "bare loop": lambda: bare(steps)}
    times = race(calls, repeats, len(ours.seeds) * steps)
    return {"times": times, "operations": mlp_operations(width, task.batch_size)}


def run():
    from benchmarks.peak import matmul_rates, share_of

    before, graphs = matmul_rates(), Topology.named()
    found = {
        "width 256, 8 seeds": mlp(256, 8),
        "width 32, 16 seeds": mlp(32, 16),
        "width 32, 16 topologies": mlp(32, 16, graphs[:16]),
        "the quick study": against_a_bare_loop(64, graphs[::7]),
    }
    # Twice, since a shared machine's speed drifts.
    rates = {name: max(rate, before[name]) for name, rate in matmul_rates().items()}
    for entry in found.values():
        entry["share_of_peak"] = share_of(
            max(rates.values()), entry["operations"], entry["times"]["skipjax"]["seconds"]
        )
    return found | {"matmul_peak": max(rates.values()), "matmul_rates": rates}
