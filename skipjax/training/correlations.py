"""The weight correlation of each of a run's layers, as training logs it."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from skipjax.layers import Layer, kernel_in, listed_by_name, position_of, read_layers
from skipjax.measures import weight_correlation
from skipjax.training.steps import Task

_MOST_UNITS, _SAMPLED_UNITS = 16_384, 4096


def _thinned(kernels: Array) -> Array:
    """Comparing all pairs of units in a head for a large vocabulary would take longer than many steps do."""
    units = kernels.shape[-1]
    return kernels[..., :: units // _SAMPLED_UNITS] if units > _MOST_UNITS else kernels


def _kernels(task: Task, variables: Any, layers: Sequence[Layer]) -> Iterator[tuple[Sequence[int], Array]]:
    """Some layers' numbers, and a row for each one's kernel. Stacked arrays are not taken apart."""
    if not task.trained.stacking:
        yield from (([number], layer.kernel(variables)[None]) for number, layer in enumerate(layers))
        return
    stored, structure = jax.tree.flatten(task.shapes)
    positions = task.as_state(jax.tree.unflatten(structure, range(len(stored))), np.array)
    numbers_at = defaultdict(list)
    for number, layer in enumerate(layers):
        numbers_at[position_of(layer)].append(number)
    for array, held in zip(jax.tree.leaves(variables), jax.tree.leaves(positions), strict=True):
        for numbers in zip(*(numbers_at[position] for position in np.ravel(held)), strict=True):
            view = functools.partial(kernel_in, layers[numbers[0]])
            yield numbers, jax.vmap(view)(array if np.ndim(held) else array[None])


def layer_correlations(task: Task, variables: Any) -> Array:
    """rho of each layer, from the variables of a `State`. Kernels of one shape share their code."""
    layers = listed_by_name(read_layers(task.shapes, task.layers)).layers
    numbers, kernels = defaultdict[Any, list[int]](list), defaultdict(list)
    for own, rows in _kernels(task, variables, layers):
        numbers[rows.shape[1:]] += own
        kernels[rows.shape[1:]].append(rows)
    found = jnp.zeros(len(layers))
    for shape, alike in numbers.items():
        found = found.at[np.array(alike)].set(lax.map(weight_correlation, _thinned(jnp.concatenate(kernels[shape]))))
    return found
