"""When a module's name is evidence: where the names follow a system, and so were given by a library or in a loop."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from skipjax.layers.core.leaves import Leaf, Parts

_OF_A_CLASS = re.compile(r"([A-Z]\w*)_(\d+)")


def word_of(leaf: Leaf) -> str:
    """The first word in the name of the array's module: "conv" for conv2, conv_stem and conv.0 alike."""
    named = (part for part in reversed(leaf.module_path) if not part.isdigit())
    found = re.search(r"[A-Za-z]+", next(named, ""))
    return found[0] if found else ""


def without_numbers(leaf: Leaf) -> str:
    return re.sub(r"_?\d+", "", leaf.name)


def _are_class_names(names: set[str]) -> bool:
    """Whether these are as linen names modules by itself: after their classes, each numbered from 0."""
    found = [_OF_A_CLASS.fullmatch(name) for name in names]
    return all(one and (one[2] == "0" or f"{one[1]}_{int(one[2]) - 1}" in names) for one in found)


class Naming:
    """The system in a tree's names, if it has one."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        matrices = [leaf for leaf in leaves if len(leaf.shape) > 1]
        families = Counter(map(without_numbers, matrices))
        self._words = {
            word_of(leaf)
            for leaf in matrices
            if families[without_numbers(leaf)] > 1 or any(part.isdigit() for part in leaf.module_path)
        }
        self._children: dict[Parts, set[str]] = defaultdict(set)
        for leaf in matrices:
            for depth, name in enumerate(leaf.module_path):
                self._children[leaf.module_path[:depth]].add(name)

    @property
    def is_systematic(self) -> bool:
        """Whether any modules form a numbered family, as conv1 and conv2 do, or layers.0.fc and layers.1.fc."""
        return bool(self._words)

    def is_trusted(self, leaf: Leaf) -> bool:
        """Whether a numbered family shares the word of this array's module, or that is named after its class."""
        return word_of(leaf) in self._words or _are_class_names(self._children[leaf.module_path[:-1]])
