"""A whole `skipjax sweep` on a large file of tokens: the wait until training begins, and the peak memory."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_STUDY = """
seeds = 1
tune = false
data = {{ path = "train.bin", task = "language", context = 64, test_size = 64 }}
model = {{ name = "gpt", style = "llama", width = 32, depth = 2, heads = 2 }}
training = {{ steps = {steps}, batch_size = 4 }}
"""
_TOKENS_AT_A_TIME = 2**24


def _sweep(folder, out):
    """The plan is printed once the data is read and the model checked. The compiled programs are not kept."""
    caches = {"SKIPJAX_DATA": str(folder / "data"), "JAX_COMPILATION_CACHE_DIR": str(folder / f"compiled-{out}")}
    command, began = [sys.executable, "-u", "-m", "skipjax", "sweep", "study.toml", "--out", out], time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | caches, stdout=log, stderr=log)
    planned, peak = None, 0
    while process.poll() is None:
        if not planned and "to train" in (folder / "log").read_text():
            planned = time.perf_counter() - began
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = 1024 * int(found[1])
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError((folder / "log").read_text())
    return {"seconds": time.perf_counter() - began, "seconds_to_the_plan": planned, "peak_bytes": peak}


def run(file_bytes=4 * 10**9, vocabulary=50_257, steps=100):
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "study.toml").write_text(_STUDY.format(steps=steps))
        with (folder / "train.bin").open("wb") as file:
            for first in range(0, file_bytes // 2, _TOKENS_AT_A_TIME):
                count = min(_TOKENS_AT_A_TIME, file_bytes // 2 - first)
                generator.integers(vocabulary, size=count, dtype=np.uint16).tofile(file)
        return {"first use of the file": _sweep(folder, "first"), "second use": _sweep(folder, "second")}
