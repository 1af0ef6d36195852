"""vmap against a loop over runs, and scan against plain steps: the measurements behind a sweep's choices."""

import flax.linen as nn
import numpy as np

from benchmarks.timing import race
from benchmarks.training import CHECKED_STEPS, Ours, images
from skipjax.data import DataSpec
from skipjax.models import ModelSpec
from skipjax.training import Recipe
from skipjax.training.placement import profile
from skipjax.training.steps import Task


class UsersCNN(nn.Module):
    """Flax's own convolution, as in a user's module."""

    @nn.compact
    def __call__(self, x):
        for index in range(2):
            x = nn.relu(nn.Conv(8, (3, 3), name=f"layer_{index}")(x))
        return nn.Dense(10, name="layer_2")(x.mean(axis=(1, 2)))


def _layouts(task, runs, vmapped, steps):
    choices = {"vmap, scan": (vmapped, True), "loop, scan": (1, True), "loop, steps": (1, False)}
    layouts = {name: Ours(task, runs, size, scan=scan, vmap=True) for name, (size, scan) in choices.items()}
    for layout in layouts.values():
        layout.train(CHECKED_STEPS)
        np.testing.assert_allclose(layout.heads(), layouts["vmap, scan"].heads(), atol=1e-4)
    times = race({name: lambda layout=layout: layout.train(steps) for name, layout in layouts.items()}, 3, runs * steps)
    cost = profile(task)
    return {
        "times": times,
        "chosen": f"{'vmap' if cost.most_runs() > 1 else 'loop'}, {'scan' if cost.scan else 'steps'}",
    }


def run():
    sample, noise = DataSpec(name="fashion-mnist-sample").load(), images(256)
    dense = {
        f"mlp, width {width}": _layouts(
            Task(ModelSpec(width=width).build(10), sample, Recipe()), 2 * vmapped, vmapped, 62
        )
        for width, vmapped in ((8, 8), (32, 8), (64, 4), (256, 2))
    }
    networks = {"cnn, width 16": ModelSpec(name="cnn", width=16).build(10), "flax.linen.Conv, width 8": UsersCNN()}
    return dense | {
        name: _layouts(Task(model, noise, Recipe(batch_size=32)), 4, 2, 2) for name, model in networks.items()
    }
