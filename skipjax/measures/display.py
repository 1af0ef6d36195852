"""Rows of figures as pandas tables and as HTML. pandas is loaded only when one is asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from skipjax.layers import Known, Layer, known_of

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
# How much must be known of a layer for each column, by its first word. Any other takes all.
_RESTS_ON = {
    **dict.fromkeys(("name", "shape", "basis", "alternatives", "role"), Known.NOTHING),
    **dict.fromkeys(("frobenius", "move", "relative", "cosine"), Known.VALUES),
    **dict.fromkeys(("spectral", "stable", "power"), Known.SPECTRA),
}


def withheld(layer: Layer, row: Row) -> Row:
    """A layer's row, with None for what depends on how it is read. Its `alternatives` then list every reading."""
    known = known_of(layer)
    kept = {
        key: value if known >= _RESTS_ON.get(key.partition("_")[0], Known.ALL) else None for key, value in row.items()
    }
    return kept | {"alternatives": (layer.axes, *layer.alternatives)} if row.get("alternatives") else kept


def as_frame(rows: Sequence[Row]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)


def as_html(*tables: Sequence[Row]) -> str:
    return "".join(as_frame(rows).dropna(axis=1, how="all").to_html(index=False) for rows in tables if rows)
