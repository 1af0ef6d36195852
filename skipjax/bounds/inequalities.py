"""The inequalities behind a certificate, in float64. Every result is rounded upward."""

import math
import numbers
from collections.abc import Callable

import numpy as np
from scipy import special, stats

from skipjax.errors import SkipjaxError, suggest

# Thousands of times the error of the few float64 operations in any one formula here.
_SLACK = 1e-12


def round_up(value: float) -> float:
    """A float safely above a non-negative value that a few rounded operations gave."""
    return math.nextafter(value * (1 + _SLACK), math.inf)


def kl_inverse(rate: float, budget: float) -> float:
    """The largest p with kl(rate || p) <= budget, where kl is the divergence between two coins.

    Args:
        rate: an observed error rate, from 0 to 1.
        budget: the divergence allowed, in nats.

    Returns:
        That p, rounded upward.
    """
    if not (0 <= rate <= 1 and budget >= 0):
        raise SkipjaxError(
            f"kl cannot be inverted at rate {rate} and budget {budget}; give 0 <= rate <= 1, budget >= 0"
        )
    low, high = rate, 1.0
    while low < (p := (low + high) / 2) < high:
        rise = (1 - rate) * math.log1p((p - rate) / (1 - p))
        fall = rate * math.log1p((p - rate) / rate) if rate > 1e-300 else 0.0
        # `high` moves only where kl exceeds the budget whichever way its two terms were rounded.
        low, high = (low, p) if rise > round_up(budget + fall) else (p, high)
    return high


def _pinsker(rate: float, budget: float) -> float:
    return round_up(rate + math.sqrt(budget / 2))


# name: (the bound from risk and budget, the budget from KL - log delta and n, the multiple of delta that is proved)
FORMS: dict[str, tuple[Callable[[float, float], float], Callable[[float, int], float], int]] = {
    "kl": (kl_inverse, lambda cost, n: (cost + math.log(2 * math.sqrt(n))) / n, 1),
    "mcallester": (_pinsker, lambda cost, n: (cost + math.log(2 * math.sqrt(n))) / n, 1),
    # Its log(sqrt(n) / delta) is McAllester's log(2 sqrt(n) / delta) at twice the delta.
    "skip-paper": (_pinsker, lambda cost, n: (cost + math.log(math.sqrt(n))) / n, 2),
    "weight-correlation-paper": (_pinsker, lambda cost, n: (cost + math.log(n)) / (n - 1), 1),
}
FEWEST_EXAMPLES = 8


def check_odds(delta: float, attempts: int = 1) -> None:
    """Refuse a chance of failure, or a number of candidates, that makes no sense."""
    if not 0 < delta < 1:
        raise SkipjaxError(f"delta is {delta}; give the allowed chance of failure, above 0 and below 1")
    if not isinstance(attempts, numbers.Integral) or attempts < 1:
        raise SkipjaxError(f"attempts is {attempts!r}; give the number of candidates that you compare, 1 or more")


def check_terms(form: str, examples: int, delta: float) -> None:
    """Refuse what no form is proved for."""
    if form not in FORMS:
        raise SkipjaxError(f"unknown bound {form!r}; {suggest(form, FORMS)}")
    check_odds(delta)
    if examples < FEWEST_EXAMPLES:
        raise SkipjaxError(f"the bound has {examples} examples; it is proved for {FEWEST_EXAMPLES} or more")


