import os
import sys
import tempfile
from typing import NamedTuple

import pytest
from hypothesis import settings

from skipjax.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Tests and the processes that they start share compiled programs, and leave the user's cache alone."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    if config.option.markexpr == "not slow":
        # These programs are tiny, so optimising their machine code costs more than it saves.
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    # The two workers have a core each, and idle BLAS threads would spin on the other's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # On a GPU, each process would otherwise take most of the memory for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def said(self):
        """The output without its line breaks."""
        return " ".join(self.out.split())


def overflows(line):
    """Only a path, or a line to copy, may be wider than 100 columns."""
    return len(line) > 100 and " " in line.strip() and not line.startswith(("  skipjax ", "  topologies = "))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process. A traceback fails the test, and so does output that is too wide."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["skipjax", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        if "--json" not in arguments:
            assert not [line for line in outcome.out.splitlines() if overflows(line)]
        return outcome

    return run


@pytest.fixture
def with_model():
    """Gives a manifest in which every cell's [model] table has some other entries."""

    def changed(manifest, entries):
        stored = manifest.model_dump()
        for cell in stored["cells"]:
            cell["configuration"]["model"] |= entries
        return type(manifest)(**stored)

    return changed
