"""What the types of a live PyTorch model's modules say of its arrays."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from skipjax.layers.core.pytorch import ModuleArray, module_arrays, submodules
from skipjax.layers.core.values import Statement, is_a

MODULE_TYPE = "module type"
_NORMS = ("_NormBase", "LayerNorm", "GroupNorm", "RMSNorm")


def config_of(module: Any) -> Mapping[str, Any] | None:
    """The configuration of a Hugging Face model."""
    config: Any = getattr(module, "config", None)
    return config.to_dict() if is_a(config, "transformers") else None


def _of_parameter(owner: Any, name: str, rank: int) -> Statement | None:
    """What the type of the module `owner` says of its parameter, or None if it says nothing."""
    # Pruning and the older weight and spectral norms rename the parameter.
    name = re.sub(r"_(orig|v)$", "", name)
    if is_a(owner, "torch", *_NORMS):
        return Statement(MODULE_TYPE, role="norm parameter")
    if name == "weight" and is_a(owner, "torch", "Embedding", "EmbeddingBag"):
        return Statement(MODULE_TYPE, role="embedding")
    if name == "weight" and is_a(owner, "torch", "_ConvNd"):
        return Statement(MODULE_TYPE, ("io" if owner.transposed else "oi") + "t" * (rank - 2), groups=owner.groups)
    if name == "weight" and is_a(owner, "torch", "Bilinear"):
        return Statement(MODULE_TYPE, "oii")
    if name == "weight" and is_a(owner, "transformers", "Conv1D"):
        return Statement(MODULE_TYPE, "io")
    is_matrix = "weight" in name and rank == 2 and not name.endswith("_g")
    if is_matrix and is_a(owner, "torch", "Linear", "RNNBase", "RNNCellBase", "MultiheadAttention"):
        return Statement(MODULE_TYPE, "oi")
    return None


def _of_array(array: ModuleArray) -> Statement | None:
    owner = array.modules[-1]
    if not array.is_buffer:
        return _of_parameter(owner, array.name.rpartition(".")[2], array.value.ndim)
    role = "running statistic" if is_a(owner, "torch", *_NORMS) else "mask or buffer"
    return Statement(MODULE_TYPE, role=role, trainable=False, epsilon=getattr(owner, "eps", None))


def _lora_scale(array: ModuleArray) -> float | None:
    """The number that multiplies the update of the innermost PEFT adapter around the array, if there is one."""
    for module in reversed(array.modules):
        scales = getattr(module, "scaling", None) if is_a(module, "peft") else None
        if isinstance(scales, dict) and scales:
            return 0.0 if module.merged or module.disable_adapters else next(iter(scales.values()))
    return None


def _runs_in_order(modules: list[Any]) -> bool:
    """Whether all modules are PyTorch's own, and only `Sequential` holds others."""
    holders = [module for module in modules if next(module.children(), None) is not None]
    is_plain = all(type(module).__module__.startswith("torch.") for module in modules)
    return is_plain and all(type(module).__name__ == "Sequential" for module in holders)


def stated_arrays(model: Any) -> Iterator[tuple[ModuleArray, Statement | None]]:
    """Each parameter and buffer, with what the modules around it say of it."""
    is_ordered = _runs_in_order([modules[-1] for _, modules in submodules(model)])
    for array in module_arrays(model):
        said = _of_array(array)
        scale = _lora_scale(array)
        if said is not None or scale is not None:
            place = array.place if is_ordered else None
            said = dataclasses.replace(said or Statement(MODULE_TYPE), place=place, scale=scale)
        yield array, said
