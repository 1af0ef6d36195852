"""The diagnosis of a trained network: its signal, its cuts, and the parts that it can spare."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from skipjax._common.progress import OnProgress, unwatched
from skipjax.diagnosis.causes import Cause, cause_in
from skipjax.diagnosis.cuts import Cut, Damages, Sample, Spare, mean_loss, single_cuts, spare_parts
from skipjax.diagnosis.jax_network import JaxNetwork, JaxPrograms
from skipjax.diagnosis.network import Examined, ExampleBatch
from skipjax.diagnosis.signal import Outline, Signal, signal_of
from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, is_a
from skipjax.measures import as_pairs, call_module, checked_targets, in_evaluation_mode, is_module
from skipjax.objectives import NEAR_CHANCE, Objective, Regression, objective_named

KINDS = ("block", "skip")
# Unless another is given, the tolerance is this share of the loss.
USUAL_TOLERANCE = 0.02
FEWEST_EXAMPLES = 4
# A pass forward and back takes about as long as so many forward.
_PASSES_IN_A_GRADIENT = 3


@dataclass(frozen=True)
class LayerSignal:
    """One layer. Over several seeds, each figure is their mean.

    Attributes:
        name: as `skipjax.layers` gives it.
        gradient: the norm of the loss's gradient in its kernel, for one batch.
        dead: how many of its units fire on no example.
        watched: its number of units if a nonlinearity follows it, and otherwise 0, as then no unit can be dead.
    """

    name: str
    gradient: float
    dead: int
    watched: int


@dataclass(frozen=True)
class StateSignal:
    """One *state*: the values that pass from one block, or one layer outside the blocks, to the next.

    Attributes:
        after: the last layer before it.
        size: the root mean square of its values.
        spread: the same for what differs from one example to the next, which is all that the network can use.
        updates: the size of what each block that reads it adds, under the block's name.
    """

    after: str
    size: float
    spread: float
    updates: dict[str, float]


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` finds. Each list runs from the input to the output.

    Attributes:
        loss: the network's mean loss.
        examples: how many it was run on.
        seeds: how many networks the figures are a mean of.
        layers: each layer's gradient and dead units.
        states: each state's size, with the updates beside it.
        cuts: the rise in loss without each block, and without each skip.
        spare: the parts that can go together. None if there is no part, or if the network has learnt nothing.
        cause: why the network does no better than guessing, or None if it does.
        subject: of a sweep, the configuration's label.
    """

    loss: float
    examples: int
    seeds: int
    layers: list[LayerSignal]
    states: list[StateSignal]
    cuts: list[Cut]
    spare: Spare | None
    cause: Cause | None
    subject: str = ""


def layer_signals(outline: Outline, signal: Signal) -> list[LayerSignal]:
    rows = zip(outline.layers, signal.gradients.tolist(), signal.dead.tolist(), outline.watched, strict=True)
    return [LayerSignal(name, gradient, round(dead), watched) for name, gradient, dead, watched in rows]


def state_signals(outline: Outline, signal: Signal) -> list[StateSignal]:
    rows = zip(outline.states, signal.sizes.tolist(), signal.spreads.tolist(), strict=True)
    states = [StateSignal(after, size, spread, {}) for after, size, spread in rows]
    for name, place, update in zip(outline.blocks, outline.block_states, signal.updates.tolist(), strict=True):
        if states:
            states[place].updates[name] = update
    return states


def _guessing(objective: Objective, targets: np.ndarray) -> float:
    """The loss of the best prediction that ignores the input, or infinity if that is not known."""
    if isinstance(objective, Regression) and objective.own is None:
        return float(np.mean(targets.var(axis=0) / np.square(objective.std)))
    return objective.chance(targets).get("loss", math.inf)


def _has_learnt(objective: Objective, loss: float, samples: Sequence[Sample]) -> bool:
    targets = [np.asarray(batch.y) for sample in samples for batch in sample.batches]
    joined = np.concatenate([y.ravel() if objective.has_logits else y for y in targets])
    return loss < (1 - NEAR_CHANCE) * _guessing(objective, joined)


def examine(
    networks: Sequence[Examined],
    choosing: Sample,
    checking: Sample,
    objective: Objective,
    *,
    kinds: Collection[str] = KINDS,
    tolerance: float | None = None,
    has_learnt: bool | None = None,
    on_progress: OnProgress = unwatched,
) -> Diagnosis:
    """Diagnose one network from several seeds. `has_learnt` says whether it beats guessing, if that is known."""
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise SkipjaxError(f"the tolerance {tolerance} is no rise in loss; give a number of 0 or more")
    if unknown := set(kinds).difference(KINDS):
        raise SkipjaxError(f"{min(unknown)!r} is no kind of part; give 'block', 'skip' or both")
    first, batches = networks[0], [*choosing.batches, *checking.batches]
    places = [place for place, part in enumerate(first.parts) if part.kind in kinds]
    passes = itertools.count(1)
    most = len(networks) * (
        (2 + _PASSES_IN_A_GRADIENT + len(places)) * len(batches) + len(places) * len(choosing.batches)
    )

    def on_pass(count: int = 1) -> None:
        on_progress(max(itertools.islice(passes, count)) / most)

    def signal(network: Examined) -> Signal:
        found = []
        for batch in batches:
            found.append(network.signal(batch))
            on_pass(_PASSES_IN_A_GRADIENT)
        return signal_of(found)

    mean = Signal(*(np.mean(arrays, axis=0) for arrays in Signal.stacked(list(map(signal, networks)))))
    samples = [Damages(networks, sample, objective, on_pass) for sample in (choosing, checking)]
    loss = mean_loss(samples)
    cuts = single_cuts(first, places, samples) if math.isfinite(loss) else {}
    if has_learnt is None:
        has_learnt = _has_learnt(objective, loss, [choosing, checking])
    spare = None
    if cuts and has_learnt:
        allowed = USUAL_TOLERANCE * abs(mean_loss(samples[:1])) if tolerance is None else tolerance
        spare = spare_parts(first, cuts, samples[0], samples[1], allowed)
    on_progress(1)
    return Diagnosis(
        loss=loss,
        examples=sum(len(batch.y) for batch in batches),
        seeds=len(networks),
        layers=layer_signals(first.outline, mean),
        states=state_signals(first.outline, mean),
        cuts=list(cuts.values()),
        spare=spare,
        cause=None if has_learnt else cause_in(first.outline, mean),
    )


