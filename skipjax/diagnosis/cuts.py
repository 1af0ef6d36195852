"""How far the loss rises without each part, and how many parts can go together."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from skipjax.diagnosis.network import Examined, ExampleBatch
from skipjax.objectives import Objective
from skipjax.stats import Estimate, by_unit, mean_interval, mean_of_table


@dataclass(frozen=True)
class Cut:
    """What it does to a network to put zeros in place of one part, without training it again.

    Attributes:
        name: a block's module or layers. A skip's is "around" the layers that it passes.
        kind: "block" or "skip".
        loss_rise: the mean loss without the part, less that with it. It is infinite if that loss is not a number.
        low: the lower end of its 95% interval.
        high: the upper end.
        layers: a block's own layers, or those that a skip passes.
        error_rise: the change in the share of mistakes, or None if the task has none.
    """

    name: str
    kind: Literal["block", "skip"]
    loss_rise: float
    low: float
    high: float
    layers: tuple[str, ...]
    error_rise: float | None


@dataclass(frozen=True)
class Spare:
    """Parts that can be cut together. They were chosen on some examples, and checked on the others.

    Attributes:
        cuts: the parts, each with its own effect. There may be none.
        tolerance: how far the loss was allowed to rise.
        loss_rise: without all of them, on the examples that did not choose them.
        low: the lower end of its 95% interval.
        high: the upper end.
        error_rise: the change in the share of mistakes there, or None if the task has none.
        parameters: the number of trainable values that are then unused.
        parameter_share: that number, over all of them.
        operation_share: the share of a prediction's arithmetic that is saved.
    """

    cuts: tuple[Cut, ...]
    tolerance: float
    loss_rise: float
    low: float
    high: float
    error_rise: float | None
    parameters: int
    parameter_share: float
    operation_share: float


class Sample(NamedTuple):
    """Some batches. Related examples, which count as one in an interval, have the same number in `units`."""

    batches: Sequence[ExampleBatch]
    units: np.ndarray


def _positions(objective: Objective, targets: Any) -> np.ndarray:
    """How many predictions count in each example."""
    counted = objective.counted(targets)
    mask = np.ones(objective.positions(targets), np.bool_) if counted is None else np.asarray(counted)
    return mask.reshape(len(mask), -1).sum(axis=1)


class Damages:
    """The losses of several seeds' `networks` on a `sample`, under any cut. `on_pass` hears of each batch."""

    def __init__(
        self, networks: Sequence[Examined], sample: Sample, objective: Objective, on_pass: Callable[[], None]
    ) -> None:
        self._networks, self._batches, self._on_pass = networks, sample.batches, on_pass
        self.units = sample.units
        self.counts = np.concatenate([_positions(objective, batch.y) for batch in sample.batches])
        self._found: dict[frozenset[int], np.ndarray] = {}

    def _pass(self, network: Examined, batch: ExampleBatch, cut: Collection[int]) -> np.ndarray:
        losses = network.losses(batch, cut)
        self._on_pass()
        return losses

    def scores(self, cut: Collection[int] = ()) -> np.ndarray:
        """As (the loss and then any mistakes, seeds, examples)."""
        if frozenset(cut) not in self._found:
            rows = [np.hstack([self._pass(one, batch, cut) for batch in self._batches]) for one in self._networks]
            self._found[frozenset(cut)] = np.stack(rows, axis=1)
        return self._found[frozenset(cut)]


def mean_loss(samples: Sequence[Damages]) -> float:
    total = sum(sample.scores()[0].sum(axis=1).mean() for sample in samples)
    return float(total / sum(sample.counts.sum() for sample in samples))


def rise(samples: Sequence[Damages], cut: Collection[int], counts_seeds: bool = True) -> Estimate:
    """The mean of each position's loss with the cut less without. Its interval counts the luck of the examples."""
    rises = np.hstack([sample.scores(cut)[0] - sample.scores()[0] for sample in samples])
    if not np.isfinite(rises).all():
        return Estimate(len(rises), math.inf, math.inf, math.inf)
    counts = np.concatenate([sample.counts for sample in samples])
    _, units = np.unique(np.concatenate([sample.units for sample in samples]), return_inverse=True)
    table = np.array([by_unit(row, counts, units) for row in rises])
    if (least := float(table.min())) == table.max():
        # As for a part that does nothing.
        return Estimate(len(rises), least, least, least)
    return mean_of_table(table) if counts_seeds and len(table) > 1 else mean_interval(table.mean(axis=0))


def _error_rise(samples: Sequence[Damages], cut: Collection[int]) -> float | None:
    """A cut can lower an overconfident network's loss and yet raise its error."""
    rises = np.concatenate([sample.scores(cut) - sample.scores() for sample in samples], axis=2)
    return float(rises[1].mean(axis=0).sum() / sum(one.counts.sum() for one in samples)) if len(rises) > 1 else None


def single_cuts(network: Examined, places: Sequence[int], samples: Sequence[Damages]) -> dict[int, Cut]:
    found = {}
    for place in places:
        part, estimate = network.parts[place], rise(samples, [place])
        found[place] = Cut(
            part.name,
            part.kind,
            estimate.value,
            estimate.low,
            estimate.high,
            part.layers,
            _error_rise(samples, [place]),
        )
    return found


def spare_parts(
    network: Examined, cuts: dict[int, Cut], choosing: Damages, checking: Damages, tolerance: float
) -> Spare:
    """Try the blocks and then the skips, the least harmful first. Keep each while the rise stays clearly in bounds."""
    flow, parts = network.flow, network.parts
    alone = {place: rise([choosing], [place]).value for place in cuts}
    chosen: list[int] = []
    needed = set(flow.needed())
    for place in sorted(alone, key=lambda place: (parts[place].kind, alone[place])):
        is_left = parts[place].merge in needed
        # The choice is for these very networks. The check then says how far it holds for other seeds.
        if is_left and alone[place] <= tolerance and rise([choosing], [*chosen, place], False).high <= tolerance:
            chosen.append(place)
            needed = set(flow.needed(edge for at in chosen for edge in parts[at].edges))
    checked = rise([checking], chosen)
    whole, left = flow.expense(), flow.expense(edge for place in chosen for edge in parts[place].edges)
    return Spare(
        cuts=tuple(cuts[place] for place in sorted(chosen)),
        tolerance=tolerance,
        loss_rise=checked.value,
        low=checked.low,
        high=checked.high,
        error_rise=_error_rise([checking], chosen),
        parameters=whole.parameters - left.parameters,
        parameter_share=1 - left.parameters / max(1, whole.parameters),
        operation_share=1 - left.operations / max(1, whole.operations),
    )
