"""The machine that programs are made for. No other module asks JAX which it is, so tests can name another."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax

_FIRST_WITH_FUSED_ATTENTION = 8


@dataclass(frozen=True)
class Machine:
    """`platform` is "cpu", "gpu" or "tpu". `free_bytes` stands in for the free memory that each device reports."""

    platform: str
    devices: tuple[Any, ...]
    free_bytes: int | None = None


_stand_ins: list[Machine] = []
_traced_platform = contextvars.ContextVar[str | None]("traced_platform", default=None)


def machine() -> Machine:
    if platform := _traced_platform.get():
        return Machine(platform, ())
    return _stand_ins[-1] if _stand_ins else Machine(jax.default_backend(), tuple(jax.local_devices()))


def on_cpu() -> bool:
    return machine().platform == "cpu"


def has_fused_attention() -> bool:
    """Whether every device is an NVIDIA GPU of compute capability 8 or more: an A100, or a later one."""
    generations = [str(getattr(device, "compute_capability", "")).partition(".")[0] for device in machine().devices]
    oldest = min((int(generation) if generation.isdecimal() else 0 for generation in generations), default=0)
    return oldest >= _FIRST_WITH_FUSED_ATTENTION


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def traced_for(platform: str) -> Iterator[None]:
    """In this thread, trace as if for `platform`, so that what is read from a trace is the same on every machine.

    JAX remembers a function's trace, so trace one that is made for the purpose.
    """
    token = _traced_platform.set(platform)
    try:
        yield
    finally:
        _traced_platform.reset(token)


@contextlib.contextmanager
def pointed_at(other: Machine) -> Iterator[None]:
    """Make programs for `other`, in every thread. A task or trainer is fitted to a machine once, so make it inside."""
    _stand_ins.append(other)
    # JAX would otherwise reuse the programs that it traced for the previous machine.
    jax.clear_caches()
    try:
        yield
    finally:
        _stand_ins.pop()
        jax.clear_caches()
