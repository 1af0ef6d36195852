"""A JAX network under diagnosis. One compiled program gives its signal, and one its losses under any cuts."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from skipjax.diagnosis.flow import Edge, Step
from skipjax.diagnosis.jax_flow import Site, flow_of
from skipjax.diagnosis.jax_running import Place, run
from skipjax.diagnosis.network import Examined, ExampleBatch, example_losses
from skipjax.diagnosis.parts import Part, parts_of
from skipjax.diagnosis.probes import probes_of
from skipjax.diagnosis.signal import BatchSignal, Outline
from skipjax.layers import Layout, Tracing, stack_index, stored_factors
from skipjax.objectives import Objective


def _site(step: Step) -> Site:
    return cast(Site, step.site)


def _place(step: Step) -> Place:
    return (*_site(step).path, _site(step).position)


def _read(step: Step, figures: Collection[str], value: Array) -> dict[str, Array]:
    value, found = lax.stop_gradient(value).astype(jnp.float32), {}
    if "size" in figures:
        found["size"] = jnp.square(value).mean()
    if "spread" in figures:
        found["spread"] = value.var(axis=step.example_axis or 0).mean()
    if "peaks" in figures:
        found["peaks"] = jnp.abs(value).max(axis=[axis for axis in range(value.ndim) if axis != step.unit_axis])
    return found


class JaxProgram:
    """`apply`, traced for variables and a batch of inputs of these shapes. It must return one array."""

    def __init__(
        self, apply: Callable[[Any, Any], Array], variables: Any, x: Any, objective: Objective, layout: Layout
    ) -> None:
        self._tracing, self._objective = Tracing(apply, variables, x), objective
        self.flow, self._inventory = flow_of(self._tracing, layout)
        self.probes = probes_of(self.flow)
        self.output_shape = self._tracing.program.out_avals[0].shape
        self._factors = stored_factors(self._inventory)

    def outline_with(self, names: Sequence[str]) -> Outline:
        """The outline, had the layers these names."""
        flow, new = self.flow, dict(zip(self.flow.layers, names, strict=True))
        steps = [
            replace(step, layers=tuple(map(new.__getitem__, step.layers))) if step.layers else step
            for step in flow.steps
        ]
        return probes_of(replace(flow, steps=steps, layers={new[name]: flow.layers[name] for name in new})).outline

    def _arrays(self, variables: Any) -> dict[str, Any]:
        values = jax.tree.leaves(variables)
        return {leaf.name: values[leaf.position or 0] for leaf in self._tracing.family.leaves}

    def _run(self, arrays: dict[str, Any], x: Any, gates: Any, probes: Any) -> tuple[Array, Any]:
        (outputs,), readings = run(self._tracing.program, [*arrays.values(), *jax.tree.leaves(x)], gates, probes)
        return outputs, readings

    def _probes(self) -> dict[Place, Callable[[Array], Any]]:
        figures, steps = defaultdict[Place, set[str]](set), {}
        asked = {"size": self.probes.states + self.probes.updates, "spread": self.probes.states}
        for figure, numbers in (*asked.items(), ("peaks", self.probes.units.values())):
            for step in (self.flow.steps[number] for number in numbers):
                figures[_place(step)].add(figure)
                steps[_place(step)] = step
        return {place: functools.partial(_read, steps[place], own) for place, own in figures.items()}

    def readings(self, variables: Any, x: Any, y: Any) -> Any:
        """A pure function, whose result `batch_signal` puts in order on the host."""
        arrays = self._arrays(variables)

        def loss(kernels: dict[str, Array]) -> tuple[Array, Any]:
            outputs, readings = self._run(arrays | kernels, x, {}, self._probes())
            return self._objective.mean_loss(outputs, y), readings

        kernels = {factor.name: arrays[factor.name] for factors in self._factors.values() for factor in factors}
        gradients, readings = jax.grad(loss, has_aux=True)(kernels)
        squares = {}
        for layer in {layer.array: layer for layer in self._inventory.layers}.values():
            parts = [jnp.square(gradients[factor.name].astype(jnp.float32)) for factor in self._factors[layer.array]]
            within = [axis for axis, letter in enumerate(layer.axes) if letter != "s"]
            squares[layer.array] = sum(part.sum(within if part.shape == layer.shape else None) for part in parts)
        return readings, squares

    def batch_signal(self, found: Any, examples: int) -> BatchSignal:
        readings, squares = found

        def figure(name: str, number: int) -> Any:
            step = self.flow.steps[number]
            return readings[_place(step)][name][_site(step).turns]

        layers, units = self._inventory.layers, self.probes.units
        return BatchSignal(
            examples,
            sizes=[figure("size", number) for number in self.probes.states],
            spreads=[figure("spread", number) for number in self.probes.states],
            updates=[figure("size", number) for number in self.probes.updates],
            gradients=[np.asarray(squares[a.array])[stack_index(a)[: np.ndim(squares[a.array])]] for a in layers],
            peaks=[figure("peaks", units[layer.name]) if layer.name in units else None for layer in layers],
        )

    @functools.cached_property
    def compiled_readings(self) -> Callable[..., Any]:
        return jax.jit(self.readings)

    @functools.cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.flow)

    @functools.cached_property
    def _edges(self) -> dict[Edge, int]:
        """A number for each edge that some cut puts zeros on."""
        return {edge: at for at, edge in enumerate(dict.fromkeys(e for part in self.parts for e in part.edges))}

    def open_edges(self, cut: Collection[int]) -> np.ndarray:
        """The last argument of `compiled_losses`, for the parts at these places. Its last entry is always true."""
        is_open = np.ones(len(self._edges) + 1, bool)
        is_open[[self._edges[edge] for place in cut for edge in self.parts[place].edges]] = False
        return is_open

    @functools.cached_property
    def compiled_losses(self) -> Callable[..., Array]:
        """From variables, inputs, targets and `open_edges` to each example's loss."""
        numbers: dict[Place, np.ndarray] = {}
        for edge, number in self._edges.items():
            site = _site(self.flow.steps[edge.step])
            numbers.setdefault((*site.path, edge.slot), np.full(site.lengths, len(self._edges)))[site.turns] = number

        def losses(variables: Any, x: Any, y: Array, is_open: Array) -> Array:
            gates = {place: is_open[table] for place, table in numbers.items()}
            return example_losses(self._objective, self._run(self._arrays(variables), x, gates, {})[0], y)

        return jax.jit(losses)


