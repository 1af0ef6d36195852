"""Measures by name, the user's own included."""

import dataclasses
import inspect
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from skipjax._common.user_code import Loader, imported
from skipjax.errors import SkipjaxError, suggest
from skipjax.layers import Inventory, Layout, has_formulas, load, widen
from skipjax.measures import calling, needs
from skipjax.measures.catalogue import CATALOGUE, Measure, value_of
from skipjax.measures.function import training
from skipjax.measures.network import Labelled, Network
from skipjax.measures.reasons import why_not_finite
from skipjax.objectives import objective_named
from skipjax.topology import Topology

logger = logging.getLogger("skipjax")
Name = str | Measure | Callable[..., Any]


def _named_kernels(network: Network, initial: bool) -> dict[str, jax.Array]:
    names = (layer.name for layer in network.inventory.layers)
    return dict(zip(names, map(widen, network.kernels(initial=initial)), strict=True))


# What a user's function receives, by the names of its arguments.
_ARGUMENTS: dict[str, Callable[[Network], Any]] = {
    "variables": lambda network: jax.tree.map(load, network.variables),
    "params": lambda network: jax.tree.map(load, network.variables),
    "kernels": lambda network: _named_kernels(network, False),
    "init": lambda network: jax.tree.map(load, network.init),
    "init_kernels": lambda network: _named_kernels(network, True),
    "R": lambda network: network.R,
    "apply": lambda network: network.apply,
    "batches": lambda network: network.batches,
    "key": lambda network: jax.random.key(network.seed),
    "graph": lambda network: network.graph,
    "activations": lambda network: network.activations,
    "unlabelled": lambda network: [x for x, _ in network.unlabelled or ()],
    "peers": lambda network: [jax.tree.map(load, peer.variables) for peer in network.peers],
}
_FURTHER = frozenset({"graph", "activations", "unlabelled", "peers"})


def _sees(arguments: set[str]) -> needs.Sees:
    if "unlabelled" in arguments:
        return needs.UNLABELLED
    if "batches" in arguments:
        return needs.TRAINING
    return needs.GRAPH if arguments - {"key"} == {"graph"} else needs.WEIGHTS


def available() -> dict[str, Measure]:
    """List the built-in measures.

    Returns:
        Each measure's description under its name.

    Examples:
        >>> available()["pb"].summary
        'half the squared distance that training moved the weights'
    """
    return dict(CATALOGUE)


def _own(name: str, function: Callable[..., Any]) -> Measure:
    wanted = set()
    for argument in inspect.signature(function).parameters.values():
        # In release 0.1 these names meant nothing, so one with a default may be the user's own option.
        if argument.name in _ARGUMENTS and (argument.name not in _FURTHER or argument.default is argument.empty):
            wanted.add(argument.name)
        elif argument.default is argument.empty and argument.kind not in (
            argument.VAR_POSITIONAL,
            argument.VAR_KEYWORD,
        ):
            raise SkipjaxError(
                f"the measure {name!r} has an unknown argument {argument.name!r}; {suggest(argument.name, _ARGUMENTS)}"
            )

    def call(network: Network) -> Any:
        value = function(**{argument: _ARGUMENTS[argument](network) for argument in wanted})
        if np.shape(value) != () or isinstance(value, str | dict | None):
            raise SkipjaxError(f"the measure {name!r} returned no single number; reduce its result to a scalar")
        return value

    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    needs_init, needs_data = bool({"init", "init_kernels"} & wanted), bool({"apply", "batches"} & wanted)
    return Measure(name, summary, needs_init, needs_data, call, needs=_FURTHER & wanted, sees=_sees(wanted))


def resolve(name: Name, load_code: Loader = imported) -> Measure:
    """The measure behind a built-in name, a `"module:function"` path or a function. Raises for anything else."""
    if isinstance(name, Measure):
        return name
    if callable(name):
        return _own(getattr(name, "__name__", repr(name)), name)
    if name in CATALOGUE:
        return CATALOGUE[name]
    if ":" not in name:
        raise SkipjaxError(f"unknown measure {name!r}; {suggest(name, CATALOGUE)}")
    function = load_code(name).value
    if not callable(function):
        raise SkipjaxError(f"the measure {name!r} is not a function; write module:function")
    return _own(name, function)


def _is_factored(network: Network) -> bool:
    return network.variables is not None and has_formulas(network.inventory)


def _met_by(network: Network, wanted: set[str]) -> set[str]:
    given: dict[str, Any] = {
        "graph": network.graph,
        "activations": network.activations,
        "unlabelled": network.unlabelled,
        "peers": network.peers or None,
        "held out": network.labelled,
    }
    given["jax"] = None if network.foreign else True
    given["plain weights"] = None if "plain weights" not in wanted or _is_factored(network) else True
    inputs = set()
    if wanted & needs.OF_THE_INPUTS:
        with jax.disable_jit(network.foreign is not None):
            inputs = needs.met_by_inputs(training(network)[0][0], network.channels_first)
    return needs.OF_THE_TASK | inputs | {need for need, value in given.items() if value is not None}


