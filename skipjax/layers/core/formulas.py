"""Weights that are not stored but computed, such as a kernel times its mask."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers.core.values import Stored, load


class ArrayRef(NamedTuple):
    """The name and shape of a stored array."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Formula:
    """A weight that `compute` makes from the values of `inputs`.

    If a tree lacks the inputs but has an array called `name`, that array is taken for the result.
    """

    compute: Callable[..., Any]
    inputs: tuple["Formula | ArrayRef", ...]
    shape: tuple[int, ...]
    name: str | None = None


Term = Formula | ArrayRef


def of_reals(compute: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `compute` so that it gets its NumPy or JAX arrays in float32, unless they are in float64."""

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def widened(*arrays: Any) -> Any:
        return compute(*(array if array.dtype == np.float64 else array.astype(np.float32) for array in arrays))

    return widened


def sources_of(term: Term) -> list[ArrayRef]:
    """The stored arrays that a term is made of, each once."""
    seen = {term: None}
    waiting = [term]
    while waiting:
        for part in getattr(waiting.pop(), "inputs", ()):
            if part not in seen:
                seen[part] = None
                waiting.append(part)
    return [part for part in seen if isinstance(part, ArrayRef)]


def holds(arrays: Mapping[str, Any], source: ArrayRef) -> bool:
    return source.name in arrays and tuple(arrays[source.name].shape) == source.shape


def evaluate(term: Term, arrays: Mapping[str, Any], done: dict[Term, Any]) -> Any:
    """The term's value. `done` caches the values of its parts, so that a shared part is computed once."""
    if term not in done:
        if isinstance(term, ArrayRef):
            done[term] = load(arrays[term.name])
        else:
            done[term] = term.compute(*(evaluate(part, arrays, done) for part in term.inputs))
    return done[term]


@dataclass(frozen=True, eq=False)
class ComputedArray(Stored):
    """The value of a formula, computed when it is read."""

    formula: Formula
    arrays: Mapping[str, Any]
    shape: tuple[int, ...]
    dtype: Any

    def read(self) -> Any:
        return evaluate(self.formula, self.arrays, {})


def _resolved(term: Term, arrays: Mapping[str, Any]) -> Term:
    """The term, with a stored result in place of each formula whose inputs are not among the arrays."""
    if all(holds(arrays, source) for source in sources_of(term)):
        return term
    if term.name is not None and holds(arrays, ArrayRef(term.name, term.shape)):
        return ArrayRef(term.name, term.shape)
    if isinstance(term, Formula):
        return Formula(term.compute, tuple(_resolved(part, arrays) for part in term.inputs), term.shape)
    if term.name in arrays:
        raise SkipjaxError(f"{term.name!r} has shape {term.shape}, but {tuple(arrays[term.name].shape)}")
    raise SkipjaxError(f"there is no array named {term.name!r}")


def bound(term: Term, arrays: Mapping[str, Any]) -> Any:
    """The term's array in a tree with these arrays, not yet loaded.

    If an array is missing, the error says which, and the caller adds the advice.
    """
    term = _resolved(term, arrays)
    if isinstance(term, ArrayRef):
        return arrays[term.name]
    given = [arrays[source.name] for source in sources_of(term)]
    if any(isinstance(array, jax.core.Tracer) for array in given):
        return evaluate(term, arrays, {})
    is_double = all(str(array.dtype).endswith("float64") for array in given)
    return ComputedArray(term, arrays, term.shape, "float64" if is_double else "float32")
