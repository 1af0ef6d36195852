"""Whether a convolution is ordinary or transposed, where its own bias does not tell: by the others in its tree."""

import re
from collections import defaultdict
from collections.abc import Sequence

from skipjax.layers.core.leaves import Leaf
from skipjax.layers.evidence.naming import word_of
from skipjax.layers.evidence.roles import Neighbourhood

_TRANSPOSED = re.compile(r"transpose|deconv|decod|(^|_)(dec|up)|conv_?t(r|\d*$)")
_LARGEST_WINDOW = 32
# An image has no more channels.
_MOST_COLOURS = 4


def is_square(sides: tuple[int, ...]) -> bool:
    """Whether these axes look like the window of a convolution over images or volumes."""
    return len(sides) > 1 and len(set(sides)) == 1 and sides[0] <= _LARGEST_WINDOW


def _kin(leaf: Leaf) -> tuple[str, bool]:
    return word_of(leaf), bool(_TRANSPOSED.search(leaf.module))


def _sides(leaf: Leaf) -> tuple[int, int]:
    """Its outputs and its inputs, if it is ordinary."""
    return (leaf.shape[0], leaf.shape[1]) if "weight" in leaf.last else (leaf.shape[-1], leaf.shape[-2])


def _reads_an_image(leaf: Leaf) -> bool:
    outputs, inputs = _sides(leaf)
    return inputs <= _MOST_COLOURS < outputs


class ConvolutionReader:
    """A convolution is of the kind that those with a like name are shown to be, by a bias or a norm."""

    def __init__(self, family: Neighbourhood, trained: Sequence[Leaf]) -> None:
        self._family = family
        kernels = [leaf for leaf in trained if re.search("weight|kernel|^w$", leaf.last) and len(leaf.shape) > 1]
        self._written = {_sides(leaf)[0] for leaf in kernels}
        self._has_dense = any(len(leaf.shape) == 2 for leaf in kernels)
        convolutions = [leaf for leaf in kernels if len(leaf.shape) > 2]
        self._stem = next(filter(_reads_an_image, convolutions), None)
        self._first = convolutions[0] if convolutions else None
        # For each kin, whether its members are shown to be transposed.
        self._shown: dict[tuple[str, bool], set[bool]] = defaultdict(set)
        for leaf in convolutions:
            bias, (outputs, inputs) = family.bias(leaf), _sides(leaf)
            length = bias.size if bias else self.following_norm(leaf)
            if outputs != inputs and length in (outputs, inputs) and not self.may_be_grouped(leaf):
                self._shown[_kin(leaf)].add(length == inputs)

    def following_norm(self, leaf: Leaf) -> int | None:
        """The length of the norm after a kernel in a Sequential.

        Elsewhere a norm with a matching name may come before the kernel, so it is no evidence.
        """
        if len(leaf.parts) < 2 or not leaf.parts[-2].isdecimal():
            return None
        vectors = self._family.module((*leaf.parts[:-2], str(int(leaf.parts[-2]) + 1))).values()
        return max(vector.size for vector in vectors) if vectors and all(len(a.shape) < 2 for a in vectors) else None

    def may_be_grouped(self, leaf: Leaf) -> bool:
        """Whether a kernel of PyTorch that seems to widen may be transposed instead, in groups that keep the width.

        It is not if some layer gives the inputs that it would then take, or if it is the first, and takes an image.
        """
        outputs, inputs = _sides(leaf)
        is_fed = inputs in self._written or (leaf is self._stem and (leaf is self._first or inputs == 3))
        return "weight" in leaf.last and 1 < inputs < outputs and outputs % inputs == 0 and not is_fed

    def _is_transposed_in_pytorch(self, leaf: Leaf) -> bool | None:
        (word, sounds_transposed), shown = _kin(leaf), self._shown[_kin(leaf)]
        is_trusted = self._family.naming.is_trusted(leaf)
        if True in shown:
            return True if len(shown) == 1 and is_trusted else None
        if set(leaf.shape[2:]) == {1}:
            return False
        # Upsampling usually has an even window.
        is_odd = all(side % 2 for side in leaf.shape[2:])
        if not is_trusted or not (is_odd or leaf is self._stem) or (sounds_transposed and not shown):
            return None
        has_ordinary = self._stem is not None or any(False in kinds for kinds in self._shown.values())
        return False if has_ordinary and ("conv" in word.lower() or self._has_dense) else None

    def _is_transposed_in_flax(self, leaf: Leaf) -> bool | None:
        """Only `transpose_kernel=True` stores a kernel otherwise, so it takes less to rule that out."""
        (word, sounds_transposed), shown = _kin(leaf), self._shown[_kin(leaf)]
        if len(shown) == 1 and (sounds_transposed or True in shown):
            return min(shown)
        if sounds_transposed:
            # Haiku names a module after its class.
            return True if leaf.last == "w" and "_d_transpose" in leaf.module else None
        is_plain = "conv" in word.lower() or not word or _reads_an_image(leaf) or self._family.naming.is_trusted(leaf)
        return False if is_plain and True not in shown else None

    def allows_first(self, leaf: Leaf, axes: str) -> bool:
        """Whether a kernel with its outputs first, as in PyTorch, may have these axes."""
        return "s" in axes or self._is_transposed_in_pytorch(leaf) in (None, axes.startswith("io"))

    def allows_last(self, leaf: Leaf, axes: str) -> bool:
        """The same for one with its outputs last."""
        return "t" not in axes or self._is_transposed_in_flax(leaf) in (None, "toi" in axes.replace("s", ""))