def values_of(
    names: Iterable[Name], network: Network, warn: Callable[[str], None] = logger.warning, explain: bool = False
) -> dict[str, float]:
    """Refuse what the task rules out or what lacks `init` or data. A measure that lacks anything else is NaN."""
    of_the_task = needs.met_by_task(network.objective, network.objective.task == "language")
    measures = list(dict.fromkeys(resolve(name) for name in dict.fromkeys(names)))
    for measure in measures:
        if measure.needs_init and network.init is None:
            raise SkipjaxError(f"{measure.name} needs the initial weights; pass init")
        if measure.needs_data and (network.apply is None or network.batches is None):
            raise SkipjaxError(f"{measure.name} runs the network; call skipjax.measures.compute with apply and batches")
        if reason := needs.lacking(measure.name, measure.needs & needs.OF_THE_TASK, of_the_task):
            raise SkipjaxError(f"{reason}; leave it out")
        if sum(other.name == measure.name for other in measures) > 1:
            raise SkipjaxError(f"two measures are both named {measure.name!r}; give each function a name of its own")
    network.check()
    met, values = _met_by(network, {need for measure in measures for need in measure.needs}), {}
    for measure in measures:
        if reason := needs.lacking(measure.name, measure.needs, met):
            warn(f"{reason}, so it is NaN")
        values[measure.name] = value = math.nan if reason else float(value_of(measure, network))
        if explain and not reason and not math.isfinite(value):
            warn(f"{measure.name} is {value}: {why_not_finite(measure, network)}")
    return values


def compute(
    names: Name | Iterable[Name],
    variables: Any,
    *,
    init: Any = None,
    apply: Callable[[Any, Any], jax.Array] | None = None,
    batches: Iterable[tuple[Any, Any]] | None = None,
    pairing: str = "inputs",
    layout: Layout | Inventory | None = None,
    sample: int | None = None,
    seed: int = 0,
    cap: float | None = None,
    image_size: int = 32,
    task: str = "classification",
    loss: Callable[[jax.Array, jax.Array], Any] | None = None,
    graph: Topology | None = None,
    activations: Callable[[Any, Any], Sequence[jax.Array]] | None = None,
    unlabelled: Iterable[Any] | None = None,
    peers: Sequence[Any] = (),
    test: Iterable[tuple[Any, Any]] | None = None,
    validation: Iterable[tuple[Any, Any]] | None = None,
) -> dict[str, float]:
    """Any measures of one network, as floats. Call it outside `jit`: its steps are compiled once and reused.

    Args:
        names: built-in names, `"module:function"` paths or functions. A function asks for what it needs by the names of
            its arguments: `variables` (or `params`), `kernels`, `init`, `init_kernels`, `R`, `apply`, `batches`, `key`,
            `graph`, `activations`, `unlabelled` and `peers`.
        variables: any pytree of weights, with its batch statistics if `apply` needs them; an NNX or PyTorch module; or
            None, for measures that only call `apply`.
        init: the same tree at initialisation.
        apply: `apply(variables, x)` gives the outputs, in evaluation mode. Pass the same object on each call. A module
            needs none. It need not be written in JAX, unless a measure changes weights or takes derivatives.
        batches: pairs of inputs and targets from the training set.
        pairing: `"inputs"` or `"flow"`.
        layout: settles what the tree does not, or is the result of `skipjax.layers.trace`.
        sample: estimate R from draws of this many units of each layer.
        seed: for `sample` and the measures that draw noise.
        cap: an upper limit on each layer's part of `wc_term`.
        image_size: the side of the inputs for which `log_pon` takes convolutions' operator norms.
        task: what the outputs mean: `"classification"`, `"language"` (a negative target is padding), `"regression"`
            (the loss is the mean squared error) or `"custom"`.
        loss: `loss(outputs, targets)` gives each example's loss, in place of the task's.
        graph: the network's skip graph.
        activations: `activations(variables, x)` lists each layer's output before its nonlinearity, first to last.
        unlabelled: a list of batches of inputs that the network was not trained on.
        peers: a list of the variables of the same network, trained from other seeds.
        test: held-out batches with their labels, which only `temperature` and `calibrated_gap` see.
        validation: other such batches, on which the temperature is fitted.

    Returns:
        Each measure's value by its name. One that needs any of the last six arguments and lacks it, or that needs
        another kind of input, is NaN. A warning to the logger "skipjax" gives the reason for any that is not finite.

    Examples:
        >>> import numpy as np
        >>> weights, x, y = {"kernel": 2 * np.eye(3)}, np.eye(3), np.arange(3)
        >>> compute(["parameters", "margin"], weights, apply=lambda w, x: x @ w["kernel"], batches=[(x, y)])
        {'parameters': 9.0, 'margin': 2.0}
    """
    names = [names] if isinstance(names, str | Measure) or callable(names) else list(names)
    if hasattr(unlabelled, "shape") or not isinstance(peers, list | tuple):
        raise SkipjaxError("`unlabelled` and `peers` are lists; write unlabelled=[x] and peers=[variables]")
    if not isinstance(graph, Topology | None):
        raise SkipjaxError(f"the graph {graph!r} is no Topology; make one with skipjax.topology.Topology.parse")
    train, validation = (None if given is None else list(given) for given in (batches, validation))
    apply, foreign = apply or (calling.call_module if calling.is_module(variables) else None), None
    if apply and train and any(resolve(name).needs_data for name in names):
        variables, *peers = map(calling.in_evaluation_mode, (variables, *peers))
        if isinstance(train[0], tuple | list) and train[0]:
            foreign = calling.foreign_call(apply, variables, train[0][0])
    network = Network(
        variables,
        init,
        apply,
        train,
        pairing,
        layout,
        sample,
        seed,
        cap,
        image_size,
        objective_named(task, loss),
        graph=None if graph is None else graph,
        activations=activations,
        unlabelled=None if unlabelled is None else [(x, None) for x in unlabelled],
        labelled=None if test is None else Labelled(train or [], list(test), validation),
        data_seed=seed,
        foreign=foreign,
    ).warned()
    network.peers.extend([dataclasses.replace(network, variables=peer, peers=[]) for peer in peers])
    return values_of(names, network, explain=True)
