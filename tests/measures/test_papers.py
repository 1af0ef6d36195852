import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skipjax import measures
from skipjax.errors import SkipjaxError

CASES = Path(__file__).parent / "cases"
TERMS = {"pbc": "wc_term", "pbgc": "gwc_term"}
EXPECTED = json.loads((CASES / "expected.json").read_text())


def case(name):
    stored = np.load(CASES / f"{name}.npz")
    return [
        {f"layer_{i}": {"kernel": stored[f"{when}/layer_{i}/kernel"]} for i in range(5)} for when in ("final", "init")
    ]


@pytest.mark.parametrize("pairing", ["inputs", "flow"])
@pytest.mark.parametrize("name", ["trained_mlp", "small_cnn"])
def test_values_equal_the_float64_ones(name, pairing):
    final, init = case(name)
    expected = dict(EXPECTED[name][pairing])
    np.testing.assert_allclose(measures.correlation_matrix(final, pairing), expected.pop("R"), rtol=1e-5)
    expected["parameters"] = sum(layer["kernel"].size for layer in final.values())
    expected |= {f"{name}_total": expected["pb"] + len(final) * expected[term] for name, term in TERMS.items()}
    found = {key: float(value) for key, value in measures.evaluate(final, init, pairing).items()}
    assert found == pytest.approx(expected, rel=1e-4)


def test_jit_vmap_and_grad_agree_with_the_plain_call():
    final, init = ({name: tree[name] for name in ("layer_1", "layer_2", "layer_4")} for tree in case("small_cnn"))
    batch = jax.tree.map(lambda a, b: jnp.stack([a, b]), final, init)

    def score(params):
        values = measures.evaluate(params, init, "flow")
        return values["pbgc"] + values["log_psn"] + 1e-2 * values["sosp"], values

    slopes, values = jax.jit(jax.vmap(jax.grad(score, has_aux=True)))(batch)
    for index, params in enumerate((final, init)):
        for name, value in measures.evaluate(params, init, "flow").items():
            assert values[name][index] == pytest.approx(float(value), rel=1e-4, abs=1e-6), name
    assert all(np.isfinite(slope).all() for slope in jax.tree.leaves(slopes))  # the second has not moved at all

    change = jax.tree.map(lambda a: np.random.default_rng(a.size).standard_normal(a.shape), final)
    with jax.enable_x64():
        ahead, behind = (score(jax.tree.map(lambda a, b, h=h: a + h * b, final, change))[0] for h in (1e-6, -1e-6))
        difference = float(ahead - behind) / 2e-6
    along = sum(np.vdot(a[0], b) for a, b in zip(*map(jax.tree.leaves, (slopes, change)), strict=True))
    assert along == pytest.approx(difference, rel=1e-3)


def test_measures_of_the_move_are_absent_without_init():
    assert not {"pb", "pbc", "pbgc", "sosp"} & set(measures.evaluate(case("small_cnn")[0]))


def test_pb_counts_biases_and_scales_but_not_statistics():
    def variables(shift):
        norm = {"scale": np.ones(2) + shift, "bias": np.zeros(2) + shift}
        params = {"layer_0": {"kernel": np.eye(3, 2) + shift, "bias": np.zeros(2) + shift}, "norm_0": norm}
        return {"params": params, "batch_stats": {"norm_0": {"mean": np.zeros(2) + 9 * shift, "var": np.ones(2)}}}

    for init in (variables(0), variables(0)["params"]):
        values = measures.evaluate(variables(2), init)
        assert (values["parameters"], values["pb"]) == (12, pytest.approx(12 * 4 / 2))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda init: init.pop("layer_2"), "no array named 'layer_2/kernel' in init"),
        (lambda init: init.update(layer_4={"kernel": np.ones((1, 3))}), r"shape \(4, 3\), but \(1, 3\) in init"),
        (lambda init: init.update(layer_5={"kernel": np.ones((3, 3))}), "init has an array 'layer_5/kernel'"),
    ],
)
def test_an_init_that_does_not_match_is_refused(edit, message):
    final, init = case("small_cnn")
    edit(init)
    with pytest.raises(SkipjaxError, match=message):
        measures.evaluate(final, init)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_broken_weight_gives_nan_in_every_measure(bad):
    final, init = case("small_cnn")
    final["layer_1"]["kernel"][0, 0, 0, 0] = bad
    values = measures.evaluate(final, init)
    assert [name for name, value in values.items() if not np.isnan(value)] == ["parameters"]


def test_the_cap_limits_each_layers_term():
    final, _ = case("small_cnn")
    assert measures.evaluate(final, cap=0.01)["wc_term"] == pytest.approx(0.01)


def test_importing_loads_no_other_library_and_leaves_jax_alone():
    code = (
        "import sys, jax; before = dict(jax.config.values); import skipjax.measures;"
        "assert not {'flax', 'optax', 'matplotlib', 'pandas', 'torch', 'scipy', 'sklearn'} & set(sys.modules);"
        "assert before == dict(jax.config.values)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
