"""Running a JAX program again, with zeros in place of some operands, or reading some of its values on the way."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from skipjax._common.jaxprs import walk
from skipjax.layers import ScanParts, called_program

# An equation's number in each program around it, and then that of one of its operands or results.
Place = tuple[int, ...]
# Inside scans, a gate or a reading has a leading axis for each of them.
Gates = dict[Place, Array]
Readings = dict[Place, Any]


def _within(table: Mapping[Place, Any], number: int) -> dict[Place, Any]:
    return {place[1:]: entry for place, entry in table.items() if place[0] == number and len(place) > 2}


def _scanned(equation: Any, operands: list[Any], gates: Gates, probes: Mapping[Place, Any]) -> tuple[list, Readings]:
    params, parts = equation.params, ScanParts.of(equation)

    def turn(carried: list[Any], given: tuple[list[Any], Gates]) -> Any:
        arguments = [*operands[: parts.fixed], *carried, *given[0]]
        results, readings = run(params["jaxpr"], arguments, given[1], probes)
        return results[: parts.carried], (results[parts.carried :], readings)

    first, sliced = operands[parts.fixed : sum(parts)], operands[sum(parts) :]
    last, (stacked, readings) = lax.scan(turn, first, (sliced, gates), params["length"], params["reverse"])
    return [*last, *stacked], readings


def _entered(equation: Any, operands: list[Any], gates: Gates, probes: Mapping[Place, Any]) -> tuple[list, Readings]:
    """An equation that calls a program, inside which there are gates or probes."""
    if equation.primitive.name == "scan":
        return _scanned(equation, operands, gates, probes)

    def call(operands: list[Any], gates: Gates) -> tuple[list, Readings]:
        return run(called_program(equation), operands, gates, probes)

    if "prevent_cse" in equation.params:
        # A network that needs to compute its values again for a gradient needs to here as well.
        keeps_apart = equation.params["prevent_cse"] is not False
        return jax.checkpoint(call, prevent_cse=keeps_apart, policy=equation.params["policy"])(operands, gates)
    return call(operands, gates)


def run(
    program: Any, arguments: Sequence[Any], gates: Gates, probes: Mapping[Place, Callable[[Array], Any]]
) -> tuple[list[Any], Readings]:
    """The program's outputs, and what each probe makes of the result at its place.

    An operand whose gate is false counts as zero. A probe at a place of one number reads that argument.
    """
    readings: Readings = {place: probe(arguments[place[0]]) for place, probe in probes.items() if len(place) == 1}
    entered = {place[0] for place in (*gates, *probes) if len(place) > 2}

    def step(number: int, equation: Any, operands: list[Any]) -> list[Any]:
        for slot, operand in enumerate(operands):
            if (number, slot) in gates:
                operands[slot] = jnp.where(gates[number, slot], operand, jnp.zeros_like(operand))
        if number in entered:
            results, inner = _entered(equation, operands, _within(gates, number), _within(probes, number))
            readings.update({(number, *place): reading for place, reading in inner.items()})
        else:
            with equation.ctx.manager:
                found = equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
            results = found if equation.primitive.multiple_results else [found]
        for position, result in enumerate(results):
            if (number, position) in probes:
                readings[number, position] = probes[number, position](result)
        return results

    return walk(program, arguments, lambda array: array, step), readings
