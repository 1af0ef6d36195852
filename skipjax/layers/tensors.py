"""What the axes of a kernel mean when it has three or more: a convolution, heads of attention, or a stack.

Every reading that a library could have meant is listed, and the evidence strikes readings out. If several remain, a
module's name may choose among them, and the rest are reported.
"""

import functools
import re
from collections.abc import Callable, Sequence

from skipjax.layers.leaves import Leaf, Parts
from skipjax.layers.readings import Reading, distinct, fitting
from skipjax.layers.roles import Family, scopes_around

_HEADS_OUT = re.compile(r"query|key|value|qkv|kv|[qkv](_proj)?")
_HEADS_IN = re.compile(r"(attention_)?(out|output)|o|(o|out)_proj")
_TRANSPOSED = re.compile(r"transpose|deconv|upconv|conv_?t(r|\d*$)")
_VECTORS = ("bias", "scale", "b", "offset")
_LARGEST_WINDOW = 32
_OF_THREE = ("tio", "ioo", "iio")

Evidence = tuple[str, Callable[[str], bool]]


def _without(shape: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
    return shape if axis is None else shape[:axis] + shape[axis:][1:]


def _stacked(axes: str, axis: int | None) -> str:
    return axes if axis is None else axes + "s" if axis < 0 else axes[:axis] + "s" + axes[axis:]


def _is_window(sides: tuple[int, ...]) -> bool:
    return len(sides) == 2 and max(sides) <= _LARGEST_WINDOW and (sides[0] == sides[1] or 1 in sides)


def fused_experts(leaf: Leaf, family: Family) -> str | None:
    """The axes of a mixture of experts' two arrays, if their shapes tell: one holds gate and up, and the other down."""
    pair = [other for other in family.siblings(leaf).values() if len(other.shape) == 3]
    if len(pair) != 2 or leaf not in pair:
        return None
    (count, *down), up = sorted((other.shape for other in pair), key=lambda shape: shape[1] * shape[2])
    return "sio" if up == (count, down[1], 2 * down[0]) else "soi" if up == (count, 2 * down[1], down[0]) else None


class Tensors:
    """Reads the kernels of one tree. What a module's arrays show together is worked out once."""

    def __init__(self, family: Family, trained: set[Leaf]) -> None:
        self._family, self._trained = family, trained
        self._shared_in, self._output_in = functools.cache(self._shared_axes), functools.cache(self._attention_output)

    def _shared_axes(self, scope: Parts) -> tuple[int, ...] | None:
        """The axes that every array of a module shares, its vectors too. None if it has none to bear witness."""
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
        return next((axes for scope in scopes_around(leaf) if (axes := self._shared_in(scope)) is not None), None)

    def _attention_output(self, scope: Parts, rank: int, axis: int | None) -> tuple[Leaf, list[Leaf]] | None:
        """Among four kernels, the one of shape (heads, size, width) whose heads the others write; and all four."""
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
        found, rank = set(), len(leaf.shape)
        for axis in {3: (None,), 4: self._stack_axes(leaf) or (0,)}.get(rank, ()):
            output, four = self._output_in(leaf.parts[:-2], rank, axis) or (None, [])
            found |= {_stacked("iio" if leaf is output else "ioo", axis)} if leaf in four else set()
        return found

    def _outputs_last(self, leaf: Leaf) -> Reading:
        """A kernel of Flax, Keras or Haiku."""
        rank, bias, shared = len(leaf.shape), self._family.bias(leaf), self._stack_axes(leaf) or ()
        if leaf.last == "depthwise_kernel":
            return Reading("t" * (rank - 2) + "oi", "convention")

        def cores(rank: int) -> list[str]:
            usual = list(_OF_THREE) if rank == 3 else ["t" * (rank - 2) + "io", *["iooo"] * (rank == 4)]
            flipped = ["t" * (rank - 2) + "oi"] if rank > 2 and _TRANSPOSED.search(leaf.module) else []
            return flipped + usual if leaf.last == "w" else usual + flipped

        def stacks(axes: Sequence[int]) -> list[str]:
            return [_stacked(core, axis) for axis in axes for core in cores(rank - 1)]

        usual = cores(rank) + stacks((0, *shared)) + ["ssio"] * (rank == 4 and bool(shared or bias))
        rare = ["t" * (rank - 2) + "oi", *stacks((1,))]
        readings = fitting(usual, leaf, bias) or fitting(rare, leaf, bias)
        attention = self._as_attention(leaf)
        evidence: list[Evidence] = [
            ("shared axis", lambda axes: any(axes[axis] == "s" for axis in shared)),
            ("siblings", attention.__contains__),
        ]
        return self._decided(leaf, readings, evidence, functools.partial(self._named_last, leaf), leaf.shape[:-2])

    def _named_last(self, leaf: Leaf, readings: list[str]) -> list[str]:
        """The readings that the names favour."""

        def prefer(is_wanted: Callable[[str], object]) -> None:
            readings[:] = list(filter(is_wanted, readings)) or readings

        attends = re.search(r"att(n|ention)|mha", "/".join(leaf.parts).lower()) or any(
            other.module in ("query", "q", "q_proj") and other.parts[:-2] == leaf.parts[:-2]
            for other in self._family.within(leaf.parts[:-2])
        )
        is_scanned = any(re.match(r"scan|vmap", part.lower()) for part in leaf.parts)
        heads = "ioo" if _HEADS_OUT.fullmatch(leaf.module) else "iio" if _HEADS_IN.fullmatch(leaf.module) else None
        if "conv" in leaf.module:
            prefer(lambda axes: "t" in axes)
            prefer(lambda axes: axes.replace("s", "")[-2:] == readings[0].replace("s", "")[-2:])
        elif re.fullmatch(r"(scan|vmap)*(dense|linear)(_\d+)?", leaf.module):
            prefer(lambda axes: axes.replace("s", "") == "io")
        elif attends and heads:
            prefer(lambda axes: axes.replace("s", "") == heads)
        is_outermost = "conv" in leaf.module and len([part for part in leaf.parts if part != "params"]) <= 2
        if is_scanned or is_outermost or self._stack_axes(leaf) == ():
            prefer(lambda axes: ("s" in axes) == is_scanned)
        window, has_bias = leaf.shape[:-2], self._family.bias(leaf) is not None
        is_named = f"{len(window)}d" in leaf.module or (len(window) == 2 and "conv" in leaf.module)
        if max(window) <= _LARGEST_WINDOW and (
            _is_window(window) or is_named or (has_bias and "general" not in leaf.module)
        ):
            prefer(lambda axes: axes == "t" * len(window) + "io")
        return readings

    def _following_norm(self, leaf: Leaf) -> int | None:
        """The length of the norm after a kernel in a Sequential. One that is only named alike may come before it."""
        if len(leaf.parts) < 2 or not leaf.parts[-2].isdecimal():
            return None
        vectors = self._family.module((*leaf.parts[:-2], str(int(leaf.parts[-2]) + 1))).values()
        return max(vector.size for vector in vectors) if vectors and all(len(a.shape) < 2 for a in vectors) else None

    def _outputs_first(self, leaf: Leaf) -> Reading:
        """A kernel of PyTorch or Equinox."""
        taps, bias = "t" * (len(leaf.shape) - 2), self._family.bias(leaf)
        ordinary, transposed, stack = "oi" + taps, "io" + taps, "soi" + taps[1:]
        readings = fitting([ordinary, transposed, stack], leaf, bias)
        if not readings and bias and bias.size % leaf.shape[1] == 0 == leaf.shape[0] % (bias.size // leaf.shape[1]):
            return Reading(transposed, "bias", groups=bias.size // leaf.shape[1])
        length = self._following_norm(leaf)
        evidence: list[Evidence] = [
            ("shared axis", lambda axes: axes == stack and 0 in (self._stack_axes(leaf) or ())),
            ("neighbouring norm", lambda axes: axes != stack and leaf.shape[axes.index("o")] == length),
            ("window", lambda axes: axes != stack and _is_window(leaf.shape[2:])),
        ]

        def named(readings: list[str]) -> list[str]:
            if bias is None and max(leaf.shape[2:]) > _LARGEST_WINDOW and "conv" not in leaf.module:
                return readings
            return [axes for axes in readings if axes == (transposed if _TRANSPOSED.search(leaf.module) else ordinary)]

        return self._decided(leaf, readings, evidence, named)

    def _decided(
        self,
        leaf: Leaf,
        readings: list[str],
        evidence: Sequence[Evidence],
        named: Callable[[list[str]], list[str]],
        window: tuple[int, ...] = (),
    ) -> Reading:
        basis = "shape" if self._family.bias(leaf) is None else "bias"
        for source, allows in evidence:
            if len(distinct(readings, leaf)) > 1 and (kept := list(filter(allows, readings))):
                readings, basis = kept, source
        options = distinct(dict.fromkeys(readings), leaf)
        favoured = distinct(named(list(dict.fromkeys(readings))), leaf)
        if len(options) == 1:
            return Reading((favoured or options)[0], basis)
        if len(favoured) != 1:
            return Reading("", basis, tuple(options))
        axes, *others = distinct([*favoured, *options], leaf)
        if axes == "ttio" and _is_window(window) and "ttoi" not in others:
            return Reading(axes, "window")
        return Reading(axes, "names", tuple(others))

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
        return Reading(options[0], "bias") if len(options) == 1 else Reading("", "", tuple(options))
