"""Whole sweeps from an empty cache, as a user runs them, beside the last release. It needs Linux."""

import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.release import output_of, versions

STUDIES = {"deep": [Path(__file__).with_name("deep.toml")], "quick": []}
COMMAND_LINE = """
import atexit, pathlib
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
from skipjax.cli import main
main()
"""


def _sweep(code, study):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        printed = output_of(code, folder, "-c", COMMAND_LINE, "sweep", *study, "--out", "out")
        seconds, table = time.perf_counter() - began, pd.read_csv(Path(folder) / "out/results.csv")
    accuracy = 1 - table.test_error.fillna(1)
    found = {"seconds": seconds, "peak_kilobytes": int(printed.split()[-1]), "runs": len(table)}
    return found | {"test_accuracy": {"lowest": accuracy.min(), "highest": accuracy.max()}}


def run():
    with versions() as codes:
        for name, study in STUDIES.items():
            found = {version: _sweep(code, study) for version, code in codes.items()}
            yield name, found | {"speedup": found["release"]["seconds"] / found["skipjax"]["seconds"]}
