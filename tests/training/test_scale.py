"""Lengths that follow a network's size, batches that are read as they are needed, and CompleteP."""

import runpy
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.training import Recipe, Task, Trainer, in_steps, operations_of, refuse_untrainable

TOKENS = np.random.default_rng(0).integers(11, size=4001).astype(np.uint16)
TEXT = DataSpec(arrays=TOKENS, task="language", context=8).load()
X = np.random.default_rng(0).normal(size=(100, 6, 6, 2)).astype("f")
IMAGES = DataSpec(arrays=(X, np.arange(100) % 3)).load()
LLAMA = {"name": "gpt", "style": "llama", "heads": 2, "width": 12, "depth": 1}


def test_the_llama_style_is_rms_norms_and_swiglu_without_biases():
    model, generator = ModelSpec(**LLAMA).build(11), np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 1), int))["params"]
    params = jax.tree.map(lambda leaf: generator.normal(0, 0.5, leaf.shape).astype("f"), shapes)
    w = [params[f"layer_{index}"]["kernel"] for index in range(8)]

    def normed(z, index):
        return z / np.sqrt(np.mean(z**2) + 1e-6) * params[f"norm_{index}"]["scale"]

    # A lone token attends to itself.
    z = params["token_embedding"][5]
    z = z + normed(z, 0) @ w[2] @ w[3]
    gate = normed(z, 1) @ w[4]
    z = z + (gate / (1 + np.exp(-gate)) * (normed(z, 1) @ w[5])) @ w[6]
    with jax.default_matmul_precision("highest"):
        found = jax.jit(model.apply)({"params": params}, np.array([[5]]))
    np.testing.assert_allclose(found[0, 0], normed(z, 2) @ w[7], atol=1e-4)
    assert w[4].shape == (12, 32) and "bias" not in str(shapes)


def test_operations_count_products_convolutions_and_every_turn_of_a_scan():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.Conv(4, (3, 3), use_bias=False)(x).reshape(len(x), -1)
            kernels = self.param("kernels", nn.initializers.ones, (5, 144, 144))
            return jax.lax.scan(lambda z, kernel: (z @ kernel, None), x, kernels)[0][:, :3]

    assert operations_of(Task(Net(), IMAGES, Recipe())) == 2 * (144 * 18 + 5 * 144 * 144)


def test_a_length_in_tokens_for_each_parameter_or_in_operations():
    def task(**length):
        return in_steps(Task(ModelSpec(**LLAMA).build(11), TEXT, Recipe(batch_size=4, **length)))

    parameters = 2 * 11 * 12 + 3 * 12 + 4 * 12 * 12 + 3 * 12 * 32
    assert task(tokens_per_parameter=20).timeline.total == round(20 * parameters / 32)
    assert task(operations=70.0 * 3 * 4 * operations_of(task())).timeline.total == 70
    with pytest.raises(SkipjaxError, match=r"makes .* steps"):
        task(operations=1e3)
    with pytest.raises(SkipjaxError, match="operations cannot apply"):
        Recipe.from_dict({"steps": 5, "operations": 1e9})


def test_streamed_batches_follow_from_the_seed_and_the_step(tmp_path, monkeypatch):
    monkeypatch.setattr("skipjax.data.token_files.MOST_TOKENS_IN_MEMORY", 0)
    np.arange(8 * 60 + 1, dtype=np.uint16).tofile(tmp_path / "train.bin")
    data = DataSpec(path=str(tmp_path / "train.bin"), task="language", context=8, test_size=4).load()

    class Recorder(nn.Module):
        """Keeps the first tokens of the last batch, and counts how often each row was seen."""

        @nn.compact
        def __call__(self, x, train=False):
            seen, last = self.variable("kept", "seen", np.zeros, 60), self.variable("kept", "last", np.zeros, 2, "i")
            if train:
                seen.value, last.value = seen.value.at[x[:, 0] // 8].add(1), x[:, 0]
            return nn.Dense(481)(nn.Embed(481, 2)(x))

    task = Task(Recorder(), data, Recipe(steps=28, batch_size=2))

    def kept(seeds, counts):
        state, done = Trainer(task).start(seeds), 0
        for count in counts:
            # A new trainer knows nothing of the earlier steps.
            state, done = Trainer(task).advance(state, done, count), done + count
        return jax.device_get(state.stats["kept"])

    together, resumed = kept([3, 4], [28]), kept([4], [19, 9])
    np.testing.assert_array_equal(together["seen"], [[1] * 56 + [0] * 4] * 2)
    assert together["last"][0].tolist() != together["last"][1].tolist() == resumed["last"][0].tolist()
    with pytest.raises(SkipjaxError, match="give a length"):
        refuse_untrainable(Task(Recorder(), data, Recipe()))


def test_completep_scales_the_steps_of_hidden_kernels_and_not_their_decay():
    model = ModelSpec(width=16, depth=4, base_width=4).build(3, "residual")
    task = Task(model, IMAGES, Recipe(optimizer="adamw", rate=0.01, weight_decay=2, steps=5))
    state = task.start(np.uint32(0), jax.tree.map(np.ones_like, task.drawing(0)))
    moves, _ = jax.jit(task.optimizer(state.rates, 0).update)(state.params, state.optimizer, state.params)
    steps = [-float(moves[f"layer_{index}"]["kernel"][0, 0]) - 0.02 for index in range(4)]
    np.testing.assert_allclose(steps, [0.01, 0.0025, 0.0025, 0.01], rtol=1e-3)
    np.testing.assert_allclose(moves["layer_1"]["bias"], -0.01, rtol=1e-3)
    with pytest.raises(SkipjaxError, match="rules are for AdamW"):
        refuse_untrainable(Task(model, IMAGES, Recipe()))


@pytest.mark.parametrize(("topology", "scaled"), [("residual", range(1, 9)), ("1>3", [2]), ("unet-skips", range(1, 9))])
def test_completep_scales_an_update_wherever_it_joins_a_skip(topology, scaled):
    deep, plain = (ModelSpec(width=4, depth=10, base_depth=base).build(3, topology) for base in (4, None))
    task = Task(deep, IMAGES, Recipe())
    variables = task.drawing(0)
    quartered = {f"layer_{at}": jax.tree.map(lambda w: w / 4, variables["params"][f"layer_{at}"]) for at in scaled}
    expected = jax.jit(plain.apply)({"params": variables["params"] | quartered}, X)
    for outputs in (task.outputs, task.unrolled_outputs):
        np.testing.assert_allclose(jax.jit(outputs)(variables, X), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("has_rules", [True, False])
def test_under_completep_alone_no_value_or_change_grows_with_the_size(has_rules):
    script = runpy.run_path(Path(__file__).parents[2] / "experiments/completep.py")
    models = (script["network"](11, size, has_rules and (16, 1)) for size in ((16, 1), (128, 4)))
    small, large = (script["coordinates"](model, TEXT) for model in models)
    most_growth = max(large[kind] / small[kind] for kind in small)
    assert most_growth < 1.5 if has_rules else most_growth > 4
