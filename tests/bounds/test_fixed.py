import itertools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skipjax import codec
from skipjax.bounds import (
    Prior,
    certify,
    certify_compressed,
    certify_disagreement,
    certify_held_out,
    compress,
    decompress,
    kl_inverse,
)
from skipjax.bounds.compressed import errors_and_near_ties
from skipjax.bounds.compressing import prices_of
from skipjax.bounds.description import description_bits
from skipjax.bounds.inequalities import compression_bound
from skipjax.errors import SkipjaxError
from skipjax.posterior import Diagonal


def linear(params, x):
    return x @ params["kernel"] + params["bias"]


def halves(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 20)).astype("f")
    return x, (x[:, 0] + x[:, 1] > 0).astype(int)


def codeword_of(*arrays):
    return codec.encode([codec.Quantised(0, 1.0, np.asarray(array, np.int8)) for array in arrays])


@pytest.mark.parametrize(("errors", "examples", "bits"), [(0, 50, 0), (3, 40, 7), (30, 400, 1200), (199, 200, 2)])
def test_the_bound_inverts_the_exact_tail_and_is_rounded_upward(errors, examples, bits):
    def tail(p):
        return sum(math.comb(examples, k) * p**k * (1 - p) ** (examples - k) for k in range(errors + 1))

    bound = compression_bound(errors, examples, 0.05, bits)
    assert tail(Fraction(bound)) <= Fraction(0.05) / 2**bits < tail(Fraction(bound - 1e-7))
    assert bound <= kl_inverse(errors / examples, (bits * math.log(2) - math.log(0.05)) / examples) + 1e-7


def test_the_best_of_many_is_covered_and_would_not_be_without_any_one_term():
    """Of 2^8 classifiers with risk 0.3 and independent errors, the best is kept. The chance of failure is exact."""
    examples, risk, delta, bits = 20_000, 0.3, 0.05, 8

    def failure(bound):
        low, high = 0, examples
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if bound(middle) < risk else (low, middle)
        return 1 - stats.binom.sf(low, examples, risk) ** 2**bits

    assert 0.9 * delta < failure(lambda errors: compression_bound(errors, examples, delta, bits)) <= delta
    for without in [(delta, bits - 1), (delta, bits * math.log(2)), (0.999, bits), (delta, 0)]:
        assert failure(lambda errors, without=without: compression_bound(errors, examples, *without)) > 1.5 * delta


@pytest.mark.parametrize("hidden_in", ["codeword", "attempts", "extra_bits"])
def test_a_classifier_that_memorises_coin_flips_is_not_certified_below_a_half(hidden_in):
    """Its true risk is 1/2 and it makes no errors, so only the bits that hold the labels stand in the way."""
    count = 2000
    x, y = np.arange(count), np.random.default_rng(0).integers(2, size=count)
    signs = jnp.asarray(2 * y - 1)

    def table(params, x):
        return jnp.outer(params[0][x] if hidden_in == "codeword" else params[0][0] * signs[x], jnp.array([-1, 1]))

    stored = signs if hidden_in == "codeword" else np.ones(1)
    paid = {"codeword": {}, "attempts": {"attempts": 2**count}, "extra_bits": {"extra_bits": count}}[hidden_in]
    found = certify_compressed(table, codeword_of(stored), [stored], (x, y), **paid)
    assert found.errors == 0 and 0.5 <= found.bound < 0.56 and "vacuous" in found.statement
    assert found.bound == pytest.approx(1 - 0.05 ** (1 / count) * 2 ** (-found.bits / count))


def test_descriptions_keep_krafts_inequality_and_their_lengths():
    atoms = [None, True, False, "mlp", "", "a", *range(-300, 300), *(k / 16 for k in range(-300, 300))]
    pairs = [list(pair) for pair in itertools.product(atoms[::25], repeat=2)]
    for values in (range(-5000, 5000), [k / 64 for k in range(-5000, 5000)], [[], *([a] for a in atoms), *pairs]):
        assert sum(2.0 ** -description_bits(value) for value in values) <= 1 / 8
    assert description_bits({"name": "compact", "mean": [64.0], "std": [0.5], "topology": "1>3"}) == 120


def test_near_ties_and_nans_count_as_errors():
    logits = np.array([[1, 0], [1, 1], [1 + 5e-5, 1], [1e4 + 0.5, 1e4], [np.nan, 0], [np.inf, 0], [0, 1]], "f")
    counts = [errors_and_near_ties(lambda w, x: w * x, np.float32(1), (row[None], [0])).errors for row in logits]
    assert counts == [0, 1, 1, 1, 1, 1, 1]
    # In float32 the two large terms would swallow the small one.
    swallowed = errors_and_near_ties(lambda w, x: (x + w[0]) - w[1], np.float32([1e9, 1e9]), (logits[:1], [0])).errors
    assert swallowed == 0


