"""Sweeps of a user's own task, data, modules and optimiser."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from skipjax.errors import SkipjaxError
from skipjax.sweep import Study, sweep
from skipjax.sweep.planning.grid import Grid
from skipjax.training.trainer import Trainer

X = np.random.default_rng(0).normal(size=(200, 3))
QUANTITY = {"arrays": (X, 500 + 20 * X[:, 0] - 10 * X[:, 1]), "task": "regression"}
CLASSES = (X, X[:, 0] > 0)
# Each token decides the next.
CYCLE = {"arrays": np.arange(1001) * 3 % 7, "task": "language", "context": 8}
BRIEF = {"optimizer": "adamw", "rate": 0.03, "steps": 60, "batch_size": 16}


def study(**settings):
    return Study.from_dict({"seeds": 1, "tune": False, "training": BRIEF, "execution": {"workers": 1}} | settings)


def test_regression_over_rates_in_one_program_is_reported_in_the_targets_units(tmp_path):
    asked = study(data=QUANTITY, model={"width": 8, "depth": 3}, vary={"training.rate": [1e-9, 0.03]})
    grid, results = Grid(asked), sweep(asked, tmp_path)
    assert grid.jobs[0].static is grid.jobs[1].static
    (idle, fitted), task = results.table.itertuples(), grid.jobs[0].static
    assert fitted.test_rmse < 5 < 15 < idle.test_rmse
    outputs = task.model.apply(results.weights(fitted.run), task.data.scale(task.data.test.x))
    rmse = np.sqrt(np.mean((task.data.unscale(outputs) - task.data.test.y) ** 2))
    assert fitted.test_rmse == pytest.approx(rmse, rel=1e-3)
    assert "test_error" not in results.table
    assert "accuracy" not in (tmp_path / "report.html").read_text(encoding="utf-8").split("<script")[0]


@pytest.mark.slow
def test_gpt_learns_a_cycle_and_its_loss_leaves_out_padding(tmp_path):
    asked = study(data=CYCLE, model={"name": "gpt", "width": 8, "depth": 1})
    results, task = sweep(asked, tmp_path, page=False), Grid(asked).jobs[0].static
    (run,), (x, y) = results.table.itertuples(), task.data.test
    assert (y < 0).any()
    logits = task.outputs(results.weights(run.run), x)
    expected = optax.softmax_cross_entropy_with_integer_labels(logits[y >= 0], y[y >= 0]).mean()
    assert (run.test_error, run.test_loss) == (0, pytest.approx(float(expected), rel=1e-3))


def test_a_module_arrays_a_chain_and_a_loss_straight_from_python(tmp_path):
    def loss(outputs, targets):
        return {"loss": jnp.abs(outputs[:, 0] - targets), "above": outputs[:, 0] > targets}

    training = {"optimizer": optax.chain(optax.clip(1), optax.adam(0.05)), "loss": loss, "steps": 100}
    asked = study(data={"arrays": (X, X[:, 0]), "task": "custom"}, model=nn.Dense(1), training=training)
    (run,) = sweep(asked, tmp_path, page=False).table.itertuples()
    assert run.test_loss < 0.1
    assert 0 < run.train_above < 1


def test_live_code_is_known_by_what_it_computes():
    def runs(weights=(1.0, 2.0), rate=0.1, bias=True):
        held = np.array(weights, "f")

        def loss(outputs, labels):
            return jnp.asarray(held)[labels] * optax.softmax_cross_entropy_with_integer_labels(outputs, labels)

        training = {"optimizer": optax.sgd(rate), "loss": loss}
        return tuple(Grid(study(data=CLASSES, model=nn.Dense(2, use_bias=bias), training=training)).runs)

    assert runs() == runs()
    assert len({runs(), runs(weights=(1.0, 3.0)), runs(rate=0.2), runs(bias=False)}) == 4


class Normed(nnx.Module):
    def __init__(self, in_features, classes, rngs):
        self.norm = nnx.BatchNorm(in_features, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.linear = nnx.Linear(in_features, classes, rngs=rngs)

    def __call__(self, x):
        return self.linear(self.dropout(self.norm(x + 3)))


def test_an_nnx_model_keeps_statistics_draws_new_masks_and_is_scored_as_nnx_would():
    task = Grid(study(data=CLASSES, model=Normed, training={"batch_size": 160})).jobs[0].static
    trainer = Trainer(task)
    first, other = trainer.initial(0), trainer.initial(1)
    assert not np.array_equal(first.params["linear"]["kernel"], other.params["linear"]["kernel"])
    losses = [float(task.loss(first.params, first, task.data.train, step)[0]) for step in (0, 0, 1)]
    assert losses[0] == losses[1] != losses[2]

    variables = jax.tree.map(lambda array: array[0], trainer.advance(trainer.start([0]), 0, 2).variables)
    np.testing.assert_allclose(variables["batch_stats"]["norm"]["mean"], 3 * 0.75, rtol=1e-5)
    module, x = Normed(3, 2, nnx.Rngs(9)), task.data.scale(task.data.test.x)
    for collection in variables.values():
        nnx.update(module, collection)
    module.eval()
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(task.outputs(variables, x), module(x), atol=1e-6)


class Gated(nn.Module):
    width: int

    @nn.compact
    def __call__(self, z):
        return nn.Dense(self.width)(z) * nn.sigmoid(z)


@pytest.mark.slow
def test_an_own_block_is_wired_by_graphs_and_designs(tmp_path):
    model = {"block": Gated, "width": 4, "depth": 4, "gates": "learnt"}
    results = sweep(study(data=CLASSES, model=model, topologies=["dense", "rezero"]), tmp_path, page=False)
    dense, rezero = (results.weights(run)["params"] for run in results.table.run)
    assert set(dense["layer_1"]) == {"Dense_0"}
    assert np.all(dense["wiring"]["gates"] != 1) and np.all(rezero["wiring"]["gains"] != 0)
    assert results.table.test_error.max() < 0.2


class Bag(nn.Module):
    vocabulary: int
    classes: int

    @nn.compact
    def __call__(self, tokens):
        return nn.Dense(self.classes)(nn.Embed(self.vocabulary, 4)(tokens).mean(axis=1))


@pytest.mark.slow
def test_classifying_rows_of_tokens(tmp_path):
    tokens = np.random.default_rng(0).integers(4, size=(200, 3))
    data = {"arrays": (tokens, (tokens == 3).any(axis=1)), "tokens": True}
    assert sweep(study(data=data, model=Bag), tmp_path, page=False).table.test_error[0] < 0.1


class Peeking(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, tokens):
        return nn.Conv(self.classes, (3,))(nn.Embed(self.classes, 4)(tokens))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": CYCLE, "model": Peeking}, "depends on later tokens"),
        ({"data": CYCLE}, "mlp reads numbers, but the data holds text; use gpt"),
        ({"data": CLASSES, "model": {"name": "gpt"}}, "gpt reads text"),
        ({"data": QUANTITY, "measures": ["margin"]}, "margin needs outputs that score classes"),
        ({"data": QUANTITY, "training": {"label_smoothing": 0.1}}, "needs classes"),
        ({"data": QUANTITY | {"task": "custom"}}, "has no loss"),
        ({"data": CLASSES, "model": {"block": nn.Dense(5), "width": 4}}, "keep the shape"),
        ({"data": CLASSES, "topologies": ["value-residual"]}, "two attention blocks"),
    ],
)
def test_what_cannot_apply_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(SkipjaxError, match=message):
        sweep(study(**settings), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_all_measures_means_those_that_apply():
    names = {measure.name for measure in Grid(study(data=QUANTITY, measures="all")).measuring.wanted.values()}
    assert "path_norm" in names and "margin" not in names
