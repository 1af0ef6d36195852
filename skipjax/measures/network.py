"""What a measure receives: one network, and all that is known of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from skipjax.errors import SkipjaxError
from skipjax.layers import has_formulas
from skipjax.measures import host, needs
from skipjax.measures.data import MeasureData, checked_batches, counted_positions
from skipjax.measures.function import Batch, Function, Model
from skipjax.measures.options import MeasureOptions
from skipjax.measures.terms import LayerCorrelations
from skipjax.measures.weights import Weights
from skipjax.topology import Topology


@jax.jit
def _stack(functions: list[Function]) -> Function:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *functions)


@dataclass(frozen=True, eq=False)
class Cohort:
    """Models of one shape that are run on the same data in one vmapped call. `results` holds what they share."""

    models: tuple[Model, ...]
    results: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def function(self) -> Function:
        """The models' functions as one, with a leading axis on each array."""
        return _stack([model.function for model in self.models])


@dataclass(frozen=True, eq=False)
class Network:
    """A model under measurement. Its `peers` are the same model from other seeds, and a `cohort` includes it."""

    model: Model
    options: MeasureOptions = field(default_factory=MeasureOptions)
    data: MeasureData = field(default_factory=MeasureData)
    graph: Topology | None = None
    peers: tuple[Model, ...] = ()
    cohort: Cohort | None = None
    _results: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def weights(self) -> Weights:
        return self.model.weights

    @cached_property
    def correlations(self) -> LayerCorrelations:
        return LayerCorrelations(self.weights, self.options)

    def once(self, function: Callable[..., Any], *arguments: Hashable) -> Any:
        """`function(self, *arguments)`, computed on the first request only."""
        return self._remembered(self._results, function, arguments)

    def once_for_cohort(self, function: Callable[..., Any], *arguments: Hashable) -> Any:
        """As `once`, for a result that is the same whichever network of the cohort asks."""
        return self._remembered(self.cohort.results if self.cohort else self._results, function, arguments)

    def _remembered(self, results: dict[Hashable, Any], function: Callable[..., Any], arguments: tuple) -> Any:
        key = (function, *arguments)
        if key not in results:
            results[key] = function(self, *arguments)
        return results[key]

    def check(self) -> None:
        """Refuse a wrong layout, pairing, cap or init before any long computation."""
        cap = self.options.cap
        if cap is not None and host.can_take(cap) and not cap > 0:
            raise SkipjaxError(f"the cap {cap} is not positive; give one such as 50000, or none")
        if self.weights.variables is None:
            return
        # Computing these raises the errors.
        _ = self.correlations.plan
        if self.weights.init is not None:
            _ = self.weights.initial_arrays

    def meets(self, wanted: frozenset[needs.Need]) -> set[str]:
        """The needs that this network meets. Those that take work to test are tested only if they are `wanted`."""
        model = self.model
        given = {
            "graph": self.graph is not None,
            "activations": model.activations is not None,
            "unlabelled": self.data.unlabelled is not None,
            "held out": self.data.labelled is not None,
            "peers": bool(self.peers),
            "jax": model.foreign is None,
        }
        met = {need for need, holds in given.items() if holds}
        met |= needs.met_by_task(model.objective, has_tokens=model.objective.task == "language")
        if "plain weights" in wanted and (self.weights.variables is None or not has_formulas(self.weights.inventory)):
            met.add("plain weights")
        if wanted & needs.OF_THE_INPUTS:
            with jax.disable_jit(model.foreign is not None):
                met |= needs.met_by_inputs(first_inputs(self), model.channels_first)
        return met


def network_of(weights: Weights, options: MeasureOptions) -> Network:
    """A network of which only the weights are known, with what is in doubt about them logged."""
    weights.log_doubts()
    return Network(Model(weights), options)


def _checked_training(network: Network) -> list[Batch]:
    return list(checked_batches(network.model, network.data.training or ()))


def training_batches(network: Network) -> list[Batch]:
    """The training batches, checked and on the device."""
    return network.once_for_cohort(_checked_training)


def first_inputs(network: Network) -> Any:
    """The inputs of the first training batch."""
    x, _ = training_batches(network)[0]
    return x


def example_count(network: Network) -> int:
    """m: the number of training examples, or for language of predicted tokens."""
    return int(counted_positions(network.model.objective, training_batches(network)).sum())
