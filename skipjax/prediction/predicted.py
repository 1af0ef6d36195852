"""A network's answers, in the user's terms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skipjax.data import Encoded, Encoding, token_names

_MOST_CLASSES_SHOWN = 100


@dataclass(frozen=True, eq=False)
class Predicted:
    """What a `Predictor` made of some inputs, in their order.

    Attributes:
        prediction: each input's class name, next token or value. Several regression targets have a column each.
        probabilities: an array of shape (inputs, classes), or None if there are no classes.
        names: what each column of `probabilities`, or of several targets, stands for.
        table: what `skipjax predict` writes, as a pandas table.
        notes: what was unusual about the inputs, such as a category that training lacked, and what was done.
    """

    prediction: np.ndarray
    probabilities: np.ndarray | None
    names: tuple[str, ...]
    table: pd.DataFrame
    notes: tuple[str, ...]


def beside(own: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """The user's columns, renamed where one of ours has their name."""
    renamed, used = {}, {name.casefold() for name in taken}
    for name, values in own.items():
        heading = name
        while heading.casefold() in used or (heading != name and heading in own):
            heading = f"input {heading}"
        renamed[heading] = values
    return renamed


def predicted(answers: np.ndarray, inputs: Encoded, encoding: Encoding) -> Predicted:
    """`answers` has each input's probabilities, or its values."""
    names = token_names(encoding) if encoding.kind == "text" else encoding.names
    if encoding.has_classes:
        probabilities, prediction = answers, np.array(names, object)[answers.argmax(axis=1)]
        columns = {"prediction": prediction, "probability": answers.max(axis=1)}
        if encoding.kind != "text" and len(names) <= _MOST_CLASSES_SHOWN:
            columns |= {f"probability of {name}": own for name, own in zip(names, answers.T, strict=True)}
    else:
        flat = answers.reshape(len(answers), -1)
        probabilities, prediction = None, flat[:, 0] if flat.shape[1] == 1 else answers
        outputs = names if len(names) == flat.shape[1] else range(flat.shape[1])
        headings = [f"prediction of {name}" for name in outputs] if flat.shape[1] > 1 else ["prediction"]
        columns = dict(zip(headings, flat.T, strict=True))
    identities = {name: inputs.column(name) for name in inputs.identifying}
    return Predicted(
        prediction, probabilities, names, pd.DataFrame(beside(identities, columns) | columns), inputs.notes
    )
