"""What a measure is, and the decorator that declares a built-in one."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from skipjax.layers import Known, known_of
from skipjax.measures.needs import Need, Sees, seen_with
from skipjax.measures.network import Network


@dataclass(frozen=True)
class Measure:
    """One number that describes a network.

    Attributes:
        name: what `compute` and a study call it.
        summary: what it means, in a line.
        needs: all that it takes, such as "weights", "init", "batches", "logits" or "peers".
        slow: whether it makes dozens of passes over the examples.
        revision: 0 until a release corrects the measure. It then rises, so that stored values are taken again.
        undefined_because: the likely cause if its value is not finite although the weights are sound, if it
            has one of its own.
        rests_on: how much must be known of every layer. Where less is, the measure is withheld.
    """

    name: str
    summary: str
    needs: frozenset[Need]
    _function: Callable[[Network], Any]
    slow: bool = False
    revision: int = 0
    undefined_because: str | None = None
    rests_on: Known = Known.ALL

    @property
    def sees(self) -> Sees:
        """The most that it looks at: "graph", "weights", "training data", "unlabelled inputs" or "held-out labels"."""
        return seen_with(self.needs)

    @property
    def runs_network(self) -> bool:
        """Whether `compute` must be given `apply` and `batches` for it."""
        return "apply" in self.needs or "batches" in self.needs

    def is_withheld(self, network: Network) -> bool:
        """For skipjax's own use.

        Args:
            network: any.

        Returns:
            Whether the value would depend on a guess at how to read the network's layers.
        """
        reads_weights = bool(self.needs & {"weights", "init", "jax"}) and network.weights.variables is not None
        return reads_weights and known_of(*network.weights.inventory.layers) < self.rests_on

    def value_of(self, network: Network) -> Any:
        """For skipjax's own use. Call `compute`, which first checks the needs.

        Args:
            network: one that meets the needs.

        Returns:
            The measure's value, as a scalar. NaN if it is withheld.
        """
        if self.is_withheld(network):
            return np.float32(np.nan)
        is_untraceable = self.runs_network and network.model.foreign is not None
        with jax.disable_jit() if is_untraceable else contextlib.nullcontext():
            return self._function(network)


def measure(summary: str, *needs: Need, **details: Any) -> Callable[[Callable[[Network], Any]], Measure]:
    """Make a function of a `Network` into the measure of that name. `details` are further fields of `Measure`."""
    return lambda function: Measure(function.__name__, summary, frozenset(needs), function, **details)
