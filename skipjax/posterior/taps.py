"""Running a linen or NNX model so that each dense or convolutional layer's input and output can be seen."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from skipjax.errors import SkipjaxError
from skipjax.layers import is_a

Path = tuple[Any, ...]


class LayerCall(NamedTuple):
    """One call of a layer. A convolution's `patches` runs it with an identity kernel, to get its input's patches."""

    x: jax.Array
    output: jax.Array
    has_bias: bool
    patches: Callable[[jax.Array], jax.Array] | None


Tap = Callable[[Path, Any, LayerCall], jax.Array]


def is_nnx(model: Any) -> bool:
    return is_a(model, "flax", "Pytree", "Object")


def at(tree: Any, path: Path) -> Any:
    for name in path:
        tree = tree[name]
    return tree


def _identity(kernel: jax.Array) -> jax.Array:
    return jnp.eye(math.prod(kernel.shape[:-1]), dtype=kernel.dtype).reshape(*kernel.shape[:-1], -1)


def _run_linen(
    model: Any, variables: Mapping[str, Any], x: jax.Array, arguments: dict[str, Any], tap: Tap
) -> jax.Array:
    import flax.linen as nn

    def intercept(call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], context: Any) -> Any:
        module = context.module
        output = call(*args, **kwargs)
        if context.method_name != "__call__" or not isinstance(module, nn.Dense | nn.Conv):
            return output

        def patches(x: jax.Array) -> Any:
            identity = _identity(at(variables["params"], module.path)["kernel"])
            reader = module.clone(features=identity.shape[-1], use_bias=False, parent=None)
            return reader.apply({"params": {"kernel": identity}}, x)

        given = args[0] if args else kwargs["inputs"]
        seen = LayerCall(given, output, module.use_bias, patches if isinstance(module, nn.Conv) else None)
        return tap(module.path, module, seen)

    with nn.intercept_methods(intercept):
        return model.apply(variables, x, **arguments)


def with_parameters(model: Any, params: Any) -> Any:
    """A copy of an NNX model with these values of its `Param`s."""
    from flax import nnx

    return nnx.merge(nnx.graphdef(model), params, nnx.state(model, nnx.Not(nnx.Param)), copy=True)


def _run_nnx(model: Any, params: Any, x: jax.Array, arguments: dict[str, Any], tap: Tap) -> jax.Array:
    from flax import nnx

    class TappedLayer(nnx.Module):
        def __init__(self, path: Path, layer: Any) -> None:
            self.path = path
            self.layer = layer

        def patches(self, x: jax.Array) -> Any:
            reader = nnx.clone(self.layer)
            reader.kernel = nnx.Param(_identity(self.layer.kernel[...]))
            if reader.bias is not None:
                reader.bias = nnx.Param(jnp.zeros(reader.kernel.shape[-1], reader.kernel.dtype))
            return reader(x)

        def __call__(self, inputs: jax.Array, **options: Any) -> jax.Array:
            patches = self.patches if isinstance(self.layer, nnx.Conv) else None
            call = LayerCall(inputs, self.layer(inputs, **options), self.layer.bias is not None, patches)
            return tap(self.path, self.layer, call)

    def wrapped(path: Path, node: Any) -> Any:
        return TappedLayer(path, node) if type(node) in (nnx.Linear, nnx.Conv) else node

    return nnx.recursive_map(wrapped, with_parameters(model, params))(x, **arguments)


def tapped(
    model: Any, variables: Any, x: jax.Array, nudges: dict[Path, jax.Array], arguments: dict[str, Any]
) -> tuple[jax.Array, dict[Path, tuple[jax.Array, jax.Array]]]:
    """The logits with `nudges` added to the layers' outputs, and each layer's input rows and output."""
    calls: dict[Path, LayerCall] = {}

    def tap(path: Path, layer: Any, call: LayerCall) -> jax.Array:
        if getattr(layer, "feature_group_count", 1) != 1 or getattr(layer, "mask", None) is not None or path in calls:
            raise SkipjaxError(
                f"{'/'.join(map(str, path))} is grouped, masked or applied twice, so it has no Kronecker factors; "
                "use gauss_newton or snapshots"
            )
        calls[path] = call
        return call.output + nudges.get(path, 0)

    run = _run_nnx if is_nnx(model) else _run_linen
    logits = run(model, variables, x, arguments, tap)
    seen = {}
    for path, call in calls.items():
        rows = call.patches(call.x) if call.patches else call.x
        rows = rows.reshape(-1, rows.shape[-1])
        seen[path] = jnp.pad(rows, ((0, 0), (0, int(call.has_bias))), constant_values=1), call.output
    return logits, seen
