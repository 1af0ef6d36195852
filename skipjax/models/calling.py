"""Calling any module in training or in evaluation mode."""

import dataclasses
import inspect
import re
from collections.abc import Iterable
from typing import Any

import flax.linen as nn
import jax
from jax import Array

_ON_IN_TRAINING = re.compile(r"(is_|in_)?train(ing)?(_mode)?")
_OFF_IN_TRAINING = re.compile(
    r"(is_|in_)?(eval|evaluation|evaluating|inference|test|testing|deterministic)(_mode)?|use_running_(average|stats)"
)


def switches(names: Iterable[str], train: bool) -> dict[str, bool]:
    """Those of the names that set a module's mode, each with its value in this one."""
    on = {name: train for name in names if _ON_IN_TRAINING.fullmatch(name)}
    return on | {name: not train for name in names if _OFF_IN_TRAINING.fullmatch(name)}


def mode_arguments(module: Any, train: bool, gates: Array | None = None) -> dict[str, Any]:
    """The keywords that put a module in training or evaluation mode, by whichever name it uses."""
    mode = switches(inspect.signature(module.__call__).parameters, train)
    return mode if gates is None else mode | {"gates": gates}


def mode_fields(module: nn.Module, train: bool) -> dict[str, bool]:
    """As `mode_arguments`, for a mode that is set as the module is made. Flax refuses one that is given both ways."""
    arguments = mode_arguments(module, train)
    names = [field.name for field in dataclasses.fields(module) if field.name not in arguments]
    return switches([name for name in names if isinstance(getattr(module, name), bool | None)], train)


def in_mode(module: nn.Module, train: bool) -> nn.Module:
    """The module with its `mode_fields`. Call it with its `mode_arguments`."""
    fields: dict[str, Any] = mode_fields(module, train)
    return module.clone(**fields) if fields else module


def streams_of(key: Array) -> dict[str, Array]:
    """The `rngs` of a training step. Flax draws any stream that is not given from "params", so every name works."""
    return {"dropout": key, "params": jax.random.fold_in(key, 1)}


def apply_in_training(
    module: nn.Module, variables: Any, x: Array, key: Array, mutable: Any, gates: Array | None = None
) -> tuple[Any, dict[str, Any]]:
    """The module's outputs in training mode, and the `mutable` collections after that."""
    mode = mode_arguments(module, True, gates)
    outputs, changed = in_mode(module, True).apply(variables, x, mutable=mutable, rngs=streams_of(key), **mode)
    return outputs, dict(changed)
