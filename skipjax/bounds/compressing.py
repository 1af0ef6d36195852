"""Train a network so that its codeword is short and its errors are few."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from skipjax import codec
from skipjax._common.progress import OnProgress
from skipjax.bounds.fitting import kl_weight, soft_error
from skipjax.bounds.risk import FITTING, Apply, Examples, checked_examples, refuse_mixing
from skipjax.errors import SkipjaxError
from skipjax.objectives import mistakes
from skipjax.posterior import Tree

_STEPS_PER_ROUND, _STEPS_PER_PRICING = 100, 10
# Shares of the training: the charge for bits is full from the first, and weights are fixed between the other two.
_WARM, _FIRST_FIXED, _LAST_FIXED = 0.2, 0.7, 0.98
_STEP_RATE, _ZOOM_RANGE, _SMALLEST_FLAT_STEP = 0.03, 10.0, 0.25
_SOFTNESS, _CURVATURE, _MEMORY = 0.5, 0.5, 0.99
# The bound's slopes are taken at no more than this many nats an example, since a vacuous bound has none.
_MOST_NATS = 0.1


class _Free(NamedTuple):
    """All weights as one vector, in steps and before rounding, and the log of each array's step.

    `zoom` stays 0. Its gradient is that of coarsening an array's grid while the weights stay where they are.
    """

    counts: Array
    log_steps: Array
    zoom: Array


class _State(NamedTuple):
    """`squares` is a running mean of the counts' squared gradients."""

    free: _Free
    moments: optax.OptState
    squares: Array


class _Places(NamedTuple):
    """For each weight, the number of its array and the share of the training after which it is fixed."""

    array: Array
    fixed_at: Array


class Prices(NamedTuple):
    """In bits, for each whole number k: what it costs at 0, for its first unit of size, and for each further one."""

    zero: Any
    first: Any
    further: Any

    def bits(self, counts: Array) -> Array:
        """An estimate of the code's length that is linear between whole numbers."""
        used = jnp.minimum(jnp.abs(counts), 1)
        return (self.zero + used * self.first + (jnp.abs(counts) - used) * self.further).sum()


def prices_of(counts: np.ndarray) -> Prices:
    """-log2(1 - p), log2((1 - p) / p) + 1 - log2(1 - g) and -log2(g), at one array's current statistics.

    p is the chance that a number is not 0, given its index along each axis, and g that of growing by one more.
    """
    used = np.minimum(np.abs(counts), 1)
    units = np.abs(counts).sum()
    chance = share = (used.sum() + 0.5) / (counts.size + 1)
    if counts.ndim > 1:
        for axis in range(counts.ndim):
            found = used.sum(tuple(other for other in range(counts.ndim) if other != axis), keepdims=True)
            chance = chance * (found + 2) / (share * counts.size / counts.shape[axis] + 2)
    chance = np.broadcast_to(np.clip(chance / (chance + 1 - share), 1e-6, 0.5), counts.shape).ravel()
    growth = (max(units - used.sum(), 0) + 0.5) / (units + 1)
    first = np.log2((1 - chance) / chance) + 1 - np.log2(1 - growth)
    return Prices(-np.log2(1 - chance), first, np.full_like(first, -np.log2(growth)))


def _start(weights: np.ndarray) -> tuple[int, float]:
    """An array's centre, which is 1 for a norm's gains, and its first step."""
    centre = int((weights == 1).all())
    spread = float(np.sqrt(np.square(weights - centre).mean()))
    if weights.ndim < 2:
        return centre, max(spread, _SMALLEST_FLAT_STEP)
    return centre, spread or math.prod(weights.shape[:-1]) ** -0.5


