"""Inputs that a network has not seen, read as its training inputs were."""

import os
from pathlib import Path
from typing import Any

from skipjax.data.encoding import Encoding
from skipjax.data.new_inputs.arrays import array_in, read_array
from skipjax.data.new_inputs.encoded import Encoded
from skipjax.data.new_inputs.pictures import holds_pictures, read_pictures
from skipjax.data.new_inputs.prompts import read_prompts
from skipjax.data.new_inputs.rows import holds_rows, read_rows
from skipjax.data.part_files import ARRAY_SUFFIXES
from skipjax.errors import SkipjaxError


def encode(inputs: Any, encoding: Encoding, decimal: str | None = None) -> Encoded:
    """`inputs` is a path, a table, images, texts or an array. `decimal` is "point" or "comma", for a table."""
    if isinstance(inputs, str | os.PathLike):
        inputs = Path(inputs).expanduser()
        if not inputs.exists():
            hint = "; give texts in a list" if encoding.kind == "text" else "; name a file or a folder of inputs"
            raise SkipjaxError(f"{inputs} does not exist{hint}")
        if inputs.suffix.lower() in ARRAY_SUFFIXES:
            inputs = array_in(inputs)
    if encoding.kind == "table" and holds_rows(inputs):
        return read_rows(inputs, encoding, decimal)
    if decimal:
        raise SkipjaxError("these inputs are no table, so they have no decimal mark; leave that out")
    if encoding.kind == "images" and holds_pictures(inputs):
        return read_pictures(inputs, encoding)
    return read_prompts(inputs, encoding) if encoding.kind == "text" else read_array(inputs, encoding)
