"""Laplace posteriors under the cross-entropy loss: Kronecker-factored, and dense for small networks."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from skipjax.errors import SkipjaxError
from skipjax.posterior.covariance import check_full
from skipjax.posterior.gaussian import Tree
from skipjax.posterior.kronecker import Kronecker, KroneckerBlock

Path = tuple[str, ...]
_BATCH = 128


class Factors(NamedTuple):
    """One layer's mean Gauss-Newton block is about kron(inputs, units), over its kernel's rows and then its bias."""

    inputs: np.ndarray
    units: np.ndarray


def _mean_over_batches(total: Callable[[Any, jax.Array], Any], params: Tree, x: Any, size: int) -> Any:
    """The sum of total(params, batch) over the batches, in float64, divided by the number of examples."""
    if not len(x):
        raise SkipjaxError("there are no examples; give the inputs that the network was trained on")
    compiled, sums = jax.jit(total), None
    with jax.default_matmul_precision("highest"):
        for start in range(0, len(x), size):
            part = jax.tree.map(lambda a: np.asarray(a, float) / len(x), compiled(params, x[start : start + size]))
            sums = part if sums is None else jax.tree.map(np.add, sums, part)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(sums)):
        raise SkipjaxError("the curvature is not finite; check the weights and the inputs for NaN")
    return sums


def _hessian_roots(logits: jax.Array) -> jax.Array:
    """(classes, examples, classes): vectors sqrt(p_c) (e_c - p), whose outer products sum to diag(p) - p p^T."""
    p = jax.nn.softmax(logits)
    return jnp.sqrt(p).T[:, :, None] * (jnp.eye(p.shape[1], dtype=p.dtype)[:, None] - p[None])


def gauss_newton(apply: Callable[[Tree, jax.Array], jax.Array], params: Tree, x: Any) -> np.ndarray:
    """The mean of J^T (diag(p) - p p^T) J over the inputs, in the order of `jax.flatten_util.ravel_pytree`.

    The dense Laplace posterior of n examples has the precision n x this + I / prior_std^2.
    """
    check_full(sum(np.size(leaf) for leaf in jax.tree.leaves(params)))

    def total(params: Tree, batch: jax.Array) -> jax.Array:
        def rows(example: jax.Array) -> jax.Array:
            logits, back = jax.vjp(lambda params: apply(params, example[None]), params)
            return jax.vmap(lambda root: ravel_pytree(back(root))[0])(_hessian_roots(logits))

        stacked = jnp.concatenate(jax.vmap(rows, out_axes=1)(batch))
        return stacked.T @ stacked

    return _mean_over_batches(total, params, x, _BATCH)


def _tapped(
    model: Any, variables: Mapping[str, Any], x: jax.Array, nudges: dict[Path, jax.Array], arguments: dict[str, Any]
) -> tuple[jax.Array, dict[Path, tuple[jax.Array, jax.Array]]]:
    """The logits with `nudges` added to the layers' outputs, and each layer's input rows and output."""
    import flax.linen as nn

    calls: dict[Path, tuple[Any, Any, jax.Array]] = {}

    def tap(call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], context: Any) -> Any:
        module, output = context.module, call(*args, **kwargs)
        if context.method_name != "__call__" or not isinstance(module, nn.Dense | nn.Conv):
            return output
        grouped = getattr(module, "feature_group_count", 1) != 1 or getattr(module, "mask", None) is not None
        if grouped or module.path in calls:
            raise SkipjaxError(
                f"{'/'.join(module.path)} is grouped, masked or applied twice, so it has no Kronecker factors; "
                "use gauss_newton or snapshots"
            )
        calls[module.path] = module, args[0] if args else kwargs["inputs"], output
        return output + nudges.get(module.path, 0)

    with nn.intercept_methods(tap):
        logits = model.apply(variables, x, **arguments)
    seen = {}
    for path, (module, rows, output) in calls.items():
        if isinstance(module, nn.Conv):
            # With the identity as its kernel, a convolution returns its own patches, whatever its stride and padding.
            shape = _at(variables["params"], path)["kernel"].shape[:-1]
            identity = jnp.eye(math.prod(shape), dtype=output.dtype).reshape(*shape, -1)
            reader = module.clone(features=math.prod(shape), use_bias=False, parent=None)
            rows = reader.apply({"params": {"kernel": identity}}, rows)
        rows = rows.reshape(-1, rows.shape[-1])
        seen[path] = jnp.pad(rows, ((0, 0), (0, int(module.use_bias))), constant_values=1), output
    return logits, seen


def _at(tree: Any, path: Path) -> Any:
    for name in path:
        tree = tree[name]
    return tree


def kronecker_factors(model: Any, variables: Mapping[str, Any], x: Any, **arguments: Any) -> dict[Path, Factors]:
    """The factors of every `Dense` and `Conv` in a Flax linen model, by module path.

    `inputs` is the mean of a a^T over examples and positions, for a layer's input a with a 1 for the bias. `units` is
    the mean over examples of g g^T summed over positions, where g is the loss's curvature brought back to the layer's
    output through every path, skips included. `arguments` go to the model, and must put it in evaluation mode.
    """

    def total(variables: Mapping[str, Any], batch: jax.Array) -> dict[Path, tuple[jax.Array, jax.Array]]:
        shapes = jax.eval_shape(lambda: _tapped(model, variables, batch, {}, arguments)[1])
        if not shapes:
            raise SkipjaxError("the model has no flax.linen.Dense or Conv layer; use gauss_newton or snapshots")
        zeros = {path: jnp.zeros_like(output) for path, (_, output) in shapes.items()}
        logits, back, seen = jax.vjp(lambda n: _tapped(model, variables, batch, n, arguments), zeros, has_aux=True)

        def gram(array: jax.Array) -> jax.Array:
            rows = array.reshape(-1, array.shape[-1])
            return rows.T @ rows

        def add(sums: dict[Path, jax.Array], root: jax.Array) -> tuple[dict[Path, jax.Array], None]:
            return jax.tree.map(lambda total, g: total + gram(g), sums, back(root)[0]), None

        empty = jax.tree.map(lambda zero: jnp.zeros(zero.shape[-1:] * 2, zero.dtype), zeros)
        units = jax.lax.scan(add, empty, _hessian_roots(logits))[0]
        return {path: (gram(rows) * (len(batch) / len(rows)), units[path]) for path, (rows, _) in seen.items()}

    return {path: Factors(*pair) for path, pair in _mean_over_batches(total, variables, x, _BATCH).items()}


def kronecker_laplace(
    model: Any, variables: Mapping[str, Any], x: Any, *, prior_std: float, examples: int | None = None, **arguments: Any
) -> Kronecker:
    """The posterior over variables["params"] with precision n kron(inputs, units) + I / prior_std^2 in each layer.

    n is `examples`, the size of the training set that the inputs `x` are a sample of, or else len(x). Parameters of
    other modules, such as norm scales, keep the prior's deviation.
    """
    if not prior_std > 0 or (examples is not None and examples < 1):
        raise SkipjaxError(f"prior_std is {prior_std} and examples {examples}; give positive values")
    params = variables["params"]
    leaves, structure = jax.tree.flatten(params)
    places, blocks = jax.tree.unflatten(structure, range(len(leaves))), []
    for path, factors in kronecker_factors(model, variables, x, **arguments).items():
        (a, inputs), (g, units) = np.linalg.eigh(factors.inputs), np.linalg.eigh(factors.units)
        precision = (examples or len(x)) * np.outer(a.clip(0), g.clip(0)) + prior_std**-2
        own = _at(places, path)
        arrays = tuple(jax.tree.leaves([own["kernel"], own.get("bias")]))
        parts = [jnp.asarray(part, leaves[arrays[0]].dtype) for part in (inputs, units, precision**-0.5)]
        blocks.append(KroneckerBlock(parts[0], parts[1], parts[2], arrays))
    return Kronecker(params, prior_std, tuple(blocks))
