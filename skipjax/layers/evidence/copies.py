"""Trees that hold a model more than once: beside its moving average, its optimiser's state, or a twin."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from skipjax._common.wording import some
from skipjax.layers.core.leaves import Leaf, Parts
from skipjax.layers.core.readings import Reading
from skipjax.layers.core.values import TRACE

OPTIMISER = "optimiser state"
_SHADOWS = {
    OPTIMISER: re.compile(r"opt|optim|opt_?states?|(.*_)?optimi[sz]ers?(_.*)?|(lr_)?schedulers?(_.*)?"),
    "moving average": re.compile(r"(.*_)?ema(_.*)?"),
}
# Modules with this few kernels may be alike because they are blocks of one model.
_IN_ONE_BLOCK = 4
_WHOLE_MODEL = re.compile(r"(.*_)?(model|net|network|module|state_dict|params|student)(_.*)?")
_MOMENT = re.compile(r"mu|nu|trace|state|inner_states?|param_states|opt_?states?|v_row|v_col|sum_of_squares")
_WEIGHT = re.compile(r"(.*_)?(weight|kernel|bias|scale|embedding)(_.*)?|w|b|running_(mean|var)|num_batches_tracked")


def _scope(leaf: Leaf) -> tuple[str, Parts] | None:
    """If a module around the array is named like an optimiser or a moving average: which of them, and its path."""
    for reason, pattern in _SHADOWS.items():
        for depth, part in enumerate(leaf.parts[:-1], 1):
            if pattern.fullmatch(part.lower()):
                return reason, leaf.parts[:depth]
    return None


def is_moment(leaf: Leaf) -> bool:
    """Whether an array under an optimiser's name is laid out as an optimiser's own, and not as a model's weight."""
    reason, scope = _scope(leaf) or ("", ())
    is_inside = any(_MOMENT.fullmatch(part.lower()) for part in leaf.parts[len(scope) - 1 : -1])
    return reason == OPTIMISER and (is_inside or not _WEIGHT.fullmatch(leaf.last))


def _mirrors(inside: Sequence[Leaf], depth: int, outside: Sequence[Leaf]) -> bool | None:
    """Whether the matrices `inside` a module at this depth are a copy of those `outside` it. None if they may be.

    Each must have a namesake of its shape there. One block of the model may too, so a copy must also mirror all that is
    outside, or more than a block, or a module that is named as a whole model is. Unnamed arrays go by their shapes.
    """
    if inside and not any(_WEIGHT.fullmatch(leaf.last) for leaf in inside):
        return Counter(leaf.shape for leaf in inside) >= Counter(leaf.shape for leaf in outside) > Counter()
    own, others = ({(leaf.parts[-2:], leaf.shape) for leaf in leaves} for leaves in (inside, outside))
    if not (all(len(leaf.parts) - depth > 1 for leaf in inside) and set() < own <= others):
        return False
    is_of_a_model = all(_WHOLE_MODEL.fullmatch(leaf.parts[0]) for leaf in outside)
    return own == others or is_of_a_model or len({leaf.parts[:-1] for leaf in inside}) > _IN_ONE_BLOCK or None


class Shadows(NamedTuple):
    """By an array's name: what it is a `sure` copy for, and the module round it that is `perhaps` a copy."""

    sure: dict[str, str]
    perhaps: dict[str, str]


def shadows(leaves: Sequence[Leaf]) -> Shadows:
    """The arrays of moving averages and optimisers.

    A module that is named like one of them, but copies no other module, is part of the model and keeps its weights.
    """
    scopes = defaultdict(list)
    outside = []
    for leaf in leaves:
        if named := _scope(leaf):
            scopes[named].append(leaf)
        elif len(leaf.shape) > 1:
            outside.append(leaf)
    found = Shadows({}, {})
    for (reason, scope), members in scopes.items():
        is_copy = _mirrors([leaf for leaf in members if len(leaf.shape) > 1], len(scope), outside)
        for leaf in members:
            if is_copy or is_moment(leaf) or (outside and not _WEIGHT.fullmatch(leaf.last)):
                found.sure[leaf.name] = reason
            elif is_copy is None:
                found.perhaps[leaf.name] = "/".join(scope).removeprefix("params/")
    return found


def _twin_warnings(kernels: Sequence[Leaf]) -> list[str]:
    """Warn if the outermost modules hold the same kernels by name and shape, as a student and its teacher do."""
    depth = 0
    while len({leaf.parts[: depth + 1] for leaf in kernels}) == 1 and depth < len(kernels[0].parts):
        depth += 1
    members = defaultdict(set)
    for leaf in kernels:
        if len(leaf.parts) > depth + 1:
            module = "/".join(leaf.parts[: depth + 1]).removeprefix("params/")
            members[module].add((leaf.parts[depth + 1 :], leaf.shape))
    alike = defaultdict(list)
    for name, contents in members.items():
        if len(contents) > 1 and 4 * len(contents) > len(kernels):
            alike[frozenset(contents)].append(name)
    return [
        f"{some(names)} have the same layers, and are measured as one network; if they are copies of one model, "
        "choose one with --include or ::PREFIX"
        for contents, names in alike.items()
        if len({re.sub(r"\d+", "", name) for name in names}) > 1
        and (len(contents) > _IN_ONE_BLOCK or len(contents) * len(names) == len(kernels))
    ]


def copy_warnings(readings: dict[Leaf, Reading]) -> list[str]:
    """Warn if the kernels may belong to several networks. After a trace they cannot: one network used them all."""
    if any(reading.basis == TRACE for reading in readings.values()):
        return []
    counts = {leaf.shape[0] if reading.axes[0] == "s" else 1 for leaf, reading in readings.items()}
    if len(readings) < 2 or len(counts) > 1 or counts == {1}:
        return _twin_warnings(list(readings))
    return [
        f"every kernel is a stack of {min(counts)}, and all are measured as one network; if they are seeds or "
        "replicas, take one of them first"
    ]
