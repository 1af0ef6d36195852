import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from skipjax.errors import SkipjaxError
from skipjax.stats import Pool


def networks(count=8, inputs=3000, classes=5, noise=(0.5, 1.2)):
    """Classifiers that share their sight of each input, and each add noise of their own."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=inputs)
    shared = 3 * np.eye(classes)[labels] + rng.normal(size=(inputs, classes))
    levels = np.linspace(*noise, count)
    logits = {f"n{at}": shared + level * rng.normal(size=shared.shape) for at, level in enumerate(levels)}
    return {name: special.softmax(2 * own, axis=1) for name, own in logits.items()}, labels


def errors_of(probabilities, labels):
    return np.array([np.mean(own.argmax(axis=1) != labels) for own in probabilities.values()])


def trials(pool, labels, count, repeats=200):
    """Values, low ends and high ends, each (repeats, networks)."""
    found = [pool.estimate(rows, labels[rows]) for rows in (pool.ask(count, seed) for seed in range(repeats))]
    return [np.array([[getattr(one[name], end) for name in pool.names] for one in found]) for end in ENDS]


ENDS = ("value", "low", "high")


def test_the_consensus_error_is_the_share_that_differs_from_the_likeliest_class_of_the_mean():
    pool = Pool({"a": [[0.9, 0.1], [0.4, 0.6]], "b": [[0.4, 0.6], [0.45, 0.55]], "c": [[0.4, 0.6], [0.7, 0.3]]})
    assert pool.consensus_error == {"a": 0.5, "b": 1.0, "c": 0.5}


def test_the_guess_ranks_without_labels_and_a_confident_fool_comes_last():
    probabilities, labels = networks()
    probabilities["fool"] = np.eye(5)[np.random.default_rng(1).integers(5, size=len(labels))]
    guess = Pool(probabilities).guess
    assert list(guess.values()) == sorted(guess.values()) and list(guess)[-1] == "fool"
    assert stats.kendalltau([guess[name] for name in probabilities], errors_of(probabilities, labels)).statistic > 0.8


def test_more_labels_continue_the_same_draw_and_favour_disagreement():
    probabilities, _ = networks()
    pool = Pool(probabilities)
    rows, said = pool.ask(300, seed=3), np.array([own.argmax(axis=1) for own in probabilities.values()])
    assert len(set(rows)) == 300 and list(pool.ask(100, seed=3)) == list(rows[:100]) != list(pool.ask(100, seed=4))
    is_disputed = (said != said[0]).any(axis=0)
    assert stats.binomtest(is_disputed[rows].sum(), 300, is_disputed.mean(), "greater").pvalue < 1e-6
    assert sorted(pool.ask(10**9)) == list(range(3000))


@pytest.mark.parametrize("count", [50, 150])
@pytest.mark.parametrize("case", ["plain", "a shared mistake", "few errors"])
def test_the_intervals_cover_whatever_the_labels_are(case, count):
    probabilities, labels = networks(noise=(0.1, 0.3) if case == "few errors" else (0.5, 1.2))
    pool = Pool(probabilities)
    if case == "a shared mistake":
        labels = np.where(labels == 0, 1, labels)
        assert np.mean(list(pool.guess.values())) < errors_of(probabilities, labels).mean() - 0.05
    elif case == "few errors":
        labels = np.where(np.arange(len(labels)) % 50, probabilities["n0"].argmax(axis=1), -1)
    truth, (value, low, high) = errors_of(probabilities, labels), trials(pool, labels, count)
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() >= 0.93
    assert abs(value.mean() - truth.mean()) < 0.01 and np.all((low >= 0) & (low <= value) & (value <= high))
    assert np.mean(high - low) < 2.5 / np.sqrt(count)


def test_chosen_labels_tell_close_networks_apart_better_than_four_times_as_many_random_ones():
    probabilities, labels = networks(noise=(0.5, 0.8))
    truth, wrong = errors_of(probabilities, labels), np.array([p.argmax(1) != labels for p in probabilities.values()])
    value, _, _ = trials(Pool(probabilities), labels, 100, repeats=100)
    counted = [wrong[:, np.random.default_rng(seed).permutation(3000)[:400]].mean(axis=1) for seed in range(100)]
    assert np.var(value - truth, axis=1).mean() < np.var(counted - truth, axis=1).mean()


def test_labels_find_the_one_network_that_is_right_against_all_the_others():
    probabilities, labels = networks()
    labels = np.where(labels == 0, 1, labels)
    probabilities["lone"] = 0.1 + 0.5 * np.eye(5)[labels]
    pool = Pool(probabilities)
    rows = pool.ask(150)
    found = pool.estimate(rows, labels[rows])
    assert next(iter(pool.guess)) != "lone" and (found.best, found.tied) == ("lone", ["lone"])
    assert found["lone"].value < 0.05 and found["lone"].low == 0


def test_the_truly_best_is_seldom_ruled_out():
    probabilities, labels = networks(noise=(0.8, 0.9))
    pool, best = Pool(probabilities), list(probabilities)[errors_of(probabilities, labels).argmin()]
    assert np.mean([best in pool.estimate(r, labels[r]).tied for r in (pool.ask(400, s) for s in range(100))]) >= 0.95


@pytest.mark.parametrize("weights", [None, 1])
def test_all_labels_give_the_counted_error_with_a_binomial_interval(weights):
    probabilities, labels = networks(count=3)
    found = Pool(probabilities).estimate(np.arange(3000), labels, weights)
    for name, error in zip(probabilities, errors_of(probabilities, labels), strict=True):
        exact = stats.binomtest(round(3000 * error), 3000).proportion_ci()
        assert found[name].value == pytest.approx(error, abs=1e-9)
        assert (found[name].low, found[name].high) == pytest.approx(tuple(exact), abs=0.001)


def test_random_rows_are_refused_unless_they_are_declared():
    probabilities, labels = networks()
    pool, rows = Pool(probabilities), np.random.default_rng(0).permutation(3000)[:500]
    with pytest.raises(SkipjaxError, match="weights=1"):
        pool.estimate(rows, labels[rows])
    found = pool.estimate(rows, labels[rows], weights=1)["n0"]
    assert found.low < errors_of(probabilities, labels)[0] < found.high


def test_one_network_that_is_always_sure_and_one_label_are_enough():
    pool = Pool({"only": np.eye(2)[[0, 1] * 50]})
    assert pool.guess == pool.consensus_error == {"only": 0}
    for count, most in [(1, 0.3), (50, 0.04)]:
        found = pool.estimate(pool.ask(count), pool.ask(count) % 2)
        assert found["only"].value == found["only"].low == 0 and found["only"].high > most and found.tied == ["only"]


def test_any_librarys_arrays_and_named_classes_give_the_same():
    torch = pytest.importorskip("torch")
    probabilities, labels = networks(count=3, inputs=200)
    kinds = (jnp.asarray, lambda p: torch.tensor(p, requires_grad=True), pd.DataFrame)
    given = ((name, kind(p)) for kind, (name, p) in zip(kinds, probabilities.items(), strict=True))
    plain, named = Pool(probabilities), Pool(given, classes=np.array(list("vwxyz")))
    rows = plain.ask(40)
    labels = np.append(-1, labels[rows][1:])
    expected = plain.estimate(rows, labels).estimates
    assert named.estimate(rows, [-1, *("vwxyz"[label] for label in labels[1:])]).estimates == expected
    assert plain.estimate(torch.tensor(rows), torch.tensor(labels)).estimates == expected
    assert plain.estimate(list(rows), pd.Series(labels.astype(float), rows)).estimates == expected


def test_memory_does_not_grow_with_networks_times_classes():
    p = special.softmax(np.random.default_rng(0).normal(size=(2000, 100)), axis=1).astype(np.float32)
    tracemalloc.start()
    pool = Pool((str(at), np.roll(p, at % 2, axis=1)) for at in range(200))
    pool.estimate(pool.ask(20), np.zeros(20, int))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * p.nbytes


EVEN = np.full((4, 2), 0.5)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Pool({}), "no networks"),
        (lambda: Pool({"a": EVEN, "b": EVEN[:3]}), r"'b' have shape \(3, 2\)"),
        (lambda: Pool({"a": EVEN[:, 0]}), "two columns for two classes"),
        (lambda: Pool({"a": 3 * EVEN}), "softmax"),
        (lambda: Pool({"a": [[2.0, -1.0]]}), "softmax"),
        (lambda: Pool({"a": EVEN * [[1], [np.nan], [1], [1]]}), "row 1 of 'a'"),
        (lambda: Pool([("a", EVEN), ("a", EVEN)]), "two networks are called"),
        (lambda: Pool({"a": EVEN}, classes=["x", "x"]), "different classes"),
        (lambda: Pool({"a": EVEN}).ask(0), "at least 1"),
        (lambda: Pool({"a": EVEN}).estimate([4], [0]), "from 0 to 3"),
        (lambda: Pool({"a": EVEN}).estimate([1, 1], [0, 0]), "twice"),
        (lambda: Pool({"a": EVEN}).estimate([0, 1], [0, 1, 0, 1]), "one class for each row"),
        (lambda: Pool({"a": EVEN}).estimate([0], [2]), "the label 2"),
        (lambda: Pool({"a": EVEN}).estimate([0], [0], weights=0), "positive"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(SkipjaxError, match=message):
        use()
