"""Whether a matrix without a bias is a layer or an embedding. In PyTorch and Equinox the two look alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from skipjax.layers.core.leaves import Leaf
from skipjax.layers.evidence import transformers
from skipjax.layers.evidence.naming import without_numbers
from skipjax.layers.evidence.roles import Neighbourhood

_TABLE = re.compile(r"embed(?!.*(_out|proj|linear|dense))|(^|_)emb($|_)|^(wte|wpe|shared)$|relative_attention_bias")
_POSITIONS = re.compile(r"wpe|pos|relative|type")
_LAYER = re.compile(
    r"proj|linear|lin\d|dense|attn|attention|mlp|ffn|head|classifier|score|pooler|router|reduction|query|key|value|qkv"
    r"|(^|_)(fc|w|to|up|down|gate|out|output|hidden|layers?|w?[qkvoi]|kv)(_|\d|$)"
)


def may_be_table(leaf: Leaf, family: Neighbourhood) -> bool:
    return len(leaf.shape) == 2 and leaf.last == "weight" and family.bias(leaf) is None


def _reading_sides(leaf: Leaf) -> tuple[int, ...]:
    """A convolution may be transposed, so either of its sides may be the one that reads."""
    return leaf.shape[1:] if len(leaf.shape) == 2 else leaf.shape[:2]


def _writing_sides(leaf: Leaf) -> tuple[int, ...]:
    return leaf.shape[: min(2, len(leaf.shape) - 1)] if len(leaf.shape) > 1 else ()


class TableReader:
    """A table of r rows and c columns gives c features. A layer of that shape takes c, and gives r."""

    def __init__(self, family: Neighbourhood, weights: Sequence[Leaf]) -> None:
        self._family = family
        weights = [leaf for leaf in weights if "weight" in leaf.last]
        matrices = [leaf for leaf in weights if len(leaf.shape) > 1]
        # Counted once, since a mixture of experts has tens of thousands of such matrices.
        self._read = Counter(size for leaf in weights for size in _reading_sides(leaf))
        self._written = Counter(size for leaf in weights for size in _writing_sides(leaf))
        self._surely_read = {leaf.shape[1] for leaf in matrices if not may_be_table(leaf, family)}
        self._shapes = Counter(leaf.shape for leaf in weights)
        self._chains: dict[str, list[Leaf]] = defaultdict(list)
        self._places: dict[Leaf, int] = {}
        for leaf in matrices:
            chain = self._chains[without_numbers(leaf)]
            self._places[leaf] = len(chain)
            chain.append(leaf)

    def _by_its_family(self, leaf: Leaf) -> bool:
        """Whether it is a link in a numbered chain of layers."""
        members, place, (rows, columns) = self._chains[without_numbers(leaf)], self._places[leaf], leaf.shape
        if place:
            return len(members[place - 1].shape) > 2 or members[place - 1].shape[0] == columns
        return len(members) > 1 and rows != columns and members[1].shape[1] == rows

    def verdict(self, leaf: Leaf) -> Literal["table", "layer"] | None:
        """Of a matrix that `may_be_table`. None if both readings fit."""
        family, (rows, columns) = self._family, leaf.shape
        is_named = bool(_TABLE.search(leaf.module))
        if transformers.family_of(leaf.config):
            return "table" if is_named else "layer"
        if (fits := transformers.may_be_table(leaf)) is not None and fits == is_named:
            return "table" if fits else "layer"
        if leaf.module == "out_proj" and any("proj_weight" in name for name in family.module(leaf.parts[:-2])):
            return "layer"
        # The sizes that the other arrays take and give.
        read, written = set(self._read - Counter([columns])), set(self._written - Counter([rows]))
        is_systematic = family.naming.is_systematic
        if is_named or (leaf.parts[-2:-1] == ("0",) and not self._by_its_family(leaf)):
            is_apart = columns in self._surely_read and rows not in read and columns not in written
            is_tall = columns in read and rows not in read and rows > 2 * max(read | written - {rows})
            is_usual = is_named and is_systematic and (columns in read or "bias" in leaf.module)
            has_head = rows not in read and rows != columns and self._shapes[leaf.shape] > 1
            if is_apart or is_tall or has_head or (is_usual and (rows != columns or _POSITIONS.search(leaf.module))):
                return "table"
            return None
        is_layer = bool(_LAYER.search(leaf.module)) and (is_systematic or columns not in read)
        is_linked = columns not in read and (rows in read or columns in written)
        return "layer" if is_layer or is_linked or self._by_its_family(leaf) or len(leaf.parts) == 1 else None
