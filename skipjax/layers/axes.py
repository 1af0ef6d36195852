"""What each axis of a stored kernel means.

Every reading that a library could have meant is listed, and the evidence strikes readings out: the module's type, the
shape of the bias, the names, and how the tree's other kernels are stored. Exactly one reading has to remain.
"""

import itertools
import re
from collections.abc import Sequence

from skipjax.errors import SkipjaxError
from skipjax.layers.leaves import Leaf
from skipjax.layers.order import is_numbered_family
from skipjax.layers.roles import Family, axes_advice

_HEADS_OUT = re.compile(r"query|key|value|qkv|kv|[qkv](_proj)?")
_HEADS_IN = re.compile(r"out|output|o|(o|out)_proj")
_TRANSPOSED = re.compile(r"transpose|deconv|upconv|conv_?t(r|\d*$)")
# Hugging Face's GPT-2 stores these as (in, out), and its other matrices as (out, in).
_GPT2 = re.compile(r"c_attn|q_attn|c_fc|c_proj")
_LARGEST_WINDOW = 32


def spell_out(axes: str, leaf: Leaf) -> str:
    """The user's `axes` as one letter for each axis of `leaf`."""
    taps = "t" * (len(leaf.shape) - 2)
    letters = {"flax": taps + "io", "torch": "oi" + taps}.get(axes, axes)
    if len(letters) != len(leaf.shape):
        raise SkipjaxError(
            f"axes {axes!r} do not fit {leaf.name!r} of shape {leaf.shape}; give one letter for each axis, "
            "or narrow the pattern"
        )
    return letters


def declared_groups(leaf: Leaf) -> int:
    """The groups of a convolution whose module is in the tree, else 1."""
    module = leaf.owner("equinox", "Conv", "ConvTranspose") or leaf.owner("flax", "Conv")
    return getattr(module, "groups", None) or getattr(module, "feature_group_count", 1)


def _declared(leaf: Leaf) -> str | None:
    """The axes that an Equinox or NNX module states. Any further leading axes are a stack."""
    if leaf.owner("equinox", "Linear") is not None:
        letters = "oi"
    elif (module := leaf.owner("equinox", "Conv", "ConvTranspose")) is not None:
        letters = "oi" + "t" * module.num_spatial_dims
    elif leaf.last != "kernel":
        return None
    elif leaf.owner("flax", "Linear") is not None:
        letters = "io"
    elif (module := leaf.owner("flax", "LinearGeneral")) is not None:
        letters = "i" * len(module.in_features) + "o" * len(module.out_features)
    elif (module := leaf.owner("flax", "Conv", "ConvTranspose")) is not None:
        letters = "t" * (len(module.kernel_shape) - 2) + ("oi" if getattr(module, "transpose_kernel", False) else "io")
    else:
        return None
    return letters.rjust(len(leaf.shape), "s")


def _fitting(readings: Sequence[str], leaf: Leaf, bias: Leaf | None) -> list[str]:
    """The readings under which the bias has one value for each unit of each layer."""
    if bias is None:
        return list(readings)

    def expected(axes: str) -> list[int]:
        return [size for size, letter in zip(leaf.shape, axes, strict=True) if letter in "so" and size > 1]

    fitting = [axes for axes in readings if expected(axes) == [size for size in bias.shape if size > 1]]
    return [axes for axes in fitting if axes.count("s") + axes.count("o") <= max(len(bias.shape), 1)]


def _stacked(leaf: Leaf, family: Family) -> bool | None:
    """Whether the module around a kernel is a stack of layers, if its name or its neighbours' biases tell."""
    if any(re.match(r"scan|vmap", part.lower()) for part in leaf.parts):
        return True
    if len([part for part in leaf.parts if part != "params"]) <= 2 and "conv" in leaf.module:
        return False
    for depth in range(len(leaf.parts) - 2, 0, -1):
        if leaf.parts[depth - 1] == "params":
            break
        vectors = [other for other in family.leaves if other.parts[:depth] == leaf.parts[:depth]]
        shapes = [other.shape for other in vectors if other.last in ("bias", "scale", "b", "offset")]
        if shapes:
            return all(len(shape) > 1 and shape[0] == leaf.shape[0] for shape in shapes)
    return None


