"""Which arrays of two trees are the same part of a model."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from skipjax.errors import SkipjaxError
from skipjax.layers.core.formulas import ArrayRef, bound, holds, sources_of
from skipjax.layers.core.layout import Layout, why_deselected
from skipjax.layers.core.leaves import Parts, parts_of
from skipjax.layers.core.records import Inventory, arrays_in, terms_of
from skipjax.layers.core.values import load
from skipjax.layers.derived.weights import effective
from skipjax.layers.evidence.flattening import flatten
from skipjax.layers.evidence.roles import Neighbourhood
from skipjax.layers.evidence.ties import find_ties

# DataParallel, torch.compile and Flax's collections wrap a model, and older BERT files name a norm's arrays otherwise.
_WRAPPERS = ("module", "_orig_mod", "params")
_SYNONYMS = {"gamma": "weight", "beta": "bias"}
_DEEPEST_PREFIX = 3


def _key(name: str) -> Parts:
    """The parts of a name, without what differs between two ways of saving one model."""
    return tuple(_SYNONYMS.get(part, part) for part in parts_of(name) if part not in _WRAPPERS)


def _keyed(names: Sequence[str]) -> dict[Parts, str]:
    """Each name under its key, if no other name has that key."""
    counts = Counter(map(_key, names))
    return {_key(name): name for name in names if counts[_key(name)] == 1}


def _endings(keys: Sequence[Parts]) -> dict[Parts, list[Parts]]:
    """For each ending of a name, the prefixes that it has."""
    found: dict[Parts, list[Parts]] = {}
    for key in keys:
        for depth in range(min(_DEEPEST_PREFIX, max(len(key) - 2, 0)) + 1):
            # Only a prefix that names the whole model may differ. One that ends in a number names a block.
            if not (depth and re.search(r"(^|_|layer|block)\d+$", key[depth - 1])):
                found.setdefault(key[depth:], []).append(key[:depth])
    return found


def counterparts(names: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """For each name, the other tree's name for that array, if it has one. Wrappers and one prefix may differ."""
    own, theirs = _keyed(names), _keyed(others)
    same = set(others)
    pairs = {name: theirs[key] for key, name in own.items() if key in theirs}
    pairs |= {name: name for name in names if name in same}
    if len(pairs) == min(len(names), len(others)):
        return pairs
    # Find the one change of prefix that pairs the most names.
    endings = _endings(list(theirs))
    votes: Counter[tuple[Parts, Parts]] = Counter()
    for ending, prefixes in _endings(list(own)).items():
        votes.update((a, b) for a in prefixes for b in endings.get(ending, ()) if a != b)
    most = max(votes.values(), default=0)
    best = [prefixes for prefixes, count in votes.items() if count == most > len(pairs)]
    if not best:
        return pairs
    before, after = min(best, key=lambda prefixes: len(prefixes[0] + prefixes[1]))
    moved = {name: after + key[len(before) :] for key, name in own.items() if key[: len(before)] == before}
    return pairs | {name: theirs[key] for name, key in moved.items() if key in theirs}


def initial_store(inventory: Inventory, init: Any, layout: Layout | Inventory | None) -> dict[str, Any]:
    """The arrays of `init` under the names that the inventory has for them. Refuses another model's."""
    stored = flatten(init)
    arrays = {leaf.name: leaf.value for leaf in stored}
    leaves = effective(stored, layout.lora_scale if isinstance(layout, Layout) else None).leaves
    family = Neighbourhood(leaves)
    computed = {leaf.name: bound(leaf.formula, arrays) for leaf in leaves if leaf.formula}
    trained = [leaf for leaf in leaves if not family.untrained(leaf)]
    sources = [source.name for term in terms_of(inventory).values() for source in sources_of(term)]
    wanted = [*dict.fromkeys([*inventory.trainable, *sources, *(entry.name for entry in inventory.skipped)])]
    pairs = counterparts(wanted, [*dict.fromkeys([*(leaf.name for leaf in trained), *arrays])])
    # Where init has all the factors too, they are passed on, and the inventory's own formula makes the weight.
    as_stored = set()
    for parts in map(sources_of, terms_of(inventory).values()):
        has_all = all(part.name in pairs and holds(arrays, ArrayRef(pairs[part.name], part.shape)) for part in parts)
        if has_all and (len(parts) > 1 or pairs[parts[0].name] not in computed):
            as_stored |= {part.name for part in parts}
    found = {
        name: computed[other] if other in computed and name not in as_stored else arrays[other]
        for name, other in pairs.items()
    }
    # One file may keep both names of a tied array, and the other only the second.
    for entry in inventory.skipped:
        if entry.tied_to and entry.name in found and entry.tied_to not in found:
            found[entry.tied_to] = load(found[entry.name]).T if entry.transposed else found[entry.name]
    fix = "pass the same model's initial weights, or compare two models with skipjax diff"
    try:
        arrays_in(inventory, found)
    except SkipjaxError as error:
        raise SkipjaxError(f"{error} in init; {fix}") from None
    selection = layout if isinstance(layout, Layout) else Layout()
    matched = set(pairs.values())
    extra = [leaf for leaf in trained if leaf.name not in matched and not why_deselected(selection, leaf.name)]
    ties = find_ties(sorted(trained, key=lambda leaf: leaf.name not in matched), family) if extra else {}
    if extra := [leaf for leaf in extra if leaf.name not in ties]:
        raise SkipjaxError(f"init has an array {extra[0].name!r} that the weights lack; {fix}")
    return found
