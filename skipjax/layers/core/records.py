"""The result of reading a tree: its layers, and the arrays that are none."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers.core.formulas import ArrayRef, Formula, Term, bound, sources_of
from skipjax.layers.core.readings import Known, folded_groups, sizes
from skipjax.layers.core.trees import by_name
from skipjax.layers.core.values import load

# The start of the reason for skipping an array that another weight is computed from.
FACTOR_OF = "factor of "


@dataclass(frozen=True)
class Layer:
    """One layer: `units` outputs, each with `fan_in` = `taps` x `channels` incoming weights.

    `array` names the stored array, of `shape`, and `axes` has a letter for each of its axes. In a grouped convolution
    `channels` counts the inputs of one group. `basis` is the evidence for the axes, and `alternatives` the readings
    that it leaves open; every figure that depends on those is withheld. In a known transformer, `role` says what the
    layer does, and its attention has `heads` heads of `head_size` units.
    """

    name: str
    array: str
    shape: tuple[int, ...]
    axes: str
    groups: int = 1
    _position: int | None = 0
    _stack: tuple[int, ...] = ()
    # The array's outputs are cut into `_shares` equal shares, and the layer has those from `_part[0]` up to `_part[1]`.
    _part: tuple[int, int] = (0, 1)
    _shares: int = 1
    _formula: Formula | None = None
    basis: str = "given"
    alternatives: tuple[str, ...] = ()
    role: str | None = None
    heads: int | None = None
    head_size: int | None = None
    _known: Known = Known.ALL

    def _sizes(self, letter: str) -> tuple[int, ...]:
        return sizes(self.shape, self.axes, letter)

    @property
    def _folded_groups(self) -> int:
        return folded_groups(self.axes, self.groups)

    @property
    def _share(self) -> int:
        return math.prod(self._sizes("o")) * self._folded_groups // self._shares

    @property
    def window(self) -> tuple[int, ...]:
        return self._sizes("t")

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def channels(self) -> int:
        return math.prod(self._sizes("i")) // self._folded_groups

    @property
    def units(self) -> int:
        return self._share * (self._part[1] - self._part[0])

    @property
    def fan_in(self) -> int:
        return self.taps * self.channels

    def kernel(self, tree: Any) -> Any:
        """Take this layer's weights from a tree, in one order of axes whatever the library.

        Args:
            tree: the tree that the layer was found in, or another of its structure.

        Returns:
            An array of shape (*window, channels, units). A dense layer has no window.
        """
        if self._formula is None and self._position is not None:
            return self._view(jax.tree.leaves(tree)[self._position])
        return self._view(bound(self._formula or ArrayRef(self.array, self.shape), by_name(tree)))

    def _view(self, stored: Any) -> Any:
        order = sorted(range(len(self.axes)), key=lambda axis: "stio".index(self.axes[axis]))
        array = load(stored).transpose(order)[self._stack]
        if self._folded_groups > 1:
            array = array.reshape(self.taps, self.groups, self.channels, -1).swapaxes(1, 2)
        start, stop = (self._share * end for end in self._part)
        return array.reshape(*self.window, self.channels, -1)[..., start:stop]


class Skipped(NamedTuple):
    """An array that is not a layer. A trainable one still counts in `parameters` and in distances from the start.

    One that is `tied_to` another repeats it, as it is or `transposed`.
    """

    name: str
    shape: tuple[int, ...]
    reason: str
    trainable: bool
    tied_to: str | None = None
    transposed: bool = False


@dataclass(frozen=True)
class Inventory:
    """What a pytree holds. Any function that takes a `layout` also takes this, and then reads nothing anew.

    Attributes:
        layers: the layers.
        skipped: every other array, with the reason that it is no layer.
        ordered: whether `layers` is known to run from input to output.
        warnings: the `doubts`, and what was left out though it looks like weights.
        notes: which weights were computed from several arrays, and what depends on norms.
        edges: from `trace`, the pairs of layers of which the first feeds the second, through no other layer.
        skips: from `trace`, the pairs of layers of which the first's input is carried into the second's input, past
            every layer and every other layer's input.
        doubts: why some figures are withheld, and the option that settles each.
    """

    layers: tuple[Layer, ...]
    skipped: tuple[Skipped, ...]
    ordered: bool
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    edges: tuple[tuple[str, str], ...] | None = None
    skips: tuple[tuple[str, str], ...] | None = None
    doubts: tuple[str, ...] = ()
    # The weights that are computed, by name, and the stored arrays in them that training changes.
    _formulas: tuple[tuple[str, Formula], ...] = ()
    _factors: tuple[str, ...] = ()

    @property
    def trainable(self) -> dict[str, tuple[int, ...]]:
        """The shape of every trainable array by name. Tied arrays are there once."""
        kernels = {layer.array: layer.shape for layer in self.layers}
        return kernels | {entry.name: entry.shape for entry in self.skipped if entry.trainable}

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.trainable.values())

    def adjacency(self) -> np.ndarray | None:
        """`edges` as a matrix, with a row and a column for each layer.

        Returns:
            A square matrix that is true at [k, m] if layer k feeds layer m. None without a trace.
        """
        if self.edges is None:
            return None
        places = {layer.name: place for place, layer in enumerate(self.layers)}
        matrix = np.zeros((len(places), len(places)), bool)
        for source, target in self.edges:
            matrix[places[source], places[target]] = True
        return matrix

    def _repr_html_(self) -> str:
        import pandas as pd

        fields = ("name", "shape", "axes", "basis", "units", "fan_in")
        rows = [{field: getattr(layer, field) for field in fields} for layer in self.layers]
        tables = (rows, [entry._asdict() for entry in self.skipped], [{"warning": text} for text in self.warnings])
        return "".join(pd.DataFrame(table).to_html(index=False) for table in tables if table)


def position_of(layer: Layer) -> int | None:
    """Where the layer's array, or its main factor, stands among the leaves of its tree. None in a PyTorch module."""
    return layer._position


