"""A wiring of the user's, as a topology: made from its name, and held to what every wiring must do."""

import ast
import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax._common.user_code import Loader
from skipjax.errors import SkipjaxError, blaming
from skipjax.models.wirings.base import Block, Initial, Params, Wiring, with_keywords_of
from skipjax.models.wirings.designs import ResidualDesign


class CheckedWiring(Wiring):
    """Says what is wrong with the user's wiring as it is traced. Its arrays are kept flat, as every wiring's are."""

    def __init__(self, inner: Wiring, name: str) -> None:
        self.inner, self.name = inner, name
        self.has_depth_rule = inner.has_depth_rule

    def _initial(self, blocks: Sequence[Block], width: int) -> Initial:
        with blaming(f"{self.name}.init fails", "make it return a dict of NumPy arrays"):
            with jax.ensure_compile_time_eval():
                arrays = self.inner.init(blocks, width)
            return {name: np.asarray(array, np.float32) for name, array in arrays.items()}

    def init(self, blocks: Sequence[Block], width: int) -> Initial:
        arrays, again = self._initial(blocks, width), self._initial(blocks, width)
        if changing := [name for name in arrays if not np.array_equal(arrays[name], again.get(name, ()))]:
            raise SkipjaxError(
                f"{self.name}.init gives another {changing[0]!r} each time, or one with NaN, so no run could be "
                "repeated; draw random values from numpy.random.default_rng(0)"
            )
        return {name: array.ravel() for name, array in arrays.items()}

    def apply(self, params: Params, blocks: Sequence[Block], x: Array) -> Array:
        called: list[int] = []

        def checked(number: int, block: Block) -> Block:
            def call(z: Array, **options: Any) -> Array:
                called.append(number)
                if jnp.shape(z) != x.shape:
                    raise SkipjaxError(
                        f"{self.name} gives block {number} the shape {jnp.shape(z)}, and a state has {x.shape}; "
                        "give each block one state"
                    )
                return block(z, **options)

            return with_keywords_of(block, call)

        shaped = {name: params[name].reshape(first.shape) for name, first in self._initial(blocks, x.shape[-1]).items()}
        with blaming(f"{self.name}.apply fails on a state of shape {x.shape}", "correct it"):
            last = self.inner.apply(shaped, [checked(number, block) for number, block in enumerate(blocks)], x)
        if called != list(range(len(blocks))):
            raise SkipjaxError(
                f"of {len(blocks)} blocks, {self.name} calls the numbers {called}; call each once, in order"
            )
        if (found := getattr(last, "shape", type(last).__name__)) != x.shape:
            raise SkipjaxError(f"{self.name} maps a state of shape {x.shape} to {found}; make it keep the shape")
        return last


def _made(name: str, given: Any, span: int, arguments: Sequence[Any], keywords: dict[str, Any]) -> Wiring:
    """From a wiring, its class or a function that returns one. Those get `span` if they take it."""
    if callable(given) and not isinstance(given, Wiring):
        with blaming(f"cannot make {name}", "write any arguments in brackets, as in mine:Gate(start=0.1)"):
            call = inspect.signature(given).bind_partial(*arguments, **keywords)
            if "span" in call.signature.parameters:
                call.arguments.setdefault("span", span)
            given = given(*call.args, **call.kwargs)
    elif arguments or keywords:
        raise SkipjaxError(f"{name} is made already, so it takes no arguments; remove them")
    if not isinstance(given, Wiring):
        raise SkipjaxError(f"{name} is a {type(given).__name__}; name a subclass of skipjax.models.Wiring")
    return CheckedWiring(given, name)


def design_given(given: Any, depth: int, span: int) -> ResidualDesign:
    """For an object from Python. Its runs are named after the program that it traces to."""
    name = getattr(given, "__name__", type(given).__name__)
    return ResidualDesign(f"<{name}>", depth, _made(name, given, span, (), {}), instance=id(given))


def design_in_code(text: str, depth: int, span: int, load: Loader) -> ResidualDesign:
    """For "module:Class" or "module:Class(start=0.1)". The arguments are read as plain values, and are not run."""
    path, bracket, rest = (part.strip() for part in text.partition("("))
    with blaming(f"cannot read the arguments in {text!r}", "write plain values, as in mine:Gate(start=0.1, kind='a')"):
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError("something follows them")
        arguments = [ast.literal_eval(value) for value in call.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    listed = ", ".join([*map(repr, arguments), *(f"{key}={keywords[key]!r}" for key in sorted(keywords))])
    code = load(path)
    wiring = _made(path, code.value, span, arguments, keywords)
    return ResidualDesign(f"{path}({listed})" if listed else path, depth, wiring, version=code.digest)
