"""Every study in experiments/ builds, and takes a step with a narrow network on a few random examples."""

from pathlib import Path

import jax
import numpy as np
import pytest

from skipjax._common.devices import Machine, pointed_at
from skipjax.data import DataSpec
from skipjax.studies.study_file import loader_for, with_data_at
from skipjax.sweep import CertificateStudy, Study, certify_study
from skipjax.sweep.planning.study import cells_of
from skipjax.sweep.planning.tasks import Tasks
from skipjax.training.timeline import rates_of

FILES = sorted(Path(__file__).parents[2].glob("experiments/*.toml"))
CERTIFICATES = [file for file in FILES if file.name.startswith("certificate-")]
each_sweep = pytest.mark.parametrize("file", sorted({*FILES} - {*CERTIFICATES}), ids=lambda file: file.stem)


def changed(settings, **changes):
    return settings.model_copy(update=changes)


def noise(count):
    generator = np.random.default_rng(0)
    return {"x": generator.integers(256, size=(count, 16, 16, 3), dtype=np.uint8), "y": np.arange(count) % 2}


def random_data(spec):
    text = np.random.default_rng(0).integers(10, size=(40, 9))
    return DataSpec(arrays=text if spec.task == "language" else noise(20), task=spec.task, augment=spec.augment).load()


@pytest.fixture(scope="module")
def quick_to_compile():
    """Compiling takes far longer than one step. A GPU's operations are fewer than the CPU's, and run on either."""
    jax.config.update("jax_disable_most_optimizations", True)
    with pointed_at(Machine("gpu", tuple(jax.devices()), 2**32)):
        yield
    jax.config.update("jax_disable_most_optimizations", False)


@each_sweep
def test_a_studys_models_build(file):
    study = Study.from_toml(file)
    assert all(cell.setup.model.build(10, cell.graph).classes == 10 for cell in cells_of(study, loader_for(study)))


@pytest.mark.slow
@each_sweep
def test_a_studys_first_network_takes_a_step(file, quick_to_compile):
    study = Study.from_toml(file)
    smaller = {"fcn": {}, "gpt": {"width": 8, "depth": 2}}.get(study.model.name, {"width": 8})
    study = changed(study, variants=study.variants[:1], model=changed(study.model, **smaller))
    # The last of its settings has the strongest penalty.
    cell = cells_of(study, loader_for(study))[-1]
    task = Tasks(loader_for(study), random_data).task(cell, cell.graph)
    state, generator = jax.eval_shape(task.start, np.uint32(0)), np.random.default_rng(0)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state)._replace(
        params=jax.tree.map(lambda leaf: generator.normal(0, 0.1, leaf.shape).astype("f"), state.params),
        rates=rates_of(task.recipe),
    )
    after = jax.jit(task.step)(state, task.data.train, np.int32(1))
    moves = jax.tree.leaves(
        jax.tree.map(lambda old, new: np.abs(np.array(new) - old).max(), state.params, after.params)
    )
    assert 0 < np.max(moves) < np.inf


@pytest.mark.slow
@pytest.mark.parametrize("file", CERTIFICATES, ids=lambda file: file.stem)
def test_a_certificate_study_takes_a_step(file, tmp_path, quick_to_compile):
    np.savez(tmp_path / "noise.npz", **noise(100))
    study = with_data_at(changed(CertificateStudy.from_toml(file), data=DataSpec()), tmp_path / "noise.npz")
    if study.method == "compression":
        study = changed(study, compression=changed(study.compression, steps=2))
    else:
        study = changed(
            study,
            topologies=study.topologies and study.topologies[-1:],
            training=changed(study.training, epochs=1, tail_epochs=0),
            posterior=changed(study.posterior, steps=1, families=study.posterior.families[-1:]),
            monte_carlo=changed(study.monte_carlo, draws=2),
        )
    certify_study(study, tmp_path / "out")
    assert (tmp_path / "out/certificate.json").stat().st_size > 0
