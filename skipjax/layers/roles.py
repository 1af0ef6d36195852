"""Which arrays are kernels, which are other trainable values, and which are neither."""

import re
from collections import defaultdict
from collections.abc import Sequence

from skipjax.errors import SkipjaxError
from skipjax.layers.leaves import Leaf

_OPTIMISER = re.compile(r"opt|optim|opt_?states?|(.*_)?optimi[sz]ers?(_.*)?|(lr_)?schedulers?(_.*)?")
_AVERAGED = re.compile(r"(.*_)?ema(_.*)?")
_STATISTIC = re.compile(r"(running_|moving_)?(mean|var|variance|std)|num_batches_tracked")
_BUFFER = re.compile(
    r"(.*_)?(mask|masks|masked_bias|final_logits_bias|inv_freq|freqs|freqs_cis|cached|coords_table|anchors)|tril|pe"
)
_EMBEDDING = re.compile(r"embed(?!.*(_out|proj|linear|dense))|(^|_)emb($|_)|^(wte|wpe|shared)$|relative_attention_bias")
_TABLE = re.compile(r"embed|(^|_)(emb|pos|cls)($|_)|tokens?$|_table$|^(wte|wpe)$")
_BIAS = re.compile(r"b_?\d*|b_[a-z]+|(.*_)?bias(es)?(_.*|\d*)")
_NORM = re.compile(r"(.*_)?(scale|offset|gamma|beta)(_?\d*)")
_NORM_MODULE = re.compile(r"(.*norm|ln|bn|gn)(_?\d*|_f)")
_KERNEL = re.compile(r"w_?\d*|w_?[a-z]{1,3}\d*|(.*_)?(kernel|weight)s?(_.*|\d*)|\d*")
_REPARAMETRISED = re.compile(r"(weight_(v|orig)|original\d*)")


