"""The outputs of a linen model's layers."""

import itertools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from flax.traverse_util import flatten_dict
from jax import Array

_LAYERS = (nn.Dense, nn.DenseGeneral, nn.Einsum, nn.Conv, nn.ConvLocal, nn.ConvTranspose)
_COLLECTION = "layer outputs"


def layer_outputs(model: nn.Module, variables: Any, x: Array, **options: Any) -> list[Array]:
    """The output of each dense or convolutional layer, in the order of their calls.

    Empty unless all can be had: a layer inside `nn.scan` or `nn.vmap` cannot hand its output out.
    """
    numbers = itertools.count()

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if isinstance(context.module, _LAYERS) and context.method_name == "__call__":
            context.module.sow(_COLLECTION, str(next(numbers)), output)
        return output

    with nn.intercept_methods(record):
        _, sown = model.apply(variables, x, mutable=[_COLLECTION], **options)
    outputs = {int(path[-1]): output for path, (output,) in flatten_dict(sown).items()}
    return [outputs[number] for number in sorted(outputs)] if len(outputs) == next(numbers) else []
