"""How the wait for a first step, and the steps after it, grow with depth; beside the last release, which has no scan.

Each figure is from a process that runs this file, so it imports only what both versions have.
"""

import json
import sys
import tempfile
import time

import jax
import numpy as np

from skipjax.data import DataSpec
from skipjax.models import ModelSpec
from skipjax.training import Recipe
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer

# The last number is the run's planned steps, by which a CPU chooses between a scan and unrolled blocks.
CASES = (
    *(("mlp", "residual", depth, 500) for depth in (12, 100)),
    *(("mlp", topology, 24, 500) for topology in ("unet", "dense", "mhc")),
    *(("gpt", "residual", depth, 500) for depth in (12, 48)),
    ("gpt", "residual", 12, 5000),
)


def _task(name, topology, depth, steps):
    if name == "gpt":
        data = DataSpec(arrays=np.random.default_rng(0).integers(65, size=(2048, 65)), task="language").load()
        model, batch = ModelSpec(name="gpt", width=32, depth=depth), 16
    else:
        data = DataSpec(name="fashion-mnist-sample", resize=8).load()
        model, batch = ModelSpec(width=64, depth=depth, merge="mean"), 128
    recipe = Recipe(optimizer="adamw", rate=1e-4, batch_size=batch, steps=steps)
    return Task(model.build(data.classes, topology), data, recipe)


def _measured(name, topology, depth, length):
    """The wait counts tracing, drawing the weights, and compiling the step."""
    task, began = _task(name, topology, depth, length), time.perf_counter()
    trainer, steps, samples = Trainer(task), 2 if name == "gpt" else 40, []
    state = jax.block_until_ready(trainer.advance(trainer.start([0]), 0, 1))
    waited = time.perf_counter() - began
    for _ in range(7):
        began = time.perf_counter()
        state = jax.block_until_ready(trainer.advance(state, 0, steps))
        samples.append((time.perf_counter() - began) / steps)
    step = dict(zip(("lower_quartile", "seconds", "upper_quartile"), np.percentile(samples, [25, 50, 75]), strict=True))
    return {"wait": {"seconds": waited - step["seconds"]}, "step": step}


def run():
    from benchmarks.release import output_of, versions

    def in_a_new_process(code, case):
        with tempfile.TemporaryDirectory() as folder:
            return json.loads(output_of(code, folder, __file__, json.dumps(case)))

    with versions() as codes:
        for case in CASES:
            yield ", ".join(map(str, case)), {name: in_a_new_process(code, case) for name, code in codes.items()}


if __name__ == "__main__":
    print(json.dumps(_measured(*json.loads(sys.argv[1]))))
