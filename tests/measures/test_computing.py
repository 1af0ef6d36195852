import gc
import itertools
import math
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.measures import compute, resolve
from skipjax.measures.built_in import curvature, flatness
from skipjax.topology import Topology


def skip_network(variables, x, xp=jnp):
    """z1 = relu(norm(W x)), z2 = relu(W z1) + z1, and a head."""
    params, statistics = variables["params"], variables["batch_stats"]["norm_0"]

    def dense(index, z):
        return z @ params[f"layer_{index}"]["kernel"] + params[f"layer_{index}"]["bias"]

    normal = (dense(0, x) - statistics["mean"]) / xp.sqrt(statistics["var"] + 1e-5)
    first = xp.maximum(normal * params["norm_0"]["scale"] + params["norm_0"]["bias"], 0)
    return dense(2, xp.maximum(dense(1, first), 0) + first)


def variables_of(seed):
    normal = np.random.default_rng(seed).standard_normal
    shapes = enumerate([(4, 3), (3, 3), (3, 3)])
    params = {f"layer_{index}": {"kernel": normal(shape), "bias": normal(3) / 4} for index, shape in shapes}
    params["norm_0"] = {"scale": normal(3), "bias": normal(3)}
    return {"params": params, "batch_stats": {"norm_0": {"mean": normal(3), "var": np.exp(normal(3))}}}


FINAL, INIT = variables_of(0), variables_of(1)
X = np.random.default_rng(2).standard_normal((60, 4))
Y = skip_network(FINAL, X, np).argmax(-1)
KERNELS, MOVES = (
    [FINAL["params"][f"layer_{i}"]["kernel"] - start * INIT["params"][f"layer_{i}"]["kernel"] for i in range(3)]
    for start in (0, 1)
)
LEAVES, STRUCTURE = jax.tree.flatten(FINAL["params"])
FLAT = np.concatenate([leaf.ravel() for leaf in LEAVES])
MOVE = FLAT - np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(INIT["params"])])


def losses(flat):
    pieces = np.split(flat, np.cumsum([leaf.size for leaf in LEAVES])[:-1])
    params = STRUCTURE.unflatten([piece.reshape(leaf.shape) for piece, leaf in zip(pieces, LEAVES, strict=True)])
    return -special.log_softmax(skip_network(FINAL | {"params": params}, X, np), -1)[np.arange(len(X)), Y]


def measured(*names, variables=FINAL, apply=skip_network, labels=Y):
    return compute(names, variables, init=INIT, apply=apply, batches=[(X[:30], labels[:30]), (X[30:], labels[30:])])


def test_norm_and_margin_measures_follow_their_formulas():
    fro, spec, fro_move, spec_move = (
        np.array([np.linalg.norm(matrix, order) ** 2 for matrix in matrices])
        for matrices in (KERNELS, MOVES)
        for order in ("fro", 2)
    )
    ranked = np.sort(skip_network(FINAL, X, np), -1)
    margin = np.percentile(ranked[:, -1] - ranked[:, -2], 10)
    expected = {
        "distance": np.linalg.norm(MOVE),
        "fro_distance": fro_move.sum(),
        "spec_distance": spec_move.sum(),
        "param_norm": fro.sum(),
        "log_sum_fro": np.log(3 * fro.prod() ** (1 / 3)),
        "log_sum_spec": np.log(3 * spec.prod() ** (1 / 3)),
        "fro_over_spec": (fro / spec).sum(),
        "stable_rank": (fro / spec).mean(),
        "log_pon": np.log(spec.prod()) / 2,
        "margin": margin,
        "inverse_margin": margin**-2,
        "log_pfn_over_margin": np.log(fro.prod() ** 0.5 / margin),
        "log_psn_over_margin": np.log(spec.prod() ** 0.5 / margin),
        "log_sum_fro_over_margin": np.log(3 * (fro.prod() / margin**2) ** (1 / 3)),
        "log_sum_spec_over_margin": np.log(3 * (spec.prod() / margin**2) ** (1 / 3)),
        "log_spec_orig": np.log(spec.prod() * (fro / spec).sum() / margin**2),
        "log_spec_init": np.log(spec.prod() * (fro_move / spec).sum() / margin**2),
    }
    assert measured(*expected) == pytest.approx(expected, rel=1e-4)


def test_a_margin_below_zero_normalises_nothing():
    values = measured("margin", "inverse_margin", "log_psn_over_margin", labels=(Y + 1) % 3)
    assert values.pop("margin") < 0
    assert np.isnan(list(values.values())).all()


