"""The JSON files beside a Hugging Face model's weights. They are only read: no code of the folder is run."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from skipjax.checkpoints import peft
from skipjax.checkpoints.arrays import Arrays, reading
from skipjax.errors import SkipjaxError
from skipjax.layers import FACTOR, Statement, counterparts

MODEL = "config.json"
ADAPTER = "adapter_config.json"
# config.json describes only the files with these names. Any other in the folder may hold another model.
_DESCRIBED = re.compile(r"(pytorch_|flax_|diffusion_pytorch_)?model\b.*")
_TOKEN_READERS = re.compile(r"ForCausalLM|ForMaskedLM|LMHeadModel|ForConditionalGeneration")


def _settings(path: Path) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def shards_in(index: Path) -> dict[str, str]:
    """From an index, the name of the file that holds each array."""
    with reading(index):
        files = dict(json.loads(index.read_bytes())["weight_map"])
        if any(Path(name).name != name for name in files.values()):
            raise SkipjaxError(f"{index} points outside its folder; keep the shards beside their index")
    return files


def _reads_tokens(config: dict[str, Any], has_biased_head: bool) -> bool:
    """A speech model may write tokens and read none. Its head then has a bias, which serves if no class is stated."""
    kinds = config.get("architectures")
    return bool(_TOKEN_READERS.search(str(kinds))) if kinds else not has_biased_head


def _with_lone_head_as_embedding(arrays: Arrays, config: dict[str, Any]) -> Arrays:
    """An exporter may keep a tied array under the head's name alone. A model that reads tokens has an embedding."""
    tables = [
        name for name, array in arrays.items() if array.shape[:1] == (config.get("vocab_size"),) and array.shape[1:]
    ]
    if len(tables) != 1 or not tables[0].endswith("lm_head.weight") or config.get("tie_word_embeddings") is False:
        return arrays
    if not _reads_tokens(config, has_biased_head=tables[0].removesuffix("weight") + "bias" in arrays):
        return arrays
    stated = Statement("configuration", role="embedding")
    return arrays | {tables[0]: dataclasses.replace(arrays[tables[0]], stated=stated)}


def described(arrays: Arrays, file: Path) -> Arrays:
    """The arrays of a file, with what its folder says of them."""
    if file.name.startswith("adapter_model"):
        settings = _settings(file.with_name(ADAPTER))
        return arrays if settings is None else peft.scaled(arrays, settings, file.with_name(ADAPTER))
    config = _settings(file.with_name(MODEL)) if _DESCRIBED.fullmatch(file.name) else None
    arrays = _with_lone_head_as_embedding(arrays, config) if config else arrays
    return {name: dataclasses.replace(array, config=config) for name, array in arrays.items()}


def on_base(adapter: Arrays, base: Arrays) -> Arrays:
    """The base model's arrays, with the adapter's factors beside them, and any whole modules of the adapter's."""
    targets = {name: f"{found[1]}.weight" if (found := FACTOR.fullmatch(name)) else name for name in adapter}
    adapted = {target for name, target in targets.items() if name != target}
    if not adapted:
        raise SkipjaxError("there is no LoRA adapter here to add to a base model; leave out --base")
    plain = {target: target.removeprefix(peft.PREFIX).replace("base_layer.", "") for target in targets.values()}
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
