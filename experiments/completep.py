"""Does CompleteP keep a network's values, and its best learning rate, in place as it widens and deepens?

python experiments/completep.py war-and-peace.bin OUT

The tokens come from `characters.py`. It writes coordinates.csv, rates.csv and best-rates.csv.
"""

import argparse
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pandas as pd

from skipjax.data import DataSpec
from skipjax.models import ModelSpec
from skipjax.training import Recipe, Task, Trainer, rates_of

BASE = 32, 1
SIZES = [BASE, (128, 1), (32, 8), (128, 8)]
SEEDS, FIRST_RATE = [0, 1], 0.008
RECIPE = Recipe(
    optimizer="adamw", steps=250, batch_size=16, schedule="cosine", warmup_steps="10%", beta2=0.99, clip_norm=1.0
)


def network(classes, size, base):
    rules = {"base_width": base[0], "base_depth": base[1]} if base else {}
    return ModelSpec(name="gpt", style="llama", heads=2, width=size[0], depth=size[1], **rules).build(classes)


def coordinates(model, data, rate=0.004):
    """The largest root mean square of each kind of value after ten steps, and of its change in them.

    The kinds are the states that norms read, the outputs of the layers before the last, and the logits.
    """
    task = Task(model, data, Recipe(optimizer="adamw", rate=rate, weight_decay=0, steps=10, batch_size=8))
    trainer, x = Trainer(task), data.scale(data.test.x[:8])

    @jax.jit
    def values(variables):
        states, layers = [], []

        def note(call, args, kwargs, context):
            output = call(*args, **kwargs)
            if context.method_name == "__call__" and isinstance(context.module, nn.RMSNorm | nn.Dense):
                states.append(args[0]) if isinstance(context.module, nn.RMSNorm) else layers.append(output)
            return output

        with nn.intercept_methods(note):
            model.apply(variables, x)
        return {"states": states, "layers": layers[:-1], "logits": layers[-1:]}

    def largest(arrays):
        return max(float(np.sqrt(np.mean(np.square(array)))) for array in arrays)

    trained = trainer.variables(trainer.advance(trainer.start([0]), 0, 10))
    before, after = values(task.drawing(0)), values(jax.tree.map(lambda array: array[0], trained))
    changes = jax.tree.map(np.subtract, after, before)
    found = {kind: largest(own) for kind, own in after.items() if own}
    return found | {f"change of {kind}": largest(changes[kind]) for kind in found}


def losses_by_rate(model, data):
    """The mean validation loss at rates a factor of 2 apart, until the best has been tried on both sides."""
    trainer, losses = Trainer(Task(model, data, RECIPE)), {}

    def loss(rate, seed):
        state = trainer.start([seed], None, [rates_of(RECIPE.model_copy(update={"rate": rate}))])
        return trainer.score(trainer.advance(state, 0, RECIPE.steps))["validation_loss"][0]

    best = FIRST_RATE
    while untried := [rate for rate in (best, 2 * best, best / 2) if rate not in losses]:
        losses[untried[0]] = np.nan_to_num(np.mean([loss(untried[0], seed) for seed in SEEDS]), nan=np.inf)
        best = min(losses, key=losses.get)
    return dict(sorted(losses.items()))


def best_rate(losses):
    """The lowest point of the parabola, in log rate, through the best rate and its two sides."""
    best = min(losses, key=losses.get)
    below, above = losses[best / 2] - losses[best], losses[2 * best] - losses[best]
    return best * 2 ** ((below - above) / (2 * (below + above)))


def main(tokens, out):
    data = DataSpec(path=str(tokens), task="language", context=32, validation_size=512, test_size=512).load()
    tables = {"coordinates": [], "rates": [], "best-rates": []}
    out.mkdir(parents=True, exist_ok=True)
    for size in SIZES:
        for base in (None, BASE):
            model = network(data.classes, size, base)
            row = {"rules": "CompleteP" if base else "none", "width": size[0], "depth": size[1]}
            losses = losses_by_rate(model, data)
            tables["coordinates"].append(row | coordinates(model, data))
            tables["rates"] += [row | {"rate": rate, "validation_loss": loss} for rate, loss in losses.items()]
            tables["best-rates"].append(row | {"rate": best_rate(losses), "validation_loss": min(losses.values())})
            for name, rows in tables.items():
                pd.DataFrame(rows).to_csv(out / f"{name}.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
