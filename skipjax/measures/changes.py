"""How two networks differ, layer by layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers import Inventory, Layer, Layout, counterparts, effective, flatten, narrowed
from skipjax.measures import correlation, host
from skipjax.measures.network import Network
from skipjax.measures.summary import Row, as_frame, as_html

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """Two networks compared. It displays as tables in a notebook.

    Attributes:
        layers: a dict for each layer that both have: its `name`, `move` = |after - before|, `relative_move` =
            |after - before| / |before|, the `cosine` between the two, and `rho`, `frobenius` and `spectral` with the
            endings `_before` and `_after`. |.| is the root of the sum of squares.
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


def paired(before: Inventory, after: Inventory) -> dict[int, int]:
    """For the place of each layer of `after` that `before` has too, its place there."""

    def named(inventory: Inventory) -> dict[str, int]:
        # The ending keeps a layer of a single name from being taken for a prefix.
        return {f"{layer.name}.kernel": place for place, layer in enumerate(inventory.layers)}

    earlier, later = named(before), named(after)
    pairs = counterparts(list(later), list(earlier))
    return {place: earlier[pairs[name]] for name, place in later.items() if name in pairs}


def have_same_layers(before: Inventory, after: Inventory) -> bool:
    pairs = paired(before, after)
    fit = all(_geometry(before.layers[a]) == _geometry(after.layers[b]) for b, a in pairs.items())
    return fit and len(pairs) == len(before.layers) == len(after.layers)


@np.errstate(invalid="ignore", divide="ignore")
def _compared(before: np.ndarray, after: np.ndarray) -> Row:
    sides = {"before": before, "after": after}
    norms = {side: host.kernel_norms(kernel) for side, kernel in sides.items()}
    move = np.sqrt(np.square(after - before).sum(dtype=np.float64))
    lengths = np.float64(norms["before"][0]), np.float64(norms["after"][0])
    row = {"move": move, "relative_move": move and move / lengths[0]}
    row["cosine"] = ((before * after).sum(dtype=np.float64) / math.prod(lengths)).clip(-1, 1)
    row |= {f"rho_{side}": correlation.weight_correlation(kernel) for side, kernel in sides.items()}
    row |= {f"{kind}_{side}": norms[side][at] for at, kind in enumerate(("frobenius", "spectral")) for side in sides}
    return {key: float(value) for key, value in row.items()}


def diff_of(before: Network, after: Network) -> Diff:
    old, new, pairs = before.inventory.layers, after.inventory.layers, paired(before.inventory, after.inventory)
    shared = {later: earlier for later, earlier in pairs.items() if _geometry(old[earlier]) == _geometry(new[later])}
    if not shared:
        raise SkipjaxError(
            f"the two share no layer by name and shape (one has {old[0].name!r}, the other {new[0].name!r}); "
            "give two states of one model, or take their parts with ::PREFIX"
        )

    def kernel(network: Network, position: int) -> np.ndarray:
        array = network.kernel(position)
        return np.asarray(array, host.working_type(array))

    rows: list[Row] = [
        {"name": new[b].name} | _compared(kernel(before, a), kernel(after, b)) for b, a in shared.items()
    ]
    move, length = (math.hypot(*(row[key] for row in rows)) for key in ("move", "frobenius_before"))
    only_before = [layer.name for place, layer in enumerate(old) if place not in set(pairs.values())]
    only_after = [layer.name for place, layer in enumerate(new) if place not in pairs]
    reshaped = [new[place].name for place in pairs if place not in shared]
    remarks = {
        "left out, since the two do not share them: {}": only_before + only_after + reshaped,
        "{} were all zero before, so their relative move is infinite": [
            a["name"] for a in rows if math.isinf(a["relative_move"])
        ],
        "NaN or infinite values in {}": [row["name"] for row in rows if not math.isfinite(row["move"])],
    }
    warnings = [text.format(some(names)) for text, names in remarks.items() if names]
    warnings += dict.fromkeys((*before.inventory.warnings, *after.inventory.warnings))
    return Diff(rows, move and (move / length if length else math.inf), only_before, only_after, reshaped, warnings)


def networks_of(trees: Sequence[Any], layout: Layout | Inventory | None) -> list[Network]:
    """A pattern of the layout has to match in one of the trees only, since their heads may differ."""
    if not isinstance(layout, Layout):
        return [Network(tree, layout=layout) for tree in trees]
    names = [[leaf.name for leaf in effective(flatten(tree)).leaves] for tree in trees]
    every = [name for own in names for name in own]
    return [Network(tree, layout=narrowed(layout, own, every)) for tree, own in zip(trees, names, strict=True)]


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
    return diff_of(*(network.warned() for network in networks_of([before, after], layout)))
