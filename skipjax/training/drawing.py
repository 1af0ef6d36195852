"""Drawing a network's first weights, in a time to compile that does not grow with its depth."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from skipjax._common.devices import on_cpu

# Above so many arrays of each shape, compiling a draw for each shape beats compiling all of them together.
_ARRAYS_PER_SHAPE = 4
_OPTIONS_OF_A_JIT = "compiler_options_kvs"


def _options() -> dict[str, Any]:
    """On CPU, optimising the random generators takes far longer than running them once."""
    return {"xla_backend_optimization_level": 0} if on_cpu() else {}


def _with_options(equation: JaxprEqn) -> JaxprEqn:
    if _OPTIONS_OF_A_JIT not in equation.params:
        return equation
    return equation.replace(params=equation.params | {_OPTIONS_OF_A_JIT: tuple(_options().items())})


class Drawing:
    """A function from a seed to variables, traced once. `shapes` are those of its result.

    XLA would compile the random generator anew for each array. So where shapes repeat, the traced operations are run
    one by one, and all arrays of a shape share one compiled draw. Each still gets the key that Flax gives it.
    """

    def __init__(self, initialise: Callable[[jax.Array], Any]) -> None:
        traced, self.shapes = jax.make_jaxpr(initialise, return_shape=True)(jax.ShapeDtypeStruct((), np.uint32))
        arrays = jax.tree.leaves(self.shapes)
        if len(arrays) <= _ARRAYS_PER_SHAPE * len({array.shape for array in arrays}):
            self._draw = jax.jit(jaxpr_as_fun(traced), compiler_options=_options())
            return
        # Flax also runs the network once, for nothing.
        needed, _ = dce_jaxpr(traced.jaxpr, [True] * len(arrays), instantiate=True)
        needed = needed.replace(eqns=[_with_options(equation) for equation in needed.eqns])
        self._draw = jaxpr_as_fun(ClosedJaxpr(needed, traced.consts))

    def __call__(self, seed: int) -> dict[str, Any]:
        """On the host."""
        return jax.tree.unflatten(jax.tree.structure(self.shapes), jax.device_get(self._draw(np.uint32(seed))))