def _on_the_grid(free: _Free, places: _Places) -> _Free:
    steps = np.exp(np.asarray(free.log_steps, float))
    nearest = np.array([codec.nearest_step(step) for step in steps])
    counts = np.asarray(free.counts) * (steps / nearest)[np.asarray(places.array)]
    return _Free(jnp.asarray(counts, jnp.float32), jnp.asarray(np.log(nearest), jnp.float32), free.zoom)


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
    on_progress: OnProgress | None = None,
) -> bytes:
    """Train the classifier `apply(weights, x)` from `params` for few errors and few bits, and return its codeword.

    Every weight ends as a whole number of its array's step. Nothing here needs to be paid for in a certificate, since
    the bound holds for all codewords at once: start from trained weights, or try any number of settings and seeds.

    Args:
        apply: `apply(weights, x)` gives a row of class scores for each input in the batch `x`.
        params: any pytree of float arrays to start from.
        examples: the inputs and their labels.
        steps: how many steps of Adam to take.
        batch_size: the examples in each step.
        learning_rate: in units of an array's step.
        pressure: the charge for a bit, as a multiple of what it costs in the bound. More gives a shorter codeword.
        penalty: a function of the weights to add to the loss.
        seed: for the order of the examples, and that in which weights are fixed.
        on_progress: is called with the share of the work done.

    Returns:
        The codeword: the trained weights as a short string of bytes, for `decompress` and `certify_compressed`.
    """
    if min(steps, batch_size) < 1 or not (0 < learning_rate < math.inf and 0 <= pressure < math.inf):
        raise SkipjaxError("steps, batch_size, learning_rate or pressure is out of range; give positive values")
    leaves, structure = jax.tree.flatten(params)
    shapes = [np.shape(leaf) for leaf in leaves]
    codec.refuse_too_large(shapes)
    x, y = checked_examples(apply, params, examples)
    if not leaves or not all(np.size(leaf) and np.isfinite(leaf).all() for leaf in leaves):
        raise SkipjaxError("the weights to start from are empty or not finite; give a network's initial weights")
    refuse_mixing(apply, [params], x)
    centres, first_steps = zip(*(_start(np.asarray(leaf)) for leaf in leaves), strict=True)
    generator, adam = np.random.default_rng([seed, FITTING]), optax.scale_by_adam(b2=_MEMORY)
    sizes = [math.prod(shape) for shape in shapes]
    ends = np.cumsum(sizes)[:-1].tolist()

    # One vector stands for all arrays, since each operation on each array would be compiled by itself.
    def arrays(vector: Any) -> list[Any]:
        parts = (np if isinstance(vector, np.ndarray) else jnp).split(vector, ends)
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def objective(free: _Free, array: Array, prices: Prices, batch: Any, time: float, charge: float) -> Any:
        step, zoom = jnp.exp(free.log_steps)[array], jnp.exp(free.zoom)[array]
        smooth = jnp.asarray(centres, jnp.float32)[array] + step * free.counts
        rounded = smooth + step * zoom * lax.stop_gradient(jnp.round(free.counts) - free.counts)
        logits, bits = apply(jax.tree.unflatten(structure, arrays(rounded)), batch[0]), prices.bits(free.counts / zoom)
        loss = soft_error(logits, batch[1], _SOFTNESS * jnp.minimum(1, 0.1 + 2 * time))
        loss += penalty(jax.tree.unflatten(structure, arrays(smooth))) if penalty else 0
        seen = jnp.stack([mistakes(logits, batch[1]).mean(), bits])
        return loss + charge * jnp.minimum(1, time / _WARM) * bits, seen

    @partial(jax.jit, donate_argnums=0)
    def advance(
        state: _State, places: _Places, prices: Prices, x: Array, y: Array, rows: Array, time: float, charge: float
    ) -> tuple[_State, Array]:
        free = state.free
        slopes, seen = jax.grad(objective, has_aux=True)(free, places.array, prices, (x[rows], y[rows]), time, charge)
        squares = _MEMORY * state.squares + (1 - _MEMORY) * jnp.square(slopes.counts)
        # A slope overstates the gain of a whole step by half the curvature, so weights would flip for ever.
        pull = _CURVATURE * time * batch_size * state.squares * jnp.where(free.counts % 1, 0.5 - free.counts % 1, 0)
        moves, moments = adam.update(slopes._replace(counts=slopes.counts + pull), state.moments)
        rate, tuning = learning_rate * jnp.minimum(1, 2.05 - 2 * time), time < _FIRST_FIXED
        zooms = -moves.zoom * (_ZOOM_RANGE / max(steps, 1000)) * tuning * (time > _WARM / 2)
        moved = (free.counts - rate * moves.counts) * jnp.exp(-zooms)[places.array]
        counts = jnp.where(time > places.fixed_at, jnp.round(free.counts), moved).clip(-codec.LARGEST, codec.LARGEST)
        log_steps = free.log_steps - tuning * rate * _STEP_RATE * moves.log_steps + zooms
        return _State(_Free(counts, log_steps, free.zoom), moments, squares), seen

    def priced(counts: Array) -> Prices:
        columns = zip(*map(prices_of, arrays(np.array(counts))), strict=True)
        return jax.device_put(Prices(*(np.concatenate(column, dtype=np.float32) for column in columns)))

    fixed_at = generator.uniform(_FIRST_FIXED, _LAST_FIXED, sum(sizes)).astype(np.float32)
    places = _Places(jnp.asarray(np.repeat(np.arange(len(sizes)), sizes)), jnp.asarray(fixed_at))
    starts = zip(leaves, centres, first_steps, strict=True)
    counts = np.concatenate([(np.ravel(leaf) - centre) / step for leaf, centre, step in starts])
    free = _Free(*(jnp.asarray(part, jnp.float32) for part in (counts, np.log(first_steps), np.zeros(len(sizes)))))
    state, charge = _State(free, adam.init(free), jnp.zeros_like(free.counts)), pressure / len(y)
    for first in range(0, steps, _STEPS_PER_ROUND):
        history = []
        for step in range(first, min(steps, first + _STEPS_PER_ROUND)):
            if (step - 1) / steps < _FIRST_FIXED <= step / steps:
                state = state._replace(free=_on_the_grid(state.free, places))
            if step % _STEPS_PER_PRICING == 0:
                prices = priced(state.free.counts)
            rows = generator.integers(len(y), size=batch_size)
            state, seen = advance(state, places, prices, x, y, rows, step / steps, charge)
            history.append(seen)
        risk, bits = np.mean(jax.device_get(history), axis=0).tolist()
        if not math.isfinite(bits) or not np.isfinite(state.free.counts).all():
            raise SkipjaxError(f"training diverged within {step + 1:,} steps; lower its rate, or scale the inputs")
        charge = pressure * math.log(2) * kl_weight("kl", risk, min(bits * math.log(2), _MOST_NATS * len(y)), len(y))
        if on_progress:
            on_progress((step + 1) / steps)
    grid = [codec.nearest_step(step) for step in np.exp(state.free.log_steps).tolist()]
    return codec.encode(list(map(codec.Quantised, centres, grid, arrays(np.rint(state.free.counts).astype(np.int8)))))