def _predictions(apply: Callable[[Any, Any], Any], variables: Any, x: Any) -> Any:
    outputs = apply(variables, x)
    outputs = outputs.get("logits", outputs) if isinstance(outputs, Mapping) else getattr(outputs, "logits", outputs)
    if not hasattr(outputs, "shape"):
        raise SkipjaxError(
            f"the network returns a {type(outputs).__name__}; give an `apply` that returns its predictions alone"
        )
    return outputs


def _examined(apply: Callable[[Any, Any], Any] | None, variables: Any, x: Any, objective: Objective) -> Examined:
    if apply is None and not is_module(variables):
        raise SkipjaxError("only an NNX or PyTorch module needs no `apply`; give apply(variables, x)")
    predict, variables = functools.partial(_predictions, apply or call_module), in_evaluation_mode(variables)
    if is_a(variables, "torch", "Module"):
        from skipjax.diagnosis.torch_network import TorchNetwork

        return TorchNetwork(predict, variables, x, objective)
    return JaxNetwork(JaxPrograms(predict, objective, Layout()), variables, x)


def _in_two(batches: list[ExampleBatch]) -> list[ExampleBatch]:
    """Two batches at least. A lone one gives its even and its odd examples."""
    if len(batches) > 1:
        return batches
    return [jax.tree.map(lambda array, first=first: array[first::2], batches[0]) for first in (0, 1)]


def diagnose(
    apply: Callable[[Any, Any], Any] | None,
    variables: Any,
    batches: Iterable[tuple[Any, Any]],
    *,
    task: str = "classification",
    loss: Callable[[Any, Any], Any] | None = None,
    kinds: Collection[str] = KINDS,
    tolerance: float | None = None,
    on_progress: OnProgress = unwatched,
) -> Diagnosis:
    """Show how the signal passes through a network, and what each of its skips and blocks is worth.

    The parts are found in what the network computes, so it needs no change. Each is cut in turn, by putting zeros in
    its place. Every other batch then chooses the parts that can go together, and the rest check that choice.

    Args:
        apply: `apply(variables, x)` gives the outputs, in evaluation mode. None calls an NNX or PyTorch module.
        variables: any pytree of weights, or such a module.
        batches: pairs of inputs and targets that the network was not trained on. All are held in memory.
        task: what the outputs mean: `"classification"`, `"language"` (a negative target is padding), `"regression"`
            (the loss is the mean squared error) or `"custom"`.
        loss: `loss(outputs, targets)` gives each example's loss, in JAX, in place of the task's.
        kinds: which parts to cut: `"block"`, `"skip"` or both.
        tolerance: how far the loss may rise without the spare parts. By default, by 2% of it.
        on_progress: called with the share of the work that is done.

    Returns:
        The signal, the cuts, the spare parts and, if the network does no better than guessing, the cause.

    Examples:
        >>> import numpy as np
        >>> weights, x = {"block": np.zeros((3, 3)), "head": 9 * np.eye(3)}, np.tile(np.eye(3), (4, 1))
        >>> found = diagnose(lambda w, x: (x + x @ w["block"]) @ w["head"], weights, [(x, x.argmax(1))])
        >>> [(cut.name, round(cut.loss_rise, 1)) for cut in found.cuts]
        [('block', 0.0), ('around block', 1.1)]
    """
    objective, given = objective_named(task, loss), [ExampleBatch(*pair) for pair in as_pairs(batches)]
    if sum(len(batch.y) for batch in given if batch.y.ndim) < FEWEST_EXAMPLES:
        raise SkipjaxError(f"there are too few examples to choose on some and check on others; give {FEWEST_EXAMPLES}")
    given = _in_two(given)
    network = _examined(apply, variables, given[0].x, objective)
    if not network.flow.outputs or not network.flow.layers:
        raise SkipjaxError("no layer leads from the input to the outputs; check `apply` and `variables`")
    checked = [ExampleBatch(x, checked_targets(y, network.output_shape(x), objective)) for x, y in given]
    halves = checked[::2], checked[1::2]
    first, second = (sum(len(batch.y) for batch in half) for half in halves)
    choosing, checking = Sample(halves[0], np.arange(first)), Sample(halves[1], first + np.arange(second))
    kinds = [kinds] if isinstance(kinds, str) else kinds
    return examine([network], choosing, checking, objective, kinds=kinds, tolerance=tolerance, on_progress=on_progress)
