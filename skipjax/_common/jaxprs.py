"""Stepping through a jaxpr, the list of equations that JAX traces a function to."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Value = TypeVar("Value")


def walk(
    program: Any,
    arguments: Sequence[Value],
    constant: Callable[[Any], Value],
    step: Callable[[int, Any, list[Value]], Sequence[Value]],
) -> list[Value]:
    """The program's outputs, where step(number, equation, operands) gives each equation's results.

    `constant` makes a value of an array that the program holds.
    """
    jaxpr = getattr(program, "jaxpr", program)
    constants = map(constant, getattr(program, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Value:
        return constant(variable.val) if hasattr(variable, "val") else values[variable]

    for number, equation in enumerate(jaxpr.eqns):
        results = step(number, equation, [read(variable) for variable in equation.invars])
        values |= zip(equation.outvars, results, strict=True)
    return [read(variable) for variable in jaxpr.outvars]
