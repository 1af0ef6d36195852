"""Each term against a value worked out another way."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from skipjax.bounds import held_out_bound, kl_inverse, pac_bayes_bound
from skipjax.bounds.certificate import percent_up
from skipjax.bounds.inequalities import monte_carlo_bound
from skipjax.errors import SkipjaxError


def kl(q, p):
    """The divergence between two coins, to 60 digits."""
    with localcontext(prec=60):
        q, p = Decimal(q), Decimal(p)
        return sum(a * (a / b).ln() for a, b in ((q, p), (1 - q, 1 - p)) if a)


@given(st.floats(0, 0.9), st.floats(1e-9, 1))
def test_the_kl_inverse_is_never_below_the_exact_one_and_barely_above(rate, budget):
    found = kl_inverse(rate, budget)
    assert kl(rate, found) >= Decimal(budget) > kl(rate, found - 1e-9)


def test_the_kl_inverse_at_the_ends():
    assert kl_inverse(0, 0.5) == pytest.approx(1 - np.exp(-0.5))
    assert kl_inverse(1, 0.1) == kl_inverse(0.5, np.inf) == 1
    assert 0.3 <= kl_inverse(0.3, 0) < 0.3 + 1e-9


@pytest.mark.parametrize(
    ("form", "logarithm", "examples"),
    [
        ("mcallester", 8.2940496401, 10_000),
        ("skip-paper", 7.6009024595, 10_000),
        ("weight-correlation-paper", 12.2060726455, 9999),
    ],
)
def test_square_root_forms(form, logarithm, examples):
    # log(2 * 100 / 0.05), log(100 / 0.05) and log(10,000 / 0.05); eight priors cost 2.0794415417 more.
    expected = 0.1 + np.sqrt((50 + logarithm + 2.0794415417) / (2 * examples))
    assert pac_bayes_bound(0.1, 50, 10_000, 0.05, form, choices=8) == pytest.approx(expected, rel=1e-10)


def test_the_default_form_spends_the_whole_budget_and_is_the_tightest():
    found = pac_bayes_bound(0.1, 50, 10_000, 0.05)
    assert float(kl(0.1, found)) == pytest.approx((50 + 8.2940496401) / 10_000, rel=1e-9)
    assert found < pac_bayes_bound(0.1, 50, 10_000, 0.05, "mcallester")
    assert pac_bayes_bound(0.1, 1e6, 100, 0.05, "mcallester") == 1


def test_the_monte_carlo_term_counts_draws_and_pays_for_both_inequalities():
    steady = np.tile([0.2, 0.3], 500)  # sample variance 0.0025 x 1000 / 999, and log(4 / 0.01) = 5.9914645471
    bernstein = 0.25 + np.sqrt(2 * 0.0025 / 999 * 5.9914645471) + 7 * 5.9914645471 / (3 * 999)
    assert monte_carlo_bound(steady, 0.01) == pytest.approx(bernstein, rel=1e-10)
    assert float(kl(0.25, monte_carlo_bound(np.tile([0, 0, 0, 1], 250), 0.01))) == pytest.approx(np.log(200) / 1000)


def test_the_monte_carlo_term_covers_a_rare_bad_draw():
    # Most samples of 100 hold at most one of the bad draws, so their variance is no guide.
    rates = np.where(np.random.default_rng(0).random((400, 100)) < 0.015, 1.0, 0.1)
    assert np.mean([monte_carlo_bound(row, 0.1) < 0.1135 for row in rates]) <= 0.1
    assert np.mean(rates.mean(1) + 2 * stats.sem(rates, axis=1) < 0.1135) > 0.1


def test_the_held_out_bound_inverts_the_binomial_tail():
    assert held_out_bound(0, 100, 0.05) == pytest.approx(1 - 0.05**0.01)
    assert 0.0499999 < stats.binom.cdf(1800, 18_000, held_out_bound(1800, 18_000, 0.05)) <= 0.05
    assert held_out_bound(5, 5, 0.05) == 1


def test_printed_bounds_round_up():
    assert (percent_up(0.12341), percent_up(0.25)) == ("12.35%", "25.00%")


@pytest.mark.parametrize(
    "arguments",
    [
        (np.nan, 1, 100, 0.05),
        (0.1, np.nan, 100, 0.05),
        (0.1, -1, 100, 0.05),
        (0.1, 1, 7, 0.05),
        (0.1, 1, 100, 1),
        (0.1, 1, 100, 0.05, "x"),
    ],
)
def test_impossible_terms_are_refused(arguments):
    with pytest.raises(SkipjaxError):
        pac_bayes_bound(*arguments)
