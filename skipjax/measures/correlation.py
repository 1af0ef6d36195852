"""Weight correlation within and between layers, and its chance level."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from skipjax.errors import SkipjaxError, suggest
from skipjax.layers import Inventory, Layer, load
from skipjax.measures import directions, host

PAIRINGS = ("inputs", "flow")
# The weights whose unit vectors are held at once, on each side of a comparison.
PANEL_WEIGHTS = 2**25
_PANEL_LAYERS = 1024
MAX_LAYERS = 4096

Side = Callable[[Any], Any]


def pairings_of(inventory: Inventory) -> tuple[str, ...]:
    """The pairings that can be taken. "flow" needs the layers' order."""
    return PAIRINGS if inventory.ordered else ("inputs",)


class Vectors(NamedTuple):
    """One layer's vectors on one side of a comparison. `side` makes them from the kernel."""

    layer: int
    side: Side
    batch: int
    number: int
    dimension: int


class VectorGroup(NamedTuple):
    """Sets of vectors of one shape. Each of `first` meets those of `second` that belong to later layers, and itself."""

    first: list[Vectors]
    second: list[Vectors]


def chance_level(k: int) -> float:
    """Mean |cos| of random directions in k dimensions: Gamma(k / 2) / (sqrt(pi) Gamma((k + 1) / 2)).

    Args:
        k: the number of inputs to a unit; for a convolution, the size of its window.

    Returns:
        The weight correlation that a layer of random weights would have.

    Examples:
        >>> round(chance_level(3 * 3), 3)
        0.273
    """
    if k < 1:
        raise SkipjaxError(f"there is no chance level in {k} dimensions; give 1 or more")
    return math.exp(math.lgamma(k / 2) - math.lgamma((k + 1) / 2)) / math.sqrt(math.pi)


def _incoming(position: int, taps: int, channels: int, units: int) -> Vectors:
    """The shape of what `directions.incoming` gives for a layer."""
    batch, dimension = (1, channels) if taps == 1 else (channels, taps)
    return Vectors(position, directions.incoming, batch, units, dimension)


def comparisons(inventory: Inventory, pairing: str | None) -> list[VectorGroup]:
    """Everything that R compares under a pairing. With None, only each layer with itself."""
    layers = inventory.layers
    own = [_incoming(position, layer.taps, layer.channels, layer.units) for position, layer in enumerate(layers)]
    if pairing is not None and pairing not in PAIRINGS:
        raise SkipjaxError(f"unknown pairing {pairing!r}; {suggest(str(pairing), PAIRINGS)}")
    if pairing == "inputs":
        alike = defaultdict(list)
        for vectors in own:
            alike[vectors.batch, vectors.dimension].append(vectors)
        return [VectorGroup(group, group) for group in alike.values()]
    groups = [VectorGroup([vectors], [vectors]) for vectors in own]
    if pairing is None:
        return groups
    if not inventory.ordered:
        raise SkipjaxError(
            "the flow pairing needs the layers' order, and their names do not settle it; use skipjax.layers.trace, "
            f"or give it with Layout(order=[...]) or --order "
            f"('*' takes them by name, {layers[0].name!r} to {layers[-1].name!r})"
        )
    for width in sorted({layer.units for layer in layers} & {layer.channels for layer in layers}):
        writers = [_flowing(at, layer, directions.written) for at, layer in enumerate(layers) if layer.units == width]
        readers = [_flowing(at, layer, directions.read) for at, layer in enumerate(layers) if layer.channels == width]
        if writers[0].layer < readers[-1].layer:
            groups.append(VectorGroup(writers, readers))
    return groups


