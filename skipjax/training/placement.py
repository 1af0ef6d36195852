"""How to run a task on this machine: how many runs to vmap, whether to scan, and how many batches at once.

The rules for CPU come from `benchmarks/layouts.py`.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import psutil
from jax.extend.core import jaxprs_in_params

from skipjax.data.dataset import Split
from skipjax.errors import SkipjaxError
from skipjax.training.steps import Task

_CPU_CACHE_BYTES = 2**20
_CPU_MOST_RUNS = 8
_CPU_MOST_ACTIVATION_BYTES = 2**23
_MEMORY_SHARE = 0.6
_NARROW_UNITS = 32
_NHWC = (0, 3, 1, 2)


@dataclass(frozen=True)
class Profile:
    """What one run of a task needs, found from shapes alone."""

    weight_bytes: int
    activation_bytes: int
    convolutional: bool
    scan: bool

    @property
    def bytes_per_run(self) -> int:
        """Weights, gradients, two moments and a copy; activations and their cotangents."""
        return 5 * self.weight_bytes + 2 * self.activation_bytes

    def refuse_if_too_large(self) -> None:
        least, free = 3 * self.weight_bytes + self.activation_bytes // 2, free_memory()
        if least > free:
            raise SkipjaxError(
                f"one run needs at least {least / 2**30:,.1f} GiB and {free / 2**30:,.1f} GiB is free; "
                "lower model.width or training.batch_size"
            )

    def runs_per_device(self) -> int:
        """As many as fit in an accelerator. On CPU, as many dense networks as stay in cache, or one of any other."""
        if jax.default_backend() != "cpu":
            return max(1, int(_MEMORY_SHARE * free_memory() / self.bytes_per_run))
        if self.convolutional or self.activation_bytes > _CPU_MOST_ACTIVATION_BYTES:
            return 1
        return max(1, min(_CPU_MOST_RUNS, _CPU_CACHE_BYTES // self.weight_bytes))


def free_memory() -> int:
    """Bytes free on the fullest local device."""
    stats = [device.memory_stats() or {} for device in jax.local_devices()]
    free = [entry["bytes_limit"] - entry["bytes_in_use"] for entry in stats if "bytes_limit" in entry]
    return min(free, default=psutil.virtual_memory().available)


def workers(bytes_per_batch: int) -> int:
    """How many batches to train at once. One small network cannot keep several cores busy, but several can."""
    if jax.default_backend() != "cpu" or jax.local_device_count() > 1:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, int(_MEMORY_SHARE * free_memory() / bytes_per_batch)))


def step_options(task: Task) -> dict[str, Any] | None:
    """Compiler options. A narrow convolution's products are so small that sharing them between cores slows them."""
    widths = [layer.units for layer in task.layers.layers if layer.taps > 1]
    narrow = jax.default_backend() == "cpu" and 0 < max(widths, default=0) <= _NARROW_UNITS
    return {"xla_cpu_multi_thread_eigen": False} if narrow else None


def _convolutions(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "conv_general_dilated":
            yield equation.params["dimension_numbers"]
        for inner in jaxprs_in_params(equation.params):
            yield from _convolutions(inner)


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def batch_shapes(task: Task) -> Split:
    return Split(*(jax.ShapeDtypeStruct((task.batch_size, *a.shape[1:]), a.dtype) for a in task.data.train))  # type: ignore[arg-type]


def profile(task: Task) -> Profile:
    """Trace a step without running it."""
    batch, state = batch_shapes(task), jax.eval_shape(task.start, jnp.uint32(0))

    def residuals(state: Any, batch: Split) -> Any:
        return jax.vjp(lambda params: task.loss(params, state, batch, jnp.int32(0)), state.params, has_aux=True)[1]

    traced = jax.make_jaxpr(lambda *given: residuals(*given)(jnp.float32(1)))(state, batch)
    saved = jax.eval_shape(residuals, state, batch)
    convolutional = any(layer.taps > 1 for layer in task.layers.layers)
    layouts = list(_convolutions(traced.jaxpr))
    # Inside a loop XLA's CPU backend has no fast kernel for the transposed convolutions that autodiff makes.
    slow_in_loop = any(layout.lhs_spec != _NHWC or layout.rhs_spec != (3, 2, 0, 1) for layout in layouts)
    return Profile(
        _bytes(state.params),
        _bytes(saved),
        convolutional or bool(layouts),
        jax.default_backend() != "cpu" or not slow_in_loop,
    )
