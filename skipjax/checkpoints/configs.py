"""The JSON files beside a Hugging Face model's weights. They are only read: no code of the folder is run."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from skipjax.checkpoints.arrays import Arrays, reading
from skipjax.errors import SkipjaxError
from skipjax.layers import FACTOR, Statement, counterparts

MODEL = "config.json"
ADAPTER = "adapter_config.json"
# config.json describes only the files with these names. Any other in the folder may hold another model.
_DESCRIBED = re.compile(r"(pytorch_|flax_|diffusion_pytorch_)?model\b.*")
_PEFT_PREFIX = "base_model.model."


def _settings(path: Path) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def _lora_scale(settings: dict[str, Any], module: str, rank: int) -> float:
    """alpha / rank or, with `use_rslora`, alpha / sqrt(rank). `alpha_pattern` may give the module its own alpha."""
    patterns = settings.get("alpha_pattern") or {}
    own = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    power = 0.5 if settings.get("use_rslora") else 1
    return next(own, settings["lora_alpha"]) / rank**power


def _scaled(arrays: Arrays, path: Path) -> Arrays:
    """An adapter's arrays, with the scale that its configuration gives stated on each factor A."""
    settings = _settings(path)
    if settings is None:
        return arrays
    if settings.get("peft_type", "LORA") != "LORA":
        raise SkipjaxError(f"{path} is of a {settings['peft_type']} adapter, not LoRA; merge it into its model first")
    scaled = {}
    for name, array in arrays.items():
        if (found := FACTOR.fullmatch(name)) and found[3] == "A":
            with reading(path):
                scale = _lora_scale(settings, found[1].removeprefix(_PEFT_PREFIX), rank=array.shape[0])
            scaled[name] = dataclasses.replace(array, stated=Statement("configuration", scale=scale))
    return arrays | scaled


def described(arrays: Arrays, file: Path) -> Arrays:
    """The arrays of a file, with what its folder says of them."""
    if file.name.startswith("adapter_model"):
        return _scaled(arrays, file.with_name(ADAPTER))
    config = _settings(file.with_name(MODEL)) if _DESCRIBED.fullmatch(file.name) else None
    return {name: dataclasses.replace(array, config=config) for name, array in arrays.items()}


def on_base(adapter: Arrays, base: Arrays) -> Arrays:
    """The base model's arrays, with the adapter's factors beside them, and any whole modules of the adapter's."""
    targets = {name: f"{found[1]}.weight" if (found := FACTOR.fullmatch(name)) else name for name in adapter}
    adapted = {target for name, target in targets.items() if name != target}
    if not adapted:
        raise SkipjaxError("there is no LoRA adapter here to add to a base model; leave out --base")
    plain = {target: target.removeprefix(_PEFT_PREFIX).replace("base_layer.", "") for target in targets.values()}
    pairs = counterparts(list(dict.fromkeys(plain.values())), list(base))
    if missing := sorted(target for target in adapted if plain[target] not in pairs):
        raise SkipjaxError(
            f"the base model has no {plain[missing[0]]!r}; give the model that the adapter was trained on"
        )
    config = next(iter(base.values())).config
    joined = dict(base)
    for name, target in targets.items():
        module = name.removesuffix(".alpha") if name.endswith(".alpha") else target.removesuffix(".weight")
        if f"{module}.weight" in adapted:
            # A factor or its alpha moves into the base model's module.
            renamed = pairs[plain[f"{module}.weight"]].removesuffix(".weight") + name[len(module) :]
        else:
            renamed = pairs.get(plain[target], plain[target])
        joined[renamed] = dataclasses.replace(adapter[name], config=config)
    return joined
