import os
import re
import weakref

import jax
import numpy as np
import pytest

from skipjax.errors import SkipjaxError
from skipjax.sweep import Study, sweep
from skipjax.sweep.execution import slurm
from skipjax.sweep.execution.batching import divide
from skipjax.sweep.execution.jobs import Execution
from skipjax.sweep.planning.grid import Grid
from skipjax.training.trainer import Trainer


@pytest.mark.parametrize(
    ("topologies", "seeds", "expected"),
    [
        ('"named"', 2, [[0] * 7, [1] * 7] * 2 + [[0] * 6, [1] * 6] * 2),
        ('["0,0,0", "1>3", "3,2,1"]', 4, [[0, 0, 0, 1, 1, 1], [2, 2, 2, 3, 3, 3]]),
        ('"0,0,0"', 10, [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]),
    ],
)
def test_batches_keep_each_seeds_runs_together(tmp_path, write_study, topologies, seeds, expected):
    runs = Grid(Study.from_toml(write_study(tmp_path, top=f"topologies = {topologies}\nseeds = {seeds}"))).runs
    batches = divide(runs, Execution(workers=1), processes=1)
    assert sorted(run for batch in batches for run in batch.runs) == sorted(runs)
    if jax.default_backend() == "cpu":
        assert [[runs[run].seed for run in batch.runs] for batch in batches] == expected


def test_a_failed_batch_lets_go_of_its_arrays(tmp_path, write_study, monkeypatch):
    held = []

    def failing(self, state, step, count):
        held.append(weakref.ref(state.params["layer_0"]["kernel"]))
        raise RuntimeError("broken")

    monkeypatch.setattr(Trainer, "advance", failing)
    with pytest.raises(SkipjaxError, match="broken") as raised:
        sweep(write_study(tmp_path), tmp_path / "out")
    assert [array() for array in held] == [None, None]
    assert "in failing" in raised.value.__cause__.__notes__[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def swept(tmp_path, cli, monkeypatch):
    """A finished sweep of a data file: its arguments, and what it printed. Drawing the page is left to other tests."""
    monkeypatch.setattr("skipjax.report.contents.Report.sections", [])
    generator = np.random.default_rng(0)
    np.savez(tmp_path / "data.npz", x=generator.normal(size=(200, 4)), y=generator.integers(2, size=200))
    (tmp_path / "study.toml").write_text(
        'seeds = 2\ntune = false\ndata = { path = "data.npz" }\nmodel = { width = 64, depth = 3 }\n'
        'training = { steps = 3, optimizer = "sgd" }'
    )
    arguments = ("sweep", tmp_path / "study.toml", "--out", tmp_path / "out")
    return arguments, cli(*arguments)


def test_a_dry_run_lists_what_is_missing_and_writes_nothing(tmp_path, cli, swept, monkeypatch):
    monkeypatch.setattr("skipjax.sweep.execution.forecast._SECONDS_TIMED", 0.01)
    study = tmp_path / "study.toml"
    study.write_text(study.read_text().replace("seeds = 2", "seeds = 4"))
    before = contents(tmp_path)
    printed = cli(*swept[0], "--dry-run").out
    assert "4 runs: 2 stored, 2 to train\n  none: seeds 2, 3\n" in printed
    assert re.search(r"Memory: about [\d.]+ [kMG]B\n.*\nTime: about (a|\d+) \w+ to train", printed)
    # Two runs' first and last weights, and room for two checkpoints with momentum, of 4,610 float32 weights each.
    assert 0 < float(re.search(r"Disk: about ([\d.]+) kB", printed)[1]) - 2 * 6 * 4610 * 4 / 1000 < 50
    assert "4 runs: 0 stored" in cli("sweep", study, "--out", tmp_path / "new", "--dry-run").out
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_a_rerun_trains_nothing_and_prints_the_same(cli, swept):
    again = cli(*swept[0])
    assert (again.code, again.out) == (0, swept[1].out.replace("0 stored, 2 to train", "2 stored, 0 to train"))


def test_the_slurm_script_passes_on_the_cpus_and_leaves_out_a_switch_that_is_off(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    for name, text in {"srun": "", "sbatch": f'cp "$1" {tmp_path}/script; echo Submitted batch job 7'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    settings = slurm.Slurm(jobs=2, cpus=6, options={"exclusive": False, "contiguous": True, "nice": 0})
    assert slurm.submit(print, settings, tmp_path) == ["7_0", "7_1"]
    lines = (tmp_path / "script").read_text().splitlines()
    assert {"#SBATCH --contiguous", "#SBATCH --nice=0", "#SBATCH --cpus-per-task=6"} <= set(lines)
    assert 'export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"' in lines
    assert not any("exclusive" in line for line in lines)
