"""A PyTorch module under diagnosis. Importing this imports PyTorch."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import torch

from skipjax.diagnosis.flow import Step
from skipjax.diagnosis.network import Examined, ExampleBatch, example_losses
from skipjax.diagnosis.parts import parts_of
from skipjax.diagnosis.probes import probes_of
from skipjax.diagnosis.signal import BatchSignal
from skipjax.diagnosis.torch_flow import Call, Recorder, Watcher
from skipjax.errors import SkipjaxError, blaming
from skipjax.layers import load
from skipjax.measures import ForeignCaller
from skipjax.objectives import Objective

_CALLER = ForeignCaller(takes_tensors=True)


class _Cutter(Watcher):
    """Puts zeros in these slots of these calls."""

    def __init__(self, slots: Mapping[Call, Collection[int]]) -> None:
        super().__init__()
        self._slots = slots
        self.missed = set(slots)

    def before(self, call: Call, operands: list[Any]) -> list[Any]:
        self.missed.discard(call)
        given = list(operands)
        for slot in self._slots.get(call, ()):
            given[slot] = given[slot].zero_() if call.is_in_place and not slot else torch.zeros_like(given[slot])
        return given


class _Reader(Watcher):
    """Takes the mean square, the variance over examples and each unit's peak at these steps."""

    def __init__(self, steps: Collection[Step]) -> None:
        super().__init__()
        self._steps = {step.site: step for step in steps}
        self.found: dict[Any, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(("size", "spread", "peaks"), np.nan))

    def after(self, call: Call, operands: list[Any], position: int, result: torch.Tensor) -> None:
        if step := self._steps.get((call, position)):
            value = result.detach().float()
            figures = {"size": value.square().mean(), "spread": value.var(step.example_axis or 0, correction=0).mean()}
            if step.unit_axis is not None:
                figures["peaks"] = value.abs().movedim(step.unit_axis, 0).flatten(1).amax(1)
            self.found[step.site] = {name: load(figure) for name, figure in figures.items()}


class TorchNetwork(Examined):
    """`apply(model, x)` returns one tensor. The model is left as it was, with its mode and its gradients."""

    def __init__(self, apply: Callable[[Any, Any], Any], model: torch.nn.Module, x: Any, objective: Objective) -> None:
        self._apply, self._model = apply, model
        self._losses = jax.jit(functools.partial(example_losses, objective))
        self._cotangent = jax.jit(jax.grad(objective.mean_loss))
        self._shapes: dict[Any, tuple[int, ...]] = {}
        with blaming("the model fails on the first batch", "give inputs that it takes, or an `apply` that calls it"):
            self._shapes[self._key(x)] = _CALLER(self._record, model, x).shape
        self.parts, self._probes = parts_of(self.flow), probes_of(self.flow)
        self.outline = self._probes.outline

    def _record(self, model: torch.nn.Module, x: Any) -> torch.Tensor:
        recorder = Recorder(model, x)
        with recorder.watching(model):
            outputs = self._apply(model, x)
        self.flow, self._kernels = recorder.flow(outputs), recorder.kernels
        return outputs

    def _watched(self, watcher: Watcher, model: torch.nn.Module, x: Any) -> torch.Tensor:
        with watcher.watching(model):
            return self._apply(model, x)

    @staticmethod
    def _key(x: Any) -> Any:
        return tuple(array.shape for array in jax.tree.leaves(x))

    def output_shape(self, x: Any) -> tuple[int, ...]:
        if self._key(x) not in self._shapes:
            self._shapes[self._key(x)] = _CALLER(self._apply, self._model, x).shape
        return self._shapes[self._key(x)]

    def _squared_gradients(self, reader: _Reader, y: Any, model: torch.nn.Module, x: Any) -> dict[str, torch.Tensor]:
        parameters = dict(model.named_parameters())
        kernels = {name: parameters[name] for names in self._kernels.values() for name in names}
        frozen = [kernel.requires_grad_() for kernel in kernels.values() if not kernel.requires_grad]
        try:
            with torch.enable_grad():
                outputs = self._watched(reader, model, x)
            cotangent = torch.from_numpy(np.array(self._cotangent(jnp.asarray(load(outputs)), y))).to(outputs)
            gradients = torch.autograd.grad(outputs, list(kernels.values()), cotangent, materialize_grads=True)
        finally:
            for kernel in frozen:
                kernel.requires_grad_(False)
        return {name: gradient.float().square().sum() for name, gradient in zip(kernels, gradients, strict=True)}

    def signal(self, batch: ExampleBatch) -> BatchSignal:
        steps, probes = self.flow.steps, self._probes
        reader = _Reader([steps[number] for number in (*probes.states, *probes.updates, *probes.units.values())])
        squares = _CALLER(functools.partial(self._squared_gradients, reader, batch.y), self._model, batch.x)
        squares = jax.device_get(squares)

        def figure(name: str, number: int) -> Any:
            return reader.found[steps[number].site][name]

        return BatchSignal(
            len(batch.y),
            sizes=[figure("size", number) for number in probes.states],
            spreads=[figure("spread", number) for number in probes.states],
            updates=[figure("size", number) for number in probes.updates],
            gradients=[sum(squares[name] for name in self._kernels[layer]) for layer in self.outline.layers],
            peaks=[
                np.broadcast_to(figure("peaks", probes.units[layer]), units) if units else None
                for layer, units in zip(self.outline.layers, self.outline.watched, strict=True)
            ],
        )

    def losses(self, batch: ExampleBatch, cut: Collection[int]) -> np.ndarray:
        slots = defaultdict(set)
        for edge in (edge for place in cut for edge in self.parts[place].edges):
            call, _ = cast(tuple[Call, int], self.flow.steps[edge.step].site)
            slots[call].add(edge.slot)
        cutter = _Cutter(slots)
        outputs = _CALLER(functools.partial(self._watched, cutter), self._model, batch.x)
        if cutter.missed:
            raise SkipjaxError(
                f"the module {min(cutter.missed).module!r} takes another path on another batch, so its parts cannot "
                "be cut; make it run the same code on every batch"
            )
        return np.asarray(self._losses(outputs, batch.y), float)