def pac_bayes_bound(risk: float, kl: float, examples: int, delta: float, form: str = "kl", choices: int = 1) -> float:
    """A bound, at most 1, on the true risk of a posterior with this empirical `risk` and divergence from the prior.

    With c = KL + log(choices / delta), for a prior picked from `choices` that were fixed beforehand:

    - "kl": the largest p with kl(risk || p) <= (c + log(2 sqrt n)) / n
    - "mcallester": risk + sqrt((c + log(2 sqrt n)) / 2n)
    - "skip-paper": risk + sqrt((c + log(sqrt n)) / 2n), as printed; this is proved only at 2 delta
    - "weight-correlation-paper": risk + sqrt((c + log n) / 2(n - 1)), as printed

    Args:
        risk: the posterior's error rate on the examples.
        kl: its KL divergence from the prior, in nats.
        examples: their number, n.
        delta: the allowed chance that the bound is false.
        form: one of the four names above.
        choices: how many priors this one was picked from.

    Returns:
        An upper bound, at most 1, on the posterior's true error rate.
    """
    check_terms(form, examples, delta)
    if not (0 <= risk <= 1 and kl >= 0 and choices >= 1):
        raise SkipjaxError(f"risk {risk}, KL {kl} and {choices} choices are impossible; check how they were computed")
    invert, budget, _ = FORMS[form]
    return min(1.0, invert(risk, round_up(budget(kl + math.log(choices) - math.log(delta), examples))))


def monte_carlo_bound(rates: np.ndarray, delta: float) -> float:
    """A bound on the expectation of m independent values in [0, 1], such as the error rates of m weight draws.

    It is the smaller of two bounds, each at delta / 2: Chernoff's, kl(mean || p) <= log(2 / delta) / m, and Maurer and
    Pontil's empirical Bernstein bound, mean + sqrt(2 V t / m) + 7 t / 3(m - 1) with t = log(4 / delta) and V the
    sample variance. The second gains from a minibatch's low variance while still counting only draws.
    """
    rates, m = np.asarray(rates, dtype=float), len(rates)
    if m < 2 or not 0 < delta < 1 or not ((rates >= 0) & (rates <= 1)).all():
        raise SkipjaxError("the Monte Carlo bound is undefined; give 2 or more rates in [0, 1], and 0 < delta < 1")
    mean, t = min(1.0, round_up(math.fsum(rates) / m)), math.log(4 / delta)
    variance = math.fsum((rates - mean) ** 2) / (m - 1)
    bernstein = round_up(mean + math.sqrt(2 * variance * t / m) + 7 * t / (3 * (m - 1)))
    return min(bernstein, kl_inverse(mean, round_up(math.log(2 / delta) / m)))


def held_out_bound(errors: int, examples: int, delta: float) -> float:
    """Clopper and Pearson's bound for one fixed classifier: the p with P(Binomial(examples, p) <= errors) = delta.

    Args:
        errors: how many of the examples the classifier got wrong.
        examples: how many held-out examples it was tried on.
        delta: the allowed chance that the bound is false.

    Returns:
        An upper bound on the classifier's true error rate.

    Examples:
        >>> round(held_out_bound(errors=50, examples=1000, delta=0.05), 3)
        0.063
    """
    if not (0 <= errors <= examples and 0 < delta < 1):
        raise SkipjaxError(f"{errors} errors in {examples} at delta {delta} is impossible; check the counts and delta")
    if errors == examples:
        return 1.0
    return min(1.0, float(stats.beta.isf(delta, errors + 1, examples - errors)) * (1 + 1e-9))


def compression_bound(errors: int, examples: int, delta: float, bits: float) -> float:
    """The p with P(Binomial(examples, p) <= errors) = delta 2^-bits, for a classifier with a codeword of that length.

    Over a prefix-free code, 2^-bits sums to at most 1, so this holds for all codewords at once. That chance is far
    below the smallest float, so its logarithm is what is compared.
    """
    if not (0 <= errors <= examples and 0 < delta < 1 and bits >= 0):
        raise SkipjaxError(f"{errors} errors in {examples} at delta {delta} and {bits} bits is impossible; check them")
    k = np.arange(errors + 1)
    ways = special.gammaln(examples + 1) - special.gammaln(k + 1) - special.gammaln(examples - k + 1)
    allowed = math.log(delta) - bits * math.log(2) - _SLACK * (bits + examples * math.log(examples + 2))
    low, high = 0.0, 1.0
    while low < (p := (low + high) / 2) < high:
        tail = special.logsumexp(ways + k * math.log(p) + (examples - k) * math.log1p(-p))
        low, high = (low, p) if tail < allowed else (p, high)
    return high