def _outputs_last(leaf: Leaf, family: Family) -> list[str]:
    """The readings of a Flax or Haiku kernel with three or more axes."""
    rank, bias = len(leaf.shape), family.bias(leaf)
    if leaf.last == "depthwise_kernel":
        return ["t" * (rank - 2) + "oi"]
    attends = re.search(r"att(n|ention)|mha", "/".join(leaf.parts).lower()) or any(
        other.parts[:-2] == leaf.parts[:-2] and other.module in ("query", "q", "q_proj") for other in family.leaves
    )
    flipped = leaf.last == "w" and _TRANSPOSED.search(leaf.module)
    convolutions = ["t" * (rank - 2) + ("oi" if flipped else "io")]
    convolutions += ["s" + convolutions[0][1:]] if rank > 3 else []
    heads_out, heads_in, stack = "ioo".rjust(rank, "s"), "iio".rjust(rank, "s"), "io".rjust(rank, "s")
    readings = [*convolutions, stack, heads_out, heads_in] if rank < 5 else convolutions
    readings = _fitting(readings, leaf, bias) or _fitting(["t" * (rank - 2) + "oi"], leaf, bias)

    def prefer(*wanted: str) -> None:
        readings[:] = [axes for axes in readings if axes in wanted] or readings

    if "conv" in leaf.module:
        prefer(*convolutions)
    elif re.fullmatch(r"(scan|vmap)*(dense|linear)(_\d+)?", leaf.module):
        prefer(stack)
    elif attends and _HEADS_OUT.fullmatch(leaf.module):
        prefer(heads_out, stack)
    elif attends and _HEADS_IN.fullmatch(leaf.module):
        prefer(heads_in, stack)
    if len(readings) > 1 and (stacked := _stacked(leaf, family)) is not None:
        prefer(*(axes for axes in readings if axes.count("s") == stacked))
    if len(readings) > 1 and convolutions[0] in readings and max(leaf.shape[:-2]) <= _LARGEST_WINDOW:
        window = leaf.shape[:-2]
        square = rank == 4 and (window[0] == window[1] or 1 in window or "conv" in leaf.module)
        # With a bias of one axis, the only other reading is an attention output, which its name would have told.
        if square or f"{rank - 2}d" in leaf.module or (bias is not None and "general" not in leaf.module):
            prefer(convolutions[0])
    if attends and readings in ([stack, heads_out], [stack, heads_in]) and rank == 3:
        readings.remove(stack)  # nothing showed a stack, and an attention kernel usually has a head axis
    return readings


def _outputs_first(leaf: Leaf, family: Family) -> list[str]:
    """The readings of a PyTorch or Equinox kernel with three or more axes."""
    taps, bias = "t" * (len(leaf.shape) - 2), family.bias(leaf)
    readings = _fitting(["oi" + taps, "io" + taps, "soi" + taps[1:]], leaf, bias)
    named = ("io" if _TRANSPOSED.search(leaf.module) else "oi") + taps
    if named not in readings:
        return readings
    if bias is None and max(leaf.shape[2:]) > _LARGEST_WINDOW and "conv" not in leaf.module:
        return [named, "soi" + taps[1:], taps + "io"]
    return [named]


