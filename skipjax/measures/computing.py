"""Computing measures by name, the user's own included."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

from skipjax._common.user_code import Loader, imported
from skipjax.errors import SkipjaxError, suggest
from skipjax.layers import Inventory, Layout, logged, traced
from skipjax.measures import calling
from skipjax.measures.catalogue import CATALOGUE
from skipjax.measures.data import LabelledSplits, MeasureData, as_pairs
from skipjax.measures.declaration import Measure
from skipjax.measures.function import Batch, Model
from skipjax.measures.needs import OF_THE_TASK, lacking
from skipjax.measures.network import Network
from skipjax.measures.options import MeasureOptions
from skipjax.measures.own import own_measure
from skipjax.measures.reasons import why_not_finite
from skipjax.measures.weights import Weights
from skipjax.objectives import objective_named
from skipjax.topology import Topology

logger = logging.getLogger("skipjax")
Name = str | Measure | Callable[..., Any]


def resolve(name: Name, load_code: Loader = imported) -> Measure:
    """The measure behind a built-in name, a `"module:function"` path or a function. Raises for anything else."""
    if isinstance(name, Measure):
        return name
    if callable(name):
        return own_measure(getattr(name, "__name__", repr(name)), name)
    if name in CATALOGUE:
        return CATALOGUE[name]
    if ":" not in name:
        raise SkipjaxError(f"unknown measure {name!r}; {suggest(name, CATALOGUE)}")
    function = load_code(name).value
    if not callable(function):
        raise SkipjaxError(f"the measure {name!r} is not a function; write module:function")
    return own_measure(name, function)


def resolve_all(names: Name | Iterable[Name]) -> list[Measure]:
    """The measures behind one name or several, each once."""
    listed = [names] if isinstance(names, str | Measure) or callable(names) else names
    return list(dict.fromkeys(map(resolve, dict.fromkeys(listed))))


def _refuse_impossible(measure: Measure, network: Network) -> None:
    if "init" in measure.needs and network.weights.init is None:
        raise SkipjaxError(f"{measure.name} needs the initial weights; pass init")
    if measure.runs_network and (network.model.apply is None or network.data.training is None):
        raise SkipjaxError(f"{measure.name} runs the network; call skipjax.measures.compute with apply and batches")
    of_the_task = measure.needs & OF_THE_TASK
    if reason := lacking(measure.name, of_the_task, network.meets(of_the_task)):
        raise SkipjaxError(f"{reason}; leave it out")


def _lack(measure: Measure, network: Network) -> str:
    """What the network lacks for a measure, in words. Empty if nothing."""
    return lacking(measure.name, measure.needs, network.meets(measure.needs))


def values_of(measures: Sequence[Measure], network: Network) -> dict[str, float]:
    """Each measure's value by its name.

    A measure is refused if the task rules it out, or if it lacks `init`, `apply` or batches. One that lacks anything
    else is NaN.
    """
    for measure in measures:
        _refuse_impossible(measure, network)
        if sum(other.name == measure.name for other in measures) > 1:
            raise SkipjaxError(f"two measures are both named {measure.name!r}; give each function a name of its own")
    network.check()
    return {
        measure.name: math.nan if _lack(measure, network) else float(measure.value_of(network)) for measure in measures
    }


def _log_not_finite(measures: Sequence[Measure], values: dict[str, float], network: Network) -> None:
    """Log why each value that is not finite is so."""
    for measure in measures:
        if lack := _lack(measure, network):
            logger.warning(f"{lack}, so it is NaN")
        elif not math.isfinite(values[measure.name]) and not measure.is_withheld(network):
            logger.warning(f"{measure.name} is {values[measure.name]}: {why_not_finite(measure, network)}")


def _data_of(
    batches: Iterable[Batch] | None,
    unlabelled: Iterable[Any] | None,
    test: Iterable[Batch] | None,
    validation: Iterable[Batch] | None,
    seed: int,
) -> MeasureData:
    """Each iterable is read once, into a list: the measures make many passes, and a loader may shuffle."""
    training = None if batches is None else list(batches)
    labelled = None
    if test is not None:
        labelled = LabelledSplits(training or [], list(test), None if validation is None else list(validation))
    return MeasureData(training, None if unlabelled is None else [(x, None) for x in unlabelled], labelled, seed)


def _foreign_caller(apply: calling.Apply, variables: Any, data: MeasureData) -> calling.ForeignCaller | None:
    """Try `apply` on the first batch. One that is no pair is left for `checked_batches` to refuse."""
    first = next(iter(data.training or ()), None)
    if not isinstance(first, tuple | list) or not first:
        return None
    return calling.foreign_caller(apply, variables, first[0])


def _settled_by_a_trace(weights: Weights, apply: calling.Apply | None, data: MeasureData) -> Weights:
    """The weights, read by the trace of a JAX network if they alone leave a layer in doubt."""
    layout, variables = weights.layout, weights.variables
    if apply is None or not data.training or variables is None or isinstance(layout, Inventory):
        return weights
    if not weights.inventory.doubts or _foreign_caller(apply, variables, data):
        return weights
    x, _ = next(as_pairs(data.training))
    return dataclasses.replace(weights, layout=logged(traced(apply, variables, x, layout or Layout())))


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
        init: the same tree at initialisation. Of a PyTorch model, take a deep copy.
        apply: `apply(variables, x)` gives the outputs, in evaluation mode. Pass the same object on each call. A module
            needs none. It need not be written in JAX, unless a measure changes weights or takes derivatives.
        batches: pairs of inputs and targets from the training set, such as a PyTorch `DataLoader`. All are held in
            memory.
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
    if hasattr(unlabelled, "shape") or not isinstance(peers, list | tuple):
        raise SkipjaxError("`unlabelled` and `peers` are lists; write unlabelled=[x] and peers=[variables]")
    if not isinstance(graph, Topology | None):
        raise SkipjaxError(f"the graph {graph!r} is no Topology; make one with skipjax.topology.Topology.parse")
    measures = resolve_all(names)
    data = _data_of(batches, unlabelled, test, validation, seed)
    if apply is None and calling.is_module(variables):
        apply = calling.call_module
    foreign = None
    if apply is not None and any(measure.runs_network for measure in measures):
        variables = calling.in_evaluation_mode(variables)
        peers = [calling.in_evaluation_mode(peer) for peer in peers]
        foreign = _foreign_caller(apply, variables, data)

    weights = _settled_by_a_trace(Weights(variables, init, layout), apply, data)
    model = Model(weights, apply, activations, objective_named(task, loss), foreign)
    model.weights.log_doubts()
    options = MeasureOptions(pairing, sample, seed, cap, image_size)
    peer_models = tuple(dataclasses.replace(model, weights=Weights(peer, layout=weights.layout)) for peer in peers)
    network = Network(model, options, data, graph, peer_models)
    values = values_of(measures, network)
    _log_not_finite(measures, values, network)
    return values
