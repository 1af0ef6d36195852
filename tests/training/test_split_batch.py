"""A run that is too large for one device, on four virtual ones. JAX must know of them before it starts."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys, jax, numpy as np
from skipjax._common.devices import Machine, pointed_at
from skipjax.sweep import Study, sweep
from skipjax.training import Trainer

study = Study(
    topologies=["residual"],
    seeds=1,
    data={"name": "fashion-mnist-sample", "train_size": 2004, "test_size": 50, "resize": 4},
    model={"width": 16, "depth": 10, "batch_norm": True, "merge": "mean"},
    training={"optimizer": "sgd", "rate": 0.01, "steps": 4, "batch_size": 1002},
    execution={"checkpoint_seconds": 0},
)
programs, advance = set(), Trainer.advance

def watched(trainer, *given):
    programs.add(trainer)
    return advance(trainer, *given)

with pointed_at(Machine("cpu", tuple(jax.devices()[:1]))):
    whole = sweep(study, sys.argv[1] + "/whole", page=False)
Trainer.advance = watched
with pointed_at(Machine("gpu", tuple(jax.devices()), free_bytes=2**20)):
    split = sweep(study, sys.argv[1] + "/split", page=False)
    (trainer,) = programs
    assert "all-reduce" in trainer.programs(1)["advance"].compile().as_text()
(run,) = whole.table.run
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), split.weights(run), whole.weights(run))
np.testing.assert_allclose(split.table.train_loss, whole.table.train_loss, rtol=1e-5)
"""


@pytest.mark.slow
def test_devices_share_the_examples_and_train_as_one_would(tmp_path):
    flags = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], env=os.environ | flags, check=True)
