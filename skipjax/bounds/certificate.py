"""A bound on a stochastic classifier's risk in which every step is paid for."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax._common.progress import OnProgress
from skipjax.bounds.counting import counted_examples, counting_clause
from skipjax.bounds.inequalities import FORMS, check_terms, monte_carlo_bound, pac_bayes_bound, round_up
from skipjax.bounds.risk import (
    CHECK,
    ESTIMATE,
    TEST,
    Apply,
    Examples,
    checked_examples,
    draw_error_rates,
    refuse_mixing,
    stream,
)
from skipjax.data import Repeats
from skipjax.errors import SkipjaxError
from skipjax.posterior import Diagonal, Posterior, Tree

VACUOUS = " The bound is vacuous: guessing does as well."
MONTE_CARLO_SHARE = 0.2
MAX_DRAWS = 100_000_000
TEST_DRAWS = 1000


@dataclass(frozen=True)
class Prior:
    """N(mean, diag(std^2)), chosen without the bound's examples, or with them from `choices` fixed candidates.

    Count every checkpoint, deviation, architecture or seed that you compared on those examples in `choices`.
    """

    mean: Tree
    std: Tree
    choices: int = 1


def percent_up(share: float) -> str:
    """A bound as a percentage, rounded upward."""
    return f"{(Decimal(share) * 100).quantize(Decimal('0.01'), ROUND_CEILING)}%"


@dataclass(frozen=True)
class Certificate:
    """With probability `confidence`, the stochastic classifier's 0-1 risk is at most `bound`.

    The weight draws erred on a share `empirical_risk` of their minibatches. At `delta_monte_carlo` that puts the risk
    on all `examples` below `empirical_risk_bound`, and at `delta_pac_bayes` the terms `kl` and log(`choices`) carry it
    over to unseen data. `vacuous` means no better than guessing, which has risk 1 - 1 / `classes`, the number of
    distinct labels among the examples. `test_error` is an estimate for comparison, and no part of the bound.
    `set_aside` more examples were not counted: copies, or if they are `grouped` all but one of each group.
    """

    bound: float
    vacuous: bool
    form: str
    delta: float
    confidence: float
    delta_pac_bayes: float
    delta_monte_carlo: float
    examples: int
    classes: int
    empirical_risk: float
    empirical_risk_bound: float
    draws: int
    batch_size: int
    attempts: int
    kl: float
    choices: int
    posterior: str
    test_error: float | None
    set_aside: int = 0
    grouped: bool = False

    @property
    def statement(self) -> str:
        """What has been shown, in words."""
        return (
            f"With probability at least {self.confidence:.10g} over the {self.examples:,} examples and the weight "
            f"draws, a classifier that draws fresh weights from the posterior for each input errs on at most "
            f"{percent_up(self.bound)} of inputs from the distribution that the examples were independently drawn from."
            " That holds if the prior, the input scaling and any frozen statistics were made without those examples, "
            f"but for the choices among them that are paid for.{counting_clause(self.set_aside, self.grouped)}"
            f"{VACUOUS if self.vacuous else ''}"
        )


def exact_kl(posterior: Posterior, prior: Prior) -> float:
    """The divergence in float64, raised by more than its rounding error."""
    pair = jax.tree.map(jnp.asarray, (posterior, Diagonal(prior.mean, prior.std)))
    with jax.enable_x64():

        def divergence(pair: tuple[Posterior, Diagonal]) -> jax.Array:
            q, p = jax.tree.map(lambda leaf: leaf.astype(jnp.float64), pair)
            return q.kl(p)

        value = float(jax.jit(divergence)(pair))
    if not math.isfinite(value):
        raise SkipjaxError(
            "the KL divergence is not finite; check for NaN weights, deviations of 0, "
            "and correlations that are not positive definite (see skipjax.linalg.shrink)"
        )
    weights = sum(jnp.size(leaf) for leaf in jax.tree.leaves(posterior.mean))
    return max(value, 0.0) * (1 + 1e-9) + 1e-12 * weights


def certify(
    apply: Apply,
    posterior: Posterior,
    prior: Prior,
    examples: Examples,
    *,
    delta: float = 0.05,
    form: str = "kl",
    draws: int = 20_000,
    batch_size: int = 128,
    attempts: int = 1,
    seed: int = 0,
    test: Examples | None = None,
    on_progress: OnProgress | None = None,
    prior_is_independent: bool = False,
    groups: Any = None,
    repeats: Repeats | None = None,
) -> Certificate:
    """Bound the error of a classifier that draws fresh weights from `posterior` for each input.

    The posterior may depend on the examples in any way. The prior may not, nor may anything that `apply` closes over,
    such as input scaling, batch statistics or frozen weights, beyond the prior's `choices`. Where a prior came from
    cannot be seen here, so you must state that with `prior_is_independent=True`.

    Args:
        apply: `apply(weights, x)` gives a row of class scores for each input in the batch `x`.
        posterior: a Gaussian over the weights, as from `fit_posterior`.
        prior: the Gaussian that the posterior's distance is measured from.
        examples: a pair of arrays: the inputs and their labels.
        delta: the allowed chance that the bound is false.
        form: the inequality to use; see `pac_bayes_bound`.
        draws: how many sets of weights are drawn to estimate the error. More give a tighter bound.
        batch_size: how many examples each draw is scored on.
        attempts: the number of calls of which you will report the best.
        seed: for the draws.
        test: other inputs and labels, for an estimate of the error that is no part of the bound.
        on_progress: is called with the share of the work done.
        prior_is_independent: your word that the prior never saw the examples. Without it there is no certificate.
        groups: as in `certify_held_out`.
        repeats: likewise.

    Returns:
        The bound, with each of its terms and a `statement` in words.
    """
    if not isinstance(prior, Prior):
        raise SkipjaxError(f"the prior is a {type(prior).__name__}; give a skipjax.bounds.Prior(mean, std, choices)")
    if not 2 <= draws <= MAX_DRAWS or min(batch_size, attempts, prior.choices) < 1:
        raise SkipjaxError(f"a count is out of range; give 2 to {MAX_DRAWS:,} draws and at least 1 of the others")
    if prior_is_independent is not True:
        raise SkipjaxError(
            "the bound is false if the prior was trained or chosen on these examples, and that cannot be seen here; if "
            "it never saw them, pass prior_is_independent=True. For a model that is already trained, use "
            "certify_held_out on examples that it never saw"
        )
    x, y = counted_examples(*checked_examples(apply, posterior.mean, examples), groups, repeats)
    held = None if test is None else checked_examples(apply, posterior.mean, test)
    check_terms(form, len(y), delta)
    for_draws, for_sample = (math.nextafter(delta * part, 0) for part in (MONTE_CARLO_SHARE, 1 - MONTE_CARLO_SHARE))
    kl = exact_kl(posterior, prior)
    posterior = jax.tree.map(jnp.asarray, posterior)
    refuse_mixing(apply, [posterior.mean, jax.jit(type(posterior).sample)(posterior, stream(seed, CHECK))], x)

    def report(done: int) -> None:
        if on_progress:
            on_progress(done / draws)

    rates = draw_error_rates(apply, posterior, (x, y), stream(seed, ESTIMATE), draws, batch_size, report)
    risk = monte_carlo_bound(rates, for_draws / attempts)
    bound = pac_bayes_bound(risk, round_up(kl), len(y), for_sample, form, prior.choices)
    classes = len(np.unique(y))
    test_rates = held and draw_error_rates(
        apply, posterior, held, stream(seed, TEST), min(draws, TEST_DRAWS), batch_size
    )
    return Certificate(
        bound=bound,
        vacuous=bound >= 1 - 1 / classes,
        form=form,
        delta=delta,
        confidence=max(0.0, 1 - delta - (FORMS[form][2] - 1) * for_sample),
        delta_pac_bayes=for_sample,
        delta_monte_carlo=for_draws,
        examples=len(y),
        classes=classes,
        empirical_risk=float(rates.mean()),
        empirical_risk_bound=risk,
        draws=draws,
        batch_size=batch_size,
        attempts=attempts,
        kl=kl,
        choices=prior.choices,
        posterior=type(posterior).__name__,
        test_error=None if test_rates is None else float(test_rates.mean()),
        set_aside=np.size(examples[1]) - len(y),
        grouped=groups is not None,
    )
