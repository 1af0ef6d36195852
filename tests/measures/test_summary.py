"""What `summarise` and `diff` say, in tables, logs, figures and pages."""

import json

import jax
import numpy as np
import pytest

from skipjax import measures, plots
from skipjax.layers import trace

NORMAL = np.random.default_rng(0).standard_normal
TREE = {name: {"kernel": np.float32(NORMAL((64, 64)))} for name in ("<b>a", "b", "c")}


def changed(**kernels):
    return TREE | {name: {"kernel": np.float32(kernel)} for name, kernel in kernels.items()}


def test_planted_faults_are_found_and_random_layers_are_not():
    assert measures.summarise(TREE).unusual == []
    kernel = TREE["b"]["kernel"].copy()
    kernel[:, :3] *= 1e-5
    kernel[:, 10:14] = kernel[:, [20]] * [1, -2, 0.5, 3]
    kernel[:, 30] = kernel[:, 31] + 0.05 * NORMAL(64)
    summary = measures.summarise(changed(b=kernel, c=NORMAL((64, 1)) + 0.3 * NORMAL((64, 64))))
    assert summary.table().loc["b", ["dead", "duplicates"]].tolist() == [3, 4]
    assert [name for name, _ in summary.unusual] == ["b", "b", "c", "c"]
    assert "times as correlated" in summary.unusual[2][1] and "collapsed" in summary.unusual[3][1]


def test_a_value_that_is_not_finite_comes_with_its_reason(caplog):
    summary = measures.summarise(changed(b=np.zeros((64, 64))))
    assert set(summary.reasons) == {name for name, value in summary.measures.items() if not np.isfinite(value)}
    assert summary.reasons["log_pfn"] == "all weights are zero in b"
    x = np.float32(NORMAL((20, 64)))
    measures.compute("inverse_margin", TREE, apply=lambda p, x: x @ p["b"]["kernel"], batches=[(x, np.zeros(20, int))])
    assert "inverse_margin is nan: a tenth of the examples or more are misclassified" in caplog.text


def test_scalars_come_back_from_a_real_event_file(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    writer = pytest.importorskip("torch.utils.tensorboard").SummaryWriter(tmp_path)
    scalars = measures.summarise(TREE).scalars("weights/")
    with writer:
        for name, value in scalars.items():
            writer.add_scalar(name, value, 7)
    log = events.EventAccumulator(str(tmp_path)).Reload()
    assert {name: log.Scalars(name)[0].value for name in log.Tags()["scalars"]} == pytest.approx(scalars, rel=1e-6)
    assert scalars["weights/layers/frobenius/b"] == pytest.approx(np.linalg.norm(TREE["b"]["kernel"]))


def test_diff_compares_the_shared_layers_and_lists_the_rest():
    after = {"module": {"net": changed(b=-2 * TREE["b"]["kernel"], c=np.ones((64, 3)))}, "head": TREE["c"]}
    found = measures.diff(TREE | {"old": {"kernel": np.ones((2, 2))}}, after)
    assert (found.only_before, found.only_after, found.reshaped) == (["old"], ["head"], ["module/net/c"])
    np.testing.assert_allclose(found.table()[["relative_move", "cosine"]], [[0, 1], [3, -1]], atol=1e-6)
    lengths = [np.linalg.norm(TREE[name]["kernel"]) for name in ("<b>a", "b")]
    assert found.relative_move == pytest.approx(3 * lengths[1] / np.hypot(*lengths))


def test_results_display_with_their_names_as_text_and_are_drawn():
    traced = trace(lambda p, x: x @ p["c"]["kernel"] @ p["<b>a"]["kernel"] @ p["b"]["kernel"], TREE, np.ones((1, 64)))
    summary, found = measures.summarise(TREE, layout=traced), measures.diff(TREE, jax.tree.map(np.abs, TREE))
    for result in (summary, found, traced):
        assert "&lt;b&gt;a" in result._repr_html_() and "<b>" not in result._repr_html_()
    np.testing.assert_array_equal(
        plots.correlation(summary).axes[2].images[0].get_array(), [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    )
    for figure, values in (
        (plots.moves(found), found.table().relative_move),
        (plots.layers(summary), np.diag(summary.R / summary.chance)),
    ):
        assert [bar.get_width() for bar in figure.axes[0].patches] == pytest.approx(list(values))
    assert len(plots.filters(TREE).axes) == 4


def test_the_commands_warn_of_different_layers_and_write_pages(cli, tmp_path):
    flat = {f"{name}/kernel": module["kernel"] for name, module in TREE.items()}
    np.savez(before := tmp_path / "a.npz", **flat)
    np.savez(
        after := tmp_path / "b.npz", **flat | {"b/kernel": 1.5 * flat["b/kernel"], "=head/kernel": NORMAL((64, 2))}
    )
    assert "different layers" not in cli("measure", before, before).err
    assert "different layers" in cli("measure", before, after, "--html", tmp_path / "m.html").err
    outcome = cli("diff", before, after, "--html", tmp_path / "d.html", "--csv", tmp_path / "d.csv")
    assert "b moved most, by 50.0%" in outcome.out and "Only after: =head" in outcome.out
    for page in ("m.html", "d.html"):
        assert "&lt;b&gt;a" in (tmp_path / page).read_text() and "<b>a" not in (tmp_path / page).read_text()
    assert (tmp_path / "d.csv").read_text().startswith("name,move,relative_move")
    assert json.loads(cli("diff", before, after, "--exclude", "=head", "--json").out)["warnings"] == []
    assert "ending in .html" in cli("diff", before, after, "--html", after).err


def test_a_layer_of_zeros_is_not_blamed_for_another_cause():
    tree = {"a": {"kernel": np.float32(NORMAL((3, 2)))}, "b": {"kernel": np.zeros((2, 2), np.float32)}}
    assert "singular values" in measures.summarise(tree, extra="power_law_alpha").reasons["power_law_alpha"]


@pytest.mark.parametrize("units", [6, 4])
def test_a_network_runs_with_a_tied_transpose_as_it_is_stored(units):
    kernel, x, y = np.float32(NORMAL((6, units))), np.float32(NORMAL((50, 6))), np.arange(50) % 6
    tied = {"a": {"kernel": kernel}, "b": {"kernel": kernel.T}}

    def margin(tree):
        run = {"apply": lambda p, x: x @ p["a"]["kernel"] @ p["b"]["kernel"], "batches": [(x, y)]}
        return measures.compute("margin", tree, **run)["margin"]

    assert margin(tied) == pytest.approx(margin(jax.tree.map(np.copy, tied)), rel=1e-5)
    assert measures.evaluate(tied, {"b": tied["b"]})["pb"] == 0
