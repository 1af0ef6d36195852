"""The signal of a run, as a sweep logs it."""

import math
from typing import Any

import jax
import numpy as np

from skipjax.data import Split
from skipjax.diagnosis import JaxProgram, Signal, signal_of
from skipjax.models import apply_in_training
from skipjax.training.steps import State, Task

_GATES = "skipjax gates"
_EXAMPLES, _MOST_IMAGES, _MOST_TOKENS = 128, 32, 1024
# More examples than a batch has cannot fill the memory if each has no more values than this, and meets no window.
_SMALL_EXAMPLE = 4096


def watched_examples(task: Task) -> int:
    """On how many training examples the signal is taken."""
    data, values = task.data, math.prod(task.data.train.x.shape[1:])
    if data.vocabulary:
        return min(task.batch_size, len(data.train.y), max(2, _MOST_TOKENS // values))
    is_light = values <= _SMALL_EXAMPLE and not task.is_convolutional
    return min(len(data.train.y), _EXAMPLES if is_light else min(task.batch_size, _MOST_IMAGES))


class SignalMeter:
    """Takes the signal of runs like `state`, which may hold shapes alone, on `examples`.

    The network is in training mode, since a batch norm's running statistics mean nothing at the start.
    """

    def __init__(self, task: Task, state: State, examples: Split) -> None:
        self._task, self._count = task, len(examples.y)
        variables, x = jax.eval_shape(lambda run, x: (self._variables(run), task.data.scale(x)), state, examples.x)
        self._program = JaxProgram(self._outputs, variables, x, task.objective, task.layout)
        self.outline = self._program.probes.outline
        names = [layer.name for layer in task.layers.layers]
        if task.stacking and len(names) == len(self.outline.layers):
            # Stacked arrays have names of their own, but their layers run in the same order.
            self.outline = self._program.outline_with(names)

    def _variables(self, state: State) -> dict[str, Any]:
        return self._task.stacked(state.variables) | {_GATES: state.gates}

    def _outputs(self, variables: dict[str, Any], x: jax.Array) -> jax.Array:
        task, own = self._task, dict(variables)
        gates, model = own.pop(_GATES), task.model.clone(remat=True) if task.remat else task.model
        mutable = [name for name in own if name != "params"]
        return task.as_rows(apply_in_training(model, own, x, jax.random.key(0), mutable, gates)[0])

    def readings(self, examples: Split, state: State) -> Any:
        """A pure function of one run."""
        return self._program.readings(self._variables(state), self._task.data.scale(examples.x), examples.y)

    def signals(self, readings: Any) -> Signal:
        """From the `readings` of several runs, on the host, to a signal with a row for each."""
        arrays, structure = jax.tree.flatten(readings)
        rows = (jax.tree.unflatten(structure, row) for row in zip(*map(np.asarray, arrays), strict=True))
        return Signal.stacked([signal_of([self._program.batch_signal(row, self._count)]) for row in rows])
