"""The layers' order from input to output, which dicts and files lose."""

import dataclasses
import itertools
from collections.abc import Sequence

from skipjax.errors import SkipjaxError
from skipjax.layers.core.layout import Layout, match, require_matches
from skipjax.layers.core.leaves import Leaf, is_numbered_family, natural_key
from skipjax.layers.core.readings import Reading
from skipjax.layers.core.records import Inventory, Layer
from skipjax.layers.cutting import layers_of
from skipjax.layers.evidence import transformers


def _arranged(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The positions of `names` in the order that `patterns` give."""
    require_matches("order", patterns, names)
    # Neighbouring patterns with a # all sort at the place of the first, so that they repeat for each number.
    starts: list[int] = []
    for numbered, run in itertools.groupby(range(len(patterns)), key=lambda place: "#" in patterns[place]):
        places = list(run)
        starts += [places[0]] * len(places) if numbered else places

    def rank(position: int) -> tuple[int, list[int], int]:
        for place, pattern in enumerate(patterns):
            if found := match(pattern, names[position]):
                return starts[place], [int(number) for number in found.groups()], place
        raise SkipjaxError(
            f"the order does not place the layer {names[position]!r}; add it to the order, or exclude it"
        )

    return sorted(range(len(names)), key=rank)


def _known_order(kernels: Sequence[Leaf]) -> list[Leaf] | None:
    """The kernels from input to output, if their modules, their file or their transformer's family gives that."""
    places = {leaf: leaf.stated.place for leaf in kernels if leaf.stated and leaf.stated.place is not None}
    if len(places) == len(kernels):
        return sorted(places, key=places.__getitem__)
    return transformers.in_order(kernels)


def ordered_layers(kernels: dict[Leaf, Reading], layout: Layout) -> tuple[tuple[Layer, ...], bool]:
    """The kernels' layers, and whether they are known to run from input to output."""
    known = _known_order(list(kernels))
    layers = [layer for leaf in known or kernels for layer in layers_of(leaf, kernels[leaf], layout)]
    if known and not layout.order:
        return tuple(layers), True
    layers.sort(key=lambda layer: natural_key(layer.name))
    names = [layer.name for layer in layers]
    if layout.order:
        return tuple(layers[position] for position in _arranged(names, layout.order)), True
    # The parts of a fused projection are numbered too, but they stand side by side.
    return tuple(layers), is_numbered_family(names) and not layout.split


def listed_by_name(inventory: Inventory) -> Inventory:
    """The same layers, in the order that their names alone give."""
    layers = sorted(inventory.layers, key=lambda layer: natural_key(layer.name))
    return dataclasses.replace(inventory, layers=tuple(layers), ordered=is_numbered_family([a.name for a in layers]))
