"""Real processes, really killed. Each must end with the bytes of an undisturbed run."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from skipjax.store.folder import Store
from skipjax.sweep import Results, search

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")]
needs_slurm = pytest.mark.skipif("SKIPJAX_TEST_SLURM" not in os.environ, reason="needs the cluster of .ci/slurm")
PATIENCE = 600


def wait_for(condition, process=None):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def finish(process, code=0):
    printed = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == code, printed
    assert "Traceback" not in printed
    return printed


def stored(out):
    return {path.relative_to(out): path.read_bytes() for path in [out / "results.csv", *out.glob("runs/*/*")]}


@pytest.fixture(scope="module")
def long_study(write_study):
    def write(folder, execution="checkpoint_seconds = 0", more=""):
        return write_study(
            folder, training="epochs = 300", execution=f"runs_per_batch = 2\nworkers = 1\n{execution}", more=more
        )

    return write


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, long_study):
    folder = tmp_path_factory.mktemp("undisturbed")
    subprocess.run(
        [sys.executable, "-m", "skipjax", "sweep", long_study(folder, ""), "--out", folder / "out"], check=True
    )
    return stored(folder / "out")


def checkpoints(out):
    return list(out.glob("batches/*/checkpoint.json"))


def test_kill_at_each_stage(tmp_path, long_study, launch, undisturbed):
    study, out = long_study(tmp_path), tmp_path / "out"
    for moment in (
        "skipjax.json",
        "batches/*/checkpoint.json",
        "runs/*/init*",
        "runs/*/result.json",
        "runs/*/measures*",
    ):
        before = set(out.glob(moment))
        process = launch("sweep", study, "--out", out)
        wait_for(lambda: set(out.glob(moment)) - before, process)  # noqa: B023
        process.kill()
        finish(process, -signal.SIGKILL)
    assert "0 running" in finish(launch("status", out))
    finish(launch("sweep", study, "--out", out))
    assert stored(out) == undisturbed
    assert not checkpoints(out)


def test_ctrl_c_saves_the_batch_and_the_next_run_starts_from_there(tmp_path, long_study, launch, undisturbed, cli):
    study, out = long_study(tmp_path, execution=""), tmp_path / "out"
    process = launch("sweep", study, "--out", out, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: list(out.glob("batches/*")) and "2 running" in cli("status", out).out, process)
    process.send_signal(signal.SIGINT)
    assert "Run the same command again" in finish(process, 130)
    (checkpoint,) = checkpoints(out)
    step = json.loads(checkpoint.read_text())["step"]
    interrupted = json.loads(checkpoint.with_name("batch.json").read_text())["runs"][0]
    elsewhere = shutil.copytree(out, tmp_path / "elsewhere")
    finish(launch("sweep", study, "--out", out))
    assert stored(out) == undisturbed

    # On three devices, which do not divide a batch of two, the change is recorded with the step it happened at.
    printed = finish(
        launch(
            "sweep", study, "--out", elsewhere, env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
        )
    )
    assert "resumes on other hardware" in printed
    segments = Store(elsewhere).result(interrupted).execution
    assert [(segment.devices, segment.from_step) for segment in segments] == [(1, 0), (3, step)]


@pytest.mark.parametrize(("name", "depth"), [("power-plant", 3), ("shakespeare", 1), ("own-model", 4)])
def test_an_example_killed_in_training_ends_as_an_undisturbed_one(tmp_path, launch, name, depth):
    """Shortened, and on made-up files."""
    folder, generator = (
        shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples"),
        np.random.default_rng(0),
    )
    np.savetxt(
        folder / "power-plant.csv", generator.normal(size=(2000, 3)), delimiter=",", header="a,b,output", comments=""
    )
    (folder / "play.txt").write_text("".join(generator.choice(list("abc "), 70_000)), encoding="utf-8")
    study = folder / f"{name}.toml"
    text = study.read_text(encoding="utf-8").replace(
        'name = "tiny-shakespeare"', 'path = "play.txt"\ntask = "language"'
    )
    for key, value in {"steps": 40, "warmup_steps": 5, "seeds": 1, "width": 8, "depth": depth}.items():
        text = re.sub(rf"\b{key} = \d+", f"{key} = {value}", text)
    text = re.sub(r"topologies = .*", 'topologies = ["random-1"]', text)
    study.write_text(f"{text}\n[execution]\ncheckpoint_seconds = 0", encoding="utf-8")

    finish(launch("sweep", study, "--out", tmp_path / "whole"))
    process = launch("sweep", study, "--out", tmp_path / "out")
    wait_for(lambda: checkpoints(tmp_path / "out"), process)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert checkpoints(tmp_path / "out")
    assert "damaged" not in finish(launch("sweep", study, "--out", tmp_path / "out"))
    assert stored(tmp_path / "out") == stored(tmp_path / "whole")
    assert (tmp_path / "out/report.html").exists()


def test_a_damaged_checkpoint_starts_its_batch_again(tmp_path, long_study, launch, undisturbed):
    study, out = long_study(tmp_path), tmp_path / "out"
    process = launch("sweep", study, "--out", out)
    wait_for(lambda: checkpoints(out), process)
    process.terminate()
    finish(process, 130)
    for file in out.glob("batches/*/step-*"):
        file.write_bytes(file.read_bytes()[:-4] + b"rot!")
    assert "is damaged" in finish(launch("sweep", study, "--out", out))
    assert stored(out) == undisturbed


def test_a_full_disk(tmp_path, long_study, launch, undisturbed):
    study, disk = long_study(tmp_path), tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=140k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        assert "free some space" in finish(launch("sweep", study, "--out", disk / "out"), 1)
        assert list(disk.glob("out/runs/*/result.json"))
        subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
        finish(launch("sweep", study, "--out", disk / "out"))
        assert stored(disk / "out") == undisturbed
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


COUNTING = """
import sys
from skipjax.sweep import sweep
from skipjax.sweep.execution.worker import Worker

