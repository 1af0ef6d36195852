"""Train a network so that its codeword is short and its errors are few."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from skipjax import codec
from skipjax.bounds.fitting import kl_weight, soft_error
from skipjax.bounds.risk import FITTING, Apply, Examples, Progress, checked_examples, refuse_mixing
from skipjax.errors import SkipjaxError
from skipjax.objectives import mistakes
from skipjax.posterior.gaussian import Tree

_STEPS_PER_ROUND = 100
# Shares of the training: the charge for bits is full from the first, and weights are fixed between the other two.
_WARM, _FIRST_FIXED, _LAST_FIXED = 0.2, 0.7, 0.98
_STEP_RATE, _ZOOM_RANGE, _SMALLEST_FLAT_STEP = 0.03, 10.0, 0.25
_SOFTNESS, _CURVATURE, _MEMORY = 0.5, 0.5, 0.99
# The bound's slopes are taken at no more than this many nats an example, since a vacuous bound has none.
_MOST_NATS = 0.1


class _Free(NamedTuple):
    """For each array: its weights in steps, before rounding, and the log of the step.

    `zoom` stays 0. Its gradient is that of coarsening the grid while the weights stay where they are.
    """

    counts: list[Array]
    log_steps: Array
    zoom: Array


class _State(NamedTuple):
    """`squares` is a running mean of the counts' squared gradients."""

    free: _Free
    moments: optax.OptState
    squares: list[Array]


def soft_bits(counts: Array) -> Array:
    """An estimate of an array's code length that is linear between whole numbers, at the array's current statistics.

    It is the sum of -log2(1 - p) + min(|k|, 1) (log2((1 - p) / p) + 1 - log2(1 - g)) - max(|k| - 1, 0) log2(g), where p
    is the chance that k is not 0, given its index along each axis, and g the chance of growing by one more.
    """
    size = jnp.abs(counts)
    used = jnp.minimum(size, 1)
    seen, beyond = lax.stop_gradient((used, size - used))
    chance = share = (seen.sum() + 0.5) / (counts.size + 1)
    for axis in range(counts.ndim) if counts.ndim > 1 else ():
        found = seen.sum([other for other in range(counts.ndim) if other != axis], keepdims=True)
        chance *= (found + 2) / (share * counts.size / counts.shape[axis] + 2)
    chance = jnp.clip(chance / (chance + 1 - share), 1e-6, 0.5)
    growth = (beyond.sum() + 0.5) / (beyond.sum() + seen.sum() + 1)
    first = jnp.log2((1 - chance) / chance) + 1 - jnp.log2(1 - growth)
    return (used * first - (size - used) * jnp.log2(growth) - jnp.log2(1 - chance)).sum()


def _start(weights: np.ndarray) -> tuple[int, float]:
    """An array's centre, which is 1 for a norm's gains, and its first step."""
    centre = int((weights == 1).all())
    spread = float(np.sqrt(np.square(weights - centre).mean()))
    if weights.ndim < 2:
        return centre, max(spread, _SMALLEST_FLAT_STEP)
    return centre, spread or math.prod(weights.shape[:-1]) ** -0.5


def _on_the_grid(free: _Free) -> _Free:
    steps = np.exp(np.asarray(free.log_steps, float))
    nearest = np.array([codec.nearest_step(step) for step in steps])
    counts = [counts * float(ratio) for counts, ratio in zip(free.counts, steps / nearest, strict=True)]
    return _Free(counts, jnp.asarray(np.log(nearest), jnp.float32), free.zoom)


