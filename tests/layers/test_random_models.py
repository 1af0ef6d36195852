"""Random models with misleading names: a trace or a live module is always right, and a file gives no wrong figure."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from skipjax.checkpoints import open_checkpoint
from skipjax.errors import SkipjaxError
from skipjax.layers import by_name, find_layers, trace

NAMES = ["conv", "Conv_0", "Dense_3", "query", "out", "embed", "wte", "norm", "bn1", "ema", "opt", "deconv", "c_proj"]
NAMES += ["scan", "attention", "mask", "mean", "optimizer", "linear", "head"]
WIDTHS = [3, 4, 4, 6]
KEY = jax.random.key(0)
SEEDS = range(60)


def plan(seed, kinds):
    """Steps of (name, kind, inputs, outputs, has a bias, adds its input), on images of shape (1, 4, 4, channels)."""
    random, width, steps = np.random.default_rng(seed), 4, []
    for name in random.permutation(NAMES)[: random.integers(2, 6)].tolist():
        kind = str(random.choice(kinds)) if steps else "embed" if random.random() < 0.3 else "dense"
        outputs = width if kind in ("attention", "stack", "norm") else int(random.choice(WIDTHS))
        steps.append((name, kind, width, outputs, bool(random.integers(2)), outputs == width and bool(steps)))
        width = outputs
    return steps if len(steps) > 2 or steps[0][1] != "embed" else plan(seed + 1000, kinds)


def example(steps):
    return np.zeros((1, 4, 4), np.int32) if steps[0][1] == "embed" else np.zeros((1, 4, 4, 4), np.float32)


def run(steps, layers, x):
    for (*_, adds), layer in zip(steps, layers, strict=True):
        x = jax.nn.relu(layer(x)) + x if adds else jax.nn.relu(layer(x))
    return x


class Scanned(nn.Module):
    width: int
    bias: bool

    @nn.compact
    def __call__(self, x, _):
        return nn.Dense(self.width, use_bias=self.bias, name="conv")(x), None


FLAX_AXES = {"dense": ["io"], "conv": ["ttio"], "line": ["tio"], "transposed": ["ttio"], "heads": ["iio"]}
FLAX_AXES |= {"attention": ["ioo", "ioo", "ioo", "iio"], "stack": ["sio"] * 3, "norm": [], "embed": []}


def in_linen(seed):
    steps = plan(seed, [kind for kind in FLAX_AXES if kind != "embed"])

    def layer(name, kind, _, units, bias, __):
        scanned = nn.scan(nn.remat(Scanned), variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
        heads = {"axis": (-2, -1), "use_bias": bias, "name": name}
        return {
            "dense": lambda x: nn.Dense(units, use_bias=bias, name=name)(x),
            "conv": lambda x: nn.Conv(units, (3, 3), use_bias=bias, name=name)(x),
            "line": lambda x: nn.Conv(units, (3,), use_bias=bias, name=name)(x),
            "transposed": lambda x: nn.ConvTranspose(units, (3, 3), use_bias=bias, name=name)(x),
            "heads": lambda x: nn.DenseGeneral(units, **heads)(jnp.stack([x, -x], -2)),
            "attention": lambda x: nn.MultiHeadAttention(2, qkv_features=6, use_bias=bias, name=name)(x),
            "stack": lambda x: scanned(units, bias, name=name)(x, None)[0],
            "norm": lambda x: nn.LayerNorm(use_bias=bias, name=name)(x),
            "embed": lambda x: nn.Embed(7, units, name=name)(x),
        }[kind]

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return run(steps, [layer(*step) for step in steps], x)

    return steps, FLAX_AXES, Net().apply, jax.eval_shape(Net().init, KEY, example(steps))


def in_nnx(seed):
    steps = plan(seed, ["dense", "conv", "line", "transposed", "attention", "norm"])

    def layer(_, kind, inputs, units, bias, __):
        common = {"use_bias": bias, "rngs": nnx.Rngs(0)}
        return {
            "dense": lambda: nnx.Linear(inputs, units, **common),
            "conv": lambda: nnx.Conv(inputs, units, (3, 3), **common),
            "line": lambda: nnx.Conv(inputs, units, (3,), **common),
            "transposed": lambda: nnx.ConvTranspose(inputs, units, (3, 3), **common),
            "attention": lambda: nnx.MultiHeadAttention(2, inputs, 6, decode=False, **common),
            "norm": lambda: nnx.LayerNorm(inputs, **common),
            "embed": lambda: nnx.Embed(7, units, rngs=nnx.Rngs(0)),
        }[kind]()

    model = nnx.eval_shape(lambda: nnx.Dict({step[0]: layer(*step) for step in steps}))
    return steps, FLAX_AXES, lambda model, x: run(steps, [model[step[0]] for step in steps], x), model


def in_equinox(seed):
    eqx = pytest.importorskip("equinox")
    steps = plan(seed, ["dense", "conv", "transposed", "norm"])

    def layer(_, kind, inputs, units, bias, __):
        return {
            "dense": lambda: eqx.nn.Linear(inputs, units, bias, key=KEY),
            "conv": lambda: eqx.nn.Conv2d(inputs, units, 3, padding=1, use_bias=bias, key=KEY),
            "transposed": lambda: eqx.nn.ConvTranspose2d(inputs, units, 3, padding=1, use_bias=bias, key=KEY),
            "norm": lambda: eqx.nn.LayerNorm(inputs, use_bias=bias),
            "embed": lambda: eqx.nn.Embedding(7, units, key=KEY),
        }[kind]()

    def batched(module, kind):
        if kind in ("conv", "transposed"):
            return jax.vmap(lambda x: module(x.transpose(2, 0, 1)).transpose(1, 2, 0))
        return jax.vmap(jax.vmap(jax.vmap(module)))

    model = eqx.filter_eval_shape(lambda: {step[0]: layer(*step) for step in steps})
    axes = {"dense": ["oi"], "conv": ["oitt"], "transposed": ["oitt"], "norm": [], "embed": []}
    return steps, axes, lambda model, x: run(steps, [batched(model[step[0]], step[1]) for step in steps], x), model


def in_pytorch(seed):
    modules = pytest.importorskip("torch").nn
    steps = plan(seed, ["dense", "conv", "line", "transposed", "attention", "norm"])

    def layer(_, kind, inputs, units, bias, __):
        return {
            "dense": lambda: modules.Linear(inputs, units, bias),
            "conv": lambda: modules.Conv2d(inputs, units, 3, bias=bias),
            "line": lambda: modules.Conv1d(inputs, units, 3, bias=bias),
            "transposed": lambda: modules.ConvTranspose2d(inputs, units, 3, bias=bias),
            "attention": lambda: modules.MultiheadAttention(inputs, 1, bias=bias),
            "norm": lambda: modules.BatchNorm2d(inputs),
            "embed": lambda: modules.Embedding(7, units),
        }[kind]()

    axes = {"dense": ["oi"], "conv": ["oitt"], "line": ["oit"], "transposed": ["iott"], "attention": ["oi", "oi"]}
    return steps, axes | {"norm": [], "embed": []}, None, modules.ModuleDict({step[0]: layer(*step) for step in steps})


def module_of(name):
    return name.replace(".", "/").split("/")[0]


def truth(steps, axes):
    return [(name, letters) for name, kind, *_ in steps for letters in axes[kind]]


def found(inventory):
    return [(module_of(layer.name), layer.axes) for layer in inventory.layers]


def feeding(steps, axes):
    """The pairs of modules of which the first feeds the second. A norm or an added input hands its sources on."""
    pairs, sources = set(), set()
    for name, kind, *_, adds in steps:
        pairs |= {(source, name) for source in sources if axes[kind]}
        sources = ({name} if axes[kind] else sources) | (sources if adds else set())
    return pairs


def outcome_of_file(variables, known, path):
    """Compare what is said of the model's arrays, saved under their names, with what is `known` of it."""
    random = np.random.default_rng(0)
    np.savez(path, **{name: random.normal(size=tuple(array.shape)) for name, array in by_name(variables).items()})
    tree = open_checkpoint(path).tree
    try:
        read = find_layers(tree)
    except SkipjaxError:
        return "refused"
    right = {layer.array: layer.axes for layer in known.layers}
    options = {layer.array: (layer.axes, *layer.alternatives) for layer in read.layers}
    is_right = all(right.get(name, "none") in options.get(name, ["none"]) for name in right | options)
    if not is_right or read.parameters != known.parameters:
        return "wrong"
    return "in part" if read.doubts else "whole"


@pytest.mark.parametrize("build", [in_linen, in_nnx, in_equinox, in_pytorch])
def test_random_models(build, tmp_path):
    outcomes = []
    for seed in SEEDS:
        steps, axes, apply, variables = build(seed)
        expected = truth(steps, axes)
        if apply:
            known = trace(apply, variables, example(steps))
            assert (found(known), known.warnings) == (expected, ()), steps
            between = {(module_of(a), module_of(b)) for a, b in known.edges if module_of(a) != module_of(b)}
            assert between == feeding(steps, axes), steps
        else:
            known = find_layers(variables)
            assert sorted(found(known)) == sorted(expected), steps
            assert not any(layer.alternatives for layer in known.layers)
        outcomes.append(outcome_of_file(variables, known, tmp_path / f"{seed}.npz"))
    assert "wrong" not in outcomes
    # Withholding everything would be safe too.
    assert outcomes.count("refused") <= len(SEEDS) / 10 and "whole" in outcomes
