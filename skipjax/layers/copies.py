"""Trees that hold a model more than once: beside its average or its optimiser, on each device, or as twins."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from skipjax._common.wording import some
from skipjax.layers.formulas import Formula
from skipjax.layers.leaves import Leaf, Parts
from skipjax.layers.values import has_values, load

OPTIMISER = "optimiser state"
_SHADOWS = {
    OPTIMISER: re.compile(r"opt|optim|opt_?states?|(.*_)?optimi[sz]ers?(_.*)?|(lr_)?schedulers?(_.*)?"),
    "moving average": re.compile(r"(.*_)?ema(_.*)?"),
}
_IN_ONE_BLOCK = 4
_MOMENT = re.compile(r"mu|nu|trace|state|inner_states?|param_states|opt_?states?|v_row|v_col|sum_of_squares")
_WEIGHT = re.compile(r"(.*_)?(weight|kernel|bias|scale|embedding)(_.*)?|w|b|running_(mean|var)|num_batches_tracked")


def _scope(leaf: Leaf) -> tuple[str, Parts] | None:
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


def _mirrors(inside: Sequence[Leaf], depth: int, outside: Sequence[Leaf]) -> bool:
    """Whether the model has each of these matrices' shapes, and they are half of it or share its names."""
    if not inside or not {leaf.shape for leaf in inside} <= {leaf.shape for leaf in outside}:
        return False
    endings = {(leaf.parts[-2:], leaf.shape) for leaf in outside}
    are_namesakes = all(len(leaf.parts) - depth > 1 and (leaf.parts[-2:], leaf.shape) in endings for leaf in inside)
    return are_namesakes or Counter(leaf.shape for leaf in inside) >= Counter(leaf.shape for leaf in outside)


def shadows(leaves: Sequence[Leaf]) -> dict[str, str]:
    """The arrays of moving averages and optimisers. A module that only has such a name mirrors no other."""
    scopes = defaultdict(list)
    for leaf in leaves:
        scopes[_scope(leaf)].append(leaf)
    outside = [leaf for leaf in scopes.pop(None, ()) if len(leaf.shape) > 1]
    found = {}
    for (reason, scope), members in scopes.items():  # type: ignore[misc]
        is_copy = _mirrors([leaf for leaf in members if len(leaf.shape) > 1], len(scope), outside)
        for leaf in members:
            if is_copy or is_moment(leaf) or (outside and not _WEIGHT.fullmatch(leaf.last)):
                found[leaf.name] = reason
    return found


def _repeats(leaf: Leaf) -> bool:
    values = np.asarray(load(leaf.value))
    return all(np.array_equal(part, values[0], equal_nan=True) for part in values[1:].astype(np.float64))


def without_replicas(leaves: list[Leaf]) -> tuple[list[Leaf], list[str]]:
    """A state that was saved with its device axis has equal values along the first axis of every array."""
    reals = sorted((leaf for leaf in leaves if "float" in leaf.dtype and leaf.shape), key=lambda leaf: leaf.size)
    counts = {leaf.shape[0] for leaf in reals}
    if len(counts) != 1 or (count := counts.pop()) < 2 or len(reals) < 2 or max(len(a.shape) for a in reals) < 3:
        return leaves, []
    # Kernels that start as constants repeat along every axis, a convolution's taps too.
    has_witness = any(leaf.last in ("bias", "scale", "b") for leaf in reals)
    if any(len(leaf.shape) < 2 or leaf.stated or leaf.formula or not has_values(leaf.value) for leaf in reals):
        return leaves, []
    if not all(map(_repeats, reals)) or not (has_witness or np.ptp(np.float64(load(reals[-1].value)))):
        return leaves, []
    first = {
        leaf: dataclasses.replace(
            leaf, formula=Formula(lambda array: array[0], (leaf.term,), leaf.shape[1:], leaf.name)
        )
        for leaf in reals
    }
    warning = f"every array repeats {count} times along its first axis, as replicas on devices do; one is measured"
    return [first.get(leaf, leaf) for leaf in leaves], [warning]


def twin_warnings(kernels: Sequence[Leaf]) -> list[str]:
    """Warn if the outermost modules hold the same kernels by name and shape, as a student and its teacher do."""
    depth = 0
    while len({leaf.parts[: depth + 1] for leaf in kernels}) == 1 and depth < len(kernels[0].parts):
        depth += 1
    members = defaultdict(set)
    for leaf in kernels:
        if len(leaf.parts) > depth + 1:
            members["/".join(leaf.parts[: depth + 1]).removeprefix("params/")].add(
                (leaf.parts[depth + 1 :], leaf.shape)
            )
    alike = defaultdict(list)
    for name, held in members.items():
        if len(held) > 1 and 4 * len(held) > len(kernels):
            alike[frozenset(held)].append(name)
    return [
        f"{some(names)} have the same layers, and are measured as one network; if they are copies of one model, "
        "choose one with --include or ::PREFIX"
        for held, names in alike.items()
        if len({re.sub(r"\d+", "", name) for name in names}) > 1
        and (len(held) > _IN_ONE_BLOCK or len(held) * len(names) == len(kernels))
    ]