class JaxPrograms:
    """A program for each shape of batch. Networks that differ only in their weights share one of these."""

    def __init__(self, apply: Callable[[Any, Any], Array], objective: Objective, layout: Layout) -> None:
        self._make = functools.partial(JaxProgram, apply, objective=objective, layout=layout)
        self._made: dict[Any, JaxProgram] = {}

    def of(self, variables: Any, x: Any) -> JaxProgram:
        key = tuple(array.shape for array in jax.tree.leaves(x))
        if key not in self._made:
            self._made[key] = self._make(variables, x)
        return self._made[key]


class JaxNetwork(Examined):
    def __init__(self, programs: JaxPrograms, variables: Any, x: Any) -> None:
        first = programs.of(variables, x)
        self.flow, self.outline, self.parts = first.flow, first.probes.outline, first.parts
        self._program = functools.partial(programs.of, variables)
        # The programs take arrays by their places among the leaves, so a leaf that is no array only keeps its place.
        self._leaves = [jnp.asarray(leaf) if hasattr(leaf, "shape") else 0 for leaf in jax.tree.leaves(variables)]

    def output_shape(self, x: Any) -> tuple[int, ...]:
        return self._program(x).output_shape

    def signal(self, batch: ExampleBatch) -> BatchSignal:
        program = self._program(batch.x)
        return program.batch_signal(jax.device_get(program.compiled_readings(self._leaves, *batch)), len(batch.y))

    def losses(self, batch: ExampleBatch, cut: Collection[int]) -> np.ndarray:
        program = self._program(batch.x)
        return np.asarray(program.compiled_losses(self._leaves, *batch, program.open_edges(cut)), float)
