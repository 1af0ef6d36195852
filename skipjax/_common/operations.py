"""How much arithmetic a JAX program does: two for each term of a product, and one for each value of the rest."""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params

_ELEMENTWISE = (
    *("add", "add_any", "sub", "mul", "div", "neg", "max", "min", "square", "integer_pow", "pow", "abs"),
    *("exp", "log", "log1p", "tanh", "logistic", "erf", "erfc", "sqrt", "rsqrt", "sin", "cos"),
)


def operations_in_equation(equation: Any) -> int:
    name, params = equation.primitive.name, equation.params
    if inner := [operations_in(program) for program in jaxprs_in_params(params)]:
        return params["length"] * sum(inner) if name == "scan" else max(inner) if name == "cond" else sum(inner)
    shapes = [getattr(variable.aval, "shape", ()) for variable in (*equation.invars, *equation.outvars[:1])]
    if name == "dot_general":
        return 2 * math.prod(shapes[-1]) * math.prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        return 2 * math.prod(shapes[-1]) * math.prod(shapes[1]) // shapes[1][params["dimension_numbers"].rhs_spec[0]]
    if name in ("reduce_sum", "reduce_max", "reduce_min", "cumsum"):
        return math.prod(shapes[0])
    return math.prod(shapes[-1]) if name in _ELEMENTWISE else 0


def operations_in(jaxpr: Any) -> int:
    """A loop of unknown length counts once."""
    return sum(map(operations_in_equation, jaxpr.eqns))
