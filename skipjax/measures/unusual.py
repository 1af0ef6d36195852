"""Layers that stand out: dead or duplicate units, correlation far from chance, or a collapsed rank."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from skipjax.layers import Layer

DEAD_SHARE = 1e-3
FAR_FROM_CHANCE = 3
_DUPLICATE_ANGLE = 2e-3
_PROBES = 8
# With fewer inputs or units than these, random weights would stand out too.
_FEWEST_INPUTS = 8
_FEWEST_UNITS = 8


class FaultyUnits(NamedTuple):
    """How many of a layer's units are dead, and how many repeat an earlier one but for scale and sign."""

    dead: int
    duplicates: int


def _count_duplicates(sketches: np.ndarray, matrix: np.ndarray, columns: np.ndarray) -> int:
    """How many of these columns of the matrix are parallel to an earlier one.

    `sketches` holds random projections of their directions. Parallel units have the same ones but for sign, so sorting
    by the first brings them together, and each unit need only be compared with its neighbours.
    """
    order = np.argsort(np.abs(sketches[:, 0]))
    sketches = np.abs(sketches[order])
    columns = columns[order]
    tolerance = 4 * _DUPLICATE_ANGLE
    is_repeat = np.zeros(len(order), bool)
    later = np.arange(len(order))
    for gap in range(1, len(order)):
        later = later[(later >= gap) & ~is_repeat[later]]
        later = later[sketches[later, 0] - sketches[later - gap, 0] < tolerance]
        if not len(later):
            break
        close = later[np.abs(sketches[later] - sketches[later - gap]).max(1) < tolerance]
        a, b = (matrix[:, columns[close - back]].astype(np.float64) for back in (0, gap))
        is_repeat[close] = (a * b).sum(0) ** 2 > (1 - _DUPLICATE_ANGLE**2) * (a * a).sum(0) * (b * b).sum(0)
    return int(is_repeat.sum())


@np.errstate(all="ignore")
def faulty_units(kernel: Any) -> FaultyUnits:
    """A dead unit's weights are under a thousandth of the layer's root-mean-square length."""
    matrix = np.asarray(kernel, np.float32).reshape(-1, kernel.shape[-1])
    lengths = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    if not np.isfinite(lengths).all():
        return FaultyUnits(0, 0)
    living = np.flatnonzero(lengths > DEAD_SHARE * np.sqrt(np.square(lengths).mean()))
    dead = len(lengths) - len(living)
    if len(matrix) < _FEWEST_INPUTS:
        return FaultyUnits(dead, 0)
    probes = np.random.default_rng(0).standard_normal((_PROBES, len(matrix)), np.float32)
    sketches = (probes @ matrix / lengths).T[living]
    return FaultyUnits(dead, _count_duplicates(sketches, matrix, living))


def findings(layer: Layer, row: Mapping[str, Any]) -> Iterator[str]:
    """What is unusual in a row of the layers' table."""
    if row["dead"]:
        yield f"{row['dead']} of {layer.units} units are empty: their weights are next to zero"
    if row["duplicates"] and layer.groups == 1:
        yield f"{row['duplicates']} of {layer.units} units repeat another"
    ratio = row["rho"] / row["chance"]
    if layer.units >= _FEWEST_UNITS and row["frobenius"] and (ratio > FAR_FROM_CHANCE or ratio < 1 / FAR_FROM_CHANCE):
        yield f"its units are {ratio:.2g} times as correlated as random ones"
    random_rank = layer.fan_in * layer.units / (math.sqrt(layer.fan_in) + math.sqrt(layer.units)) ** 2
    if row["stable_rank"] < 2 < random_rank / 4:
        yield f"its rank has collapsed to {row['stable_rank']:.2g} directions, of a random layer's {random_rank:.0f}"
