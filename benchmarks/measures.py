"""The measures on ResNet-50 against PyTorch and WeightWatcher, peak memory on GPT-2, and the regulariser's cost.

Run with `python -m benchmarks measures` on Linux. It needs `pip install 'skipjax[hub,torch]' weightwatcher`, and
downloads two public models (650 MB) on its first run.
"""

import itertools
import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax

from benchmarks.timing import race
from skipjax import measures
from skipjax.checkpoints import open_checkpoint
from skipjax.regularizers import add_decorrelation

STEPS = 30
WEIGHTWATCHER = Path(__file__).parent / "peers" / "weightwatcher_script.py"
# The child reports its own peak, because its ru_maxrss would start from this process's size.
WITH_PEAK = """
import atexit, pathlib, runpy, sys
peak = lambda: pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
atexit.register(lambda: print(peak(), file=sys.stderr))
sys.argv.pop(0)
(runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module)(sys.argv[0], run_name="__main__")
"""


def _race(calls, check, repeats, per=1):
    """`race`, whose uncounted first round is kept: its results are checked, and its times include compilation."""
    first = {}

    def call(name):
        began = time.perf_counter()
        value = jax.block_until_ready(calls[name]())
        if name not in first:
            first[name] = value, time.perf_counter() - began
            if len(first) == len(calls):
                check({name: value for name, (value, _) in first.items()})

    times = race({name: partial(call, name) for name in calls}, repeats, per)
    return {name: times[name] | {"first_call_seconds": first[name][1]} for name in calls}


def warm(checkpoint):
    """Every weight-only measure of the papers, from weights in memory. He-initialised noise stands in for `init`."""
    import torch

    from benchmarks.peers import torch_measures

    inventory = measures.find_layers(checkpoint.tree)
    random = np.random.default_rng(0)
    final = {name: checkpoint.tree[name].read() for name in inventory.trainable}
    init = {name: np.float32(random.standard_normal(w.shape) * (2 / w[0].size) ** 0.5) for name, w in final.items()}
    torch_final, torch_init = (jax.tree.map(torch.tensor, tree) for tree in (final, init))
    final, init = jax.device_put((final, init))
    jitted = jax.jit(measures.evaluate)
    layers = [layer.array for layer in inventory.layers]
    functions = {
        "pytorch": lambda: torch_measures.evaluate(torch_final, layers, torch_init),
        "skipjax": lambda: measures.evaluate(final, init),
        "skipjax_under_jit": lambda: jitted(final, init),
    }

    def check(results):
        for values in results.values():
            assert values.keys() == results["pytorch"].keys()
            for name, expected in results["pytorch"].items():
                np.testing.assert_allclose(values[name], expected, rtol=1e-4, err_msg=name)

    times = _race(functions, check, 3)
    return {name: entry | {"speedup": times["pytorch"]["seconds"] / entry["seconds"]} for name, entry in times.items()}


def _command(*arguments):
    done = subprocess.run([sys.executable, "-c", WITH_PEAK, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout[done.stdout.index("{") :]), int(done.stderr.split()[-1]) * 1024 / 1e9


def whole_command(path):
    """From a cold interpreter to printed results. The tools overlap in the power-law exponent, so that is compared."""
    commands = {
        "weightwatcher": (WEIGHTWATCHER, path),
        "skipjax": ("skipjax", "measure", path, "--json"),
        "skipjax_with_alpha": ("skipjax", "measure", path, "--json", "--measure", "power_law_alpha"),
    }
    found = {}

    def check(results):
        theirs = results["weightwatcher"][0]["alpha"]
        ours = {f"{row['name']}.weight": row["power_law_alpha"] for row in results["skipjax_with_alpha"][0]["layers"]}
        assert ours.keys() == theirs.keys()
        found["largest_alpha_difference"] = max(abs(ours[name] / alpha - 1) for name, alpha in theirs.items())
        assert found["largest_alpha_difference"] < 1e-3
        found["peak_gb"] = {name: peak for name, (_, peak) in results.items()}

    return _race({name: partial(_command, *command) for name, command in commands.items()}, check, 3) | found


def large_model(path):
    """One run each, exact and sampled."""
    results = {}
    for name, flags in {"exact": (), "sampled": ("--sample", 64)}.items():
        began = time.perf_counter()
        output, peak = _command("skipjax", "measure", path, "--json", *flags)
        results[name] = {"seconds": time.perf_counter() - began, "peak_gb": peak}
        results[name] |= {key: output["measures"][key] for key in ("wc", "gwc_term")}
    return results | {"standard_errors": output["sampled"]["standard_errors"]}


def regulariser_step():
    """An SGD step of the 784-256-256-256-256-10 network on 128 examples."""
    random = np.random.default_rng(0)
    widths = [784, 256, 256, 256, 256, 10]
    params = [{"kernel": np.float32(random.standard_normal((d, n)) / d**0.5)} for d, n in itertools.pairwise(widths)]
    x, y = np.float32(random.standard_normal((128, 784))), random.integers(10, size=128)

    def loss(params, z):
        for layer in params[:-1]:
            z = jax.nn.relu(z @ layer["kernel"])
        return optax.softmax_cross_entropy_with_integer_labels(z @ params[-1]["kernel"], y).mean()

    def steps(regulariser):
        optimiser = optax.chain(regulariser, optax.sgd(0.01, momentum=0.9))

        def step(carry, _):
            updates, state = optimiser.update(jax.grad(loss)(carry[0], x), carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        run = jax.jit(lambda params: jax.lax.scan(step, (params, optimiser.init(params)), length=STEPS)[0])
        return partial(run, jax.device_put(params))

    def check(results):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))

    regularisers = {
        "none": optax.identity(),
        "every_step": add_decorrelation(1e-5),
        "every_10": add_decorrelation(1e-5, every=10),
        "cross_layer": add_decorrelation(1e-5, cross_layer=True),
    }
    return _race({name: steps(regulariser) for name, regulariser in regularisers.items()}, check, 5, per=STEPS)


def run():
    resnet = open_checkpoint("hf://timm/resnet50.a1_in1k")
    return {
        "resnet50_warm": warm(resnet),
        "resnet50_command": whole_command(resnet.path),
        "gpt2_command": large_model(open_checkpoint("hf://openai-community/gpt2").path),
        "regulariser_step": regulariser_step(),
    }