def at_position(layer: Layer, position: int | None) -> Layer:
    """The same layer, for a tree in which its array stands elsewhere."""
    return dataclasses.replace(layer, _position=position)


def known_of(*layers: Layer) -> Known:
    """What does not depend on how these layers are read."""
    return min((layer._known for layer in layers), default=Known.ALL)


def settled(inventory: Inventory) -> Inventory:
    """The inventory, for work that has no use for a part of the answer. Raises if a layer is in doubt."""
    if known_of(*inventory.layers) < Known.ALL:
        raise SkipjaxError(inventory.doubts[0])
    return inventory


def stack_index(layer: Layer) -> tuple[int, ...]:
    return layer._stack


def kernel_in(layer: Layer, stored: Any) -> Any:
    """As `Layer.kernel`, given the layer's array and not its tree."""
    return layer._view(stored)


def terms_of(inventory: Inventory) -> dict[str, Term]:
    """For each trainable array, the stored array or the formula that gives it."""
    formulas = dict(inventory._formulas)
    return {name: formulas.get(name, ArrayRef(name, shape)) for name, shape in inventory.trainable.items()}


def arrays_in(inventory: Inventory, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The trainable arrays by name, not yet loaded. `stored` holds a tree's arrays by name."""
    return {name: bound(term, stored) for name, term in terms_of(inventory).items()}


def has_formulas(inventory: Inventory) -> bool:
    return bool(inventory._formulas)


def trained_in_store(inventory: Inventory) -> set[str]:
    """The names of the stored arrays that training changes."""
    terms = terms_of(inventory)
    stored = {source.name for term in terms.values() for source in sources_of(term)}
    return stored & {*terms, *inventory._factors}


def stored_factors(inventory: Inventory) -> dict[str, list[ArrayRef]]:
    """For each layer's array, in the layers' order, those of `trained_in_store` that it is made of."""
    terms, trained = terms_of(inventory), trained_in_store(inventory)
    arrays = dict.fromkeys(layer.array for layer in inventory.layers)
    return {array: [source for source in sources_of(terms[array]) if source.name in trained] for array in arrays}


def kernel_factors(inventory: Inventory) -> list[str]:
    """The names of all `stored_factors`."""
    return list(dict.fromkeys(source.name for sources in stored_factors(inventory).values() for source in sources))
