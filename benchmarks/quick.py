"""The quick study from cold, as a new user runs it, and then again with its runs stored."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd


def _watched_command_line(log):
    """Run the command line, then write how long at least one thread was tracing or compiling."""
    import jax.monitoring

    from skipjax.cli import main

    spans = []
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: "compile" in event and spans.append((start, end))
    )
    try:
        main()
    finally:
        compiling, reached = 0.0, 0.0
        for start, end in sorted(spans):
            compiling, reached = compiling + max(0.0, end - max(start, reached)), max(reached, end)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        log.write_text(json.dumps({"compile_seconds": compiling, "peak_bytes": peak}))


def run():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def once():
            began = time.perf_counter()
            command = [sys.executable, "-m", "benchmarks.quick", folder / "log", "sweep", "--out", folder / "out"]
            subprocess.run(
                command,
                env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")},
                check=True,
                stdout=sys.stderr,
            )
            return {"seconds": time.perf_counter() - began} | json.loads((folder / "log").read_text())

        cold, again = once(), once()
        accuracy = 1 - pd.read_csv(folder / "out/results.csv").test_error.fillna(1)
    return {
        "cold": cold,
        "again": again,
        "compile_share": cold["compile_seconds"] / cold["seconds"],
        "test_accuracy": {"lowest": accuracy.min(), "highest": accuracy.max()},
    }


if __name__ == "__main__":
    _watched_command_line(Path(sys.argv.pop(1)))
