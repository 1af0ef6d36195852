"""A user's function as a measure. The names of its arguments say what it needs."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax.errors import SkipjaxError, suggest
from skipjax.layers import Known, load, widen
from skipjax.measures.declaration import Measure
from skipjax.measures.needs import Need
from skipjax.measures.network import Network


class _Argument(NamedTuple):
    need: Need | None
    value_for: Callable[[Network], Any]


def _named_kernels(network: Network, initial: bool) -> dict[str, jax.Array]:
    names = (layer.name for layer in network.weights.inventory.layers)
    return dict(zip(names, map(widen, network.weights.kernels(initial=initial)), strict=True))


def _loaded(tree: Any) -> Any:
    return jax.tree.map(load, tree)


_ARGUMENTS = {
    "variables": _Argument("weights", lambda network: _loaded(network.weights.variables)),
    "params": _Argument("weights", lambda network: _loaded(network.weights.variables)),
    "kernels": _Argument("weights", lambda network: _named_kernels(network, initial=False)),
    "init": _Argument("init", lambda network: _loaded(network.weights.init)),
    "init_kernels": _Argument("init", lambda network: _named_kernels(network, initial=True)),
    "R": _Argument("weights", lambda network: network.correlations.R),
    "apply": _Argument("apply", lambda network: network.model.apply),
    "batches": _Argument("batches", lambda network: network.data.training),
    "key": _Argument(None, lambda network: jax.random.key(network.options.seed)),
    "graph": _Argument("graph", lambda network: network.graph),
    "activations": _Argument("activations", lambda network: network.model.activations),
    "unlabelled": _Argument("unlabelled", lambda network: [x for x, _ in network.data.unlabelled or ()]),
    "peers": _Argument("peers", lambda network: [_loaded(peer.weights.variables) for peer in network.peers]),
}


def _arguments_of(name: str, function: Callable[..., Any]) -> dict[str, _Argument]:
    """The arguments that skipjax fills in. Any other must be optional."""
    arguments = {}
    for parameter in inspect.signature(function).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.name in _ARGUMENTS:
            arguments[parameter.name] = _ARGUMENTS[parameter.name]
        elif parameter.default is parameter.empty and not is_variadic:
            hint = suggest(parameter.name, _ARGUMENTS)
            raise SkipjaxError(f"the measure {name!r} has an unknown argument {parameter.name!r}; {hint}")
    return arguments


def own_measure(name: str, function: Callable[..., Any]) -> Measure:
    arguments = _arguments_of(name, function)

    def call(network: Network) -> Any:
        value = function(**{key: argument.value_for(network) for key, argument in arguments.items()})
        if np.shape(value) != () or isinstance(value, str | dict | None):
            raise SkipjaxError(f"the measure {name!r} returned no single number; reduce its result to a scalar")
        return value

    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    needs = frozenset(argument.need for argument in arguments.values() if argument.need)
    rests_on = Known.ALL if arguments.keys() & {"kernels", "init_kernels", "R"} else Known.NOTHING
    return Measure(name, summary, needs, call, undefined_because="your function returned that", rests_on=rests_on)
