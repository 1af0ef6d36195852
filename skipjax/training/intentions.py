"""Refusing a user's model if it is unclear how its author means it to be trained."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import traverse_util
from flax.errors import InvalidRngError

from skipjax.errors import SkipjaxError
from skipjax.models import HOW_TO_SOW, names_a_loss
from skipjax.training.shaped_model import ShapedModel

_FOR_LOGGING = ("metrics", "summaries", "diagnostics", "logs", "stats")
_NAME_THE_MODE = "give __call__ an argument `train`, and let that decide"


def _idle_layers(network: ShapedModel) -> list[str]:
    """The dropouts and batch norms that are in evaluation mode during a training step."""
    idle = []

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        is_dropout = isinstance(layer, nn.Dropout) and layer.rate != 0
        if context.method_name == "__call__" and (is_dropout or isinstance(layer, nn.BatchNorm)):
            switch = "deterministic" if is_dropout else "use_running_average"
            if getattr(layer, switch) or kwargs.get(switch) or args[1:2] == (True,):
                idle.append("/".join(layer.path))
        return call(*args, **kwargs)

    with nn.intercept_methods(note):
        network.sown(2)
    return idle


def _is_random(network: ShapedModel, flags: dict[str, Any]) -> bool:
    try:
        jax.eval_shape(lambda *given: network.model.apply(*given, **flags), network.shapes, network.example_shapes(2))
    except Exception as error:
        # With another flag, the user's model can raise anything.
        return isinstance(error, InvalidRngError)
    return False


def refuse_unknown_mode(network: ShapedModel) -> None:
    """Without a mode that skipjax can set, dropout would stay off in silence."""
    if network.mode_names:
        return
    for name, argument in inspect.signature(network.model.__call__).parameters.items():
        if isinstance(argument.default, bool) and _is_random(network, {name: not argument.default}):
            raise SkipjaxError(
                f"the model draws random numbers only if {name}={not argument.default}, and it is unclear whether that "
                f"means training; {_NAME_THE_MODE}"
            )
    if idle := _idle_layers(network):
        raise SkipjaxError(
            f"the model's {idle[0]} would stay in evaluation mode while it trains, as no argument or field is named "
            f"for the mode; {_NAME_THE_MODE}. If the layer is meant to stay so, the argument may go unused"
        )


def refuse_unclear_sowing(network: ShapedModel) -> None:
    """A sown value counts if its collection is named for losses. One that only may be a loss is refused."""
    sown = network.sown(2)
    for (collection, *_, name), values in traverse_util.flatten_dict(sown).items():
        if names_a_loss(collection) or collection.lower() in _FOR_LOGGING:
            continue
        is_number = collection != "intermediates" and not any(leaf.shape for leaf in jax.tree.leaves(values))
        if is_number or names_a_loss(name):
            raise SkipjaxError(
                f'the model sows {name!r} in "{collection}", which may be a loss; {HOW_TO_SOW}, or else sow it in '
                '"metrics"'
            )
    losses = {name: sown[name] for name in network.sown_losses}
    has_axes = any(leaf.shape for leaf in jax.tree.leaves(losses))
    if has_axes and losses != {name: network.sown(3)[name] for name in losses}:
        raise SkipjaxError("the model sows a loss for each example; sow their mean, which is added to the mean loss")
