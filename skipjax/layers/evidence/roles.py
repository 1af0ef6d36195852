"""Which arrays are kernels, which are other trainable values, and which are neither."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers.core.layout import match
from skipjax.layers.core.leaves import Leaf, Parts
from skipjax.layers.core.values import has_values, load
from skipjax.layers.evidence import copies
from skipjax.layers.evidence.naming import Naming

UNUSED = "not used by the network"
_STATISTIC = re.compile(r"(running_|moving_)?(mean|var|variance|std)|num_batches_tracked")
_BUFFER = re.compile(
    r"(.*_)?(mask|masks|masked_bias|final_logits_bias|inv_freq|freqs|freqs_cis|cached|coords_table|anchors)|tril|pe"
)
_INDEX = re.compile(r"(.*_)?(ids?|index|indices|idxs?|keys?|rngs?|counts?|steps?|seeds?|state)")
_TABLE = re.compile(r"embed|(^|_)(emb|pos|cls)($|_)|tokens?$|_table$|^(wte|wpe)$")
_BIAS = re.compile(r"b_?\d*|b_[a-z]+|(.*_)?bias(es)?(_.*|\d*)")
_NORM = re.compile(r"(.*_)?(scale|offset|gamma|beta)(_?\d*)")
_NORM_MODULE = re.compile(r"(.*norm|ln|bn|gn)(_?\d*|_f)")
_KERNEL = re.compile(r"w_?\d*|w_?[a-z]{1,3}\d*|(.*_)?(kernel|weight)s?(_.*|\d*)|\d*")
_FACTOR = re.compile(r"(.*weight(_.*)?_(v|orig)|original\d*)")
_KEYS_TO_CODES = {"absmax", "quant_map"}
_REAL = re.compile(r"b?float(16|32|64)")
_NARROW = re.compile(r"q?u?int[1-8](x\d)?|[UI]8|(float|F)[468](_.*)?")


def is_unlike_a_mask(leaf: Leaf) -> bool:
    """Whether a matrix that is named like a mask holds more than two different values."""
    is_candidate = leaf.last.endswith("mask") and len(leaf.shape) == 2 and _REAL.fullmatch(leaf.dtype)
    return bool(is_candidate) and not leaf.stated and has_values(leaf.value) and len(np.unique(load(leaf.value))) > 2


class Role(NamedTuple):
    """Why an array is no kernel. `is_surprising` is true if it looks like one all the same, which earns a warning."""

    reason: str
    trainable: bool
    is_surprising: bool = False


def _quantised(leaf: Leaf, held: str) -> SkipjaxError:
    return SkipjaxError(
        f"{leaf.name!r} holds {held}, so the model is quantised or complex; convert its weights to real floating point "
        f"(dequantise them), or leave it out with --exclude '{leaf.name}'"
    )


class Neighbourhood:
    """The arrays of a tree by module. It tells what an array is from its name, its shape and its neighbours."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.leaves = leaves
        self._modules: dict[Parts, dict[str, Leaf]] = defaultdict(dict)
        self._scopes: dict[Parts, list[Leaf]] = defaultdict(list)
        for leaf in leaves:
            self._modules[leaf.parts[:-1]][leaf.last] = leaf
            for scope in leaf.scopes:
                self._scopes[scope].append(leaf)
        # The places where a Flax collection or train state has a `params` entry.
        self._collections = {
            leaf.parts[:depth] for leaf in leaves for depth, part in enumerate(leaf.parts[:-1]) if part == "params"
        }
        # A PyTorch training checkpoint nests state dicts, whose keys have dots, beside loose values such as the loss.
        nested = (leaf.name.rpartition("/") for leaf in leaves if _KERNEL.fullmatch(leaf.last))
        self._state_dicts = tuple({f"{prefix}/" for prefix, _, key in nested if prefix and "." in key})
        self._copies, self.possible_copies = copies.shadows(leaves)
        self.naming = Naming(leaves)

    def module(self, path: Parts) -> dict[str, Leaf]:
        """The arrays directly inside a module, by their last names."""
        return self._modules.get(path, {})

    def within(self, scope: Parts) -> list[Leaf]:
        return self._scopes.get(scope, [])

    def siblings(self, leaf: Leaf) -> dict[str, Leaf]:
        return self.module(leaf.parts[:-1])

    def bias(self, kernel: Leaf) -> Leaf | None:
        """The bias that goes with a kernel: `bias` or `b` beside it, `b2` for `w2`, or the second of a pair."""
        siblings = self.siblings(kernel)
        if kernel.last == "0" and len(siblings) == 2 and "1" in siblings:
            return siblings["1"] if len(siblings["1"].shape) < len(kernel.shape) else None
        names = [re.sub(r"kernel|weights?|^w", word, kernel.last, count=1) for word in ("bias", "b", "biases")]
        names.append(f"{kernel.last}_bias")
        return next((siblings[name] for name in names if name != kernel.last and name in siblings), None)

    def set_apart(self, leaf: Leaf) -> Role | None:
        """Why an array is not trained, if its type or its Flax collection says so."""
        if leaf.stated and not leaf.stated.trainable:
            return Role(leaf.stated.role or "not trained", False)
        for depth, part in enumerate(leaf.parts):
            if part == "batch_stats":
                return Role("running statistic", False)
            if part != "params" and leaf.parts[:depth] in self._collections:
                return Role("outside the params collection", False, leaf.last in ("kernel", "weight", "w"))
        return None

    def untrained(self, leaf: Leaf) -> Role | None:
        """Why an array is no trainable value of the model, or None if it is one."""
        is_used = leaf.stated is not None and leaf.is_traced and leaf.stated.role != UNUSED
        reason = None if is_used else self._copies.get(leaf.name)
        # An array with a known module type under an optimiser's name is the model's, unless it is one of the moments.
        is_module = leaf.stated is not None and reason == copies.OPTIMISER and not copies.is_moment(leaf)
        if reason and not is_module:
            return Role(reason, False, not copies.is_moment(leaf))
        if role := self.set_apart(leaf):
            return role
        if leaf.owner("flax", "Param") is None and not (leaf.stated and leaf.stated.axes):
            if _STATISTIC.fullmatch(leaf.last):
                return Role("running statistic", False)
            # GPT-2 stores its causal mask under the name `bias`.
            causal = leaf.last == "bias" and len(leaf.shape) == 4 and leaf.shape[:2] == (1, 1) and leaf.shape[2] > 1
            if causal or (_BUFFER.fullmatch(leaf.last) and not is_unlike_a_mask(leaf)):
                return Role("mask or buffer", False)
        if not _REAL.fullmatch(leaf.dtype) and not (is_used and leaf.formula):
            return Role("not floating point", False, leaf.dtype != "bool" and not _INDEX.fullmatch(leaf.last))
        is_loose = "/" in leaf.name or "." not in leaf.name
        if self._state_dicts and len(leaf.shape) < 2 and is_loose and not leaf.name.startswith(self._state_dicts):
            return Role("outside the state dict", False)
        return None if leaf.size else Role("empty", False)

    def refuse_quantised(self, leaf: Leaf) -> None:
        """Refuse an array that seems to hold quantised weights, and not real ones, indices or a random key."""
        if _REAL.fullmatch(leaf.dtype):
            # bitsandbytes and HQQ can pack their codes into floats, and keep the key to them beside those.
            if _KEYS_TO_CODES & self.module(leaf.parts).keys() or (
                leaf.last == "w_q" and "nbits" in self.siblings(leaf)
            ):
                raise _quantised(leaf, "packed codes")
            return
        is_named = bool(re.search(r"weight|kernel|packed|^w$|^qzeros$", leaf.last))
        has_scale = any("scale" in name or "absmax" in name for name in self.siblings(leaf))
        is_narrow = bool(_NARROW.fullmatch(leaf.dtype))
        is_suspect = is_narrow or (has_scale and not _INDEX.fullmatch(leaf.last))
        is_stated = leaf.stated is not None and leaf.stated.axes is not None
        if (is_named and is_narrow) or (len(leaf.shape) > 1 and (is_named or is_suspect or is_stated)):
            raise _quantised(leaf, f"{leaf.dtype} values")

    def as_vector(self, leaf: Leaf) -> Role | None:
        """The role of a trainable array that is a bias, a norm's parameter or another vector. None for any other."""
        if _NORM.fullmatch(leaf.last) and self._has_company(leaf):
            return Role("norm parameter", True)
        is_in_a_norm = _NORM_MODULE.fullmatch(leaf.module) and leaf.last in ("weight", "bias")
        if is_in_a_norm and self._has_one_shape(leaf) and self._has_company(leaf):
            return Role("norm parameter", True)
        if _BIAS.fullmatch(leaf.last) and self._has_company(leaf):
            return Role("bias", True)
        bias = self.bias(leaf)
        if bias is not None and bias.shape == leaf.shape and leaf.last == "weight" and leaf.shape[-1:] != (1,):
            return Role("norm parameter", True)
        return Role("vector or scalar", True) if len(leaf.shape) < 2 else None

    def _has_company(self, leaf: Leaf) -> bool:
        """Whether an array that is named like a vector can be one, though it has more axes.

        It can if it is one of a norm's two, or if a kernel beside it or a stack round it has those axes too.
        """
        if not leaf.is_matrix or leaf.is_traced:
            return True
        pair = [other for other in self.siblings(leaf).values() if other.shape == leaf.shape]
        is_pair = len(pair) == 2 and all(re.fullmatch("weight|bias|scale|offset|gamma|beta", a.last) for a in pair)
        around = () if leaf.last == "weight" else self.within(leaf.parts[:-2])
        # A recurrent layer of Keras has two rows of biases.
        return is_pair or any(
            (len(other.shape) > len(leaf.shape) and (set(leaf.shape) <= set(other.shape) or leaf.last == "bias"))
            or (other.last == "recurrent_kernel" and other.parts[:-1] == leaf.parts[:-1])
            for other in around
        )

    def _has_one_shape(self, leaf: Leaf) -> bool:
        """Whether the arrays of the leaf's module all have one shape, as a norm's do."""
        return len({sibling.shape for sibling in self.siblings(leaf).values() if sibling.shape}) <= 1

    def as_table(self, leaf: Leaf) -> Role | None:
        """The role of a trainable array of two or more axes that is no kernel, such as an embedding. Else None."""
        if leaf.last == "kernel":
            return None
        if _TABLE.search(leaf.last):
            return Role("embedding", True)
        if not leaf.is_matrix and not re.fullmatch(r"(w|weights?|kernel)?_?\d*", leaf.last):
            return Role("vector or scalar", True)
        return None

    def refuse_lone_factor(self, leaf: Leaf) -> None:
        if _FACTOR.fullmatch(leaf.last):
            raise SkipjaxError(
                f"{leaf.name!r} is one factor of a pruned or normalised weight, and the rest is missing or unknown; "
                f"measure the live module or, for the factor as it is, {self.advice(leaf, ['torch'])}"
            )

    def is_named_as_kernel(self, leaf: Leaf) -> bool:
        is_norm = leaf.last == "weight" and _NORM_MODULE.fullmatch(leaf.module) and len(self.siblings(leaf)) == 1
        is_vector = _BIAS.fullmatch(leaf.last) or _NORM.fullmatch(leaf.last) or leaf.last.endswith("mask")
        return not is_norm and not is_vector and bool(_KERNEL.fullmatch(leaf.last) or len(leaf.parts) == 1)

    def advice(self, leaf: Leaf, options: Sequence[str]) -> str:
        """The options that settle an array's axes. They cover all names that differ in numbers, if the shapes agree."""
        pattern = re.sub(r"\d+", "#", leaf.name)
        if any(other.shape != leaf.shape for other in self.leaves if match(pattern, other.name)):
            pattern = leaf.name
        flags = " or ".join(f"--axes '{pattern or '*'}={axes}'" for axes in options)
        return f"give {flags} (i input, o output, t tap, s stack; none for no layer), or in Python Layout(axes=...)"
