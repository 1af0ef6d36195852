"""Rows of figures as pandas tables and as HTML. pandas is loaded only when one is asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]


def as_frame(rows: Sequence[Row]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)


def as_html(*tables: Sequence[Row]) -> str:
    return "".join(as_frame(rows).dropna(axis=1, how="all").to_html(index=False) for rows in tables if rows)
