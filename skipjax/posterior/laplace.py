"""Laplace posteriors under the cross-entropy loss: Kronecker-factored, and dense for small networks."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from skipjax.errors import SkipjaxError
from skipjax.measures import in_evaluation_mode
from skipjax.posterior import taps
from skipjax.posterior.covariance import check_full
from skipjax.posterior.gaussian import Tree
from skipjax.posterior.kronecker import Kronecker, KroneckerBlock
from skipjax.posterior.taps import Path

_BATCH = 128


class Factors(NamedTuple):
    """One layer's mean Gauss-Newton block is about kron(inputs, units), over its kernel's rows and then its bias."""

    inputs: np.ndarray
    units: np.ndarray


def _mean_over_batches(total: Callable[[Any, jax.Array], Any], params: Tree, x: Any) -> Any:
    """The sum of total(params, batch) over the batches, in float64, divided by the number of examples."""
    if not len(x):
        raise SkipjaxError("there are no examples; give the inputs that the network was trained on")
    compiled = jax.jit(total)
    sums = None
    with jax.default_matmul_precision("highest"):
        for start in range(0, len(x), _BATCH):
            part = jax.tree.map(lambda a: np.asarray(a, float) / len(x), compiled(params, x[start : start + _BATCH]))
            sums = part if sums is None else jax.tree.map(np.add, sums, part)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(sums)):
        raise SkipjaxError("the curvature is not finite; check the weights and the inputs for NaN")
    return sums


def _hessian_roots(logits: jax.Array) -> jax.Array:
    """(classes, examples, classes): vectors sqrt(p_c) (e_c - p), whose outer products sum to diag(p) - p p^T."""
    p = jax.nn.softmax(logits)
    return jnp.sqrt(p).T[:, :, None] * (jnp.eye(p.shape[1], dtype=p.dtype)[:, None] - p[None])


def _parameters(model: Any, variables: Any) -> Any:
    """The weights that the posterior is over. For an NNX model they are its own, unless `variables` gives others."""
    if not taps.is_nnx(model):
        return variables["params"]
    from flax import nnx

    return nnx.state(model if variables is None else variables, nnx.Param)


def _call_nnx(model: Any, params: Tree, x: jax.Array) -> jax.Array:
    return taps.with_parameters(model, params)(x)


def gauss_newton(apply: Callable[[Tree, jax.Array], jax.Array], params: Tree, x: Any) -> np.ndarray:
    """The curvature of a classifier's loss: the mean of J^T (diag(p) - p p^T) J over the inputs.

    J is the logits' Jacobian in the weights, and p the class probabilities. The dense Laplace posterior of n examples
    has the precision n x this + I / prior_std^2.

    Args:
        apply: `apply(params, x)` gives the logits; or an NNX model.
        params: the weights, or None for an NNX model's own.
        x: a batch of inputs.

    Returns:
        A square matrix with a row for each weight, in the order of `jax.flatten_util.ravel_pytree`.
    """
    if taps.is_nnx(apply):
        params = _parameters(apply, params)
        apply = functools.partial(_call_nnx, in_evaluation_mode(apply))
    check_full(sum(np.size(leaf) for leaf in jax.tree.leaves(params)))

    def total(params: Tree, batch: jax.Array) -> jax.Array:
        def rows(example: jax.Array) -> jax.Array:
            logits, back = jax.vjp(lambda params: apply(params, example[None]), params)
            return jax.vmap(lambda root: ravel_pytree(back(root))[0])(_hessian_roots(logits))

        stacked = jnp.concatenate(jax.vmap(rows, out_axes=1)(batch))
        return stacked.T @ stacked

    return _mean_over_batches(total, params, x)


def kronecker_factors(model: Any, variables: Mapping[str, Any] | None, x: Any, **arguments: Any) -> dict[Path, Factors]:
    """The two matrices whose Kronecker product stands for the curvature of each dense or convolutional layer.

    `inputs` is the mean of a a^T over examples and positions, for a layer's input a with a 1 for the bias. `units` is
    the mean over examples of g g^T summed over positions, where g is the loss's curvature brought back to the layer's
    output through every path, skips included.

    Args:
        model: a linen or NNX classifier.
        variables: its variables; for NNX a state of it, or None for its own.
        x: a batch of training inputs.
        **arguments: go to the model, and must put it in evaluation mode.

    Returns:
        The factors `inputs` and `units` of each layer, under its module's path.
    """
    if taps.is_nnx(model):
        variables = _parameters(model, variables)
        model = in_evaluation_mode(model)

    def total(variables: Mapping[str, Any], batch: jax.Array) -> dict[Path, tuple[jax.Array, jax.Array]]:
        shapes = jax.eval_shape(lambda: taps.tapped(model, variables, batch, {}, arguments)[1])
        if not shapes:
            raise SkipjaxError("the model has no Dense, Linear or Conv layer of Flax's; use gauss_newton or snapshots")
        zeros = {path: jnp.zeros_like(output) for path, (_, output) in shapes.items()}
        logits, back, seen = jax.vjp(lambda n: taps.tapped(model, variables, batch, n, arguments), zeros, has_aux=True)

        def gram(array: jax.Array) -> jax.Array:
            rows = array.reshape(-1, array.shape[-1])
            return rows.T @ rows

        def add(sums: dict[Path, jax.Array], root: jax.Array) -> tuple[dict[Path, jax.Array], None]:
            return jax.tree.map(lambda total, g: total + gram(g), sums, back(root)[0]), None

        empty = jax.tree.map(lambda zero: jnp.zeros(zero.shape[-1:] * 2, zero.dtype), zeros)
        units = jax.lax.scan(add, empty, _hessian_roots(logits))[0]
        return {path: (gram(rows) * (len(batch) / len(rows)), units[path]) for path, (rows, _) in seen.items()}

    return {path: Factors(*pair) for path, pair in _mean_over_batches(total, variables, x).items()}


def kronecker_laplace(
    model: Any,
    variables: Mapping[str, Any] | None,
    x: Any,
    *,
    prior_std: float,
    examples: int | None = None,
    **arguments: Any,
) -> Kronecker:
    """The Laplace posterior, with precision n kron(inputs, units) + I / prior_std^2 in each layer.

    `inputs` and `units` are the `kronecker_factors`. Parameters of other modules, such as norm scales, keep the prior's
    deviation.

    Args:
        model: a linen or NNX classifier.
        variables: its variables; for NNX a state of it, or None for its own.
        x: a batch of training inputs.
        prior_std: the deviation of every weight under the prior.
        examples: n, the size of the training set that `x` is a sample of. By default len(x).
        **arguments: go to the model, and must put it in evaluation mode.

    Returns:
        A Gaussian over variables["params"], or for NNX over nnx.state(model, nnx.Param).
    """
    if not prior_std > 0 or (examples is not None and examples < 1):
        raise SkipjaxError(f"prior_std is {prior_std} and examples {examples}; give positive values")
    params = _parameters(model, variables)
    leaves, structure = jax.tree.flatten(params)
    places = jax.tree.unflatten(structure, range(len(leaves)))
    blocks = []
    for path, factors in kronecker_factors(model, variables, x, **arguments).items():
        (a, inputs), (g, units) = np.linalg.eigh(factors.inputs), np.linalg.eigh(factors.units)
        precision = (examples or len(x)) * np.outer(a.clip(0), g.clip(0)) + prior_std**-2
        own = taps.at(places, path)
        arrays = tuple(jax.tree.leaves([own["kernel"], own.get("bias")]))
        parts = [jnp.asarray(part, leaves[arrays[0]].dtype) for part in (inputs, units, precision**-0.5)]
        blocks.append(KroneckerBlock(parts[0], parts[1], parts[2], arrays))
    return Kronecker(params, prior_std, tuple(blocks))
