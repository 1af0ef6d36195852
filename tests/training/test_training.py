import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.models.catalogue import FAMILIES
from skipjax.regularizers import decorrelation_penalty
from skipjax.topology import Topology
from skipjax.training import Recipe, train
from skipjax.training.augmenting import crop_and_flip
from skipjax.training.loop import BatchState, outcomes, proceed
from skipjax.training.placement import profile
from skipjax.training.steps import Task
from skipjax.training.trainer import Trainer

MODEL = ModelSpec(width=8).build(10, "1,1,1(5)")
RECIPE = Recipe(epochs=2, tail_epochs=2, batch_size=32, rate=0.05)


@pytest.fixture(scope="module")
def data():
    return DataSpec(name="fashion-mnist-sample", train_size=100, test_size=70, resize=8).load()


@pytest.fixture(scope="module")
def trainer(data):
    return Trainer(Task(MODEL, data, RECIPE))


def assert_close(found, expected, atol=2e-6):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol), found, expected)


def row(tree, index):
    return jax.tree.map(lambda array: np.array(array[index]), tree)


def finish(trainer, progress):
    for _ in proceed(trainer, progress):
        pass
    return outcomes(trainer, progress, len(progress.state.seed))


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@pytest.mark.parametrize("settings", [{}, {"optimizer": "adam", "rate": 0.01, "decorrelation": 1e-3}])
def test_steps_equal_plain_optax_with_the_small_rate_in_the_tail(data, settings):
    # With the whole set as the batch, the shuffle cannot matter.
    recipe = Recipe(epochs=2, tail_epochs=2, tail_rate=0.003, weight_decay=0.1, **settings)
    trainer = Trainer(Task(MODEL, data, recipe))
    params = trainer.initial(5).params

    def loss(params):
        decay = sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(params)) / 2
        fit = cross_entropy(MODEL.apply({"params": params}, data.scale(data.train.x)), data.train.y)
        return fit + 0.1 * decay + recipe.decorrelation * decorrelation_penalty(params)

    def rate(step):
        return jnp.where(step < 2, recipe.rate, 0.003)

    optimiser = optax.adam(rate) if settings else optax.sgd(rate, momentum=0.9)
    state = optimiser.init(params)

    @jax.jit
    def step(params, state):
        updates, state = optimiser.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    with jax.default_matmul_precision("highest"):
        for _ in range(4):
            params, state = step(params, state)
    assert_close(row(trainer.advance(trainer.start([5]), 0, 4).params, 0), params, atol=1e-5)


def test_a_seed_trains_the_same_alone_in_a_batch_step_by_step_and_with_its_graph_as_data(data, trainer):
    batch = trainer.advance(trainer.start([0, 1, 2]), 0, 5).params
    gated, gates = MODEL.clone(topology=Topology.parse("dense")), MODEL.topology.adjacency().astype("f")
    stepwise, as_data = Trainer(trainer.task, scan=False), Trainer(Task(gated, data, RECIPE))
    assert_close(row(trainer.advance(trainer.start([1]), 0, 5).params, 0), row(batch, 1))
    assert_close(row(stepwise.advance(stepwise.start([1]), 0, 5).params, 0), row(batch, 1))
    mixed = as_data.advance(as_data.start([1, 1], np.stack([0 * gates, gates])), 0, 5).params
    assert_close(row(mixed, 1), row(batch, 1))
    for other in (row(mixed, 0), row(batch, 0)):
        assert np.abs(other["layer_1"]["kernel"] - batch["layer_1"]["kernel"][1]).max() > 1e-3


def test_how_steps_are_cut_into_calls_changes_no_bit(trainer):
    state = trainer.start([0, 1, 2])
    for first, count in ((0, 1), (1, 4), (5, 2)):
        state = trainer.advance(state, first, count)
    assert_close(state, trainer.advance(trainer.start([0, 1, 2]), 0, 7), atol=0)


def test_an_epoch_is_a_new_shuffle_for_each_seed(trainer):
    first, second = (np.array(trainer.feeder.shuffle((0, 1), epoch)).reshape(2, -1) for epoch in (0, 1))
    assert len({tuple(order) for order in (*first, *second)}) == 4
    assert len(set(first[0])) == 96


def test_metrics_are_tail_means_of_scores_on_the_whole_splits(data, trainer):
    outcome = finish(trainer, BatchState(trainer.start([0, 1, 2])))[1]
    history, metrics = outcome.history, outcome.metrics
    assert history["epoch"].tolist() == [0, 1, 2, 3, 4]
    for name, split in data.splits.items():
        logits = trainer.task.outputs(outcome.final, data.scale(split.x))
        assert history[f"{name}_loss"][-1] == pytest.approx(float(cross_entropy(logits, split.y)), rel=1e-5)
        assert history[f"{name}_error"][-1] == np.mean(np.array(logits).argmax(axis=1) != split.y)
    gaps = (history["test_loss"] - history["train_loss"])[3:]
    assert (metrics["gap"], metrics["gap_std"]) == pytest.approx((gaps.mean(), gaps.std(ddof=1)))
    assert metrics["error_gap"] == metrics["test_error"] - metrics["train_error"]
    assert history["train_loss"][-1] < history["train_loss"][0]
    assert_close(outcome.init["params"], trainer.initial(1).params, atol=0)


