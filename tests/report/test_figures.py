import numpy as np
import pytest
from matplotlib.figure import Figure

from skipjax.analysis import Effects
from skipjax.plots import scale_to_most, scale_to_most_curves
from skipjax.report import effects
from skipjax.stats import Estimate, associate
from skipjax.store.results import StoredStudy
from skipjax.sweep import Study, sweep


def test_every_interval_of_a_skips_effect_is_in_view_and_in_the_tables_units():
    kinds = {"length": {1: Estimate(9, 0.001, 0, 0.002)}, "start": {1: Estimate(9, 0.02, -0.05, 0.09)}}
    fields = dict.fromkeys(Effects.__dataclass_fields__) | {"kinds": kinds, "metric": "test_error"}
    found = Effects(**fields | {"states": 3, "skips": {(1, 2): Estimate(9, 0.01, 0, 0.02)}, "gates": {}, "graphs": 9})
    (plot,) = [block for block in effects.section([found]).blocks if getattr(block, "name", "") == "effects-by-kind"]
    plot.content("svg")
    for axes in plot.figure.axes:
        low, high = axes.get_ylim()
        assert low < -0.05 and high > 0.09 and axes.get_yticklabels()[0].get_text().endswith("%")


def test_one_wild_value_is_left_off_the_scale_and_counted():
    tame, wild = Figure().subplots(2)
    for axes, values in ((tame, [0.14, 0.15, 0.15, 0.16, 0.19]), (wild, [0.14, 0.15, 0.15, 0.16, 0.9])):
        axes.plot(values)
        scale_to_most(axes, "y", values)
    assert tame.get_ylim()[1] > 0.19 and not tame.texts
    assert wild.get_ylim()[1] < 0.17 and wild.texts[0].get_text() == "1 off the scale"


def test_one_wild_curve_does_not_flatten_another():
    axes, curves = Figure().subplots(), [[2, 1, 0.5, np.nan], [3, 90, 4000, 300]]
    axes.plot(np.transpose(curves))
    scale_to_most_curves(axes, curves)
    assert axes.get_ylim()[0] < 0.5 < 2 < axes.get_ylim()[1] < 3


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("rows_in_a_group", [1, 4])
def test_a_correlations_interval_and_p_value_agree(seed, rows_in_a_group):
    """With groups, their means rise together while the rows within each fall."""
    rng, groups = np.random.default_rng(seed), np.arange(6 + seed).repeat(rows_in_a_group)
    within = rng.normal(size=len(groups)) * 3
    found = associate(groups + within, groups - within * rng.random(), groups=groups, resamples=300)
    assert (found.kendall_low * found.kendall_high > 0) == (found.kendall_p < 0.05)
    assert (found.spearman_low * found.spearman_high > 0) == (found.spearman_p < 0.05)


def test_a_curve_has_one_kind_of_score_to_its_end(tmp_path):
    """At a rate of next to 0 the network does not change, and so neither may its curve."""
    data = {"name": "fashion-mnist-sample", "train_size": 200, "test_size": 200, "resize": 4, "validation_size": 0}
    training = {"steps": 10, "batch_size": 2, "optimizer": "sgd", "rate": 1e-12}
    study = {"topologies": "none", "seeds": 1, "tune": False, "data": data, "model": {"width": 4}, "training": training}
    sweep(Study.from_dict(study), tmp_path, page=False)
    (run,) = StoredStudy(tmp_path).runs
    curve = run.history("test_loss")
    assert len(curve) == 11 and np.ptp(curve) < 1e-6 and abs(run.metric("test_loss") - curve[0]) > 1e-3
    del run.result.history["sampled test_loss"]
    assert np.isnan(run.history("test_loss")[-1])
