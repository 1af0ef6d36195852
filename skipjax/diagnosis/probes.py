"""Where a network's signal is read: its states, its blocks' updates, and its layers' units after their nonlinearity."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from skipjax.diagnosis.flow import Flow
from skipjax.diagnosis.parts import Part, name_of, parts_of
from skipjax.diagnosis.signal import Outline

# A block with at most so many layers in a row is one unit, and the values inside it are no states.
_DEEPEST_UNIT = 3


@dataclass(frozen=True)
class Probes:
    """Numbers of steps, in the order of the `outline`'s states and blocks. `units` has one for each watched layer."""

    outline: Outline
    states: tuple[int, ...]
    updates: tuple[int, ...]
    units: dict[str, int]


def _origins(flow: Flow, merges: set[int]) -> dict[int, int]:
    """For each step, the latest source, layer or merge that it is made from."""
    found: dict[int, int] = {}
    for number in flow.readers:
        step = flow.steps[number]
        is_origin = step.kind in ("source", "layer") or number in merges
        found[number] = number if is_origin else max((found[parent] for parent in step.parents), default=number)
    return found


def _depth(flow: Flow, steps: Sequence[int]) -> int:
    """The most layers in a row among these steps."""
    depths: dict[int, int] = {}
    for number in steps:
        step = flow.steps[number]
        depths[number] = (step.kind == "layer") + max((depths.get(parent, 0) for parent in step.parents), default=0)
    return max(depths.values(), default=0)


def _inferred_states(flow: Flow, parts: Sequence[Part]) -> list[int]:
    """Each merge's result, and each other value that one layer hands to the next outside the blocks."""
    merges = {part.merge for part in parts}
    origins = _origins(flow, merges)
    inner = {number for part in parts if _depth(flow, part.steps) <= _DEEPEST_UNIT for number in part.steps}
    read = {parent for number in flow.origins for parent in flow.steps[number].parents}
    read = {number for number in read if flow.steps[origins[number]].operands}
    first: dict[int, int] = {}
    for number in sorted(read | merges | {part.source for part in parts if part.kind == "skip"}):
        if flow.steps[number].is_real and flow.steps[number].site is not None and origins[number] not in inner:
            first.setdefault(origins[number], number)
    return sorted(first.values())


def _as_added(flow: Flow, update: int) -> int:
    """A block's output after the wiring has scaled it."""
    while len(edges := flow.readers[update]) == 1 and update not in (*flow.outputs, *flow.states):
        if flow.steps[edges[0].step].kind != "scale":
            break
        update = edges[0].step
    return update


def _after_bend(flow: Flow, steps: Sequence[int]) -> int | None:
    """Among the steps that follow from one layer alone: the one that ends their last nonlinearity."""
    with_units = [number for number in steps if flow.steps[number].unit_axis is not None]
    bends = [number for number in with_units if flow.steps[number].kind == "bend"]
    # GELU is x times a nonlinearity of x, and ends where the two meet.
    ends = (number for number in with_units if bends and number >= bends[-1])
    return next((number for number in ends if steps[0] in flow.only_feeding(number, since=steps[0])), None)


def _watched(flow: Flow) -> dict[str, int]:
    following, origins = defaultdict(list), dict[int, int]()
    for number in flow.readers:
        step = flow.steps[number]
        own = {number} if step.kind == "layer" else {origins.get(parent) for parent in step.parents}
        if len(own) == 1 and (origin := own.pop()) is not None:
            origins[number] = origin
            following[origin].append(number)
    found: dict[str, int] = {}
    for origin, steps in following.items():
        layers = flow.steps[origin].layers
        end = _after_bend(flow, steps) if len(layers) == 1 else None
        if end is not None and flow.steps[end].shape[flow.steps[end].unit_axis or 0] == flow.layers[layers[0]]:
            found.setdefault(layers[0], end)
    return found


def probes_of(flow: Flow) -> Probes:
    """By the network's own marks if it has any, and otherwise by its skips and blocks."""
    layer_steps = [number for number in flow.origins if flow.steps[number].layers]
    if flow.states:
        states = list(dict.fromkeys(number for number in flow.states if number in flow.readers))
        marks = [number for number in flow.updates if number in flow.readers]
        updates = [_as_added(flow, mark) for mark in marks]
        read = [max((state for state in states if state < mark), default=states[0]) for mark in marks]
        own = [[at for at in layer_steps if state < at <= mark] for state, mark in zip(read, marks, strict=True)]
        names = [name_of(flow.layers_in(steps), flow.layers) for steps in own]
    else:
        parts = parts_of(flow)
        states, blocks = _inferred_states(flow, parts), [part for part in parts if part.kind == "block"]
        updates, names = [block.last for block in blocks], [block.name for block in blocks]
        read = [block.steps[0] - 1 for block in blocks]
    units = _watched(flow)

    def layer_before(number: int) -> str:
        place = bisect.bisect_right(layer_steps, number)
        return flow.steps[layer_steps[place - 1]].layers[-1] if place else "the input"

    outline = Outline(
        states=tuple(map(layer_before, states)),
        blocks=tuple(names),
        block_states=tuple(max(0, bisect.bisect_right(states, number) - 1) for number in read),
        layers=tuple(flow.layers),
        watched=tuple(count if name in units else 0 for name, count in flow.layers.items()),
    )
    return Probes(outline, tuple(states), tuple(updates), units)
