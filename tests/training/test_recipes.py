"""Recipes against the optax that a user would write by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.training import Recipe, train
from skipjax.training.steps import Task
from skipjax.training.timeline import Timeline, rates_of
from skipjax.training.trainer import Trainer

MODEL = ModelSpec(width=6, depth=3).build(3, "1>2")
KERNELS = {f"layer_{index}": {"kernel": True, "bias": False} for index in range(3)}


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(0)
    return DataSpec(arrays=(generator.normal(size=(50, 4)), np.arange(50) % 3)).load()


def muon():
    hidden = optax.contrib.MuonDimensionNumbers()
    axes = {name: {"kernel": None if name == "layer_2" else hidden, "bias": None} for name in KERNELS}
    return optax.contrib.muon(0.01, muon_weight_dimension_numbers=lambda _: axes, consistent_rms=0.2)


@pytest.mark.parametrize(
    ("settings", "by_hand"),
    [
        (
            {"optimizer": "adamw", "weight_decay": 0.5, "beta2": 0.9, "clip_norm": 0.05, "label_smoothing": 0.1},
            optax.chain(optax.clip_by_global_norm(0.05), optax.adamw(0.01, b2=0.9, weight_decay=0.5, mask=KERNELS)),
        ),
        ({"optimizer": "muon", "weight_decay": 0}, muon()),
        (
            {"optimizer": "optax:lion", "weight_decay": 0.3, "optimizer_args": {"b1": 0.5}, "schedule": "linear"},
            optax.lion(optax.linear_schedule(0.01, 1e-4, 4), b1=0.5, weight_decay=0.3),
        ),
    ],
    ids=["adamw", "muon", "factory"],
)
def test_four_steps(data, settings, by_hand):
    # With the whole set as the batch, the shuffle cannot matter.
    recipe = Recipe(steps=4, rate=0.01, **settings)
    trainer = Trainer(Task(MODEL, data, recipe))
    params, soft = trainer.initial(0).params, optax.smooth_labels(np.eye(3)[data.train.y], recipe.label_smoothing)

    def loss(params):
        return optax.softmax_cross_entropy(MODEL.apply({"params": params}, data.scale(data.train.x)), soft).mean()

    @jax.jit
    def step(params, state):
        updates, state = by_hand.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    state = by_hand.init(params)
    with jax.default_matmul_precision("highest"):
        for _ in range(4):
            params, state = step(params, state)
    found = trainer.advance(trainer.start([0]), 0, 4).params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[0], b, atol=1e-5), found, params)


@pytest.mark.parametrize(
    ("schedule", "falling"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.8, 0.6, 0.4]), ("cosine", [1, 0.88284, 0.6, 0.31716])],
)
def test_the_rate_warms_up_then_follows_its_schedule_then_stays_at_the_tails(schedule, falling):
    recipe = Recipe(rate=1, tail_rate=0.2, epochs=3, tail_epochs=1, warmup_steps=2, schedule=schedule)
    found = Timeline(recipe, 2).rate(jnp.arange(8), rates_of(recipe))
    np.testing.assert_allclose(found, [0.5, 1, *falling, 0.2, 0.2], atol=1e-5)


@pytest.mark.parametrize(
    ("design", "own"), [("mhc", ["dynamic"]), ("hyper-connections", ["dynamic"]), ("denseformer", ["average_1"])]
)
def test_decay_spares_biases_norms_and_a_designs_gains(design, own):
    data = DataSpec(arrays=np.random.default_rng(0).integers(5, size=(20, 4)), task="language").load()
    mask = Task(ModelSpec(name="gpt", width=8, depth=1).build(5, design), data, Recipe()).trained.roles.decayed
    names = [path[-1].key for path, is_decayed in jax.tree.leaves_with_path(mask) if is_decayed]
    assert names == ["kernel"] * 7 + ["token_embedding", *own]


def test_runs_at_different_rates_in_one_batch_are_those_trained_apart(data):
    recipes = [
        Recipe(optimizer="adamw", steps=5, rate=rate, weight_decay=decay) for rate, decay in [(0.1, 0), (0.01, 1)]
    ]
    shared, apart = (Trainer(Task(MODEL, data, recipe)) for recipe in recipes)
    together = shared.advance(shared.start([3, 3], rates=list(map(rates_of, recipes))), 0, 5).params["layer_1"][
        "kernel"
    ]
    np.testing.assert_allclose(
        together[1], apart.advance(apart.start([3]), 0, 5).params["layer_1"]["kernel"][0], atol=1e-6
    )
    assert np.abs(together[0] - together[1]).max() > 0.1


def test_a_length_in_steps_may_end_inside_an_epoch(data):
    (run,) = train(MODEL, data, Recipe(steps=6, batch_size=10), [0])
    assert run.history["epoch"][-1] == 1.5
    assert run.metrics["test_loss"] == run.history["test_loss"][-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adamww"}, "adamw"),
        ({"steps": 5, "epochs": 2}, "remove one"),
        ({"steps": 5, "warmup_steps": 5}, "outlasts"),
        ({"optimizer_args": {"b1": 0.5}}, "for a factory"),
        ({"optimizer": "optax:lion", "momentum": 0.5}, "momentum would not reach"),
        ({"optimizer": "optax:adam", "weight_decay": 0.1}, "weight_decay would not reach"),
        ({"optimizer": "optax:lion", "optimizer_args": {"beta": 1}}, "optimizer_args"),
        ({"optimizer": optax.adam(0.1), "rate": 0.5}, "rate would not reach"),
        ({"loss": "huber"}, "module:function"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(data, settings, message):
    with pytest.raises(SkipjaxError, match=message):
        train(MODEL, data, Recipe.from_dict(settings), [0])


@pytest.mark.slow
def test_a_batch_of_text_taken_in_pieces_has_the_whole_batchs_gradient():
    generator = np.random.default_rng(0)
    # Rows of very different lengths, so that the pieces weigh differently.
    rows = np.where(np.arange(65) <= np.arange(1, 49, 2)[:, None], generator.integers(5, size=(24, 65)), -1)
    data = DataSpec(arrays={"x_train": rows, "x_test": rows}, task="language").load()
    task = Task(ModelSpec(name="gpt", width=8, depth=1).build(5), data, Recipe())
    state = Trainer(task).initial(0)
    found = jax.jit(task.gradients)(state, data.train, 0)
    (loss, stats), gradients = jax.jit(jax.value_and_grad(task.loss, has_aux=True))(state.params, state, data.train, 0)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, (loss, gradients, stats))
