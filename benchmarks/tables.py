"""Reading a table into a study's examples: a whole process, with its imports, from start to finish."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

# The peak is read from the process's own status, since ru_maxrss would start from its parent's.
_LOAD = """
import json, re, sys, time
from pathlib import Path
from skipjax.data import DataSpec
began = time.perf_counter()
data = DataSpec(path=sys.argv[1], target="label").load()
digest, reading = data.digest, time.perf_counter() - began
peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
print(json.dumps({"features": data.train.x.shape[1], "reading": reading, "peak_bytes": peak}))
"""


def long_table(rows):
    """Six measurements, two counts, two categories and a label."""
    generator = np.random.default_rng(0)
    columns = {f"x{index}": generator.normal(size=rows).round(4) for index in range(6)}
    columns |= {"age": generator.integers(18, 90, rows), "visits": generator.poisson(3, rows)}
    columns |= {
        name: generator.choice([f"{name}{k}" for k in range(count)], rows) for name, count in (("a", 3), ("b", 8))
    }
    return pd.DataFrame(columns | {"label": generator.integers(2, size=rows)})


def wide_category(rows):
    generator = np.random.default_rng(0)
    towns = [f"t{code}" for code in generator.integers(1000, size=rows)]
    return pd.DataFrame(
        {"town": towns, "size": generator.integers(100, size=rows), "label": generator.integers(2, size=rows)}
    )


def _timed(file, repeats):
    seconds, reading = [], []
    for _ in range(repeats):
        began = time.perf_counter()
        found = json.loads(subprocess.check_output([sys.executable, "-c", _LOAD, file]))
        seconds.append(time.perf_counter() - began)
        reading.append(found["reading"])
    sizes = {"file_bytes": file.stat().st_size, "features": found["features"], "peak_bytes": found["peak_bytes"]}
    return {"seconds": statistics.median(seconds), "seconds_after_imports": statistics.median(reading)} | sizes


def run(rows=1_000_000, repeats=5):
    tables = {"a million rows": long_table(rows), "a category of 1,000 values": wide_category(rows // 5)}
    with tempfile.TemporaryDirectory() as folder:
        for number, table in enumerate(tables.values()):
            table.to_csv(Path(folder, f"{number}.csv"), index=False)
        return {name: _timed(Path(folder, f"{number}.csv"), repeats) for number, name in enumerate(tables)}
