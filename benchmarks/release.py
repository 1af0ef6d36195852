"""Running one program on this code and on the last release, each in a new process with an empty cache."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT, RELEASE = Path(__file__).parents[1], "d859338"


@contextlib.contextmanager
def versions():
    """The folders to import skipjax from. Both have their bytecode, as an installed package does."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "skipjax"], cwd=CHECKOUT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        found = {"skipjax": CHECKOUT, "release": Path(folder)}
        subprocess.run([sys.executable, "-m", "compileall", "-q", *(code / "skipjax" for code in found.values())])
        yield found


def output_of(code, folder, *arguments):
    """What Python prints with these arguments, in `folder`, which keeps its compiled programs."""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(Path(folder) / "cache"), "PYTHONPATH": str(code)}
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, env=os.environ | settings, text=True)
