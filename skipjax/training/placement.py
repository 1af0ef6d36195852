"""The device policy: how a task's runs and steps are laid out on the machine that `skipjax._common.devices` names.

The rules for CPU come from `benchmarks/layouts.py`, and those for a GPU from compiling for one (`tests/gpu`).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from skipjax._common.counting import largest_divisor
from skipjax._common.devices import cores, machine, on_cpu
from skipjax.data import Split
from skipjax.errors import SkipjaxError
from skipjax.training.memory import bytes_of, free_on_device, free_on_host
from skipjax.training.steps import Task

_CPU_CACHE_BYTES = 2**20
_CPU_MOST_ACTIVATION_BYTES = 2**23
_MOST_RUNS_OF_A_SMALL_BATCH = 8
_MOST_STEPS_IN_A_LOOP = 16
# The rest is for what no program reports: cuDNN's scratch space, the allocator's gaps, and Python.
_MEMORY_SHARE = 0.7
# To save a checkpoint, the host holds a batch's state, the rows that are kept, and their bytes.
_COPIES_ON_HOST = 3
_NARROW_UNITS = 32
_NHWC = (0, 3, 1, 2)


@dataclass(frozen=True)
class Profile:
    """What one run of a task needs, found from shapes alone.

    With `scan`, one call takes many steps. Without `vmap`, a batch's runs take each step one after another.
    """

    weight_bytes: int
    state_bytes: int
    activation_bytes: int
    convolutional: bool
    scan: bool

    @property
    def vmap(self) -> bool:
        """Under vmap a convolution is grouped. That is slow on CPU, and cuDNN has no backward kernels for it."""
        return not self.convolutional or not self.scan

    @property
    def bytes_per_run(self) -> int:
        """A generous guess: the state, gradients and a copy of the weights; activations and their cotangents."""
        return self.state_bytes + 2 * self.weight_bytes + 2 * self.activation_bytes

    def refuse_if_too_large(self) -> None:
        shares = 1 if on_cpu() else len(machine().devices)
        least, free = 3 * self.weight_bytes + self.activation_bytes // (2 * shares), free_on_device()
        if least > free:
            raise SkipjaxError(
                f"one run needs at least {least / 2**30:,.1f} GiB and {free / 2**30:,.1f} GiB is free; "
                "lower model.width or training.batch_size, or set training.remat = true"
            )

    def most_runs(self, extra_bytes: int = 0) -> int:
        """How many runs are worth putting on a device, if it has room. Each holds `extra_bytes` besides its state.

        On CPU, that is as many dense networks as stay in cache, or one of any other.
        """
        held = _COPIES_ON_HOST * self.state_bytes + extra_bytes
        most = int(_MEMORY_SHARE * free_on_host()) // (held * len(machine().devices))
        if on_cpu():
            is_large = self.convolutional or self.activation_bytes > _CPU_MOST_ACTIVATION_BYTES
            most = 1 if is_large else min(most, _CPU_CACHE_BYTES // self.weight_bytes)
        return max(1, min(most, _MOST_RUNS_OF_A_SMALL_BATCH) if on_cpu() or not self.vmap else most)


def room_on_device() -> int:
    return int(_MEMORY_SHARE * free_on_device())


def workers(bytes_per_batch: int) -> int:
    """How many batches to train at once. One small network cannot keep several cores busy, but several can."""
    if not on_cpu() or len(machine().devices) > 1:
        return 1
    return max(1, min(cores(), room_on_device() // bytes_per_batch))


def knows_its_step(task: Task) -> bool:
    """Whether steps with and without decorrelation are two programs. At a branch in one, the host waits for a GPU."""
    return not on_cpu() and bool(task.recipe.decorrelation) and task.recipe.decorrelation_every > 1


def loop_length(task: Task, scan: bool, vmap: bool) -> int | None:
    """The steps in each call, or None if that may vary.

    Only the host can end a GPU's loop of unknown length, so it would wait for the device at every step. A length that
    divides an epoch leaves no steps over. Runs that take turns make a step long enough by itself.
    """
    if on_cpu():
        return None if scan else 1
    most = _MOST_STEPS_IN_A_LOOP if scan and vmap and not knows_its_step(task) else 1
    return largest_divisor(task.steps_per_feed, most)


def step_options(task: Task) -> dict[str, Any] | None:
    """Compiler options. A narrow convolution's products are so small that sharing them between cores slows them."""
    widths = [layer.units for layer in task.layers.layers if layer.taps > 1]
    narrow = on_cpu() and 0 < max(widths, default=0) <= _NARROW_UNITS
    return {"xla_cpu_multi_thread_eigen": False} if narrow else None


def _convolutions(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "conv_general_dilated":
            yield equation.params["dimension_numbers"]
        for inner in jaxprs_in_params(equation.params):
            yield from _convolutions(inner)


def batch_shapes(task: Task) -> Split:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct((task.batch_size, *a.shape[1:]), a.dtype), task.data.train)


def profile(task: Task) -> Profile:
    """Trace a step without running it."""
    batch, state = batch_shapes(task), task.state_shapes

    def residuals(state: Any, batch: Split) -> Any:
        return jax.vjp(lambda params: task.loss(params, state, batch, jnp.int32(0)), state.params, has_aux=True)[1]

    traced = jax.make_jaxpr(lambda *given: residuals(*given)(jnp.float32(1)))(state, batch)
    saved = jax.eval_shape(residuals, state, batch)
    layouts = list(_convolutions(traced.jaxpr))
    # On CPU the built-in convolutions may be written as products.
    convolutional = bool(layouts) or (on_cpu() and task.is_convolutional)
    # Inside a loop XLA's CPU backend has no fast kernel for the transposed convolutions that autodiff makes.
    slow_in_loop = on_cpu() and any(layout.lhs_spec != _NHWC or layout.rhs_spec != (3, 2, 0, 1) for layout in layouts)
    return Profile(bytes_of(state.params), bytes_of(state), bytes_of(saved), convolutional, scan=not slow_in_loop)