def test_path_norm_is_the_sum_over_every_path_including_the_skip():
    params, statistics = FINAL["params"], FINAL["batch_stats"]["norm_0"]
    factor = params["norm_0"]["scale"] / np.sqrt(statistics["var"] + 1e-5)
    shift = params["norm_0"]["bias"] - factor * statistics["mean"]
    into_first = np.vstack([KERNELS[0] * factor, params["layer_0"]["bias"] * factor, shift])
    paths = list(params["layer_2"]["bias"])
    for second, out in itertools.product(range(3), range(3)):
        last = KERNELS[2][second, out]
        paths += [params["layer_1"]["bias"][second] * last, *(into_first[:, second] * last)]
        paths += [weight * KERNELS[1][first, second] * last for first in range(3) for weight in into_first[:, first]]
    values = measured("path_norm", "path_norm_over_margin", "margin")
    assert values["path_norm"] == pytest.approx(np.linalg.norm(paths), rel=1e-5)
    assert values["path_norm_over_margin"] == pytest.approx(np.linalg.norm(paths) / values["margin"], rel=1e-5)


def test_path_norm_is_nan_where_paths_mean_nothing():
    assert math.isnan(measured("path_norm", apply=lambda v, x: jax.nn.standardize(skip_network(v, x)) + 1)["path_norm"])


def test_fisher_rao_and_hessian_trace_match_finite_differences(monkeypatch):
    step = 1e-5
    radial = (losses(FLAT * (1 + step)) - losses(FLAT * (1 - step))) / (2 * step)
    bends = [losses(FLAT + step * e) + losses(FLAT - step * e) - 2 * losses(FLAT) for e in np.eye(len(FLAT))]
    monkeypatch.setattr(curvature, "HESSIAN_PROBES", 1000)
    values = measured("fisher_rao", "hessian_trace")
    assert values["fisher_rao"] == pytest.approx(np.sqrt(np.mean(radial**2)), rel=1e-4)
    assert values["hessian_trace"] == pytest.approx(np.mean(bends, 1).sum() / step**2, rel=0.08)


def linear(params, x):
    return x @ params["kernel"]


def test_flatness_and_sharpness_match_the_closed_forms_of_a_linear_classifier(monkeypatch):
    monkeypatch.setattr(flatness, "NOISE_DRAWS", 40)
    # Each example has a feature of its own, so it has its own two weights and margin.
    weights = np.stack([np.linspace(1, 3, 205), np.linspace(0.9, 0.2, 205)], 1)
    margins, start = weights[:, 0] - weights[:, 1], np.full_like(weights, 0.5)
    names = [name for name in measures.available() if name.startswith(("pacbayes", "sharpness"))]
    batches = [(np.eye(205), np.zeros(205, int))]
    values = compute(names, {"kernel": weights}, init={"kernel": start}, apply=linear, batches=batches)

    def tolerated(deviation):
        return optimize.brentq(lambda sigma: stats.norm.cdf(-margins / deviation(sigma)).mean() - 0.1, 1e-3, 10)

    sigma, by_magnitude = values["pacbayes_flatness"] ** -0.5, values["pacbayes_mag_flatness"] ** -0.5
    assert sigma == pytest.approx(tolerated(lambda s: s * 2**0.5), rel=0.08)
    assert by_magnitude == pytest.approx(tolerated(lambda s: np.sqrt(s**2 * (weights**2).sum(1) + 2e-6)), rel=0.08)
    assert values["sharpness"] ** -0.5 == pytest.approx(np.sort(margins / 2)[20], rel=0.005)
    assert values["sharpness_mag"] ** -0.5 == pytest.approx(np.sort(margins / (weights.sum(1) + 2e-3))[20], rel=0.005)
    for name, u in (("orig", weights), ("init", weights - start)):
        assert values[f"pacbayes_{name}"] == pytest.approx((u**2).sum() / 4 / sigma**2 + np.log(205 / sigma) + 10)
        ratios = (1e-6 + (by_magnitude**2 + 1) * (u**2).mean()) / (1e-6 + (by_magnitude * (weights - start)) ** 2)
        expected = np.log(ratios).sum() / 4 + np.log(205 / by_magnitude) + 10
        assert values[f"pacbayes_mag_{name}"] == pytest.approx(expected, rel=1e-5)


def test_a_second_run_traces_nothing_and_a_nan_weight_spoils_every_measure():
    traces = []

    def apply(params, x):
        traces.append(1)
        return linear(params, x.reshape(-1, 4))

    def twice(params, x):
        return [apply(params, x)] * 2

    def run(kernel):
        x = X.reshape(60, 2, 2, 1)
        batches = [(x, (X @ KERNELS[0]).argmax(-1))]
        given = {"graph": Topology(), "activations": twice, "unlabelled": [-x], "peers": [{"kernel": MOVES[0]}]}
        start = {"kernel": MOVES[0] + 0 * kernel}
        return compute(
            measures.available(), {"kernel": kernel}, init=start, apply=apply, batches=batches, test=batches, **given
        )

    # Three units cannot tell 60 examples apart.
    undefined = [name for name, value in run(KERNELS[0]).items() if not math.isfinite(value)]
    assert undefined == ["power_law_alpha", "naswot"]
    traces.clear()
    run(2 * KERNELS[0])
    broken = run(np.where(np.eye(4, 3), np.nan, KERNELS[0]))
    assert [name for name, value in broken.items() if not math.isnan(value)] == [
        "parameters",
        "effective_depth",
        "path_count",
    ]
    assert not traces