train = Worker.train
Worker.train = lambda self, batch: (print("trains", *batch.runs, flush=True), train(self, batch))
sweep(sys.argv[1], sys.argv[2])
"""


def test_two_processes_share_the_work(tmp_path, long_study, undisturbed):
    command = [sys.executable, "-c", COUNTING, long_study(tmp_path), tmp_path / "out"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for _ in range(2)]
    shares = [[line for line in finish(process).splitlines() if line.startswith("trains")] for process in both]
    assert all(shares)
    assert len(shares[0] + shares[1]) == len({*shares[0], *shares[1]}) == 4
    assert stored(tmp_path / "out") == undisturbed


def test_three_devices_and_static_graphs_agree_with_one_device_and_graphs_as_data(tmp_path, write_study, launch):
    tables = []
    for devices, execution in (("1", 'graph = "static"'), ("3", "runs_per_batch = 8")):
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": devices}
        finish(
            launch("sweep", write_study(tmp_path, execution=execution), "--out", tmp_path / devices, env=environment)
        )
        tables.append(Results(tmp_path / devices).table)
    np.testing.assert_allclose(*(table[["test_loss", "pb", "wc"]] for table in tables), rtol=1e-4)
    (used,) = Store(tmp_path / "3").result(tables[1].run[7]).execution
    assert (used.devices, used.runs_per_batch, used.graph) == (3, 8, "data")


@pytest.fixture(scope="module")
def searched(tmp_path_factory, write_study):
    """A search's study, and what it finds undisturbed."""
    folder = tmp_path_factory.mktemp("searched")
    execution, more = "runs_per_batch = 2\nworkers = 1", "[search]\nbudget = 8\n[slurm]\njobs = 2\ncpus = 1"
    study = write_study(folder, top="", training="epochs = 100", execution=execution, more=more)
    search(study, folder / "out")
    return study, stored(folder / "out")


def test_a_search_killed_half_way(tmp_path, searched, launch, cli):
    (study, expected), out = searched, tmp_path / "out"
    process = launch("search", study, "--out", out)
    wait_for(lambda: len(list(out.glob("runs/*/result.json"))) >= 6, process)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert "Stage: " in cli("status", out).out
    assert "is unfinished" in cli("report", out).err
    assert "topologies = [" in finish(launch("search", study, "--out", out))
    assert stored(out) == expected


@needs_slurm
def test_a_search_on_slurm(tmp_path, searched, launch):
    (study, expected), out = searched, tmp_path / "out"
    array = finish(launch("search", study, "--out", out, "--slurm")).split(" as ")[1].partition(".")[0]
    wait_for(lambda: not subprocess.check_output(["squeue", "--noheader", "--jobs", array]))
    assert (out / "choice.json").exists(), [file.read_text() for file in out.glob("slurm/*_log.*")]
    assert stored(out) == expected


@needs_slurm
def test_a_slurm_array_survives_pre_emption(tmp_path, long_study, launch, undisturbed, cli):
    out = tmp_path / "out"
    study = long_study(tmp_path, more="[slurm]\njobs = 2\ncpus = 1\nminutes = 30")
    array = finish(launch("sweep", study, "--out", out, "--slurm")).split(" as ")[1].partition(".")[0]

    def slurm(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def log():
        return "".join(file.read_text() for file in out.glob("slurm/*_log.*"))

    try:
        wait_for(lambda: checkpoints(out))
        # A job of the partition "urgent" that needs the whole node makes Slurm pre-empt the array and requeue it.
        # Without the store's lock the array cannot finish first.
        with Store(out).lock():
            slurm("sbatch", "--wait", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
        assert "Restarts=1" in slurm("scontrol", "show", "job", array)
        assert not (out / "report.html").exists()
        slurm("scontrol", "update", f"JobId={array}", "StartTime=now")
        wait_for(lambda: not slurm("squeue", "--noheader", "--jobs", array))
    finally:
        slurm("scancel", array)
    assert "8 done" in cli("status", out).out, log()
    assert stored(out) == undisturbed

    refused = long_study(tmp_path, more='[slurm]\npartition = "nowhere"')
    assert "Slurm refused the jobs" in finish(launch("sweep", refused, "--out", out, "--slurm"), 1)
