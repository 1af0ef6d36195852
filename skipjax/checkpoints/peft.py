"""What the settings of a LoRA adapter say of its arrays, as the library PEFT reads them."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skipjax.checkpoints.arrays import Arrays, reading
from skipjax.errors import SkipjaxError
from skipjax.layers import FACTOR, Statement

PREFIX = "base_model.model."
_MERGE = "merge it into its model with merge_and_unload(), and save that"
# Each of these is either read here, or shows in the arrays, or changes no weight. Any other must be unset.
_UNDERSTOOD = {
    *("peft_type", "lora_alpha", "alpha_pattern", "use_rslora", "init_lora_weights"),
    *("r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("bias", "lora_bias", "modules_to_save", "fan_in_fan_out"),
    *("task_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode"),
    *("lora_dropout", "runtime_config", "megatron_core", "qalora_group_size"),
    *("eva_config", "corda_config", "astra_config", "lora_ga_config", "loftq_config"),
}
# The first leave the model's weights as they are. The others take out a part that can be found again from them.
_PLAIN_STARTS, _RECOMPUTED_STARTS = (
    ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora"),
    ("pissa", "olora"),
)


def _statement(settings: Mapping[str, Any], module: str, rank: int, path: Path) -> Statement:
    """The scale is alpha / rank or, with `use_rslora`, alpha / sqrt(rank). A module may have an alpha of its own."""
    if (kind := settings.get("peft_type") or "LORA") != "LORA":
        raise SkipjaxError(f"{path} is of a {kind} adapter, not LoRA; {_MERGE}")
    start = str(settings.get("init_lora_weights", True)).lower()
    unknown = [key for key, value in settings.items() if value and key not in _UNDERSTOOD]
    if unknown := unknown or ["init_lora_weights"] * (start not in _PLAIN_STARTS + _RECOMPUTED_STARTS):
        raise SkipjaxError(f"{path} has {unknown[0]} = {settings[unknown[0]]!r}, which skipjax cannot follow; {_MERGE}")
    patterns = settings.get("alpha_pattern") or {}
    own = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    scale = next(own, settings["lora_alpha"]) / rank ** (0.5 if settings.get("use_rslora") else 1)
    return Statement("configuration", scale=scale, start=start if start in _RECOMPUTED_STARTS else None)


def scaled(arrays: Arrays, settings: Mapping[str, Any], path: Path, prefix: str = PREFIX) -> Arrays:
    """The arrays, with what these settings, from `path`, say of each factor A."""
    found = {}
    with reading(path):
        # An adapter of another kind has no such factor, and is refused all the same.
        _statement({"lora_alpha": 1, **settings}, "", 1, path)
        for name, array in arrays.items():
            if (factor := FACTOR.fullmatch(name)) and factor[3] in ("A", "down"):
                stated = _statement(settings, factor[1].removeprefix(prefix), array.shape[0], path)
                found[name] = dataclasses.replace(array, stated=stated)
    return arrays | found


def scaled_by_header(arrays: Arrays, header: Mapping[str, str], path: Path) -> Arrays:
    """Diffusers keeps PEFT's settings in a safetensors header, under each component's name. kohya keeps its alpha."""
    if "ss_network_alpha" in header and not any(name.endswith(".alpha") for name in arrays):
        return scaled(arrays, {"lora_alpha": float(header["ss_network_alpha"])}, path)
    settings = json.loads(header.get("lora_adapter_metadata", "{}"))
    for prefix in (key.removesuffix("lora_alpha") for key in settings if key.endswith("lora_alpha")):
        own = {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
        arrays = arrays | scaled({name: a for name, a in arrays.items() if name.startswith(prefix)}, own, path, prefix)
    return arrays