def test_a_diverged_seed_is_recorded_and_spoils_no_other(trainer):
    state = jax.tree.map(np.array, trainer.start([0, 1, 2]))
    state.params["layer_0"]["kernel"][1] *= 1e30
    spoilt, clean = (finish(trainer, BatchState(start)) for start in (trainer.place(state), trainer.start([0, 1, 2])))
    assert [outcome.status for outcome in spoilt] == ["ok", "diverged", "ok"]
    assert spoilt[1].metrics == {}
    assert_close([spoilt[0].final, spoilt[2].final], [clean[0].final, clean[2].final], atol=0)


def test_batch_statistics_are_per_seed_and_used_in_evaluation(data):
    model = ModelSpec(width=4, depth=2, batch_norm=True).build(10)
    runs = train(model, data, Recipe(epochs=1, tail_epochs=0, rate=1e-12), [0, 1])
    x = data.scale(data.train.x)
    for run in runs:
        layer = run.init["params"]["layer_0"]
        before_norm = x.reshape(100, -1) @ layer["kernel"] + layer["bias"]
        assert_close(run.final["batch_stats"]["norm_0"]["mean"], 0.1 * before_norm.mean(axis=0))
        loss = cross_entropy(model.apply(run.final, x, train=False), data.train.y)
        assert run.metrics["train_loss"] == pytest.approx(float(loss), rel=1e-4)


def test_bfloat16_trains_float32_weights_to_nearly_the_same_place(data, trainer):
    half = Trainer(Task(MODEL, data, RECIPE.model_copy(update={"precision": "bfloat16"})))
    found, exact = (each.advance(each.start([1]), 0, 2).params["layer_4"]["kernel"] for each in (half, trainer))
    assert found.dtype == jnp.float32
    assert (
        0 < np.abs(found - exact).max() < 0.1 * np.abs(exact[0] - trainer.initial(1).params["layer_4"]["kernel"]).max()
    )


def test_crop_and_flip_gives_shifts_and_mirrors_of_each_image():
    image = np.arange(1.0, 101).reshape(10, 10)
    padded = np.pad(image, 4)
    crops = [padded[i : i + 10, j : j + 10] for i in range(9) for j in range(9)]
    allowed = {variant.astype("f").tobytes() for crop in crops for variant in (crop, crop[:, ::-1])}
    drawn = jax.jit(crop_and_flip)(jax.random.key(0), np.tile(image[None, ..., None], (3000, 1, 1, 1)).astype("f"))
    assert {one.tobytes() for one in np.array(drawn)} == allowed


class Convolutional(nn.Module):
    classes: int = 10

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.classes)(nn.Conv(2, (3, 3))(x).mean(axis=(1, 2)))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the rules for CPU")
def test_layouts_avoid_the_slow_paths(data):
    dense, built_in, own = (
        profile(Task(model, data, RECIPE))
        for model in (MODEL, ModelSpec(name="cnn", width=4).build(10), Convolutional())
    )
    assert [(cost.scan, cost.most_runs() > 1) for cost in (dense, built_in, own)] == [
        (True, True),
        (True, False),
        (False, False),
    ]


def test_a_model_with_the_wrong_outputs_is_refused(data):
    with pytest.raises(SkipjaxError, match=r"returns shape \(32, 3\) where \(32, 10\) is needed"):
        train(Convolutional(3), data, RECIPE, [0])


QUICK_TO_COMPILE = ("mlp", "cnn", "fcn", "fcn1", "fcn2", "fcn3")
# These only have more or wider layers than another, and tests/release checks what they compute.
LARGER_COPIES = ("resnet34", "wide-resnet50", "vgg16", "vgg19", "vgg16*", "vgg19*")


@pytest.mark.parametrize(
    "settings",
    [
        *(
            pytest.param({"name": name}, id=name, marks=() if name in QUICK_TO_COMPILE else pytest.mark.slow)
            for name, family in FAMILIES.items()
            if family.reads != "text" and name not in LARGER_COPIES
        ),
        pytest.param({"name": "vgg16", "head": "imagenet", "batch_norm": True}, id="imagenet", marks=pytest.mark.slow),
    ],
)
def test_a_step_of_every_model_moves_its_first_and_last_kernels(settings):
    data = DataSpec(name="fashion-mnist-sample", train_size=16, test_size=16, resize=16, augment=True).load()
    width = {"hidden": [16]} if settings["name"] == "fcn" else {"width": 64 if "fcn" in settings["name"] else 8}
    model = ModelSpec(**settings, **width).build(data.classes)
    if settings["name"] == "densenet121":
        model = model.clone(blocks=(2, 2))
    trainer = Trainer(Task(model, data, Recipe(weight_decay=0)))
    before = trainer.task.drawing(0)["params"]
    after = row(trainer.stored(trainer.advance(trainer.start([0]), 0, 1).params), 0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    for name in ("layer_0", f"layer_{sum('layer' in key for key in before) - 1}"):
        assert np.abs(after[name]["kernel"] - before[name]["kernel"]).max() > 0