class Family:
    """All arrays of a tree, with each one's neighbours at hand."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.leaves = leaves
        self._modules: dict[tuple[str, ...], dict[str, Leaf]] = defaultdict(dict)
        for leaf in leaves:
            self._modules[leaf.parts[:-1]][leaf.last] = leaf
        # The places where a Flax collection or train state has a `params` entry.
        self._collections = {
            leaf.parts[:depth] for leaf in leaves for depth, part in enumerate(leaf.parts[:-1]) if part == "params"
        }
        # A PyTorch training checkpoint nests state dicts, whose keys have dots, beside loose values such as the loss.
        nested = (leaf.name.rpartition("/") for leaf in leaves)
        self._state_dicts = tuple({f"{prefix}/" for prefix, _, key in nested if prefix and "." in key})
        self._only_averages = all(_under(_AVERAGED, leaf) for leaf in leaves if len(leaf.shape) > 1)

    def siblings(self, leaf: Leaf) -> dict[str, Leaf]:
        return self._modules[leaf.parts[:-1]]

    def bias(self, kernel: Leaf) -> Leaf | None:
        """The bias that goes with a kernel: `bias` or `b` beside it, `b2` for `w2`, or the second of a pair."""
        siblings = self.siblings(kernel)
        if kernel.last == "0" and len(siblings) == 2 and "1" in siblings:
            return siblings["1"] if len(siblings["1"].shape) < len(kernel.shape) else None
        names = [re.sub(r"kernel|weights?|^w", word, kernel.last, count=1) for word in ("bias", "b", "biases")]
        return next((siblings[name] for name in names if name != kernel.last and name in siblings), None)

    def untrained(self, leaf: Leaf) -> str | None:
        """Why an array is no trainable value of the model, or None if it is one."""
        if _under(_OPTIMISER, leaf):
            return "optimiser state"
        for depth, part in enumerate(leaf.parts):
            if part == "batch_stats":
                return "running statistic"
            if part != "params" and leaf.parts[:depth] in self._collections:
                return "outside the params collection"
        if _under(_AVERAGED, leaf) and not self._only_averages:
            return "moving average"
        if leaf.owner("flax", "Variable") is not None:
            return None if leaf.owner("flax", "Param") is not None else "state, not a Param"
        if _STATISTIC.fullmatch(leaf.last) or leaf.owner("equinox", "StateIndex", "State") is not None:
            return "running statistic"
        # GPT-2 stores its causal mask under the name `bias`.
        causal = leaf.last == "bias" and len(leaf.shape) == 4 and leaf.shape[:2] == (1, 1) and leaf.shape[2] > 1
        if causal or _BUFFER.fullmatch(leaf.last):
            return "mask or buffer"
        if not re.match(r"b?float(16|32|64)$", leaf.dtype):
            if len(leaf.shape) > 1 and re.fullmatch(r"q?(weight|kernel)|w", leaf.last):
                raise SkipjaxError(
                    f"{leaf.name!r} holds {leaf.dtype} values; convert the weights to real floating point "
                    "(dequantise them), or exclude it"
                )
            return "not floating point"
        if (
            self._state_dicts
            and len(leaf.shape) < 2
            and not ("." in leaf.name or leaf.name.startswith(self._state_dicts))
        ):
            return "outside the state dict"
        return None if leaf.size else "empty"

    def plain(self, leaf: Leaf) -> str | None:
        """What a trainable array is if it cannot be a kernel whatever its axes: a bias or a norm's parameter."""
        normalises = (
            _NORM.fullmatch(leaf.last)
            or (_NORM_MODULE.fullmatch(leaf.module) and leaf.last in ("weight", "bias") and self._elementwise(leaf))
            or leaf.owner("equinox", "LayerNorm", "RMSNorm", "GroupNorm", "BatchNorm") is not None
        )
        if normalises:
            return "norm parameter"
        if _BIAS.fullmatch(leaf.last):
            return "bias"
        bias = self.bias(leaf)
        if bias is not None and bias.shape == leaf.shape and leaf.last == "weight" and leaf.shape[-1:] != (1,):
            return "norm parameter"
        return "vector or scalar" if len(leaf.shape) < 2 else None

    def _elementwise(self, leaf: Leaf) -> bool:
        return len({sibling.shape for sibling in self.siblings(leaf).values() if sibling.shape}) <= 1

    def table(self, leaf: Leaf, has_axes: bool) -> str | None:
        """What a trainable array of two or more axes is, or None for a kernel. Refuses names that say neither."""
        if leaf.owner("equinox", "Embedding") is not None:
            return "embedding"
        if leaf.last == "kernel" or leaf.owner("equinox", "Linear", "Conv", "ConvTranspose") is not None:
            return None
        lookup = len(leaf.shape) == 2 and self.bias(leaf) is None and _EMBEDDING.search(leaf.module)
        if _TABLE.search(leaf.last) or (lookup and leaf.last in ("weight", "w")):
            return "embedding"
        if sum(size > 1 for size in leaf.shape) < 2 and not re.fullmatch(r"(w|weights?|kernel)?_?\d*", leaf.last):
            return "vector or scalar"
        if has_axes:
            return None
        if _REPARAMETRISED.fullmatch(leaf.last):
            raise SkipjaxError(
                f"{leaf.name!r} is one factor of a pruned or normalised weight, not the weight itself; remove the "
                f"parametrisation before saving or, to measure the factor as it is, {axes_advice(leaf, 'torch')}"
            )
        if _KERNEL.fullmatch(leaf.last) or len(leaf.parts) == 1:
            return None
        raise SkipjaxError(
            f"cannot tell whether {leaf.name!r} of shape {leaf.shape} is a layer; {axes_advice(leaf, 'none')}"
        )


def _under(pattern: re.Pattern[str], leaf: Leaf) -> bool:
    return any(pattern.fullmatch(part.lower()) for part in leaf.parts[:-1])


def axes_advice(leaf: Leaf, example: str) -> str:
    """The fix for an array whose axes are in doubt."""
    pattern = re.sub(r"\d+", "#", leaf.name) or "*"
    return (
        f"give its axes (i input, o output, t tap, s stack; none if it is no layer), as in "
        f"Layout(axes={{{pattern!r}: {example!r}}}) or --axes '{pattern}={example}'"
    )
