"""The quick study from cold, as a new user runs it, and then again; and from cold in the first release."""

import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

CHECKOUT, FIRST_RELEASE = Path(__file__).parents[1], "f3bb8fc"


def _watched_command_line(log, workers_module):
    """Run the command line. Write the time that batches took, summed, and how long any thread was compiling."""
    import jax.monitoring

    from skipjax.cli import main

    spans, batches, worker = [], [], importlib.import_module(workers_module).Worker
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: "compile" in event and spans.append((start, end))
    )

    def timed(self, batch, train=worker.train):
        began = time.perf_counter()
        train(self, batch)
        batches.append(time.perf_counter() - began)

    worker.train = timed
    try:
        main()
    finally:
        compiling, reached = 0.0, 0.0
        for start, end in sorted(spans):
            compiling, reached = compiling + max(0.0, end - max(start, reached)), max(reached, end)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        log.write_text(json.dumps({"batch_seconds": sum(batches), "compile_seconds": compiling, "peak_bytes": peak}))


def _sweep(folder, code, *program):
    """Seconds for a process that imports skipjax from the folder `code`."""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": str(code)}
    began, command = time.perf_counter(), [sys.executable, *program, "sweep", "--out", "out"]
    subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, stdout=sys.stderr)
    return {"seconds": time.perf_counter() - began}


def _cold(folder, code, workers_module):
    found = _sweep(folder, code, __file__, "log", workers_module) | json.loads((folder / "log").read_text())
    accuracy = 1 - pd.read_csv(folder / "out/results.csv").test_error.fillna(1)
    return found | {"test_accuracy": {"lowest": accuracy.min(), "highest": accuracy.max()}}


def run():
    with tempfile.TemporaryDirectory() as now, tempfile.TemporaryDirectory() as then:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "skipjax"], cwd=CHECKOUT)
        subprocess.run(["tar", "-x", "-C", then], input=archive, check=True)
        found = {
            "cold": _cold(Path(now), CHECKOUT, "skipjax.sweep.execution.worker"),
            "again": _sweep(Path(now), CHECKOUT, "-c", "from skipjax.cli import main; main()"),
            "first release": _cold(Path(then), then, "skipjax.sweep.worker"),
        }
    return found | {"training_speedup": found["first release"]["batch_seconds"] / found["cold"]["batch_seconds"]}


if __name__ == "__main__":
    _watched_command_line(Path(sys.argv.pop(1)), sys.argv.pop(1))
