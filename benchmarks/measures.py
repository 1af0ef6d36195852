"""The measures on ResNet-50 against PyTorch and WeightWatcher, peak memory on GPT-2, and the regulariser's cost.

Run with `python -m benchmarks.measures` on Linux. It needs `pip install 'skipjax[hub,torch]' weightwatcher`, and
downloads two public models (650 MB) on its first run.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax

from skipjax import measures
from skipjax.checkpoints import open_checkpoint
from skipjax.regularizers import add_decorrelation

REPEATS = 3
WEIGHTWATCHER = Path(__file__).parent / "peers" / "weightwatcher_script.py"
# The child reports its own peak, because its ru_maxrss would start from this process's size.
WITH_PEAK = """
import atexit, pathlib, runpy, sys
peak = lambda: pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
atexit.register(lambda: print(peak(), file=sys.stderr))
sys.argv.pop(0)
(runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module)(sys.argv[0], run_name="__main__")
"""


def _once(function):
    start = time.perf_counter()
    value = jax.block_until_ready(function())
    return value, time.perf_counter() - start


def _spread(seconds):
    return {"median_s": statistics.median(seconds), "min_s": min(seconds), "max_s": max(seconds), "runs": len(seconds)}


def _take_turns(functions, repeats=REPEATS):
    """Time the functions in rotation, so that a change in the machine's load falls on all alike."""
    rounds = [{name: _once(function)[1] for name, function in functions.items()} for _ in range(repeats)]
    return {name: _spread([times[name] for times in rounds]) for name in functions}


def warm(checkpoint):
    """Every weight-only measure of the papers, from weights in memory. He-initialised noise stands in for `init`."""
    import torch

    from benchmarks.peers import torch_measures

    inventory, random = measures.find_layers(checkpoint.tree), np.random.default_rng(0)
    final = {name: checkpoint.tree[name].read() for name in inventory.trainable}
    init = {name: np.float32(random.standard_normal(w.shape) * (2 / w[0].size) ** 0.5) for name, w in final.items()}
    torch_final, torch_init = (jax.tree.map(torch.tensor, tree) for tree in (final, init))
    final, init = jax.device_put((final, init))
    jitted, layers = jax.jit(measures.evaluate), [layer.array for layer in inventory.layers]
    functions = {
        "pytorch": lambda: torch_measures.evaluate(torch_final, layers, torch_init),
        "skipjax": lambda: measures.evaluate(final, init),
        "skipjax_under_jit": lambda: jitted(final, init),
    }
    first = {name: _once(function) for name, function in functions.items()}
    for values, _ in first.values():
        assert values.keys() == first["pytorch"][0].keys()
        for name, expected in first["pytorch"][0].items():
            np.testing.assert_allclose(values[name], expected, rtol=1e-4, err_msg=name)
    results = _take_turns(functions)
    for name, result in results.items():
        result |= {"first_call_s": first[name][1], "speedup": results["pytorch"]["median_s"] / result["median_s"]}
    return results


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
    first = {name: _command(*command) for name, command in commands.items()}
    theirs = first["weightwatcher"][0]["alpha"]
    ours = {f"{layer['name']}.weight": layer["power_law_alpha"] for layer in first["skipjax_with_alpha"][0]["layers"]}
    differences = np.array([abs(ours[name] / alpha - 1) for name, alpha in theirs.items()])
    assert np.median(differences) < 1e-3, differences
    results = _take_turns({name: lambda command=command: _command(*command) for name, command in commands.items()}, 2)
    results = {name: result | {"peak_gb": first[name][1]} for name, result in results.items()}
    return results | {"layers": len(differences), "layers_with_alpha_within_1_percent": int((differences < 0.01).sum())}


def large_model(path):
    results = {}
    for name, flags in {"exact": (), "sampled": ("--sample", 64)}.items():
        (output, peak), seconds = _once(lambda flags=flags: _command("skipjax", "measure", path, "--json", *flags))
        results[name] = {"seconds": seconds, "peak_gb": peak, "gwc_term": output["measures"]["gwc_term"]}
    return results | {"standard_error": output["sampled"]["standard_errors"]["gwc_term"]}


def regulariser_step():
    """An SGD step of the 784-256-256-256-256-10 network on 128 examples."""
    random, widths = np.random.default_rng(0), [784, 256, 256, 256, 256, 10]
    params = [{"kernel": np.float32(random.standard_normal((d, n)) / d**0.5)} for d, n in itertools.pairwise(widths)]
    x, y = np.float32(random.standard_normal((128, 784))), random.integers(10, size=128)

    def loss(params, z):
        for layer in params[:-1]:
            z = jax.nn.relu(z @ layer["kernel"])
        return optax.softmax_cross_entropy_with_integer_labels(z @ params[-1]["kernel"], y).mean()

    def steps(regulariser, count=40):
        optimiser = optax.chain(regulariser, optax.sgd(0.01, momentum=0.9))

        def step(carry, _):
            updates, state = optimiser.update(jax.grad(loss)(carry[0], x), carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        run = jax.jit(lambda params: jax.lax.scan(step, (params, optimiser.init(params)), length=count)[0])
        _, first = _once(lambda: run(params))
        return _spread([_once(lambda: run(params))[1] / count for _ in range(5)]) | {"first_call_s": first}

    return {
        "none": steps(optax.identity()),
        "every_step": steps(add_decorrelation(1e-5)),
        "every_10": steps(add_decorrelation(1e-5, every=10)),
        "cross_layer": steps(add_decorrelation(1e-5, cross_layer=True)),
    }


def run():
    resnet = open_checkpoint("hf://timm/resnet50.a1_in1k")
    return {
        "resnet50_warm": warm(resnet),
        "resnet50_command": whole_command(resnet.path),
        "gpt2_command": large_model(open_checkpoint("hf://openai-community/gpt2").path),
        "regulariser_step": regulariser_step(),
    }


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
