"""What the axes of a kernel mean when it has three or more: a convolution, heads of attention, or a stack.

Every reading that a library could have meant is listed, and the evidence strikes readings out. If several remain, names
choose only where they follow a system. Otherwise all are kept, and what depends on them is withheld.
"""

import functools
import re
from collections.abc import Callable, Sequence

from skipjax.layers.core.leaves import Leaf, Parts
from skipjax.layers.core.readings import Reading, distinct, fitting
from skipjax.layers.evidence.convolutions import ConvolutionReader, is_square
from skipjax.layers.evidence.roles import Neighbourhood

_HEADS_OUT = re.compile(r"query|key|value|qkv|kv|[qkv](_proj)?")
_HEADS_IN = re.compile(r"(attention_)?(out|output)|o|(o|out)_proj")
_ATTENTION = re.compile(r"att(n|ention)|mha|einsum")
_VECTORS = ("bias", "scale", "b", "offset")
_OF_THREE = ("tio", "ioo", "iio")

# The name of a piece of evidence, and whether it allows a reading.
Clue = tuple[str, Callable[[str], bool]]


def _without(shape: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
    return shape if axis is None else shape[:axis] + shape[axis:][1:]


def _stacked(axes: str, axis: int | None) -> str:
    """The axes with a stack's axis put in at this place, where -1 is the end."""
    if axis is None:
        return axes
    return axes + "s" if axis < 0 else axes[:axis] + "s" + axes[axis:]


def _preferring(readings: list[str], is_wanted: Callable[[str], object]) -> list[str]:
    """The readings that are wanted, or all of them if none is."""
    return list(filter(is_wanted, readings)) or readings


def fused_experts(leaf: Leaf, family: Neighbourhood) -> str | None:
    """The axes of a mixture of experts' two arrays, if their shapes tell: one holds gate and up, and the other down."""
    pair = [other for other in family.siblings(leaf).values() if len(other.shape) == 3]
    if len(pair) != 2 or leaf not in pair:
        return None
    (count, *down), up = sorted((other.shape for other in pair), key=lambda shape: shape[1] * shape[2])
    if up == (count, down[1], 2 * down[0]):
        return "sio"
    return "soi" if up == (count, 2 * down[1], down[0]) else None


class TensorReader:
    """Reads the kernels of one tree, and caches what the arrays of each module show together."""

    def __init__(self, family: Neighbourhood, trained: set[Leaf]) -> None:
        self._family = family
        self._trained = trained
        self._convolutions = ConvolutionReader(family, [leaf for leaf in family.leaves if leaf in trained])
        self._shared_in = functools.cache(self._shared_axes)
        self._output_in = functools.cache(self._attention_output)

    def _shared_axes(self, scope: Parts) -> tuple[int, ...] | None:
        """The axes that have one size in all arrays of a module, biases and norms too, and so may be a stack's.

        None if the module has too few kinds of array to tell.
        """
        arrays = [leaf for leaf in self._family.within(scope) if leaf in self._trained]
        vectors = [leaf for leaf in arrays if leaf.last in _VECTORS]
        has_norm = any(leaf.last == "scale" for leaf in vectors)
        if not vectors or not (has_norm or len({leaf.shape for leaf in arrays if leaf not in vectors}) > 1):
            return None
        if any(len(leaf.shape) < 2 for leaf in arrays):
            return ()
        # The biases of attention's heads share their last axis too, so only a norm shows a stack on a later one.
        return tuple(axis for axis in ((0, 1, -1) if has_norm else (0,)) if len({a.shape[axis] for a in arrays}) == 1)

    def _stack_axes(self, leaf: Leaf) -> tuple[int, ...] | None:
        """The shared axes of the innermost module around the array that can tell."""
        return next((axes for scope in leaf.scopes if (axes := self._shared_in(scope)) is not None), None)

    def _attention_output(self, scope: Parts, rank: int, axis: int | None) -> tuple[Leaf, list[Leaf]] | None:
        """If a module has the four kernels of attention: the output's, of shape (heads, size, width), and all four.

        `axis` is that of a stack, which is ignored.
        """
        four = [a for a in self._family.within(scope) if len(a.parts) == len(scope) + 2 and len(a.shape) == rank]
        shapes = {leaf: _without(leaf.shape, axis) for leaf in four if leaf.last not in _VECTORS}
        if len(shapes) != 4 or len({shape[0] for shape in shapes.values()}) == 1:
            return None
        if axis is not None and len({leaf.shape[axis] for leaf in shapes}) > 1:
            return None

        def is_output(leaf: Leaf) -> bool:
            others = [shape for other, shape in shapes.items() if other is not leaf]
            return any(shape[1:] == shapes[leaf][:2] for shape in others) and len({a[2] for a in others}) <= 2

        outputs = list(filter(is_output, shapes))
        return (outputs[0], list(shapes)) if len(outputs) == 1 else None

    def _as_attention(self, leaf: Leaf) -> set[str]:
        """The readings under which the kernel and three of its neighbours fit together as attention."""
        rank = len(leaf.shape)
        if rank not in (3, 4):
            return set()
        stack_axes: Sequence[int | None] = (None,) if rank == 3 else self._stack_axes(leaf) or (0,)
        found = set()
        for axis in stack_axes:
            output, four = self._output_in(leaf.parts[:-2], rank, axis) or (None, [])
            if leaf in four:
                found.add(_stacked("iio" if leaf is output else "ioo", axis))
        return found

    def _outputs_last(self, leaf: Leaf) -> Reading:
        """Read a kernel of Flax, Keras or Haiku, which store the outputs last."""
        rank = len(leaf.shape)
        bias = self._family.bias(leaf)
        shared = self._stack_axes(leaf) or ()
        if leaf.last == "depthwise_kernel":
            return Reading("t" * (rank - 2) + "oi", "convention")

        def unstacked(rank: int) -> list[str]:
            """The readings of one layer with this many axes, the likeliest first."""
            usual = list(_OF_THREE) if rank == 3 else ["t" * (rank - 2) + "io"]
            return usual + ["iooo", "ooio"] * (rank == 4) + ["t" * (rank - 2) + "oi"] * (rank > 2)

        def stacks(axes: Sequence[int]) -> list[str]:
            return [_stacked(one, axis) for axis in axes for one in unstacked(rank - 1)]

        usual = unstacked(rank) + stacks((0, *shared)) + ["ssio"] * (rank == 4)
        readings = fitting(usual, leaf, bias) or fitting(stacks((1,)), leaf, bias)
        attention = self._as_attention(leaf)
        # The kernels of attention's heads may have a square of heads before their other axes.
        has_window = is_square(leaf.shape[:-2]) and ("conv" in leaf.module or not _ATTENTION.search(leaf.name.lower()))
        evidence: list[Clue] = [
            ("shared axis", lambda axes: any(axes[axis] == "s" for axis in shared)),
            ("siblings", attention.__contains__),
            ("window", lambda axes: has_window and axes.count("t") == rank - 2),
            ("siblings", functools.partial(self._convolutions.allows_last, leaf)),
        ]
        if self._family.naming.is_trusted(leaf):
            evidence.append(("names", self._favoured_by_names(leaf, readings).__contains__))
        return self._decided(leaf, readings, evidence)

    def _favoured_by_names(self, leaf: Leaf, readings: list[str]) -> list[str]:
        heads = "ioo" if _HEADS_OUT.fullmatch(leaf.module) else "iio" if _HEADS_IN.fullmatch(leaf.module) else None
        if "conv" in leaf.module:
            readings = _preferring(readings, lambda axes: "t" in axes)
        elif re.fullmatch(r"(scan|vmap)*(dense|linear)(_\d+)?", leaf.module):
            readings = _preferring(readings, lambda axes: axes.replace("s", "") == "io")
        elif heads and _ATTENTION.search(leaf.name.lower()):
            readings = _preferring(readings, lambda axes: axes.replace("s", "") == heads)
        else:
            return readings
        is_scanned = any(re.match(r"scan|vmap", part.lower()) for part in leaf.parts)
        return _preferring(readings, lambda axes: ("s" in axes) == is_scanned)

    def _outputs_first(self, leaf: Leaf) -> Reading:
        """Read a kernel of PyTorch or Equinox, which store the outputs first."""
        bias = self._family.bias(leaf)
        taps = "t" * (len(leaf.shape) - 2)
        ordinary, transposed, stack = "oi" + taps, "io" + taps, "soi" + taps[1:]
        readings = fitting([ordinary, transposed, stack], leaf, bias)
        if bias and bias.shape[1:] == (1,) * len(taps):
            # Only Equinox gives a bias the axes of a window, and its transposed convolutions are stored as the others.
            readings = [axes for axes in readings if axes == ordinary]
        elif not readings and bias:
            # A grouped, transposed convolution stores (in, out / groups, ...).
            groups, rest = divmod(bias.size, leaf.shape[1])
            if not rest and leaf.shape[0] % groups == 0:
                return Reading(transposed, "bias", groups=groups)
        elif readings == [ordinary] and self._convolutions.may_be_grouped(leaf):
            readings.append(transposed)
        length = self._convolutions.following_norm(leaf)
        is_named = "conv" in leaf.module and self._family.naming.is_trusted(leaf)
        evidence: list[Clue] = [
            ("shared axis", lambda axes: axes == stack and 0 in (self._stack_axes(leaf) or ())),
            ("neighbouring norm", lambda axes: axes != stack and leaf.shape[axes.index("o")] == length),
            ("window", lambda axes: axes != stack and (is_square(leaf.shape[2:]) or is_named)),
            ("siblings", functools.partial(self._convolutions.allows_first, leaf)),
        ]
        return self._decided(leaf, readings, evidence)

    def _decided(self, leaf: Leaf, readings: list[str], evidence: Sequence[Clue]) -> Reading:
        """Strike out readings by each clue in turn, unless it would strike out all."""
        basis = "shape" if self._family.bias(leaf) is None else "bias"
        for source, allows in evidence:
            kept = list(filter(allows, readings)) or readings
            basis = source if len(distinct(kept, leaf)) < len(distinct(readings, leaf)) else basis
            readings = kept
        axes, *others = distinct(readings, leaf) or [""]
        return Reading(axes, basis, tuple(others))

    def read(self, leaf: Leaf) -> Reading:
        if "kernel" in leaf.last or leaf.last == "w":
            return self._outputs_last(leaf)
        if axes := fused_experts(leaf, self._family):
            return Reading(axes, "siblings")
        bias = self._family.bias(leaf)
        if len(leaf.shape) == 4 and "." not in leaf.name:
            # A small square window at one end, and none at the other, settles a convolution under any name.
            first, last = (a == b and a <= 7 for a, b in (leaf.shape[:2], leaf.shape[2:]))
            if first and not last and min(leaf.shape[2:]) > 1 and leaf.shape[3] > 7 and fitting(["ttio"], leaf, bias):
                return Reading("ttio", "window")
            if first != last and (last or bias):
                return self._outputs_first(leaf)
        if "weight" in leaf.last:
            return self._outputs_first(leaf)
        taps = "t" * (len(leaf.shape) - 2)
        options = fitting([taps + "io", "oi" + taps, "s" + taps[1:] + "io", "soi" + taps[1:]], leaf, bias)
        return self._decided(leaf, options, [])
