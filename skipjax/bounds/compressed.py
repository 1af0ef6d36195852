"""The bound on a network that is stored as a short codeword."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skipjax import codec
from skipjax.bounds.counting import counted_examples
from skipjax.bounds.fixed import NetworkCertificate
from skipjax.bounds.inequalities import check_odds, compression_bound
from skipjax.bounds.risk import Apply, Examples, checked_examples, one_by_one, refuse_mixing
from skipjax.bounds.shift import Sketch, sketch_of, statistics
from skipjax.data import Repeats
from skipjax.errors import SkipjaxError, first_line
from skipjax.posterior import Tree

NEAR_TIE = 1e-4
_EXAMPLES_PER_PASS = 100


class Count(NamedTuple):
    """A network's errors on some examples, and a sketch of those."""

    errors: int
    sketch: Sketch


def errors_and_near_ties(apply: Apply, params: Tree, examples: Examples) -> Count:
    """The examples whose label's logit does not lead by more than 1e-4 x max(1, the largest |logit|), in float64.

    So the count is the same on every device, and covers what float32 would get wrong by rounding.
    """

    def wide(array: Any) -> jax.Array:
        return jnp.asarray(array, jnp.float64 if jnp.issubdtype(jnp.result_type(array), jnp.floating) else None)

    def count(params: Tree, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = one_by_one(apply, params, wide(x))
        is_label = jnp.arange(logits.shape[1]) == y[:, None]
        lead = jnp.where(is_label, logits, -jnp.inf).max(axis=1) - jnp.where(is_label, -jnp.inf, logits).max(axis=1)
        is_clear = lead > NEAR_TIE * jnp.maximum(1, jnp.abs(logits).max(axis=1))
        return (~(is_clear & jnp.isfinite(logits).all(axis=1))).sum(), logits.argmax(axis=1)

    x, y = map(np.asarray, examples)
    parts = [slice(start, start + _EXAMPLES_PER_PASS) for start in range(0, len(y), _EXAMPLES_PER_PASS)]
    with jax.enable_x64():
        params, compiled = jax.tree.map(wide, params), jax.jit(count)
        try:
            errors, classes = zip(*(jax.device_get(compiled(params, x[part], y[part])) for part in parts), strict=True)
        except TypeError as error:
            raise SkipjaxError(
                f"the network cannot run in float64 ({first_line(error)}); let it compute in its weights' type"
            ) from error
    found = np.concatenate([statistics(x[part]) for part in parts])
    return Count(int(sum(errors)), sketch_of(np.concatenate(classes), found, x.shape[1:]))


def decompress(codeword: bytes, like: Tree) -> Tree:
    """Turn a codeword back into weights.

    Args:
        codeword: the bytes that `compress` returned.
        like: a tree with the weights' structure and shapes. Its values are not read.

    Returns:
        The weights in float32, in a tree shaped as `like`.
    """
    leaves, structure = jax.tree.flatten(like)
    arrays = codec.decode(codeword, [np.shape(leaf) for leaf in leaves])
    return jax.tree.unflatten(structure, [array.weights for array in arrays])


def certify_compressed(
    apply: Apply,
    codeword: bytes,
    like: Tree,
    examples: Examples,
    *,
    delta: float = 0.05,
    attempts: int = 1,
    extra_bits: float = 0,
    groups: Any = None,
    repeats: Repeats | None = None,
) -> NetworkCertificate:
    """Bound the classifier `apply(decompress(codeword, like), x)` by its errors on the examples that it was trained on.

    The codeword may depend on the examples in any way. `apply` may not, nor anything that it closes over, such as input
    scaling or batch statistics, unless you pay with `attempts` or `extra_bits`.

    Args:
        apply: `apply(weights, x)` gives a row of class scores for each input in the batch `x`.
        codeword: the bytes that `compress` returned.
        like: a tree with the weights' structure and shapes. Its values are not read.
        examples: a pair of arrays: the inputs and their labels.
        delta: the allowed chance that the bound is false.
        attempts: the number of functions that you chose `apply` from.
        extra_bits: the length of a prefix-free description of what `apply` took from the examples.
        groups: as in `certify_held_out`.
        repeats: likewise.

    Returns:
        The bound, with its terms and a `statement` in words.
    """
    check_odds(delta, attempts)
    if not 0 <= extra_bits < math.inf:
        raise SkipjaxError(f"extra_bits is {extra_bits}; give a length of 0 or more")
    params = decompress(codeword, like)
    x, y = counted_examples(*checked_examples(apply, params, examples), groups, repeats)
    refuse_mixing(apply, [params], x)
    errors, sketch = errors_and_near_ties(apply, params, (x, y))
    bits = 8 * len(codeword) + extra_bits + math.log2(attempts)
    return NetworkCertificate(
        method="compression",
        bound=compression_bound(errors, len(y), delta, bits),
        delta=delta,
        errors=errors,
        examples=len(y),
        bits=bits,
        attempts=attempts,
        classes=len(np.unique(y)),
        set_aside=np.size(examples[1]) - len(y),
        grouped=groups is not None,
        sketch=sketch,
    )
