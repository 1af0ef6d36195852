"""Which examples a bound may count: one of each set of copies, and one of each group."""

import hashlib
import pickle
from typing import Any

import jax.numpy as jnp
import numpy as np

from skipjax._common.wording import counted
from skipjax.data import (
    Repeats,
    copy_sets,
    fingerprints,
    one_of_each,
    outsized_share,
    refuse_outsized,
    related_sets,
)
from skipjax.errors import SkipjaxError


def _table_numbers(frame: Any) -> np.ndarray:
    """A column that holds no numbers gets a number for each of its values."""
    import pandas as pd

    columns = [
        series.to_numpy(float, na_value=np.nan)
        if pd.api.types.is_numeric_dtype(series)
        else pd.util.hash_array(series.astype(str).to_numpy(object)) % 2**20
        for _, series in pd.DataFrame(frame).items()
    ]
    return np.column_stack(columns).astype(float)


def as_numbers(inputs: Any) -> np.ndarray | None:
    """A batch of inputs as an array with a row for each, or None if they are texts or other objects."""
    if hasattr(inputs, "columns"):
        return _table_numbers(inputs)
    try:
        array = np.asarray(inputs)
    except ValueError:
        return None  # Their lengths differ.
    if array.dtype.kind in "biuf":
        return array
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(np.float32)
    return _table_numbers(array) if array.ndim == 2 else None


def fingerprints_of(inputs: Any, numbers: np.ndarray | None) -> np.ndarray:
    """`numbers` is `as_numbers(inputs)`."""
    if numbers is not None:
        return fingerprints(numbers)
    digests = (hashlib.blake2b(pickle.dumps(one), digest_size=8).digest() for one in inputs)
    return np.frombuffer(b"".join(digests), "<u8")


def counted_rows(
    prints: np.ndarray, x: np.ndarray | None, y: np.ndarray | None, groups: Any, repeats: Repeats | None
) -> np.ndarray:
    """The rows that count, in order: one at random from each set of related examples.

    `prints` are the inputs' fingerprints, and `x` the inputs themselves if they are numbers.
    """
    if repeats not in (None, "copies", "independent"):
        raise SkipjaxError(f'repeats is {repeats!r}; give "copies" or "independent", or leave it out')
    if groups is not None and np.shape(groups) != prints.shape:
        raise SkipjaxError(f"groups has shape {np.shape(groups)}; give one for each of the {len(prints):,} examples")
    labels = None if y is None else np.unique(y, return_inverse=True)[1]
    copies = copy_sets(prints, x, labels, repeats)
    refuse_outsized(0 if repeats else outsized_share(copies), "repeats")
    sets = related_sets(copies, None if groups is None else np.asarray(groups).astype(str))
    return np.sort(one_of_each(sets, np.random.default_rng(0).permutation(len(sets))))


def counted_examples(x: Any, y: Any, groups: Any, repeats: Repeats | None) -> tuple[Any, Any]:
    """As `counted_rows`, for a pair of arrays."""
    inputs = np.asarray(x)
    rows = counted_rows(fingerprints(inputs), inputs, np.asarray(y), groups, repeats)
    return (x, y) if len(rows) == len(y) else (x[rows], y[rows])


def counting_clause(set_aside: int, grouped: bool) -> str:
    """What a statement must add if some examples were not counted."""
    if grouped:
        return (
            f" One example of each group counts, and {set_aside:,} others do not, so a new input is one of a new group."
        )
    return f" Copies count once, which leaves out {counted(set_aside, 'example')}." if set_aside else ""
