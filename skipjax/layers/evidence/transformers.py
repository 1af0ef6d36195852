"""What a Hugging Face configuration says of a model's arrays. In a known family, the names mean what they say."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from skipjax.layers.core.leaves import Leaf, natural_key
from skipjax.layers.core.readings import Reading
from skipjax.layers.core.values import Statement

BASIS = "configuration"
QUERY = "query"
KEY = "key"
VALUE = "value"
FUSED = "query, key and value"
OUTPUT = "attention output"
GATE = "gate"
UP = "up"
DOWN = "down"
WRITERS = (OUTPUT, DOWN)


class PreNorm(NamedTuple):
    """The norms before a block's attention and its MLP, and whether they subtract the mean."""

    attention: str
    mlp: str
    centres: bool


_LLAMA = PreNorm("input_layernorm", "post_attention_layernorm", False)
PRE_NORMS = {
    "gpt2": PreNorm("ln_1", "ln_2", True),
    **dict.fromkeys(("llama", "mistral", "phi3", "qwen2", "qwen3"), _LLAMA),
    **dict.fromkeys(("vit", "deit"), PreNorm("layernorm_before", "layernorm_after", True)),
}
TRANSFORMERS = (
    *PRE_NORMS,
    "bart",
    "bert",
    "dinov2",
    "distilbert",
    "roberta",
    "t5",
    "wav2vec2",
    "whisper",
    "xlm-roberta",
)
# Hugging Face's GPT-2 stores these as (in, out), and its other matrices as (out, in).
GPT2_MODULES = re.compile(r"c_attn|q_attn|c_fc|c_proj")
# None of these has a transposed convolution. timm's configurations name an architecture.
_CONVOLUTIONAL = re.compile(
    r"(wide_)?resne[x]?t.*|vgg.*|densenet.*|convnext.*|regnet.*|efficientnet.*|mobilenet.*|vit_.*"
)
# In the order in which a block runs them.
_ROLES = {
    FUSED: r"c_attn|qkv_proj",
    QUERY: r"query|q_proj|q_lin|q|q_attn",
    KEY: r"key|k_proj|k_lin|k",
    VALUE: r"value|v_proj|v_lin|v",
    OUTPUT: r"(attn|\w*attention)\.(c_proj|output\.dense)|o_proj|out_proj|out_lin|o",
    GATE: r"gate_proj|wi_0",
    UP: r"c_fc|up_proj|gate_up_proj|intermediate[._]dense|fc1|lin1|wi|wi_1|weights_in",
    DOWN: r"c_proj|down_proj|output[._]dense|fc2|lin2|wo|weights_out",
}
_BLOCK = re.compile(r"(.*?(?:^|\.)(?:h|layers?|blocks?)\.(\d+))\.(.+)")
_CROSS = re.compile(r"cross|encoder_attn|EncDecAttention")
# The layers before the blocks and after them, each in the order in which they run.
_BEFORE = ("feature_extractor", "feature_projection", "embed", r"encoder\.conv")
_AFTER = ("pooler", r"pre_classifier|transform\b|projector|dense$", "")


class BlockPlace(NamedTuple):
    """Where a layer stands in a transformer: the dotted name of its `block`, and its `role` there."""

    block: str
    role: str
    is_cross: bool


def family_of(config: Mapping[str, Any] | None) -> str | None:
    """The model's type, if it is one whose names are known."""
    name = config and (config.get("model_type") or config.get("architecture"))
    return name if isinstance(name, str) and (name in TRANSFORMERS or _CONVOLUTIONAL.fullmatch(name)) else None


def _size_in(config: Mapping[str, Any] | None, *keys: str) -> int | None:
    """The first positive whole number that the configuration has under one of these keys."""
    return next((value for key in keys if isinstance(value := (config or {}).get(key), int) and value > 0), None)


