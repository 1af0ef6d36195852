"""How much arithmetic a network does, counted from its trace. The count is the same on every machine."""

import math
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from skipjax.training.shaped_model import ShapedModel

# A gradient takes two products for each one of the prediction.
TRAINING_FACTOR = 3
_ELEMENTWISE = (
    *("add", "add_any", "sub", "mul", "div", "neg", "max", "min", "square", "integer_pow", "pow", "abs"),
    *("exp", "log", "log1p", "tanh", "logistic", "erf", "erfc", "sqrt", "rsqrt", "sin", "cos"),
)


def _of_equation(equation: Any) -> int:
    name, params = equation.primitive.name, equation.params
    if inner := [_of_program(program) for program in jaxprs_in_params(params)]:
        return params["length"] * sum(inner) if name == "scan" else max(inner) if name == "cond" else sum(inner)
    shapes = [getattr(variable.aval, "shape", ()) for variable in (*equation.invars, *equation.outvars[:1])]
    if name == "dot_general":
        return 2 * math.prod(shapes[-1]) * math.prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        return 2 * math.prod(shapes[-1]) * math.prod(shapes[1]) // shapes[1][params["dimension_numbers"].rhs_spec[0]]
    if name in ("reduce_sum", "reduce_max", "reduce_min", "cumsum"):
        return math.prod(shapes[0])
    return math.prod(shapes[-1]) if name in _ELEMENTWISE else 0


def _of_program(jaxpr: Any) -> int:
    return sum(map(_of_equation, jaxpr.eqns))


def operations_of(network: ShapedModel) -> int:
    """To predict one example: two for each term of a product, and one for each value of other arithmetic.

    A loop of unknown length counts once.
    """
    return _of_program(jax.make_jaxpr(network.unrolled_outputs)(network.shapes, network.example_shapes()).jaxpr)