def _higher_rank(leaf: Leaf, family: Family) -> list[str]:
    if "kernel" in leaf.last or leaf.last == "w":
        return _outputs_last(leaf, family)
    if len(leaf.shape) == 4 and "." not in leaf.name:
        # A small square window at one end, and none at the other, settles a convolution under any name.
        first, last = (a == b and a <= 7 for a, b in (leaf.shape[:2], leaf.shape[2:]))
        if first and not last and min(leaf.shape[2:]) > 1 and leaf.shape[3] > 7:
            return _fitting(["ttio"], leaf, family.bias(leaf)) or _outputs_first(leaf, family)
        if last and not first:
            return _outputs_first(leaf, family)
    if "weight" in leaf.last:
        return _outputs_first(leaf, family)
    taps = "t" * (len(leaf.shape) - 2)
    return _fitting([taps + "io", "oi" + taps, "s" + taps[1:] + "io"], leaf, family.bias(leaf))


def _chained(matrices: Sequence[Leaf]) -> set[str]:
    """The one reading, if there is one, under which each matrix of a numbered family feeds the next."""
    if len(matrices) < 2 or not is_numbered_family([leaf.name for leaf in matrices]):
        return set()
    pairs = list(itertools.pairwise(leaf.shape for leaf in matrices))
    chains = {"io": all(a[1] == b[0] for a, b in pairs), "oi": all(a[0] == b[1] for a, b in pairs)}
    return {axes for axes, holds in chains.items() if holds} if sum(chains.values()) == 1 else set()


def _matrices(matrices: Sequence[Leaf], family: Family) -> dict[str, list[str]]:
    """The readings of matrices. A square one, or one with no bias, is stored the way that its kin are."""

    def kin(leaf: Leaf) -> tuple[str, bool]:
        return re.sub(r"_?\d+", "", leaf.last), bool(_GPT2.fullmatch(leaf.module))

    readings = {leaf.name: _fitting(["io", "oi"], leaf, family.bias(leaf)) for leaf in matrices}
    for word, gpt2 in {kin(leaf) for leaf in matrices}:
        members = [leaf for leaf in matrices if kin(leaf) == (word, gpt2)]
        shown = {readings[leaf.name][0] for leaf in members if len(readings[leaf.name]) == 1}
        if "kernel" in word:
            shown = shown | {"io"}
        elif gpt2 and not shown:
            widening = [leaf.shape for leaf in members if leaf.module in ("c_attn", "c_fc")]
            shown = {"io" if rows < columns else "oi" for rows, columns in widening}
        elif not shown and not any("." in leaf.name for leaf in members):  # dotted names are PyTorch's
            shown = _chained(members)
        haiku = all(leaf.last == "w" for leaf in members)
        usual = {"io"} if haiku else {"oi"} if re.search(r"weight(?!s)", word) else {"io", "oi"}
        for leaf in members:
            if len(readings[leaf.name]) == 2:
                readings[leaf.name] = sorted(shown or usual)
    return readings


def infer_axes(kernels: Sequence[Leaf], family: Family) -> dict[str, str]:
    """The axes of each kernel by name. Raises where the evidence leaves no reading, or more than one."""
    readings = {leaf.name: [axes] for leaf in kernels if (axes := _declared(leaf))}
    undeclared = [leaf for leaf in kernels if leaf.name not in readings]
    readings |= _matrices([leaf for leaf in undeclared if len(leaf.shape) == 2], family)
    readings |= {leaf.name: _higher_rank(leaf, family) for leaf in undeclared if len(leaf.shape) > 2}
    for leaf in kernels:
        found = readings[leaf.name]
        if not found:
            bias = family.bias(leaf)
            raise SkipjaxError(
                f"{leaf.name!r} of shape {leaf.shape} does not fit its bias of shape {bias.shape if bias else ()}; "
                + axes_advice(leaf, "io".rjust(len(leaf.shape), "t"))
            )
        if len(found) > 1:
            raise SkipjaxError(
                f"the layout of {leaf.name!r} of shape {leaf.shape} is ambiguous ({' or '.join(found)}); "
                + axes_advice(leaf, found[0])
            )
    return {name: found[0] for name, found in readings.items()}
