"""A live PyTorch module, read by the types of its modules."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from skipjax.errors import SkipjaxError
from skipjax.layers.values import Statement, is_a

BASIS = "module type"
_NORMS = ("_NormBase", "LayerNorm", "GroupNorm", "RMSNorm")


def config_of(module: Any) -> Mapping[str, Any] | None:
    """The configuration of a Hugging Face model."""
    config: Any = getattr(module, "config", None)
    return config.to_dict() if is_a(config, "transformers") else None


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Evaluation mode without gradients. Each submodule gets its own mode back afterwards."""
    import torch

    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for part, training in modes:
            part.training = training


def _of_parameter(owner: Any, name: str, rank: int) -> Statement | None:
    """None for a parameter of a module whose type tells nothing."""
    # Pruning and the older weight and spectral norms rename the parameter.
    name = re.sub(r"_(orig|v)$", "", name)
    if is_a(owner, "torch", *_NORMS):
        return Statement(BASIS, role="norm parameter")
    if name == "weight" and is_a(owner, "torch", "Embedding", "EmbeddingBag"):
        return Statement(BASIS, role="embedding")
    if name == "weight" and is_a(owner, "torch", "_ConvNd"):
        return Statement(BASIS, ("io" if owner.transposed else "oi") + "t" * (rank - 2), groups=owner.groups)
    if name == "weight" and is_a(owner, "torch", "Bilinear"):
        return Statement(BASIS, "oii")
    if name == "weight" and is_a(owner, "transformers", "Conv1D"):
        return Statement(BASIS, "io")
    if (
        "weight" in name
        and rank == 2
        and is_a(owner, "torch", "Linear", "RNNBase", "RNNCellBase", "MultiheadAttention")
    ):
        return None if name.endswith("_g") else Statement(BASIS, "oi")
    return None


def _own_arrays(owner: Any) -> Iterator[tuple[str, Any, Statement | None]]:
    for name, parameter in owner.named_parameters(recurse=False, remove_duplicate=False):
        if is_a(parameter, "torch", "UninitializedParameter"):
            raise SkipjaxError(f"the lazy {type(owner).__name__} has no weights yet; call the model once first")
        yield name, parameter, _of_parameter(owner, name, parameter.ndim)
    for name in owner.parametrizations if is_a(getattr(owner, "parametrizations", None), "torch") else ():
        with evaluating(owner):
            value = getattr(owner, name)
        yield name, value, _of_parameter(owner, name, value.ndim)
    role = "running statistic" if is_a(owner, "torch", *_NORMS) else "mask or buffer"
    for name, buffer in owner.named_buffers(recurse=False):
        yield name, buffer, Statement(BASIS, role=role, trainable=False)


def _modules(module: Any, prefix: str, scale: float | None) -> Iterator[tuple[str, Any, float | None]]:
    """Each module under its prefix, with the factor of the LoRA adapter that it belongs to."""
    if is_a(module, "torch", "ScriptModule", "WeightedQuantizedModule", "PackedParameter"):
        raise SkipjaxError(
            f"{prefix or 'the model '}{type(module).__name__} is scripted or quantised; pass the original"
        )
    yield prefix, module, scale
    scales = getattr(module, "scaling", None) if is_a(module, "peft") else None
    if isinstance(scales, dict) and scales:
        scale = 0.0 if module.merged or module.disable_adapters else next(iter(scales.values()))
    # named_children would leave out a module that stands in two places.
    for name, child in module.named_modules(remove_duplicate=False):
        if name and "." not in name and name != "parametrizations":
            yield from _modules(child, f"{prefix}{name}.", scale)


def _runs_in_order(modules: list[Any]) -> bool:
    """Whether all modules are PyTorch's own, and only `Sequential` holds others."""
    holders = [module for module in modules if next(module.children(), None) is not None]
    is_plain = all(type(module).__module__.startswith("torch.") for module in modules)
    return is_plain and all(type(module).__name__ == "Sequential" for module in holders)


def arrays(model: Any) -> Iterator[tuple[str, Any, Statement | None]]:
    """Each parameter and buffer under its name in the state dict. A parametrised one is the value that is used."""
    found = list(_modules(model, "", None))
    is_ordered = _runs_in_order([module for _, module, _ in found])
    for place, (prefix, module, scale) in enumerate(found):
        for name, array, said in _own_arrays(module):
            if said is not None or scale is not None:
                said = dataclasses.replace(said or Statement(BASIS), place=place if is_ordered else None, scale=scale)
            yield prefix + name, array, said