def may_be_table(leaf: Leaf) -> bool | None:
    """Whether a matrix has as many rows as some embedding in the configuration. None without a vocabulary there."""
    if not _size_in(leaf.config, "vocab_size"):
        return None
    if leaf.module == "lm_head":
        return False
    keys = [key for key in leaf.config or () if re.search(r"vocab_size|position|buckets", key)]
    # Some models keep two more rows, for padding.
    return any(0 <= leaf.shape[0] - size <= 2 for key in keys if (size := _size_in(leaf.config, key)))


def with_config(leaf: Leaf) -> Leaf:
    """The leaf with its axes stated, where its family stores it against its library's convention."""
    family = family_of(leaf.config)
    said = leaf.stated
    if (said and said.axes) or leaf.last not in ("weight", "kernel") or len(leaf.shape) < 2:
        return leaf
    if family == "gpt2" and GPT2_MODULES.fullmatch(leaf.module):
        return dataclasses.replace(leaf, stated=Statement(BASIS, "io" if leaf.last == "weight" else "oi"))
    if family == "wav2vec2" and "pos_conv_embed" in leaf.parts and leaf.last == "weight":
        groups = _size_in(leaf.config, "num_conv_pos_embedding_groups") or 1
        return dataclasses.replace(leaf, stated=Statement(BASIS, "oit", groups=groups))
    return leaf


def confirmed(reading: Reading, leaf: Leaf) -> Reading:
    """The reading without its alternatives, in a family whose layers are all of the usual kinds."""
    is_usual = family_of(leaf.config) and leaf.last in ("weight", "kernel")
    return Reading(reading.axes, BASIS) if is_usual and reading.others else reading


def _module(leaf: Leaf) -> str:
    return ".".join(leaf.parts[:-1])


def place_of(leaf: Leaf) -> BlockPlace | None:
    found = _BLOCK.fullmatch(_module(leaf))
    if family_of(leaf.config) not in TRANSFORMERS or not found:
        return None
    roles = (role for role, pattern in _ROLES.items() if re.fullmatch(rf"(.*\.)?({pattern})", found[3]))
    return next((BlockPlace(found[1], role, bool(_CROSS.search(found[3]))) for role in roles), None)


def head_counts(leaf: Leaf) -> dict[str, int]:
    """How many heads each projection writes. Empty if the configuration does not say."""
    stack = "decoder" if "decoder" in leaf.parts else "encoder"
    heads = _size_in(leaf.config, f"{stack}_attention_heads", "num_attention_heads", "n_head", "n_heads", "num_heads")
    if not heads:
        return {}
    shared = _size_in(leaf.config, "num_key_value_heads") or heads
    return {QUERY: heads, KEY: shared, VALUE: shared}


def _rank(leaf: Leaf) -> tuple[Any, ...] | None:
    """A key that sorts layers from input to output, or None for a layer of a block whose role is unknown."""
    name = _module(leaf)
    place = place_of(leaf)
    stack = int("decoder" in leaf.parts[:-2])
    if place is not None:
        # A block runs its self-attention, then any cross-attention, then its MLP.
        step = 2 if place.role in (GATE, UP, DOWN) else int(place.is_cross)
        return stack, 1, int(place.block.rpartition(".")[2]), step, list(_ROLES).index(place.role)
    if _BLOCK.fullmatch(name):
        return None
    before = [rank for rank, pattern in enumerate(_BEFORE) if re.search(pattern, name)]
    after = [rank for rank, pattern in enumerate(_AFTER) if re.search(pattern, name)]
    return (stack, 0, before[0], natural_key(name)) if before else (2, 0, after[0], natural_key(name))


def in_order(kernels: Sequence[Leaf]) -> list[Leaf] | None:
    """The kernels from input to output, if all belong to a known transformer."""
    ranks = {leaf: _rank(leaf) for leaf in kernels if family_of(leaf.config) in TRANSFORMERS}
    if len(ranks) < len(kernels) or None in ranks.values():
        return None
    return sorted(kernels, key=lambda leaf: ranks[leaf] or ())
