"""How two networks differ, layer by layer."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers import Inventory, Known, Layer, Layout, counterparts, effective, flatten, known_of, narrowed
from skipjax.measures import correlation, host
from skipjax.measures.display import Row, as_frame, as_html, withheld
from skipjax.measures.weights import Weights

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """Two networks compared. It displays as tables in a notebook.

    Attributes:
        layers: a dict for each layer that both have: its `name`, `move` = |after - before|, `relative_move` =
            |after - before| / |before|, the `cosine` between the two, and `rho`, `frobenius` and `spectral` with the
            endings `_before` and `_after`. |.| is the root of the sum of squares. What depends on a doubt is None.
        relative_move: the same over all those layers together.
        only_before: the layers that only the first network has.
        only_after: those that only the second has.
        reshaped: those that both have, but in different shapes.
        warnings: what to know before trusting the figures.
    """

    layers: list[Row]
    relative_move: float
    only_before: list[str]
    only_after: list[str]
    reshaped: list[str]
    warnings: list[str]

    def table(self) -> "pd.DataFrame":
        """`layers` as a table.

        Returns:
            A pandas row for each shared layer, under its name.
        """
        return as_frame(self.layers).set_index("name")

    def __repr__(self) -> str:
        return f"Diff of {len(self.layers)} shared layers: relative move {self.relative_move:.4g}"

    def _repr_html_(self) -> str:
        return as_html([{"warning": text} for text in self.warnings], self.layers)


def _geometry(layer: Layer) -> tuple[int, ...]:
    return (*layer.window, layer.channels, layer.units)


def _paired(before: Inventory, after: Inventory) -> dict[int, int]:
    """For each layer that both have, its place in `before` by its place in `after`."""

    def named(inventory: Inventory) -> dict[str, int]:
        # `counterparts` drops prefixes from arrays' names. With an ending, it cannot drop a layer's whole name.
        return {f"{layer.name}.kernel": place for place, layer in enumerate(inventory.layers)}

    earlier, later = named(before), named(after)
    pairs = counterparts(list(later), list(earlier))
    return {place: earlier[pairs[name]] for name, place in later.items() if name in pairs}


def have_same_layers(before: Inventory, after: Inventory) -> bool:
    pairs = _paired(before, after)
    fit = all(_geometry(before.layers[a]) == _geometry(after.layers[b]) for b, a in pairs.items())
    return fit and len(pairs) == len(before.layers) == len(after.layers)


def _kernel(weights: Weights, position: int) -> np.ndarray:
    array = weights.kernel(position)
    return np.asarray(array, host.working_type(array))


def _relative(move: float, length: float) -> float:
    """move / length. Weights that stay at zero have moved by 0, and those that leave zero by infinity."""
    if move == 0:
        return 0.0
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.float64(move) / length)


@np.errstate(invalid="ignore", divide="ignore")
def _layer_figures(before: np.ndarray, after: np.ndarray) -> Row:
    length_before, spectral_before = map(float, host.kernel_norms(before))
    length_after, spectral_after = map(float, host.kernel_norms(after))
    move = float(np.sqrt(np.square(after - before).sum(dtype=np.float64)))
    cosine = (before * after).sum(dtype=np.float64) / (length_before * length_after)
    return {
        "move": move,
        "relative_move": _relative(move, length_before),
        "cosine": float(cosine.clip(-1, 1)),
        "rho_before": float(correlation.weight_correlation(before)),
        "rho_after": float(correlation.weight_correlation(after)),
        "frobenius_before": length_before,
        "frobenius_after": length_after,
        "spectral_before": spectral_before,
        "spectral_after": spectral_after,
    }


def _warnings(before: Weights, after: Weights, rows: list[Row], left_out: list[str]) -> list[str]:
    warnings = []
    if after.shares_memory_with(before.variables):
        warnings.append("the two share their memory, so no move can show; take copy.deepcopy of the first")
    if left_out:
        warnings.append(f"left out, since the two do not share them: {some(left_out)}")
    if from_zero := [row["name"] for row in rows if math.isinf(row["relative_move"])]:
        warnings.append(f"{some(from_zero)} were all zero before, so their relative move is infinite")
    if broken := [row["name"] for row in rows if not math.isfinite(row["move"])]:
        warnings.append(f"NaN or infinite values in {some(broken)}")
    return [*warnings, *dict.fromkeys([*before.inventory.warnings, *after.inventory.warnings])]


def _read_both(trees: dict[str, Any], layout: Layout | Inventory | None) -> list[Weights]:
    """A pattern of the layout has to match in one of the trees only, since their heads may differ."""
    layouts = dict.fromkeys(trees, layout)
    if isinstance(layout, Layout):
        names = {side: [leaf.name for leaf in effective(flatten(tree)).leaves] for side, tree in trees.items()}
        every = [name for own in names.values() for name in own]
        layouts = {side: narrowed(layout, own, every) for side, own in names.items()}
    both = []
    for side, tree in trees.items():
        weights = Weights(tree, layout=layouts[side])
        try:
            weights.log_doubts()
        except SkipjaxError as error:
            raise SkipjaxError(f"the weights {side}: {error}") from error
        both.append(weights)
    return both


def diff(before: Any, after: Any, *, layout: Layout | Inventory | None = None) -> Diff:
    """Compare the layers that two networks share, and list the rest. Wrappers and a prefix of the names may differ.

    Args:
        before: any pytree of weights, or an NNX or PyTorch module.
        after: another state of that network.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.

    Returns:
        How far each shared layer moved, and the layers that only one network has.

    Examples:
        >>> import numpy as np
        >>> round(diff({"a": {"kernel": np.eye(4)}}, {"a": {"kernel": 1.5 * np.eye(4)}}).relative_move, 3)
        0.5
    """
    first, second = _read_both({"before": before, "after": after}, layout)
    old, new = first.inventory.layers, second.inventory.layers
    pairs = _paired(first.inventory, second.inventory)
    shared = {later: earlier for later, earlier in pairs.items() if _geometry(old[earlier]) == _geometry(new[later])}
    if not shared:
        raise SkipjaxError(
            f"the two share no layer by name and shape (one has {old[0].name!r}, the other {new[0].name!r}); "
            "give two states of one model, or take their parts with ::PREFIX"
        )
    rows: list[Row] = [
        {"name": new[later].name} | _layer_figures(_kernel(first, earlier), _kernel(second, later))
        for later, earlier in shared.items()
    ]
    move = math.hypot(*(row["move"] for row in rows))
    length = math.hypot(*(row["frobenius_before"] for row in rows))
    doubted = [min(old[earlier], new[later], key=known_of) for later, earlier in shared.items()]
    # An array that may be an embedding may not count at all.
    total = _relative(move, length) if known_of(*doubted) >= Known.LENGTHS else math.nan
    only_before = [layer.name for place, layer in enumerate(old) if place not in pairs.values()]
    only_after = [layer.name for place, layer in enumerate(new) if place not in pairs]
    reshaped = [new[place].name for place in pairs if place not in shared]
    warnings = _warnings(first, second, rows, left_out=only_before + only_after + reshaped)
    return Diff(list(map(withheld, doubted, rows)), total, only_before, only_after, reshaped, warnings)
