import subprocess
import sys

import pytest

SMALL = """
name = "small"
{top}

[data]
name = "fashion-mnist-sample"
train_size = 200
test_size = 100
validation_size = 0
resize = 8

[model]
{model}

[training]
batch_size = 50
tail_epochs = 2
{training}

[execution]
{execution}

{more}
"""


@pytest.fixture(scope="session")
def write_study():
    def write(folder, **parts):
        usual = {
            "top": 'topologies = ["0,0,0", "1,0,0(3)", "1>3,2>4", "3,2,1"]\nseeds = 2',
            "model": "width = 8",
            "training": "epochs = 3",
            "execution": "runs_per_batch = 4",
            "more": "",
        }
        (folder / "study.toml").write_text(SMALL.format(**usual | parts), encoding="utf-8")
        return folder / "study.toml"

    return write


@pytest.fixture
def launch():
    """Start `skipjax ...` as a process of its own. None outlives the test."""
    started = []

    def launch(*arguments, prefix=(), **options):
        command = [*prefix, sys.executable, "-m", "skipjax", *map(str, arguments)]
        started.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
        )
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()
