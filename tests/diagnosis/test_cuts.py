"""Every cut against the same network, written out without that part."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import special, stats

from skipjax.diagnosis import diagnose
from skipjax.errors import SkipjaxError
from skipjax.layers import by_name
from skipjax.models import ModelSpec
from skipjax.report.diagnosis import next_step, verdict

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(24, 6)).astype(np.float32), RANDOM.integers(3, size=24)
BATCHES = [(X[:12], Y[:12]), (X[12:], Y[12:])]


def losses(logits, y=Y):
    return -np.take_along_axis(special.log_softmax(np.float64(logits), -1), y[..., None], -1)[..., 0]


def drawn(**shapes):
    random = np.random.default_rng(1)
    return {name: (random.normal(size=shape) / 2).astype(np.float32) for name, shape in shapes.items()}


def rises(found):
    return {(cut.kind, cut.name): cut.loss_rise for cut in found.cuts}


def by_hand(network, parts, y=Y):
    """`network(part)` gives the logits without that part, and `network(None)` with all."""
    whole = losses(network(None), y).mean()
    return pytest.approx({part: losses(network(part), y).mean() - whole for part in parts}, abs=2e-5)


def joined(cut, name, skip, block):
    return block if cut == ("skip", f"around {name}") else skip if cut == ("block", name) else skip + block


def residual(w, x, cut=None):
    z = jnp.tanh(x @ w["stem"])
    z = joined(cut, "a", z, jax.nn.relu(z @ w["a"]))
    z = joined(cut, "b, c", z, 0.5 * (jax.nn.gelu(jax.nn.standardize(z) @ w["b"]) @ w["c"]))
    return z @ w["head"]


def long_skip(w, x, cut=None):
    first = jnp.tanh(x @ w["stem"])
    z = jnp.tanh(first @ w["a"])
    z = joined(cut, "b", z, jnp.tanh(z @ w["b"]))
    return joined(cut, "a, b, c", first, jnp.tanh(z @ w["c"])) @ w["head"]


def side_by_side(w, x, cut=None):
    z = x @ w["stem"]
    terms = {("skip", "around a, b"): z, ("block", "a"): jnp.tanh(z @ w["a"]), ("block", "b"): jnp.tanh(z @ w["b"])}
    return sum(term for part, term in terms.items() if part != cut) @ w["head"]


def projected(w, x, cut=None):
    z = jnp.tanh(x @ w["stem"])
    return joined(cut, "a, b", z @ w["c"], jnp.tanh(z @ w["a"]) @ w["b"]) @ w["head"]


def concatenated(w, x, cut=None):
    z = jnp.tanh(x @ w["stem"])
    update = jnp.tanh(z @ w["a"])
    z = jnp.concatenate([z * (cut != ("skip", "around a")), update * (cut != ("block", "a"))], axis=1)
    return z @ w["wide"]


def bias_last(w, x, cut=None):
    z = x @ w["stem"]
    if cut is None:
        return (z + jnp.tanh(z) @ w["a"] + w["bias"]) @ w["head"]
    return joined(cut, "a", z, jnp.tanh(z) @ w["a"] + w["bias"]) @ w["head"]


def highway(w, x, cut=None):
    z = x @ w["stem"]
    gate = jax.nn.sigmoid(z @ w["b"])
    return joined(cut, "a", (1 - gate) * z, gate * jnp.tanh(z @ w["a"])) @ w["head"]


def scanned(w, x, cut=None):
    z = x @ w["stem"]
    if cut is None:
        step = jax.checkpoint(lambda z, kernel: (z + jax.jit(jnp.tanh)(z @ kernel), None))
        return jax.lax.scan(step, z, w["stack"])[0] @ w["head"]
    for turn in range(4):
        z = joined(cut, f"stack[{turn}]", z, jnp.tanh(z @ w["stack"][turn]))
    return z @ w["head"]


def both(*names):
    return [part for name in names for part in (("block", name), ("skip", f"around {name}"))]


WEIGHTS = drawn(stem=(6, 5), a=(5, 5), b=(5, 5), c=(5, 5), head=(5, 3), wide=(10, 3), bias=(5,), stack=(4, 5, 5))


@pytest.mark.parametrize(
    ("network", "parts"),
    [
        (residual, both("a", "b, c")),
        (long_skip, both("b", "a, b, c")),
        (side_by_side, [("block", "a"), ("block", "b"), ("skip", "around a, b")]),
        (projected, both("a, b")),
        (concatenated, both("a")),
        (bias_last, both("a")),
        (highway, both("a")),
        (scanned, both(*(f"stack[{turn}]" for turn in range(4)))),
        (lambda w, x, cut=None: jax.nn.gelu(jax.nn.standardize(x @ w["stem"])) @ w["head"], []),
    ],
)
def test_a_function_is_cut_as_by_hand(network, parts):
    assert rises(diagnose(network, WEIGHTS, BATCHES)) == by_hand(lambda cut: network(WEIGHTS, X, cut), parts)


def test_an_interval_is_students_over_the_examples_however_they_are_batched():
    each = losses(residual(WEIGHTS, X, ("block", "a"))) - losses(residual(WEIGHTS, X))
    expected = stats.ttest_1samp(each, 0).confidence_interval()
    for batches in ([(X, Y)], [(X[:16], Y[:16]), (X[16:], Y[16:])]):
        cut = diagnose(residual, WEIGHTS, batches).cuts[0]
        assert (cut.low, cut.high) == pytest.approx(expected, abs=1e-5)
    wrong = [np.mean(residual(WEIGHTS, X, part).argmax(1) != Y) for part in (("block", "a"), None)]
    assert cut.error_rise == pytest.approx(wrong[0] - wrong[1])


def test_all_cuts_share_one_trace():
    traces = []
    found = diagnose(lambda w, x: traces.append(1) or scanned(w, x), WEIGHTS, BATCHES)
    assert (len(found.cuts), len(traces)) == (8, 1)


class Layer(nn.Module):
    cut: tuple | None

    @nn.compact
    def __call__(self, z, mask):
        attended = nn.MultiHeadAttention(2, name="attention")(nn.LayerNorm()(z), mask=mask)
        z = joined(self.cut, f"{self.name}/attention", z, attended)
        fed = nn.Sequential([nn.Dense(16, name="up"), nn.gelu, nn.Dense(8, name="down")])(nn.LayerNorm()(z))
        return joined(self.cut, f"{self.name}/up, {self.name}/down", z, fed)


class Transformer(nn.Module):
    cut: tuple | None = None

    @nn.compact
    def __call__(self, tokens):
        table = nn.Embed(7, 8)
        z = table(tokens) + nn.Embed(2, 8)(tokens % 2)
        mask = nn.combine_masks(nn.make_causal_mask(tokens), nn.make_attention_mask(tokens >= 0, tokens >= 0))
        return table.attend(Layer(self.cut, name="two")(Layer(self.cut, name="one")(z, mask), mask))


def test_a_linen_transformer_with_padding():
    tokens, y = np.random.default_rng(0).integers(7, size=(2, 8, 5))
    variables = jax.jit(Transformer().init)(jax.random.key(0), tokens)
    y[:, -1] = -1
    found = diagnose(Transformer().apply, variables, [(tokens, y)], task="language")
    parts = both(*(name for at in ("one", "two") for name in (f"{at}/attention", f"{at}/up, {at}/down")))
    assert rises(found) == by_hand(lambda cut: Transformer(cut).apply(variables, tokens)[:, :-1], parts, y[:, :-1])
    assert [state.after for state in found.states][1:3] == ["one/attention/out", "one/down"] and len(found.states) == 5


class WithDropout(nnx.Module):
    def __init__(self, rngs):
        self.stem, self.block, self.head = (nnx.Linear(a, b, rngs=rngs) for a, b in ((6, 5), (5, 5), (5, 3)))
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x, cut=None):
        z = self.stem(x)
        return self.head(joined(cut, "block", z, self.dropout(nnx.relu(self.block(z)))))


def test_an_nnx_module_is_cut_in_evaluation_mode_and_keeps_its_own():
    model = WithDropout(nnx.Rngs(0))
    found = diagnose(None, model, BATCHES)
    assert not model.dropout.deterministic
    model.eval()
    assert rises(found) == by_hand(lambda cut: model(X, cut), both("block"))


def test_a_skip_of_a_built_in_network_is_cut_as_if_it_were_not_in_the_topology():
    skips = ["1>2", "1>3", "2>3", "2>4"]

    def network(kept):
        return ModelSpec(width=8).build(3, ",".join(kept))

    variables = jax.jit(network(skips).init)(jax.random.key(0), X)
    found = diagnose(network(skips).apply, variables, BATCHES, kinds="skip")
    expected = by_hand(lambda cut: network([skip for skip in skips if skip != cut]).apply(variables, X), skips)
    assert {cut.name.split()[0]: cut.loss_rise for cut in found.cuts} == expected


def twins(w, x):
    """Either of `a` and `b` gives the answer by itself, and `idle` does nothing."""
    z = x + 0 * (x @ w["idle"] + w["idle_bias"])
    return (0 * z + z @ w["a"] + z @ w["b"]) @ w["head"]


def test_parts_that_can_each_go_do_not_all_go_together():
    weights = {"idle": np.ones((3, 3)), "idle_bias": np.ones(3), "a": 9 * np.eye(3), "b": 9.5 * np.eye(3)}
    x = np.eye(3, dtype=np.float32)[Y]
    found = diagnose(twins, weights | {"head": np.eye(3)}, [(x, Y)], kinds="block", tolerance=0.01)
    assert [cut.loss_rise < 0.01 for cut in found.cuts] == [True] * 3
    assert [cut.name for cut in found.spare.cuts] == ["idle", "a"]
    assert (found.spare.parameters, found.spare.parameter_share) == (21, pytest.approx(21 / 39))
    assert 0.4 < found.spare.operation_share < 0.55 and found.spare.high < 0.01


def test_the_spare_parts_are_checked_on_examples_that_did_not_choose_them():
    # The block helps only with class 2, which the first batch lacks.
    weights = {"block": np.diag([0.0, 0, 30]), "head": np.diag([9.0, 9, 0.3])}
    labels = [np.array([0, 1] * 4), np.array([2, 2, 2, 0] * 2)]
    batches = [(np.eye(3)[y], y) for y in labels]
    found = diagnose(lambda w, x: (x + x @ w["block"]) @ w["head"], weights, batches, tolerance=0.1)
    assert [cut.name for cut in found.spare.cuts] == ["block"] and found.spare.low > 0.1
    assert "can spare" not in verdict(found) and next_step(found).startswith("Keep all its parts")


def test_a_turn_of_a_scan_saves_its_own_weights():
    weights = {"stem": np.eye(6, 5), "stack": np.zeros((4, 5, 5)), "head": 9 * np.eye(5, 3)}
    weights["stack"][1] = 3 * np.eye(5)
    y = X[:, :3].argmax(1)
    spare = diagnose(scanned, weights, [(X, y)], kinds="block", tolerance=0).spare
    assert ([cut.name for cut in spare.cuts], spare.parameters) == (["stack[0]", "stack[2]", "stack[3]"], 75)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batches": []}, "no batches"),
        ({"batches": [(X[:2], Y[:2])]}, "too few examples"),
        ({"batches": [(X, Y + 5)]}, "do not fit logits"),
        ({"apply": None}, "needs no `apply`"),
        ({"apply": lambda w, x: (residual(w, x), x)}, "returns a tuple"),
        ({"apply": lambda w, x: np.asarray(x) @ w["stem"]}, "cannot be traced"),
        ({"tolerance": -1}, "0 or more"),
        ({"kinds": ["layer"]}, "no kind of part"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(SkipjaxError, match=message):
        diagnose(**{"apply": residual, "variables": WEIGHTS, "batches": BATCHES} | arguments)


def test_a_checkpoint_with_its_code_from_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("from skipjax.models import ModelSpec\nnet = ModelSpec(width=4).build(3, '1>2')")
    model = ModelSpec(width=4).build(3, "1>2")
    variables = jax.jit(model.init)(jax.random.key(0), X)
    np.savez("weights.npz", **by_name(variables))
    np.savez("data.npz", x=X, y=Y)
    found = json.loads(cli("diagnose", "weights.npz", "--model", "mine:net", "--data", "data.npz", "--json").out)
    assert {(cut["kind"], cut["name"]): cut["loss_rise"] for cut in found["cuts"]} == pytest.approx(
        rises(diagnose(model.apply, variables, BATCHES)), abs=1e-6
    )
    assert "--model module:Class" in cli("diagnose", "weights.npz", "--data", "data.npz").err
    assert "give its examples with --data" in cli("diagnose", "weights.npz").err
    assert "no arrays x and y" in cli("diagnose", "weights.npz", "--model", "mine:net", "--data", "weights.npz").err
