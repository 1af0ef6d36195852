"""A sweep of a small `gpt` over four seeds, against PyTorch, eager and compiled."""

import jax
import numpy as np

from benchmarks.training import compare
from skipjax.data import DataSpec
from skipjax.models import ModelSpec
from skipjax.training import Recipe
from skipjax.training.steps import Task

VOCABULARY, CONTEXT, BATCH, SEEDS = 65, 64, 32, 4


def language_task(depth, width, context=CONTEXT, batch=BATCH, heads=4, **settings):
    """Random tokens: time does not depend on what the text says. No row of the training part is padded."""
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(128 * batch, context + 1))
    data = DataSpec(arrays=tokens, task="language").load()
    recipe = Recipe(optimizer="adamw", rate=1e-3, weight_decay=0.1, batch_size=batch, **settings)
    return Task(ModelSpec(name="gpt", depth=depth, width=width, heads=heads).build(VOCABULARY), data, recipe)


def gpt_operations(depth, width, context, batch):
    """Those of one step's products, with only the causal half of attention, and none for rematerialising."""
    return 6 * batch * context * (depth * (12 * width**2 + context * width) + width * VOCABULARY)


def run():
    device = {"device": "cpu" if jax.default_backend() == "cpu" else "cuda"}
    peers = {"eager": device, "torch.compile": device | {"compiled": True}}
    found = compare(language_task(8, 64), SEEDS, None, peers, repeats=5)
    rates = {name: BATCH * CONTEXT / entry["seconds"] for name, entry in found["times"].items()}
    return found | {"tokens_per_second": rates}
