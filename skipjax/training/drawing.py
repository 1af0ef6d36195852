"""Drawing a network's first weights, in a time to compile that does not grow with its depth."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from skipjax._common.devices import on_cpu

_OPTIONS_OF_A_JIT = "compiler_options_kvs"


def _unoptimised(equation: JaxprEqn) -> JaxprEqn:
    """On CPU, optimising a random generator takes far longer than running it once."""
    if not on_cpu() or _OPTIONS_OF_A_JIT not in equation.params:
        return equation
    return equation.replace(params=equation.params | {_OPTIONS_OF_A_JIT: (("xla_backend_optimization_level", 0),)})


class Initialiser:
    """A function from a seed to variables, traced once. `shapes` are those of its result.

    In one program, XLA would compile the random generator anew for each array. So the traced operations are run one by
    one, and all arrays of a shape share a compiled draw, in every network. Each still gets the key that Flax gives it.
    """

    def __init__(self, initialise: Callable[[jax.Array], Any]) -> None:
        traced, self.shapes = jax.make_jaxpr(initialise, return_shape=True)(jax.ShapeDtypeStruct((), np.uint32))
        # Flax also runs the network once, for nothing.
        needed, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
        needed = needed.replace(eqns=[_unoptimised(equation) for equation in needed.eqns])
        self._draw = jaxpr_as_fun(ClosedJaxpr(needed, traced.consts))

    def __call__(self, seed: int) -> dict[str, Any]:
        """On the host."""
        return jax.tree.unflatten(jax.tree.structure(self.shapes), jax.device_get(self._draw(np.uint32(seed))))
