"""Train a posterior by minimising its bound."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from skipjax._common.progress import OnProgress
from skipjax.bounds.certificate import MONTE_CARLO_SHARE, Prior
from skipjax.bounds.families import FAMILIES, Free, build, start
from skipjax.bounds.inequalities import FORMS, check_terms, kl_inverse
from skipjax.bounds.risk import FITTING, Apply, Examples, checked_examples, refuse_mixing, stream
from skipjax.errors import SkipjaxError, suggest
from skipjax.layers import Layout, listed_by_name, traced_as_stored
from skipjax.objectives import cross_entropy, mistakes
from skipjax.posterior import Diagonal, Posterior, like

# A tuned deviation is the given one times 2^(k / 4), for a whole k from -32 to 31.
GRID_SIZE, STEPS_PER_OCTAVE = 64, 4
_STEPS_PER_ROUND = 50


class Fit(NamedTuple):
    """A posterior, and the prior to certify it with. The prior's `choices` include those that fitting made."""

    posterior: Posterior
    prior: Prior


def kl_weight(form: str, risk: float, cost: float, examples: int) -> float:
    """d bound / d KL over d bound / d risk: descending risk + weight x KL descends the bound."""
    budget, risk = FORMS[form][1](cost, examples), min(max(risk, 1e-3), 0.5)
    if form != "kl":
        return 1 / (2 * math.sqrt(2 * budget) * examples)
    bound = min(kl_inverse(risk, budget), 1 - 1e-6)
    return 1 / (math.log(bound * (1 - risk) / (risk * (1 - bound))) * examples)


def soft_error(logits: jax.Array, labels: jax.Array, power: jax.Array) -> jax.Array:
    """(1 - p^power) / power for the label's probability p: cross-entropy near power 0, a smooth 0-1 error at 1."""
    return jnp.mean(-jnp.expm1(-power * cross_entropy(logits, labels))) / power


def _on_grid(octaves: jax.Array) -> jax.Array:
    return jnp.clip(jnp.round(octaves * STEPS_PER_OCTAVE), -GRID_SIZE // 2, GRID_SIZE // 2 - 1) / STEPS_PER_OCTAVE


def fit_posterior(
    apply: Apply,
    prior: Prior,
    examples: Examples,
    *,
    family: str = "diagonal",
    tune_std: bool = False,
    steps: int = 5000,
    batch_size: int = 256,
    learning_rate: float = 0.01,
    delta: float = 0.05,
    form: str = "kl",
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> Fit:
    """Find a Gaussian over the weights that makes the PAC-Bayes bound small, by Adam with one weight draw a step.

    Args:
        apply: `apply(weights, x)` gives a row of class scores for each input in the batch `x`.
        prior: a Gaussian over the weights that was fixed without the examples.
        examples: a pair of arrays: the inputs and their labels.
        family: "isotropic", "diagonal", "within-cosine", "cross-cosine", "within-learnt" or "cross-learnt": which
            deviations and correlations the posterior may have.
        tune_std: also choose each array's prior deviation, from a fixed grid of 64. The returned prior's `choices` pay
            for that.
        steps: how many steps to take.
        batch_size: the examples in each step.
        learning_rate: in units of the prior's deviation.
        delta: the allowed chance that the bound is false.
        form: the inequality to use; see `pac_bayes_bound`.
        seed: for the draws and the order of the examples.
        on_progress: is called with the share of the work done.

    Returns:
        The posterior, and the prior to pass to `certify` with it.
    """
    if family not in FAMILIES:
        raise SkipjaxError(f"unknown posterior {family!r}; {suggest(family, FAMILIES)}")
    if steps < 0 or batch_size < 1 or not learning_rate > 0:
        raise SkipjaxError("steps, batch_size or learning_rate is out of range; give positive values")
    x, y = checked_examples(apply, prior.mean, examples)
    refuse_mixing(apply, [prior.mean], x)
    check_terms(form, len(y), delta)
    given = jax.tree.map(jnp.asarray, Diagonal(prior.mean, like(prior.std, prior.mean)))
    if not all((std > 0).all() for std in jax.tree.leaves(given.std)):
        raise SkipjaxError("a prior deviation is not positive; to freeze weights, close `apply` over them instead")
    # A stored posterior has R in the order of the layers' names.
    found = listed_by_name(traced_as_stored(apply, prior.mean, x[:1], Layout())) if "-" in family else None
    choices = prior.choices * (GRID_SIZE ** len(jax.tree.leaves(prior.mean)) if tune_std else 1)
    overhead = math.log(choices) - math.log(delta * (1 - MONTE_CARLO_SHARE))
    optimiser = optax.adam(optax.cosine_decay_schedule(learning_rate, max(steps, 1)), eps=1e-12)
    key, settled = stream(seed, FITTING), 0.6 * steps if tune_std else 0

    def chosen(free: Free, tuning: jax.Array | bool) -> Free:
        return free._replace(octaves=jax.tree.map(lambda o: jnp.where(tuning, o, _on_grid(o)), free.octaves))

    @partial(jax.jit, donate_argnums=(0, 1))
    def advance(
        free: Free, state: optax.OptState, given: Diagonal, x: jax.Array, y: jax.Array, step: jax.Array, weight: float
    ) -> tuple[Free, optax.OptState, jax.Array]:
        for_weights, for_rows = jax.random.split(jax.random.fold_in(key, step))
        rows = jax.random.randint(for_rows, (batch_size,), 0, len(y))
        power = jnp.minimum(1, 0.3 + 2 * step / max(steps, 1))

        def objective(free: Free) -> tuple[jax.Array, jax.Array]:
            posterior, prior = build(family, chosen(free, step < settled), given, found)
            logits, kl = apply(posterior.sample(for_weights), x[rows]), posterior.kl(prior)
            return soft_error(logits, y[rows], power) + weight * kl, jnp.stack([mistakes(logits, y[rows]).mean(), kl])

        gradient, seen = jax.grad(objective, has_aux=True)(free)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(free, updates), state, seen

    free = start(family, given.mean, found.layers if found else ())
    state, weight = optimiser.init(free), 1 / len(y)
    for first in range(0, steps, _STEPS_PER_ROUND):
        history = []
        for step in range(first, min(steps, first + _STEPS_PER_ROUND)):
            free, state, seen = advance(free, state, given, x, y, step, weight)
            history.append(seen)
        risk, kl = np.mean(jax.device_get(history), axis=0).tolist()
        if not math.isfinite(kl):
            raise SkipjaxError(f"the posterior diverged within {step + 1:,} steps; lower its learning_rate")
        weight = kl_weight(form, risk, max(kl, 0) + overhead, len(y))
        if on_progress:
            on_progress((step + 1) / steps)
    posterior, tuned = jax.jit(lambda free, given: build(family, chosen(free, False), given, found))(free, given)
    return Fit(posterior, Prior(prior.mean, tuned.std if tune_std else prior.std, choices))