def test_a_cohort_gives_each_networks_own_values_and_is_freed_without_the_garbage_collector():
    kernels, batches = [{"kernel": KERNELS[0]}, {"kernel": MOVES[0]}], [(X, Y)]
    names = ["remix_loss", "confidence_drop", "disagreement"]
    data = measures.MeasureData(batches, unlabelled=[(-X, None)])
    cohort = measures.Cohort(tuple(measures.Model(measures.Weights(kernel), linear) for kernel in kernels))
    alive = weakref.WeakSet(cohort.models)
    gc.disable()
    try:
        for own, other in ((0, 1), (1, 0)):
            network = measures.Network(cohort.models[own], data=data, peers=(cohort.models[other],), cohort=cohort)
            alone = compute(names, kernels[own], apply=linear, batches=batches, unlabelled=[-X], peers=[kernels[other]])
            assert measures.values_of(list(map(resolve, names)), network) == pytest.approx(alone, rel=1e-5)
        del network, cohort
        assert not alive
    finally:
        gc.enable()


def test_a_users_measure_is_one_function(tmp_path, monkeypatch):
    (tmp_path / "own_measures.py").write_text(
        "def moved(kernels, init_kernels, name='layer_1'):\n    return abs(kernels[name] - init_kernels[name]).max()"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def accuracy(variables, apply, batches):
        return np.mean([apply(variables, x).argmax(-1) == y for x, y in batches])

    expected = {"own_measures:moved": np.abs(MOVES[1]).max(), "accuracy": 1}
    assert measured("own_measures:moved", accuracy) == pytest.approx(expected)
    needs = [resolve(name).needs for name in ("own_measures:moved", accuracy)]
    assert needs == [{"weights", "init"}, {"weights", "apply", "batches"}]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pbgd", {}, "unknown measure 'pbgd'; did you mean"),
        ("no_such_module:f", {}, "cannot import"),
        ("pb", {}, "needs the initial weights"),
        ("margin", {"apply": skip_network}, "apply and batches"),
        ("margin", {"apply": skip_network, "batches": []}, "no batches"),
        ("margin", {"apply": skip_network, "batches": (X, Y)}, "not a pair"),
        ("margin", {"apply": skip_network, "batches": [(X, Y + 3)]}, "from 0 to 2"),
        ("margin", {"apply": skip_network, "batches": [(X, np.eye(3)[Y])]}, "one whole number"),
        ("margin", {"apply": lambda v, x: (skip_network(v, x), {}), "batches": [(X, Y)]}, "has to return logits"),
        (lambda kernel: 0, {}, "did you mean 'kernels'"),
        (lambda R: R, {}, "no single number"),
    ],
)
def test_bad_requests_are_refused(name, options, message):
    with pytest.raises(SkipjaxError, match=message):
        compute(name, FINAL, **options)


def test_the_totals_sum_over_the_layers_what_pbc_and_pbgc_average():
    found = compute(["pbc", "pbgc", "pbc_total", "pbgc_total"], FINAL, init=INIT)
    pb, volume = MOVE @ MOVE / 2, 0
    for kernel in KERNELS:
        units = kernel / np.linalg.norm(kernel, axis=0)
        rho = (np.abs(units.T @ units).sum() - 3) / 6
        volume -= len(kernel) * np.linalg.slogdet(rho + (1 - rho) * np.eye(3))[1]
    assert found["pbc_total"] == pytest.approx(pb + volume, rel=1e-5)
    assert found["pbgc_total"] - pb == pytest.approx(3 * (found["pbgc"] - pb), rel=1e-5)


def test_compressed_bits_count_only_the_precision_that_the_labels_need():
    rng = np.random.default_rng(0)
    x, sparse = rng.normal(size=(500, 200)).astype("f"), np.zeros((200, 2), "f")
    sparse[:2, 1] = 1
    dense, jitter = rng.normal(size=(2, 200, 2)).astype("f")

    def bits(kernel):
        batches = [(x, (x @ kernel).argmax(1))]
        return compute("compressed_bits", {"kernel": kernel}, apply=linear, batches=batches)["compressed_bits"]

    # Rounding a Gaussian weight at 1 / 16 of its deviation takes 6 bits.
    assert bits(sparse + 1e-4 * jitter) == bits(sparse) < 150 and 400 * 4 < bits(dense) < 400 * 9
