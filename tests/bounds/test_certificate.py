"""Certificates on problems whose true risk is known."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from skipjax import bounds
from skipjax.bounds import Prior, fit_posterior, kl_inverse, pac_bayes_bound
from skipjax.bounds.certificate import exact_kl
from skipjax.bounds.families import FAMILIES, build, learnt_correlation, start
from skipjax.bounds.fitting import kl_weight
from skipjax.bounds.inequalities import monte_carlo_bound
from skipjax.bounds.risk import draw_error_rates
from skipjax.errors import SkipjaxError
from skipjax.layers import find_layers
from skipjax.linalg import block_logdet
from skipjax.measures import correlation_matrix
from skipjax.posterior import Diagonal, Isotropic

certify = functools.partial(bounds.certify, prior_is_independent=True)
CELLS = 40
CHANCE_OF_ONE = np.tile([0.3, 0.7], CELLS // 2)
PRIOR = Prior(np.zeros(CELLS, "f"), 1.0)


def lookup(weights, x):
    """One weight for each cell, whose sign is the prediction there."""
    return jnp.stack([jnp.zeros(len(x)), weights[x]], axis=1)


def examples(seed, count):
    rng = np.random.default_rng(seed)
    x = rng.integers(CELLS, size=count)
    return x, (rng.random(count) < CHANCE_OF_ONE[x]).astype(int)


def risks(posterior, x, y):
    """The exact true and empirical risks of the stochastic classifier."""
    says_one = stats.norm.cdf(np.asarray(posterior.mean) / np.asarray(posterior.std))
    return np.mean(says_one + CHANCE_OF_ONE - 2 * says_one * CHANCE_OF_ONE), np.mean(np.abs(y - says_one[x]))


def majority(x, y):
    """A posterior that overfits: each cell leans to its most common label."""
    return Isotropic(np.sign(np.bincount(x, 2 * y - 1, CELLS)).astype("f"), 1.0)


def test_the_bound_covers_the_true_risk_where_one_without_the_kl_does_not():
    paid, unpaid = [], []
    for seed in range(200):
        x, y = examples(seed, 80)
        posterior = majority(x, y)
        true, empirical = risks(posterior, x, y)
        rng = np.random.default_rng(seed)
        rows = rng.integers(80, size=(2000, 16))
        weights = np.take_along_axis(posterior.mean + rng.normal(size=(2000, CELLS)), x[rows], 1)
        risk = monte_carlo_bound(((weights > 0) != y[rows]).mean(1), 0.01)
        paid.append(true <= pac_bayes_bound(risk, np.sum(posterior.mean**2) / 2, 80, 0.04))
        unpaid.append(true <= kl_inverse(empirical, math.log(1 / 0.05) / 80))
    assert np.mean(paid) >= 0.95 > np.mean(unpaid)


def test_each_term_of_a_certificate():
    x, y = examples(0, 3000)
    posterior, prior = majority(x, y), Prior(PRIOR.mean, 2.0, choices=5)
    found = certify(lookup, posterior, prior, (x, y), draws=3000, batch_size=50, attempts=4, test=examples(1, 9000))
    true, empirical = risks(posterior, x, y)
    assert found.kl == pytest.approx(np.sum(posterior.mean**2) / 8 + CELLS * (1 / 8 - 1 / 2 + math.log(2)), rel=1e-7)
    assert found.empirical_risk == pytest.approx(empirical, abs=0.005)
    assert found.test_error == pytest.approx(true, abs=0.02)
    assert found.delta_pac_bayes + found.delta_monte_carlo <= found.delta == 0.05
    # A minibatch's rate has a deviation of 0.065 to 0.08, and four attempts share the delta of 0.01.
    t = math.log(4 * 4 / 0.01)
    assert 0.065 < (found.empirical_risk_bound - found.empirical_risk - 7 * t / 8997) / math.sqrt(2 * t / 3000) < 0.08
    coins = [[p, 1 - p] for p in (found.empirical_risk_bound, found.bound)]
    assert stats.entropy(*coins) == pytest.approx((found.kl + math.log(5 * 2 * math.sqrt(3000) / 0.04)) / 3000)
    assert true < found.bound < 0.5 and "vacuous" not in found.statement


def test_every_draw_has_its_own_weights_and_its_own_minibatch():
    x, y = jnp.zeros(10, int), jnp.arange(10) % 2
    by_weights = draw_error_rates(lookup, Isotropic(PRIOR.mean, 1.0), (x, 0 * y), jax.random.key(0), 1000, 4)
    by_rows = draw_error_rates(lookup, Isotropic(PRIOR.mean + 9, 1e-3), (x, y), jax.random.key(0), 1000, 4)
    assert set(by_weights) == {0, 1}
    assert (by_weights.var(), by_rows.var()) == pytest.approx((1 / 4, 1 / 16), rel=0.15)
    assert abs(np.corrcoef(by_weights, by_rows)[0, 1]) < 0.1


def test_nan_logits_are_errors_and_a_useless_bound_says_so():
    x, y = examples(0, 100)
    found = certify(lambda w, x: lookup(w, x) * jnp.nan, majority(x, y), PRIOR, (x, y), draws=5, form="skip-paper")
    assert (found.empirical_risk, found.bound, found.vacuous) == (1, 1, True) and "vacuous" in found.statement
    assert found.confidence == pytest.approx(1 - 0.01 - 2 * 0.04)


def test_the_kl_keeps_digits_that_float32_would_lose():
    std, zeros = np.float32(1.0001), np.zeros(200_000, "f")
    expected = 100_000 * (float(std) ** 2 - 1 - 2 * math.log(std))
    assert expected <= exact_kl(Isotropic(zeros, std), Prior(zeros, 1.0)) < expected + 1e-6


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"apply": lambda w, x: lookup(w, x) - lookup(w, x).mean(0)}, "freeze batch statistics"),
        ({"apply": lambda w, x: jnp.cumsum(lookup(w, x), axis=0)}, "rest of its batch"),
        # At the mean, w[0] is 0 and hides the mixing.
        ({"apply": lambda w, x: lookup(w, x) + w[0] * jnp.roll(lookup(w, x), 1, axis=0)}, "rest of its batch"),
        ({"apply": lambda w, x: w[x]}, "logits"),
        ({"examples": (np.arange(20), np.arange(20))}, "from 0 to 1"),
        ({"examples": (np.arange(20), np.zeros(19, int))}, "do not pair"),
        ({"posterior": Isotropic(PRIOR.mean, 0.0)}, "not finite"),
        ({"delta": 5}, "delta is 5"),
    ],
)
def test_what_would_void_a_certificate_is_refused(change, cause):
    posterior = Isotropic(np.arange(CELLS, dtype="f"), 1.0)
    with pytest.raises(SkipjaxError, match=cause):
        certify(**{"apply": lookup, "posterior": posterior, "prior": PRIOR, "examples": examples(0, 20)} | change)


def test_fitting_tightens_the_bound_and_pays_for_the_deviation_it_chose():
    x, y = examples(2, 3000)
    posterior, prior = fit_posterior(
        lookup, Prior(PRIOR.mean, 1.0, 3), (x, y), tune_std=True, steps=600, learning_rate=0.05
    )
    quarter_octaves = 4 * np.log2(np.asarray(prior.std))
    assert prior.choices == 3 * 64 and np.allclose(quarter_octaves, quarter_octaves[0].round(), atol=1e-4)
    found = certify(lookup, posterior, prior, (x, y), draws=3000)
    by_hand = pac_bayes_bound(risks(majority(x, y), x, y)[1], CELLS / 2, 3000, 0.05)
    assert risks(posterior, x, y)[0] < found.bound < by_hand


@pytest.mark.parametrize("form", ["kl", "mcallester"])
def test_the_objective_weighs_the_kl_as_the_bound_does(form):
    def bound(risk, kl):
        return pac_bayes_bound(risk, kl, 5000, 0.05, form)

    slope = (bound(0.2, 100.01) - bound(0.2, 100)) / 0.01 / ((bound(0.20001, 100) - bound(0.2, 100)) / 1e-5)
    assert kl_weight(form, 0.2, 100 + math.log(20), 5000) == pytest.approx(slope, rel=1e-3)


def test_learnt_correlations_are_always_those_of_a_gaussian():
    units, links = jnp.array([30.0, 1, 10]), np.random.default_rng(0).normal(0, 3, (200, 3, 3))
    assert jax.jit(jax.vmap(lambda links: block_logdet(learnt_correlation(links, units), units).valid))(links).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_starts_at_the_prior_but_for_its_cosines(family):
    kernels = np.random.default_rng(1).normal(size=(2, 30, 3)).astype("f")
    mean = {f"layer_{k}": {"kernel": kernel} for k, kernel in enumerate(kernels)}
    prior, found = Diagonal(mean, jax.tree.map(lambda _: 0.1, mean)), find_layers(mean)

    @jax.jit
    def divergence_and_expected():
        R = correlation_matrix(mean) * {"within-cosine": np.eye(2), "cross-cosine": 1}.get(family, 0)
        return build(family, start(family, mean, found.layers), prior, found)[0].kl(prior), -15 * block_logdet(
            R, 3
        ).value

    np.testing.assert_allclose(*divergence_and_expected(), atol=1e-4)


def test_errors_are_counted_on_each_example_alone_whatever_the_guard_misses():
    def sly(weights, x):
        return lookup(weights, x) * (-1 if len(x) > 100 else 1)

    x, y = examples(0, 400)
    posterior = majority(x, y)
    honest, found = (certify(apply, posterior, PRIOR, (x, y), draws=50) for apply in (lookup, sly))
    assert found == honest


def test_outputs_for_classes_that_never_occur_do_not_make_a_bound_useful():
    def three_logits(weights, x):
        return jnp.pad(lookup(weights, x), ((0, 0), (0, 1)), constant_values=-9)

    found = certify(three_logits, Isotropic(PRIOR.mean, 1.0), PRIOR, examples(0, 4000), draws=2000)
    assert 1 / 2 < found.bound < 2 / 3 and found.vacuous and found.classes == 2


def test_a_posteriors_layers_come_from_the_trace_and_not_from_names():
    random = np.random.default_rng(0)
    mean = {"embedding": random.normal(size=(3, 6)).astype("f")}
    examples = random.normal(size=(40, 6)).astype("f"), random.integers(3, size=40)
    fit = fit_posterior(lambda w, x: x @ w["embedding"].T, Prior(mean, 0.1), examples, family="within-cosine", steps=0)
    assert [(layer.axes, layer.units) for layer in fit.posterior.layers] == [("oi", 3)]