def test_compression_finds_the_two_features_that_matter():
    x, y = halves(4000)
    start = {"kernel": np.random.default_rng(1).normal(size=(20, 2)).astype("f") / 5, "bias": np.zeros(2, "f")}
    codeword = compress(linear, start, (x, y), steps=1000)
    weights, found = decompress(codeword, start), certify_compressed(linear, codeword, start, (x, y), attempts=4)
    assert not weights["kernel"][2:].any() and found.bits == 8 * len(codeword) + 2
    assert found.errors == pytest.approx((linear(weights, x).argmax(1) != y).sum(), abs=2)
    fresh = halves(20_000, seed=1)
    assert np.mean(linear(weights, fresh[0]).argmax(1) != fresh[1]) < found.bound < 0.1
    assert len(compress(linear, start, (x, y), steps=1000, pressure=0)) > len(codeword)
    with pytest.raises(SkipjaxError, match="rest of its batch"):
        certify_compressed(lambda w, x: linear(w, x - x.mean(0)), codeword, start, (x, y))
    with pytest.raises(SkipjaxError, match="diverged"):
        compress(lambda w, x: jnp.log(linear(w, x)), start, (x, y), steps=5)


def test_the_penalty_is_near_the_real_length():
    counts = np.rint(np.random.default_rng(0).laplace(0, 0.4, (200, 30)))
    assert float(prices_of(counts).bits(counts.ravel())) == pytest.approx(8 * len(codeword_of(counts)), rel=0.08)


@pytest.mark.parametrize("kind", ["classes", "scores", "column", "bfloat16", "names", "table", "list"])
def test_any_function_gets_the_exact_binomial_bound(kind):
    x, y = halves(700)
    names, scores = np.array(["cat", "dog"]), lambda x: np.stack([-x[:, 0], x[:, 0]], axis=1)
    predict, examples = {
        "classes": (lambda x: x[:, 0] > 0, (x, y)),
        "scores": (scores, (x, y.tolist())),
        "column": (lambda x: (x[:, :1] > 0).astype(float), (x, y[:, None])),
        "bfloat16": (lambda x: jnp.asarray(scores(x), jnp.bfloat16), (x, jnp.asarray(y))),
        "names": (lambda x: names[1 * (x[:, 0] > 0)], (x, pd.Series(names[y]))),
        "table": (lambda x: x[0] > 0, (pd.DataFrame(x, index=np.arange(700)[::-1]), y)),
        "list": (lambda texts: [float(text) > 0 for text in texts], ([str(value) for value in x[:, 0]], y)),
    }[kind]
    found = certify_held_out(predict, examples, delta=0.1, attempts=5)
    assert (found.errors, found.examples) == (((x[:, 0] > 0) != y).sum(), 700)
    assert stats.binom.cdf(found.errors, 700, found.bound) == pytest.approx(0.1 / 5)
    assert "played no part in training" in found.statement and "at most 5 " in found.statement


@pytest.mark.parametrize(
    ("predict", "options", "cause"),
    [
        (lambda x: 1 / (1 + np.exp(-x[:, 0])), {}, "one fraction"),
        (lambda x: x[:, 0] > x[:, 0].mean(), {}, "evaluation mode"),
        (lambda x: x[:, :2] - x[:, :2].mean(0), {}, "evaluation mode"),
        (lambda x: x[1:], {}, "returned shape"),
        (lambda x: ["cat"] * len(x), {}, "name the classes alike"),
        (lambda x: x, {"attempts": 0.5}, "attempts"),
        (lambda x: x, {"delta": 5}, "delta"),
    ],
)
def test_what_would_give_a_wrong_bound_is_refused(predict, options, cause):
    with pytest.raises(SkipjaxError, match=cause):
        certify_held_out(predict, halves(100), **options)


def test_a_nan_is_an_error():
    assert certify_held_out(lambda x: np.full((len(x), 2), np.nan), halves(100)).bound == 1


def test_disagreement_adds_to_the_references_bound_and_delta():
    reference, model, inputs = (lambda x: x[:, 0] > 0), (lambda x: x[:, 0] > 0.1), halves(3000, seed=1)[0]
    first = certify_held_out(reference, halves(1000), delta=0.02)
    found = certify_disagreement(model, reference, first, inputs, delta=0.03, attempts=2)
    assert found.errors == (reference(inputs) != model(inputs)).sum() and found.delta == pytest.approx(0.05)
    assert stats.binom.cdf(found.errors, 3000, found.bound - first.bound) == pytest.approx(0.03 / 2)
    with pytest.raises(SkipjaxError, match="NetworkCertificate"):
        certify_disagreement(model, reference, 0.1, inputs)


def test_a_prior_must_be_stated_to_be_independent():
    blank = {"kernel": jnp.zeros((20, 2)), "bias": jnp.zeros(2)}
    given = linear, Diagonal(blank, 0.1), Prior(blank, 0.1), halves(200)
    with pytest.raises(SkipjaxError, match="pass prior_is_independent=True"):
        certify(*given, draws=2)
    assert "made without those examples" in certify(*given, draws=2, prior_is_independent=True).statement
