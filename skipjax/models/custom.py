"""The user's own Flax module as a model."""

import inspect
from typing import Any

import flax.linen as nn
from jax import Array

from skipjax.errors import SkipjaxError
from skipjax.imports import import_object

# The usual names of the argument that sets a module's mode, and the value that each takes in training.
_MODE_ARGUMENTS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def accepted_arguments(path: str) -> set[str]:
    """The keywords that the class or factory at `path` takes."""
    factory = import_object(path)
    if not callable(factory):
        raise SkipjaxError(f"{path!r} is not callable; name a flax.linen.Module class or a function that returns one")
    return set(inspect.signature(factory).parameters)


def build_custom(path: str, classes: int, arguments: dict[str, Any]) -> nn.Module:
    """Call the class or factory at `path`, giving it the number of classes if it takes one."""
    accepted = accepted_arguments(path)
    sizes = {name: classes for name in ("classes", "num_classes") if name in accepted}
    # Flax modules are hashed by their fields, so TOML's lists become tuples.
    given = {key: tuple(value) if isinstance(value, list) else value for key, value in arguments.items()}
    try:
        module = import_object(path)(**(sizes | given))
    except TypeError as error:
        raise SkipjaxError(f"cannot build {path!r} ({error}); give its arguments under [model.args]") from None
    if not isinstance(module, nn.Module):
        raise SkipjaxError(f"{path!r} gives a {type(module).__name__}; name a flax.linen.Module")
    return module


def call_arguments(model: nn.Module, train: bool, gates: Array | None = None) -> dict[str, Any]:
    """The keywords that put a module in training or evaluation mode, by whichever name it uses."""
    accepted = inspect.signature(model.__call__).parameters
    mode = {name: train == value for name, value in _MODE_ARGUMENTS.items() if name in accepted}
    return mode if gates is None else mode | {"gates": gates}