def _flowing(position: int, layer: Layer, side: Side) -> Vectors:
    """The shape of what `directions.written` or `directions.read` gives for a layer."""
    dimension = layer.units if side is directions.written else layer.channels
    return Vectors(position, side, 1, layer.fan_in * layer.units // dimension, dimension)


def refuse_too_many(layers: int) -> None:
    if layers > MAX_LAYERS:
        raise SkipjaxError(
            f"there are {layers:,} layers, and R, which has an entry for every pair, is limited to {MAX_LAYERS:,}; "
            "select some of them with --include or Layout(include=[...])"
        )


def meetings(group: VectorGroup) -> Iterator[tuple[Vectors, Vectors]]:
    """The pairs of sets that give an entry of R."""
    return ((a, b) for a, b in itertools.product(*group) if a.layer < b.layer or a == b)


def chance_levels(plan: Sequence[VectorGroup], size: int) -> np.ndarray:
    """Each entry of R for random weights, and NaN where the plan has none."""
    refuse_too_many(size)
    levels = np.full((size, size), np.nan)
    for a, b in itertools.chain.from_iterable(map(meetings, plan)):
        levels[a.layer, b.layer] = levels[b.layer, a.layer] = chance_level(a.dimension)
    return levels


def multiplications(plan: Sequence[VectorGroup]) -> float:
    """How many multiplications exact R takes."""
    pairs = itertools.chain.from_iterable(map(meetings, plan))
    return sum(a.batch * a.dimension * a.number * b.number / (2 if a == b else 1) for a, b in pairs)


def _panels(sets: Sequence[Vectors]) -> Iterator[list[Vectors]]:
    """The sets in runs that are small enough to hold in memory at once."""
    panel: list[Vectors] = []
    held = 0
    for vectors in sets:
        weights = vectors.batch * vectors.number * vectors.dimension
        if panel and (held + weights > PANEL_WEIGHTS or len(panel) == _PANEL_LAYERS):
            yield panel
            panel = []
            held = 0
        panel.append(vectors)
        held += weights
    yield panel


def _tiles(panel: Sequence[Vectors], fetch: Callable[[Vectors], Any], size: int) -> Any:
    vectors = [fetch(member) for member in panel]
    return (host if host.can_take(*vectors) else directions).to_tiles(vectors, size)


def _tile_pairs(panels: VectorGroup, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of tiles to visit, the entry of R that each adds to, and its weight in that entry's mean."""

    def spans(panel: Sequence[Vectors]) -> dict[Vectors, range]:
        ends = list(itertools.accumulate((-(-vectors.number // size) for vectors in panel), initial=0))
        return dict(zip(panel, itertools.starmap(range, itertools.pairwise(ends)), strict=True))

    rows, columns = spans(panels.first), spans(panels.second)
    pairs, entries, weights = [], [], []
    for a, b in meetings(panels):
        is_within = a == b
        partners = b.number - 1 if is_within else b.number
        cosines = a.batch * a.number * partners
        for row, column in itertools.product(rows[a], columns[b]):
            # Within a layer, a pair of tiles above the diagonal also stands for its mirror image.
            if is_within and row > column:
                continue
            pairs.append((row, column, is_within and row == column))
            entries.append((a.layer, b.layer))
            times = 2 if is_within and row < column else 1
            weights.append(times / cosines if cosines else 0.0)
    return np.array(pairs, np.int32), np.array(entries, np.int32), np.array(weights)


@partial(jax.jit, static_argnums=3)
def _assemble(sums: Sequence[jax.Array], entries: jax.Array, weights: jax.Array, size: int) -> jax.Array:
    """R, from the sums of the pairs of tiles."""
    joined = jnp.concatenate(sums)
    upper = (
        jnp.zeros((size, size), joined.dtype)
        .at[entries[:, 0], entries[:, 1]]
        .add(joined * weights.astype(joined.dtype))
    )
    return jnp.clip(upper + jnp.triu(upper, 1).T, 0, 1)


def mean_cosines(plan: Sequence[VectorGroup], size: int, fetch: Callable[[Vectors], Any]) -> jax.Array:
    """R for `size` layers. `fetch` gives a set of vectors, and is asked only when they are needed."""
    refuse_too_many(size)
    sums, entries, weights = [], [], []
    for group in plan:
        members = (*group.first, *group.second)
        tile = directions.tile_size([vectors.number for vectors in members], members[0].batch)
        for first in _panels(group.first):
            rows = None
            for second in _panels(group.second):
                if not any(meetings(VectorGroup(first, second))):
                    continue
                if rows is None:
                    rows = _tiles(first, fetch, tile)
                columns = rows if first == second else _tiles(second, fetch, tile)
                pairs, entry, weight = _tile_pairs(VectorGroup(first, second), tile)
                tile_sums: Any = host.tile_sums if host.can_take(rows, columns) else directions.tile_sums
                # Waiting keeps the loop from loading panels faster than they are used.
                sums.append(jax.block_until_ready(tile_sums(rows, columns, pairs)))
                entries.append(entry)
                weights.append(weight)
                del columns  # frees this panel before the next is loaded
    return _assemble(sums, np.concatenate(entries), np.concatenate(weights), size)


def checked_kernel(kernel: ArrayLike) -> Any:
    """One kernel in Flax's layout, at least float32, and a NumPy array if `host` can take it."""
    array = np.asarray(load(kernel)) if host.can_take(kernel) else jnp.asarray(load(kernel))
    if array.ndim < 2 or not array.size or jnp.iscomplexobj(array):
        raise SkipjaxError(f"a kernel has shape {array.shape} and type {array.dtype}; give a real (..., in, out) array")
    return array.astype(host.working_type(array), copy=False)


def weight_correlation(kernel: ArrayLike) -> jax.Array:
    """rho: the mean of |cos| over pairs of different units of a kernel of shape (..., in, out).

    Leading axes are a convolution's taps: cosines are then taken between the units' tap vectors for one input channel,
    and averaged over channels. A 1x1 convolution is a dense layer. One unit gives 0, and a zero vector has cosine 0.

    Args:
        kernel: one layer's weights, of shape (in, out), or (*window, in, out) for a convolution.

    Returns:
        A number from 0, if the units are at right angles, to 1, if they are parallel. Read it against `chance_level`.

    Examples:
        >>> import numpy as np
        >>> two_units_at_45_degrees = np.array([[1.0, 1.0], [0.0, 1.0]])
        >>> round(float(weight_correlation(two_units_at_45_degrees)), 3)
        0.707
    """
    array = checked_kernel(kernel)
    own = [_incoming(0, math.prod(array.shape[:-2]), *array.shape[-2:])]
    return mean_cosines([VectorGroup(own, own)], 1, lambda vectors: vectors.side(array))[0, 0]


def filter_correlations(kernel: ArrayLike) -> jax.Array:
    """Each filter's mean |cos| with the other units' filters for the same input channel.

    Args:
        kernel: one layer's weights, of shape (in, out), or (*window, in, out) for a convolution.

    Returns:
        An array of shape (channels, units), whose mean is `weight_correlation`. A dense kernel gives a single row.
    """
    vectors = directions.incoming(checked_kernel(kernel))
    backend: Any = host if host.can_take(vectors) else directions
    units = vectors.shape[1]
    totals = backend.totals_within(backend.to_tiles([vectors], directions.tile_size([units], len(vectors))))
    return jnp.asarray((totals[:, :units] * (1 / (units - 1) if units > 1 else 0)).clip(0, 1))
