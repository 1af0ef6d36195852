"""Run the benchmarks, and write their figures as JSON and as a plot."""

import argparse
import importlib
import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path

import jax
import psutil
from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

USUAL = (
    *("determinants", "measures", "training", "convolutions", "transformer"),
    *("depth", "layouts", "commands", "tables", "tokens", "signals", "pool"),
)


def _processor():
    described = Path("/proc/cpuinfo")
    if not described.exists():
        return {"name": platform.processor()}
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", described.read_text(), re.MULTILINE))
    vectors = [name for name in ("avx2", "avx512f") if name in fields.get("flags", "").split()]
    return {"name": fields.get("model name"), "model": fields.get("model"), "vectors": vectors}


def machine():
    installed = {entry.name: entry.version for entry in importlib.metadata.distributions()}
    return {
        "device": jax.devices()[0].device_kind,
        "processor": _processor(),
        "blas_kernels": [library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"],
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "busy_percent_before": psutil.cpu_percent(1),
        "python": platform.python_version(),
        **{name: installed.get(name) for name in ("skipjax", "jax", "flax", "scipy", "torch")},
    }


def timings(tree, path=()):
    if isinstance(tree, dict):
        if "seconds" in tree:
            yield " / ".join(part for part in path if part != "times"), tree
        for key, branch in tree.items():
            yield from timings(branch, (*path, key))


def plot(name, results):
    found = dict(timings(results))
    figure = Figure(figsize=(10, 1 + 0.22 * len(found)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="seconds: median and quartiles", title=name)
    for row, entry in enumerate(found.values()):
        middle = entry["seconds"]
        quartiles = [entry.get("lower_quartile", middle), middle, entry.get("upper_quartile", middle)]
        axes.plot(quartiles, [row] * 3, "o-", markevery=[1], markersize=4, color="#0072B2")
    axes.set_yticks(range(len(found)), found, fontsize=8)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    return figure


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL, help=f"any of {', '.join(USUAL)} (the default) and gpu")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*USUAL, "gpu"}:
        parser.error(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(USUAL)} and gpu")
    if "gpu" in arguments.names and jax.default_backend() == "cpu":
        parser.error("JAX sees no accelerator; install the cuda12 or cuda13 extra, or leave out gpu")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        results = {"machine": machine(), "results": {}}
        found = importlib.import_module(f"benchmarks.{name}").run()
        # A long benchmark yields its parts, and each is saved in case a time limit ends the command.
        for part, figures in found.items() if isinstance(found, dict) else found:
            results["results"][part] = figures
            (arguments.out / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
        plot(name, results["results"]).savefig(arguments.out / f"{name}.png", dpi=90)
        print(f"wrote {arguments.out / name}.json and .png")


if __name__ == "__main__":
    # PyTorch shares the GPU with JAX.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    main()
