"""Why a network learns nothing or diverges, from its signal."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skipjax._common.wording import significant
from skipjax.diagnosis.signal import Outline, Signal

CauseKind = Literal[
    "growing",
    "fading",
    "large start",
    "dead start",
    "same inputs",
    "not finite",
    "growing gradient",
    "no gradient",
    "rate too high",
    "rate too low",
    "none in the signal",
]
_REMEDIES: dict[CauseKind, str] = {
    "growing": "scale each block's update by 1 / depth, average the skips in place of adding them, or add norms",
    "fading": "add a skip round each block, or start the weights larger (for ReLU, with He's variance of 2 / inputs)",
    "large start": "standardise the inputs, and start the first layer's weights smaller",
    "dead start": "start that layer's biases at 0, and its weights at random",
    "same inputs": "check that the inputs are read, and that the first layer's weights do not start at 0",
    "not finite": "look for a root, a logarithm or a division that meets 0, and add a small number there",
    "growing gradient": "add a skip round each block",
    "no gradient": "look for a stop_gradient, a rounding or weights of 0 after that layer",
    "rate too high": "lower the learning rate",
    "rate too low": "raise the learning rate, or train for longer",
    "none in the signal": "check that the targets belong to the inputs, and then train for longer",
}
# A sound network's states keep within these factors of the first, and its gradients of the last.
_MOST_GROWTH, _LEAST_SPREAD, _MOST_GRADIENT = 20, 0.01, 1000
# States that start tiny may grow a lot and still be small.
_LARGE, _HUGE = 10, 100
_MOSTLY_DEAD = 0.9
# Training that changes no state and no gradient by this share has hardly moved the weights.
_STILL = 0.05


@dataclass(frozen=True)
class Cause:
    """Why a network does not learn.

    Attributes:
        kind: such as "growing", "fading" or "rate too high".
        finding: what the signal shows, in words.
        remedy: what to change.
    """

    kind: CauseKind
    finding: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.finding}; {self.remedy}"


def _cause(kind: CauseKind, finding: str) -> Cause:
    return Cause(kind, finding, _REMEDIES[kind])


def _course(first: float, last: float, steps: int) -> str:
    factor = significant((last / first) ** (1 / steps), 2)
    return f"from {significant(first, 2)} to {significant(last, 2)}, by a factor of {factor} at each state"


def _too_large(outline: Outline, signal: Signal) -> Cause | None:
    finite = np.isfinite(signal.sizes)
    sizes = signal.sizes[np.logical_and.accumulate(finite)]
    if len(sizes) and sizes[0] > 0 and sizes.max() >= max(_LARGE, _MOST_GROWTH * sizes[0]):
        return _cause("growing", f"the states grow {_course(sizes[0], sizes.max(), int(sizes.argmax()))}")
    if len(sizes) and sizes[0] >= _HUGE:
        return _cause("large start", f"the first state already has the size {significant(sizes[0], 2)}")
    if not finite.all():
        return _cause("not finite", f"the state after {outline.states[len(sizes)]} is not finite")
    if not np.isfinite(signal.gradients).all():
        last = np.flatnonzero(~np.isfinite(signal.gradients))[-1]
        return _cause("not finite", f"the gradient of {outline.layers[last]} is not finite")
    if len(signal.gradients) and signal.gradients.max() >= _MOST_GRADIENT * signal.gradients[-1] > 0:
        factor = significant(signal.gradients.max() / signal.gradients[-1], 2)
        return _cause("growing gradient", f"the gradient grows {factor} times on its way back from the last layer")
    return None


def _mostly_dead(outline: Outline, signal: Signal) -> str:
    """Of the first layer with hardly a unit that fires, or empty if there is none."""
    for name, dead, units in zip(outline.layers, signal.dead, outline.watched, strict=True):
        if units and dead >= _MOSTLY_DEAD * units:
            return f"{dead:.0f} of the {units} units of {name} never fire"
    return ""


def _too_small(outline: Outline, signal: Signal) -> Cause | None:
    spreads = signal.spreads
    if dead := _mostly_dead(outline, signal):
        return _cause("dead start", dead)
    if len(spreads) and spreads[0] <= np.finfo(np.float32).eps * signal.sizes[0]:
        return _cause("same inputs", "the first state is the same for every example")
    if len(spreads) and spreads[-1] <= _LEAST_SPREAD * spreads[0]:
        # Further down, rounding is all that is left.
        last = max(1, int(np.sum(spreads > 10 * np.finfo(np.float32).eps * signal.sizes)) - 1)
        return _cause("fading", f"what tells examples apart fades {_course(spreads[0], spreads[last], last)}")
    return None


def fault_in(outline: Outline, signal: Signal) -> Cause | None:
    """What one signal shows to be wrong with a network, or None if it is sound."""
    return _too_large(outline, signal) or _too_small(outline, signal)


def _blocked(outline: Outline, signal: Signal) -> Cause | None:
    if len(signal.gradients) > 1 and signal.gradients[0] == 0:
        last = int(np.logical_and.accumulate(signal.gradients == 0).sum()) - 1
        return _cause("no gradient", f"no gradient reaches {outline.layers[last]} or any layer before it")
    return None


def cause_in(outline: Outline, signal: Signal) -> Cause:
    """Why a network does no better than guessing, from its signal alone."""
    return fault_in(outline, signal) or _blocked(outline, signal) or _cause("none in the signal", "its signal is sound")


@np.errstate(invalid="ignore", divide="ignore")
def cause_of_run(outline: Outline, start: Signal, end: Signal, has_exploded: bool) -> Cause:
    """Why a run failed, from its signal before and after training. Unless it exploded, it stayed at chance."""
    if found := _too_large(outline, start) or (None if has_exploded else _too_small(outline, start)):
        return Cause(found.kind, f"at the start, {found.finding}", found.remedy)
    if has_exploded:
        return _cause("rate too high", "no state or gradient was too large at the start, so the steps were")
    if found := fault_in(outline, end):
        return _cause("rate too high", f"the signal was sound at the start, but after training {found.finding}")
    if found := _blocked(outline, end):
        return found
    before, after = (np.concatenate([signal.spreads, signal.gradients]) for signal in (start, end))
    if (change := np.nanmax(np.abs(after / before - 1), initial=0)) < _STILL and math.isfinite(change):
        return _cause("rate too low", f"training changed no state and no gradient by more than {change:.1%}")
    return _cause("none in the signal", "the signal is sound, and training changed it")