def compress(
    apply: Apply,
    params: Tree,
    examples: Examples,
    *,
    steps: int = 8000,
    batch_size: int = 64,
    learning_rate: float = 0.03,
    pressure: float = 3.0,
    penalty: Callable[[Tree], Array] | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> bytes:
    """Train the classifier `apply(weights, x)` from `params` for few errors and few bits, and return its codeword.

    Every weight ends as a whole number of its array's step. Nothing here needs to be paid for in a certificate, since
    the bound holds for all codewords at once: start from trained weights, or try any number of settings and seeds.

    Args:
        apply, params: the classifier, and any pytree of float arrays to start from.
        examples: the inputs and their labels.
        steps, batch_size: of Adam.
        learning_rate: in units of an array's step.
        pressure: the charge for a bit, as a multiple of what it costs in the bound. More gives a shorter codeword.
        penalty: a function of the weights to add to the loss.
        seed: for the order of the examples, and that in which weights are fixed.
        progress: is called with a stage's name, its steps done and its steps in all.
    """
    if min(steps, batch_size) < 1 or not (0 < learning_rate < math.inf and 0 <= pressure < math.inf):
        raise SkipjaxError("steps, batch_size, learning_rate or pressure is out of range; give positive values")
    leaves, structure = jax.tree.flatten(params)
    codec.refuse_too_large([np.shape(leaf) for leaf in leaves])
    x, y = checked_examples(apply, params, examples)
    if not leaves or not all(np.size(leaf) and np.isfinite(leaf).all() for leaf in leaves):
        raise SkipjaxError("the weights to start from are empty or not finite; give a network's initial weights")
    refuse_mixing(apply, [params], x)
    centres, first_steps = zip(*(_start(np.asarray(leaf)) for leaf in leaves), strict=True)
    generator, adam = np.random.default_rng([seed, FITTING]), optax.scale_by_adam(b2=_MEMORY)
    fixed_at = [jnp.asarray(generator.uniform(_FIRST_FIXED, _LAST_FIXED, np.shape(leaf)), "f4") for leaf in leaves]

    def objective(free: _Free, x: Array, y: Array, time: float, charge: float) -> tuple[Array, Array]:
        rounded, smooth, bits = [], [], jnp.zeros(())
        for index, (counts, centre) in enumerate(zip(free.counts, centres, strict=True)):
            step, zoom = jnp.exp(free.log_steps[index]), jnp.exp(free.zoom[index])
            smooth.append(centre + step * counts)
            rounded.append(smooth[-1] + step * zoom * lax.stop_gradient(jnp.round(counts) - counts))
            bits += soft_bits(counts / zoom)
        logits = apply(structure.unflatten(rounded), x)
        loss = soft_error(logits, y, _SOFTNESS * jnp.minimum(1, 0.1 + 2 * time))
        loss += penalty(structure.unflatten(smooth)) if penalty else 0
        return loss + charge * jnp.minimum(1, time / _WARM) * bits, jnp.stack([mistakes(logits, y).mean(), bits])

    @partial(jax.jit, donate_argnums=0)
    def advance(
        state: _State, fixed_at: list[Array], x: Array, y: Array, rows: Array, time: float, charge: float
    ) -> tuple[_State, Array]:
        free = state.free
        slopes, seen = jax.grad(objective, has_aux=True)(free, x[rows], y[rows], time, charge)
        squares = optax.tree.update_moment(slopes.counts, state.squares, _MEMORY, 2)

        def with_curvature(slope: Array, square: Array, counts: Array) -> Array:
            """A slope overstates the gain of a whole step by half the curvature, so weights would flip for ever."""
            pull = jnp.where(counts % 1 == 0, 0, 0.5 - counts % 1)
            return slope + _CURVATURE * time * batch_size * square * pull

        slopes = slopes._replace(counts=jax.tree.map(with_curvature, slopes.counts, squares, free.counts))
        moves, moments = adam.update(slopes, state.moments)
        rate, tuning = learning_rate * jnp.minimum(1, 2.05 - 2 * time), time < _FIRST_FIXED
        zooms = -moves.zoom * (_ZOOM_RANGE / max(steps, 1000)) * tuning * (time > _WARM / 2)
        counts = [
            jnp.where(time > when, jnp.round(now), (now - rate * move) / jnp.exp(zooms[index]))
            for index, (now, move, when) in enumerate(zip(free.counts, moves.counts, fixed_at, strict=True))
        ]
        log_steps = free.log_steps - tuning * rate * _STEP_RATE * moves.log_steps + zooms
        clipped = [jnp.clip(array, -codec.LARGEST, codec.LARGEST) for array in counts]
        return _State(_Free(clipped, log_steps, free.zoom), moments, squares), seen

    starts = zip(leaves, centres, first_steps, strict=True)
    counts = [jnp.asarray((np.asarray(leaf) - centre) / step, jnp.float32) for leaf, centre, step in starts]
    free = _Free(counts, jnp.asarray(np.log(first_steps), jnp.float32), jnp.zeros(len(leaves), jnp.float32))
    state, charge = _State(free, adam.init(free), optax.tree.zeros_like(counts)), pressure / len(y)
    for first in range(0, steps, _STEPS_PER_ROUND):
        history = []
        for step in range(first, min(steps, first + _STEPS_PER_ROUND)):
            if (step - 1) / steps < _FIRST_FIXED <= step / steps:
                state = state._replace(free=_on_the_grid(state.free))
            rows = generator.integers(len(y), size=batch_size)
            state, seen = advance(state, fixed_at, x, y, rows, step / steps, charge)
            history.append(seen)
        risk, bits = np.mean(jax.device_get(history), axis=0).tolist()
        if not math.isfinite(bits):
            raise SkipjaxError(f"training diverged within {step + 1:,} steps; lower its rate, or scale the inputs")
        charge = pressure * math.log(2) * kl_weight("kl", risk, min(bits * math.log(2), _MOST_NATS * len(y)), len(y))
        if progress:
            progress("training and compressing", step + 1, steps)
    ends = zip(centres, np.exp(state.free.log_steps).tolist(), jax.device_get(state.free.counts), strict=True)
    return codec.encode(
        [codec.Quantised(centre, codec.nearest_step(step), np.rint(k).astype(np.int8)) for centre, step, k in ends]
    )
