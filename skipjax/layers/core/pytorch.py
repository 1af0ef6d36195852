"""The arrays of a live PyTorch module, which is no pytree."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from skipjax.errors import SkipjaxError
from skipjax.layers.core.values import is_a


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Run a module in evaluation mode, without gradients. Each submodule gets its own mode back afterwards."""
    import torch

    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for part, training in modes:
            part.training = training


class ModuleArray(NamedTuple):
    """A parameter or buffer, under its `name` in the state dict.

    `modules` are those around it, outermost first, and `place` numbers the innermost among the model's `submodules`.
    """

    name: str
    value: Any
    is_buffer: bool
    modules: tuple[Any, ...]
    place: int


def submodules(module: Any, prefix: str = "", around: tuple[Any, ...] = ()) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """For the module and each one inside it: the prefix of its arrays' names, and the modules that lead to it."""
    if is_a(module, "torch", "ScriptModule", "WeightedQuantizedModule", "PackedParameter"):
        raise SkipjaxError(
            f"{prefix or 'the model '}{type(module).__name__} is scripted or quantised; pass the original"
        )
    yield prefix, (*around, module)
    # named_children would leave out a module that stands in two places.
    for name, child in module.named_modules(remove_duplicate=False):
        if name and "." not in name and name != "parametrizations":
            yield from submodules(child, f"{prefix}{name}.", (*around, module))


def _parameters(module: Any) -> Iterator[tuple[str, Any]]:
    """The module's own parameters. For a parametrised one, this is the value that the module uses."""
    for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
        if is_a(parameter, "torch", "UninitializedParameter"):
            raise SkipjaxError(f"the lazy {type(module).__name__} has no weights yet; call the model once first")
        yield name, parameter
    if is_a(getattr(module, "parametrizations", None), "torch"):
        for name in module.parametrizations:
            with evaluating(module):
                value = getattr(module, name)
            yield name, value


def module_arrays(model: Any) -> Iterator[ModuleArray]:
    for place, (prefix, modules) in enumerate(list(submodules(model))):
        for name, parameter in _parameters(modules[-1]):
            yield ModuleArray(prefix + name, parameter, False, modules, place)
        for name, buffer in modules[-1].named_buffers(recurse=False):
            yield ModuleArray(prefix + name, buffer, True, modules, place)
