"""A user's model, optimiser and augmentation are trained as their author meant, or else refused."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec, ReZero, SkipGraph, connect
from skipjax.studies import treatment
from skipjax.topology import Topology
from skipjax.training import Recipe, Task, refuse_untrainable, train

X = np.random.default_rng(0).normal(size=(50, 6)).astype("f")
Y = X[:, :3].argmax(axis=1)
DATA = DataSpec(arrays=(X, Y)).load()
FULL_BATCH = {"steps": 3, "batch_size": 40}


def module(body, **fields):
    """A linen module that calls body(self, x, ...), with these fields."""
    kinds = {name: type(value) for name, value in fields.items()}
    return type("Net", (nn.Module,), {"__annotations__": kinds, **fields, "__call__": nn.compact(body)})()


def task_of(model, data=DATA, **recipe):
    task = Task(model, data, Recipe(**FULL_BATCH | recipe))
    refuse_untrainable(task)
    return task


def losses(task):
    """On the training examples: in the steps 0 and 1, and as they are scored."""

    @jax.jit
    def both(state):
        return [task.loss(state.params, state, task.data.train, step)[0] for step in (0, 1)], task.score(
            state, DATA.train
        )

    in_training, (scored, _) = both(task.start(np.uint32(0), task.drawing(0)))
    return *map(float, in_training), float(scored["loss"])


def dropped(x, is_on, **options):
    return nn.Dense(3)(nn.Dropout(0.5, deterministic=not is_on, **options)(x))


class ByAttribute(nnx.Module):
    def __init__(self, rngs):
        self.training, self.last, self.rngs = False, nnx.Linear(6, 3, rngs=rngs), rngs

    def __call__(self, x):
        return self.last(x * jax.random.bernoulli(self.rngs.noise(), shape=x.shape) if self.training else x)


@pytest.mark.parametrize(
    "model",
    [
        module(lambda self, x: dropped(x, self.training), training=False),
        module(lambda self, x: dropped(x, not self.deterministic), deterministic=False),
        module(lambda self, x, is_train=False: dropped(x, is_train)),
        module(lambda self, x, inference: dropped(x, not inference)),
        module(lambda self, x, is_train: dropped(x, is_train, rng_collection="drop_path")),
        ModelSpec(name=ByAttribute).build(3),
        ModelSpec(
            width=4, depth=3, block=module(lambda self, z: nn.Dropout(0.5)(z, not self.training), training=False)
        ).build(3),
    ],
    ids=["field", "inverse field", "is_train", "inference", "own stream", "NNX attribute", "field of a block"],
)
def test_dropout_is_on_in_training_and_runs_from_before_do_not_count(model):
    task = task_of(model)
    assert len(set(losses(task))) == 3 and treatment(task) == ["mode"]


def sowing(collection, name="balance", value=lambda hidden: 0.25 + 0 * hidden.sum(), always=True):
    def body(self, x, train=False):
        hidden = nn.Dense(3)(x)
        if always or train:
            self.sow(collection, name, value(hidden))
        return hidden

    return module(body)


class AuxLoss(nnx.Variable):
    pass


class SowingInNNX(nnx.Module):
    def __init__(self, rngs):
        self.last = nnx.Linear(6, 3, rngs=rngs)

    def __call__(self, x):
        self.sow(AuxLoss, "balance", jnp.float32(0.25))
        return self.last(x)


@pytest.mark.parametrize(
    ("model", "added"),
    [
        (sowing("losses"), 0.25),
        (sowing("aux_loss", always=False), 0.25),
        (sowing("metrics"), 0),
        (sowing("intermediates", value=lambda hidden: hidden), 0),
        (ModelSpec(name=SowingInNNX).build(3), 0.25),
        (ModelSpec(width=3, depth=11, block=sowing("losses")).build(3, "residual"), 9 * 0.25),
    ],
    ids=["always", "in training", "metrics", "intermediates", "NNX", "deep blocks"],
)
def test_a_sown_loss_is_trained_on_and_is_not_reported(model, added):
    task = task_of(model)
    first, _, scored = losses(task)
    assert first - scored == pytest.approx(added, abs=1e-5) and set(task.shapes) == {"params"}


@pytest.mark.parametrize(
    "packed",
    [lambda y, h: (y, h), lambda y, h: (y, {"early": 2 * y}), lambda y, h: {"early": 2 * y, "logits": y}],
    ids=["tuple", "extras", "dict"],
)
def test_the_predictions_are_found_among_several_outputs(packed):
    task = task_of(module(lambda self, x: packed(nn.Dense(3)(x), x)))
    variables = task.drawing(0)
    layer = variables["params"]["Dense_0"]
    np.testing.assert_allclose(task.outputs(variables, X), X @ layer["kernel"] + layer["bias"], atol=1e-6)


def widening(wiring):
    return module(lambda self, x: connect(self, wiring, [nn.Dense(4), nn.Dense(3)], x))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (module(lambda self, x, noisy=False: dropped(x, noisy)), "only if noisy=True"),
        (module(lambda self, x: dropped(x, self.phase == "fit"), phase="apply"), "Dropout_0 would stay in evaluation"),
        (module(lambda self, x: dropped(x, True)), "even when it is scored"),
        (sowing("aux"), "may be a loss"),
        (sowing("intermediates", "router_loss"), "may be a loss"),
        (sowing("losses", value=lambda hidden: hidden.sum(axis=1)), "sow their mean"),
        (module(lambda self, x: (nn.Dense(3)(x), x.sum())), "tuple whose entry 1 may be a loss"),
        (module(lambda self, x: (nn.Dense(3)(x), nn.Dense(3)(x))), "unclear which holds"),
        (widening(SkipGraph(Topology.parse("residual", 4))), r"skip 1>2 would add shape \(1, 6\) to \(1, 4\)"),
        (widening(ReZero()), r"maps shape \(1, 6\) to \(1, 4\)"),
    ],
)
def test_what_cannot_be_told_is_refused(model, message):
    with pytest.raises(SkipjaxError, match=message):
        task_of(model)


def misnamed(self, x):
    """Names and shapes mislead: the head sorts first, a gain has two axes, and a kernel has one."""
    x = jax.lax.stop_gradient(nn.tanh(nn.Dense(5, name="m_frozen")(x)))
    x = nn.tanh(nn.Dense(5, name="z_hidden")(x)) * self.param("kernel", nn.initializers.ones, (5, 5))[0]
    gate = x @ self.param("scale", nn.initializers.ones, (5,))
    return nn.Dense(3, name="a_head")(x * gate[:, None])


def marked(mask):
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") for path, on in jax.tree.leaves_with_path(mask) if on
    }


def test_roles_come_from_the_trace():
    trained = task_of(module(misnamed), optimizer="muon").trained
    assert marked(trained.roles.decayed) == {"m_frozen/kernel", "z_hidden/kernel", "a_head/kernel", "scale"}
    assert marked(trained.roles.frozen) == {"m_frozen/kernel", "m_frozen/bias"}
    assert trained.muon_axes["a_head"]["kernel"] is None and trained.muon_axes["z_hidden"]["kernel"] is not None


def test_a_layer_before_a_tied_head_is_no_head():
    def tied(self, x):
        table = nn.Embed(7, 4)
        return table.attend(nn.Dense(4)(table(x)))

    data = DataSpec(arrays=np.random.default_rng(0).integers(7, size=(50, 5)), task="language").load()
    assert marked(Task(module(tied), data, Recipe()).trained.roles.heads) == {"Embed_0/embedding"}


@pytest.mark.parametrize("optimizer", ["adam", "optax:adamw"])
def test_no_decay_moves_a_frozen_array(optimizer):
    task = task_of(module(misnamed), optimizer=optimizer, weight_decay=0.1)
    before = task.start(np.uint32(0), task.drawing(0))
    after = jax.jit(task.step)(before, DATA.train, 0)
    stayed = jax.tree.map(np.array_equal, before.params, after.params)
    assert marked(stayed) == {"m_frozen/kernel", "m_frozen/bias"} and treatment(task) == ["frozen arrays"]


LINEAR = module(lambda self, x: nn.Dense(3)(x))


@pytest.mark.parametrize(
    "make",
    [optax.contrib.schedule_free_adamw, lambda learning_rate: optax.polyak_sgd(10 * learning_rate)],
    ids=["schedule-free", "needs the loss"],
)
def test_an_optimiser_ends_where_it_does_in_plain_optax(make):
    (outcome,) = train(LINEAR, DATA, Recipe(optimizer=make, rate=0.3, weight_decay=0, **FULL_BATCH), [0])

    def loss(params):
        logits = LINEAR.apply({"params": params}, DATA.scale(DATA.train.x))
        return optax.softmax_cross_entropy_with_integer_labels(logits, DATA.train.y).mean()

    @jax.jit
    def step(params, state):
        value, gradients = jax.value_and_grad(loss)(params)
        moves, state = optimizer.update(gradients, state, params, value=value)
        return optax.apply_updates(params, moves), state

    optimizer, params = optax.with_extra_args_support(make(0.3)), outcome.init["params"]
    state = optimizer.init(params)
    for _ in range(3):
        params, state = step(params, state)
    if make is optax.contrib.schedule_free_adamw:
        params = optax.contrib.schedule_free_eval_params(state, params)
    np.testing.assert_allclose(outcome.final["params"]["Dense_0"]["kernel"], params["Dense_0"]["kernel"], atol=1e-5)
    assert outcome.metrics["train_loss"] == pytest.approx(float(loss(params)), rel=1e-4)


def test_augmentation_is_the_users_function_in_training_alone():
    def augmented(function):
        return task_of(LINEAR, DataSpec(arrays=(X, Y), augment=function).load())

    first, _, scored = losses(augmented(lambda key, x, y: (0 * x, y)))
    assert first == pytest.approx(np.log(3)) and scored == losses(task_of(LINEAR))[2]
    assert len(set(losses(augmented(lambda key, x, size=1: x + size * jax.random.normal(key, x.shape))))) == 3
    with pytest.raises(SkipjaxError, match="keep their shapes"):
        augmented(lambda key, x: x[:, :2])
