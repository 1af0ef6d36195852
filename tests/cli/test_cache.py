import os
import subprocess
import sys

import pytest

COMPILE = """
import jax
from skipjax.cli.process import use_compilation_cache
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(lambda x: 2 * x + 1)(3))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_a_compiled_program_that_was_cut_short_is_replaced(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}

    def run():
        command, variables = [sys.executable, "-c", COMPILE], environment | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)

    run()
    (entry,) = tmp_path.glob("skipjax/compiled/*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    again = run()
    assert again.stdout == "7\n" and "compilation cache" not in again.stderr and entry.stat().st_size > 100
