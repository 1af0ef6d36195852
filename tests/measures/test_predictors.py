"""The measures of the function near the data, each against a plain NumPy computation."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.measures import compute
from skipjax.measures.built_in import responses, unlabelled
from skipjax.topology import Mask, Topology

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(2, 24, 4, 5, 1)).astype(np.float32)


def weights(seed):
    normal = np.random.default_rng(seed).normal
    shapes = enumerate([(20, 30), (30, 3)])
    return {f"layer_{index}": {"kernel": normal(size=shape).astype(np.float32) / 2} for index, shape in shapes}


def layers(params, x, xp=jnp):
    first = x.reshape(len(x), -1) @ params["layer_0"]["kernel"]
    return [first, xp.maximum(first, 0) @ params["layer_1"]["kernel"]]


def apply(params, x):
    return layers(params, x)[-1]


def logits(x, params=None):
    return layers(params or FINAL, np.float64(x), np)[-1]


FINAL, INIT, PEERS = weights(1), weights(2), [weights(3), weights(4)]
Y = logits(X).argmax(1)


def scores(x, y=Y, temperature=1):
    found = logits(x) / temperature
    return np.array([-special.log_softmax(found, 1)[np.arange(len(y)), y].mean(), (found.argmax(1) != y).mean()])


def measured(*names, y=Y, **more):
    batches = [(X[:12], y[:12]), (X[12:], y[12:])]
    return list(compute(names, FINAL, init=INIT, apply=apply, batches=batches, activations=layers, **more).values())


def test_shift_moves_each_way_and_repeats_the_edge():
    down, across = ([np.clip(np.arange(side) + step, 0, side - 1) for step in (-1, 1)] for side in (4, 5))
    moved = [*(X[:, rows] for rows in down), *(X[:, :, columns] for columns in across)]
    expected = np.mean([scores(x) for x in moved], axis=0) - scores(X)
    assert measured("shift_response", "shift_error_response") == pytest.approx(expected, rel=1e-4)


def davies_bouldin(features, labels):
    classes = [features[labels == label] for label in np.unique(labels)]
    spreads = [np.linalg.norm(members - members.mean(0), axis=1).mean() for members in classes]
    ratios = np.zeros((len(classes), len(classes)))
    for i, j in itertools.permutations(range(len(classes)), 2):
        ratios[i, j] = (spreads[i] + spreads[j]) / np.linalg.norm(classes[i].mean(0) - classes[j].mean(0))
    return ratios.max(1).mean()


def test_blends_take_other_examples_of_the_class_and_leave_out_rare_classes():
    y = np.where(np.arange(24) < 2, 2, Y % 2)
    x, kept = X[2:], y[2:]
    draws = list(responses.partners(kept, 5))
    for a, b in draws:
        assert (kept[a] == kept).all() and (kept[b] == kept).all()
        assert all(len(set(rows)) == 3 for rows in zip(range(22), a, b, strict=True))
    mixed = np.mean([scores((x + x[a]) / 2, kept) for a, _ in draws], axis=0)
    noisy = np.mean([scores(x + (x[a] - x[b]) / 2, kept) for a, b in draws], axis=0)
    index = davies_bouldin(np.maximum(layers(FINAL, X, np)[0], 0), y)
    centre = np.stack([x[kept == label].mean(0) for label in kept])
    remixes = [centre + (x - centre + (-1) ** k * (x[a] - centre)) / 2**0.5 for k, (a, _) in enumerate(draws)]
    kl = np.mean([stats.entropy(*(special.softmax(logits(z), 1) for z in (x, new)), axis=1) for new in remixes])
    remixed = np.array([kl, np.mean([scores(new, kept)[1] for new in remixes])]) / 2 - scores(x, kept)
    assert measured("remix_loss", "remix_error", y=y, seed=5) == pytest.approx(remixed, rel=1e-4)
    names = [f"{change}{score}_response" for change in ("mixup", "noise") for score in ("", "_error")]
    expected = [*(mixed - scores(x, kept)), *(noisy - scores(x, kept)), index * mixed[1]]
    assert measured(*names, "dbi_mixup", y=y, seed=5) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_the_overlap_of_classes_is_the_same_at_any_scale_and_undefined_for_a_dead_layer():
    def overlap(scale):
        def activations(params, x):
            first, last = layers(params, x)
            return [scale * first, last]

        return compute("dbi_mixup", FINAL, apply=apply, batches=[(X, 2 - Y)], activations=activations)["dbi_mixup"]

    assert 0 < overlap(2**-40) == pytest.approx(overlap(1))
    assert math.isnan(overlap(0))


def test_without_three_examples_of_any_class_nothing_can_be_mixed():
    assert math.isnan(compute("mixup_response", FINAL, apply=apply, batches=[(X[:2], Y[:2])])["mixup_response"])


def test_measures_of_unlabelled_inputs():
    own, others = special.softmax(logits(NEW), 1), [special.softmax(logits(NEW, peer), 1) for peer in PEERS]
    expected = [
        special.softmax(logits(X), 1).max(1).mean() - own.max(1).mean(),
        np.mean([stats.entropy(own, other, axis=1) for other in others]),
        np.mean([own.argmax(1) != other.argmax(1) for other in others]),
    ]
    found = measured("confidence_drop", "inconsistency", "disagreement", unlabelled=[NEW[:12], NEW[12:]], peers=PEERS)
    assert found == pytest.approx(expected, rel=1e-4)


def test_local_inconsistency_is_the_top_of_the_fisher_spectrum(monkeypatch):
    monkeypatch.setattr(unlabelled, "ASCENT_STEPS", 60)
    x, kernel = np.float32(RANDOM.normal(size=(40, 2)) * [0.5, 0.1]), np.float32([[1, 0, -2], [0, 3, 1]])
    p = special.softmax(x @ kernel, 1)
    fisher = np.mean([np.kron(np.outer(a, a), np.diag(q) - np.outer(q, q)) for a, q in zip(x, p, strict=True)], axis=0)
    data = {"batches": [(x, p.argmax(1))], "unlabelled": [x[:20], x[20:]]}
    (found,) = compute("local_inconsistency", {"kernel": kernel}, apply=lambda v, x: x @ v["kernel"], **data).values()
    assert found == pytest.approx(0.1**2 / 2 * np.linalg.eigvalsh(fisher)[-1], rel=0.02)


def test_the_temperature_is_fitted_apart_from_the_examples_that_score_it():
    y_new, y_other = (np.where(np.arange(24) % step, logits(x).argmax(1), 0) for x, step in ((NEW, 3), (-NEW, 5)))

    def best(x, y):
        return optimize.minimize_scalar(lambda t: scores(x, y, t)[0], bounds=(0.1, 60)).x

    def gap(x, y, temperature):
        return scores(x, y, temperature)[0] - scores(X, Y, temperature)[0]

    test, names = [(NEW[:12], y_new[:12]), (NEW[12:], y_new[12:])], ("temperature", "calibrated_gap")
    fitted = best(-NEW, y_other)
    found = measured(*names, test=test, validation=[(-NEW[:12], y_other[:12]), (-NEW[12:], y_other[12:])])
    assert found == pytest.approx([fitted, gap(NEW, y_new, fitted)], rel=1e-3)
    even, odd = ((NEW[start::2], y_new[start::2]) for start in (0, 1))
    expected = [math.sqrt(best(*even) * best(*odd)), (gap(*even, best(*odd)) + gap(*odd, best(*even))) / 2]
    assert measured(*names, test=test) == pytest.approx(expected, rel=1e-3)


def test_scores_without_training_use_the_initial_weights():
    first, last = (np.float64(INIT[name]["kernel"]) for name in INIT)
    active = layers(INIT, X[:12], np)[0] > 0
    agreements = (active[:, None] == active[None]).sum(-1)
    spectrum = np.linalg.eigvalsh(np.corrcoef((active * last.sum(1)) @ first.T)) + 1e-5
    expected = [
        np.linalg.slogdet(agreements)[1],
        np.log(2 * (np.abs(first) @ np.abs(last)).sum()),
        -(np.log(spectrum) + 1 / spectrum).sum(),
    ]
    assert measured("naswot", "synflow", "jacobian_covariance") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("graph", [*map(Topology.parse, ["none", "1>3,2>4", "dense"]), Topology.parse("random-3", 9)])
def test_paths_are_counted_as_by_walking_them(graph):
    def depths(state):
        """The layers passed on each way to the output."""
        if state == graph.depth - 1:
            return [1]
        by_skips = (depths(target) for source, target in graph.skips if source == state)
        return [*(1 + depth for depth in depths(state + 1)), *itertools.chain(*by_skips)]

    assert measured("path_count", "effective_depth", graph=graph) == [len(depths(1)), 1 + np.mean(depths(1))]


def test_a_mask_is_a_graph_and_a_count_past_any_float_is_infinite():
    assert measured("path_count", "effective_depth", graph=Mask("11-01")) == [8, 4.5]
    assert measured("path_count", "effective_depth", graph=Topology.parse("residual", 1102)) == [math.inf, 552]


def test_excesses_are_near_zero_for_random_weights_of_any_shape_and_rise_with_correlation():
    names = ["wc_excess", "wc_term_excess", "gwc_term_excess", "cross_term_excess", "wc_term"]
    shapes = enumerate([(90, 100), (100, 100), (100, 100), (100, 1)])
    params = {f"layer_{index}": {"kernel": RANDOM.normal(size=shape)} for index, shape in shapes}
    wc, *terms, whole = compute(names, params).values()
    assert abs(wc) < 0.02 and np.abs(terms).max() < 0.02 * whole
    aligned = compute([*names, "gwc_term"], {name: {"kernel": layer["kernel"] + 1} for name, layer in params.items()})
    assert aligned["wc_excess"] > 4
    assert aligned["wc_term_excess"] == pytest.approx(aligned["wc_term"] - (whole - terms[0]), rel=1e-5)


def test_what_a_measure_lacks_makes_it_nan_with_the_reason(caplog):
    channels_first = [(X.transpose(0, 3, 1, 2), Y)]
    found = compute(["shift_response", "disagreement", "path_count", "wc"], FINAL, apply=apply, batches=channels_first)
    assert [math.isnan(value) for value in found.values()] == [True, True, True, False]
    assert [record.message.split(" (")[0].split(",")[0] for record in caplog.records] == [
        "shift_response needs images",
        "disagreement needs inputs that the network was not trained on",
        "path_count needs a skip graph",
    ]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("confidence_drop", {"unlabelled": NEW}, "are lists"),
        ("confidence_drop", {"unlabelled": []}, "is empty"),
        ("disagreement", {"unlabelled": [NEW], "peers": INIT}, "are lists"),
        ("path_count", {"graph": "residual"}, "Topology.parse"),
        ("mixup_response", {"task": "regression"}, "needs a classification task"),
        ("temperature", {"test": [(NEW[:12], Y[:12] + 3)]}, "from 0 to 2"),
    ],
)
def test_bad_arguments_are_refused(name, options, message):
    with pytest.raises(SkipjaxError, match=message):
        measured(name, **options)


def test_a_users_measure_is_grouped_by_what_it_asks_for_and_cannot_ask_for_held_out_labels():
    def of_everything(graph, activations, unlabelled, peers):
        return len(graph.skips) + activations(peers[1], unlabelled[0])[0][0, 0]

    found = measured(of_everything, graph=Topology.parse("1>3"), unlabelled=[NEW], peers=PEERS)
    assert found == pytest.approx([1 + layers(PEERS[1], NEW, np)[0][0, 0]], rel=1e-5)
    asking = [lambda graph: 0, lambda graph, kernels: 0, lambda apply, batches: 0, of_everything]
    assert [measures.resolve(own).sees for own in asking] == list(measures.PREDICTING)
    with pytest.raises(SkipjaxError, match="unknown argument 'test'"):
        measured(lambda test: 0, test=[(NEW, Y)])


def test_a_known_argument_is_filled_in_even_if_it_has_a_default():
    assert measured(lambda peers=(), factor=7: factor * len(peers), peers=PEERS) == [14]


def test_padding_counts_in_no_measure_of_a_text():
    kernel, tokens = np.float32(RANDOM.normal(size=(4, 4))), RANDOM.integers(4, size=(6, 5))
    targets = np.where(RANDOM.random(tokens.shape) < 0.6, kernel[tokens].argmax(-1), tokens)
    names = ["confidence_drop", "temperature", "calibrated_gap"]

    def found(x, y):
        parts = {"batches": [(x[:2], y[:2])], "test": [(x[2:4], y[2:4])], "validation": [(x[4:], y[4:])]}
        return compute(
            names, {"kernel": kernel}, apply=lambda v, x: v["kernel"][x], task="language", unlabelled=[tokens], **parts
        )

    padded = (np.pad(array, ((0, 0), (0, 3)), constant_values=value) for array, value in ((tokens, 0), (targets, -1)))
    assert found(*padded) == pytest.approx(found(tokens, targets), rel=1e-3)
