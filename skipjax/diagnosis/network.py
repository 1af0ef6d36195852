"""What a diagnosis needs of a network, whichever library runs it."""

import abc
from collections.abc import Collection
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.diagnosis.flow import Flow
from skipjax.diagnosis.parts import Part
from skipjax.diagnosis.signal import BatchSignal, Outline
from skipjax.objectives import Objective


class ExampleBatch(NamedTuple):
    x: Any
    y: Any


class Examined(abc.ABC):
    """A network with its weights. Its `flow` is that of the first batch."""

    flow: Flow
    outline: Outline
    parts: list[Part]

    @abc.abstractmethod
    def output_shape(self, x: Any) -> tuple[int, ...]:
        """For this batch of inputs."""

    @abc.abstractmethod
    def signal(self, batch: ExampleBatch) -> BatchSignal:
        """From one pass forward and one back."""

    @abc.abstractmethod
    def losses(self, batch: ExampleBatch, cut: Collection[int]) -> np.ndarray:
        """`example_losses`, without the parts at these places."""


def example_losses(objective: Objective, outputs: Array, targets: Array) -> Array:
    """Each example's loss, summed over its positions that count. A second row has any mistakes."""
    scores, counted = objective.scores(outputs, targets), objective.counted(targets)
    rows = jnp.stack([scores[name] for name in ("loss", "error") if name in scores])
    return (
        (rows if counted is None else jnp.where(counted[None], rows, 0))
        .reshape(len(rows), len(targets), -1)
        .sum(axis=2)
    )
