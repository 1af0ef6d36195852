"""Applies the exported network in this folder. It needs jax, flatbuffers, safetensors and for a table pandas.

    from predict import predict
    answers = predict(inputs)

`inputs` is a pandas table with the training table's columns, a list of texts, or an array with a row for each input.
Unlike skipjax, this takes them only as a program would write them: plain numbers, dates with the year first, and
images of the size in encoding.json. A classifier gives probabilities, with a column for each of `NAMES`.
"""

import json
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import load_file

FOLDER = Path(__file__).parent
ENCODING = json.loads((FOLDER / "encoding.json").read_text(encoding="utf-8"))
NAMES, NOTATION = ENCODING["names"], ENCODING["notation"]
WEIGHTS = load_file(FOLDER / "weights.safetensors")
NETWORK = jax.jit(jax.export.deserialize(bytearray((FOLDER / "network.jaxexport").read_bytes())).call)
MEAN = np.array(ENCODING["mean"]) + np.array(ENCODING["offset"] or 0)
EMPTY = ["", "?", "n/a", "nan", "null", "<na>", "nat"]
BATCH = 256


def _numbers(cells: Any, unit: str) -> np.ndarray:
    import pandas as pd

    if unit.startswith("a time of day"):
        cells = "1970-01-01 " + cells
    elif not unit.startswith("a date"):
        return pd.to_numeric(cells).to_numpy(float, na_value=np.nan)
    since = pd.to_datetime(cells, format="ISO8601", utc=True) - pd.Timestamp(0, tz="UTC")
    return (since / pd.Timedelta(1, "D" if unit.startswith("a date") else "h")).to_numpy(float, na_value=np.nan)


def _likeness(text: str) -> str:
    """pandas reads TRUE as True, and 1 as 1.0 if its column has a gap."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text.lower())


def _one_hot(cells: Any, name: str, values: list[str]) -> np.ndarray:
    """Another spelling of a value counts if it fits only that one."""
    counts = Counter(map(_likeness, values))
    alike = {_likeness(value): value for value in values if counts[_likeness(value)] == 1}
    spelt = {cell: alike.get(_likeness(cell), cell) for cell in set(cells)}
    if unknown := sorted(set(spelt.values()) - {"", *values}):
        warnings.warn(f"the column {name!r} has values that training never saw, such as {unknown[0]!r}", stacklevel=1)
    matches = cells.map(spelt).to_numpy(object)[:, None] == np.array(values, object)
    return np.where(matches.any(axis=1, keepdims=True), matches, np.nan)


def _features(table: Any) -> np.ndarray:
    """NaN stands for a feature's mean, which is what an unknown category and an unexpected gap count as."""
    features = []
    for column in ENCODING["columns"]:
        if column["kind"] not in ("number", "category"):
            continue
        cells = table[column["name"]].astype("string").str.strip().fillna("")
        markers = [_likeness(str(marker)) for marker in NOTATION["missing"].get(column["name"], [])]
        cells = cells.mask(cells.map(_likeness).isin(EMPTY + markers) & ~cells.isin(column["values"]))
        if column["kind"] == "category":
            features.append(_one_hot(cells.fillna(""), column["name"], column["values"]))
        else:
            values = _numbers(cells, column["detail"])
            filled = [np.where(np.isnan(values), column["fill"], values), np.isnan(values)] if column["missing"] else []
            features += filled or [values]
    x = np.column_stack(features)
    return np.where(np.isnan(x), MEAN, x)


def _tokens(text: Any) -> list[int]:
    if not isinstance(text, str):
        return list(text)
    if NOTATION["tokenizer"]:
        from tokenizers import Tokenizer

        return Tokenizer.from_str(NOTATION["tokenizer"]).encode(text, add_special_tokens=False).ids
    if NOTATION["unit"] == "bytes":
        return list(text.encode())
    if not NOTATION["unit"]:
        raise ValueError("this network knows no text; give the numbers of tokens")
    return [NAMES.index(character) for character in text if character in NAMES]


def _encoded(inputs: Any) -> list[np.ndarray]:
    shape = ENCODING["input_shape"]
    if ENCODING["kind"] == "text":
        ends = [_tokens(text)[-shape[0] :] for text in inputs]
        if not all(ends):
            raise ValueError("a text has no token that the network knows; remove it")
        rows = [end + [0] * (shape[0] - len(end)) for end in ends]
        return [np.array(rows, np.int32), np.array(list(map(len, ends)), np.int32)]
    if ENCODING["kind"] == "tokens":
        return [np.asarray(inputs, np.int32)]
    x = _features(inputs) if ENCODING["kind"] == "table" else np.delete(inputs, NOTATION["left_out"], axis=1)
    x = x[..., None] if x.ndim == len(shape) == 3 else x
    return [(x - np.array(ENCODING["offset"] or 0)).astype(np.float32)]


def predict(inputs: Any) -> np.ndarray:
    """A row for each input: its probabilities, or its values in the target's units."""
    batches = (_encoded(inputs[first : first + BATCH]) for first in range(0, len(inputs), BATCH))
    return np.concatenate([NETWORK(WEIGHTS, *batch) for batch in batches])
