import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from markupsafe import Markup

from skipjax.errors import SkipjaxError
from skipjax.store import StoredStudy
from skipjax.store.folder import Store
from skipjax.sweep import Study, sweep
from skipjax.sweep.planning.grid import Grid
from skipjax.training.trainer import Trainer

SMALL = {
    "topologies": ["1>2"],
    "seeds": 2,
    "tune": False,
    "data": {"name": "fashion-mnist-sample", "resize": 2, "train_size": 320, "test_size": 64},
    "model": {"width": 3, "depth": 3},
    "training": {"epochs": 1, "tail_epochs": 0, "tail_rate": 0.01, "batch_size": 32},
    "posterior": {"snapshots": 60, "every": 2, "window": 5, "full": True, "laplace": True, "rank": 3},
    "execution": {"runs_per_batch": 2},
}


@pytest.mark.slow
def test_a_study_stores_the_correlations_of_its_own_tail_and_reports_them(tmp_path):
    study = Study.from_dict(SMALL)
    run, store = sweep(study, tmp_path).table["run"][1], Store(tmp_path)
    arrays, record = store.arrays(run, "posterior"), store.result(run).posterior

    trainer, rows = Trainer(Grid(study).jobs[0].static), []
    state = trainer.advance(trainer.start([0, 1]), 0, 11)
    for step in range(11, 131, 2):
        rows.append(np.hstack([np.array(leaf)[1].ravel() for leaf in jax.tree.leaves(state.params)]))
        state = trainer.advance(state, step, 2)
    rows = np.array(rows, float)
    left = rows[2:-2] - np.lib.stride_tricks.sliding_window_view(rows, 5, axis=0).mean(-1)
    np.testing.assert_allclose(arrays["snapshots"], np.corrcoef(left[:, arrays["kept"]].T), atol=0.01)
    np.testing.assert_allclose(ravel_pytree(arrays["swag"]["mean"])[0], rows.mean(0), atol=1e-5)
    assert record.constant + sum(count for _, count in record.modules) == record.weights == 67
    np.testing.assert_allclose(np.diag(arrays["laplace"]), 1, atol=1e-6)

    page = Markup((tmp_path / "report.html").read_text()).striptags()
    for heading in ("Posterior correlations", "Do weight cosines measure", "Shapiro-Wilk rejections", "dense Laplace"):
        assert heading in page


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": {"width": 256}, "posterior": {"full": True}}, "201,226 weights takes 323.9 GB"),
        ({"posterior": {"laplace": True}}, "full = true"),
        ({"posterior": {"snapshots": 50}}, "window of 100"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_is_written(tmp_path, change, cause):
    with pytest.raises(SkipjaxError, match=cause):
        sweep(Study.from_dict(SMALL | change), tmp_path / "out")
    assert not (tmp_path / "out").exists()


class Misnamed(nn.Module):
    @nn.compact
    def __call__(self, x):
        start = nn.initializers.normal(0.3)
        z = nn.relu(x.reshape(len(x), -1) @ self.param("embedding", start, (4, 16)).T)
        return z @ self.param("bias", start, (4, 10))


def test_a_model_of_ones_own_is_read_by_its_trace(tmp_path):
    data = {"name": "fashion-mnist-sample", "train_size": 100, "test_size": 50, "resize": 4}
    training = {"epochs": 1, "tail_epochs": 1, "rate": 0.01, "batch_size": 10}
    settings = {"seeds": 1, "data": data, "training": training, "posterior": {"snapshots": 120, "window": 20}}
    sweep(Study.from_dict(settings | {"model": {"name": Misnamed()}}), tmp_path, page=False)
    (run,) = StoredStudy(tmp_path).runs
    assert (run.result.posterior.layers, [*run.result.posterior.cosines]) == (["embedding", "bias"], ["inputs", "flow"])
