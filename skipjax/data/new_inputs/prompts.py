"""New texts for a language model, each of which it is to continue by one token."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skipjax._common.wording import counted
from skipjax.data.arrays import checked_tokens
from skipjax.data.encoding import Encoding
from skipjax.data.limits import refuse_if_huge
from skipjax.data.new_inputs.arrays import as_array
from skipjax.data.new_inputs.encoded import Encoded
from skipjax.data.tokenising import Encoder, pieces_of
from skipjax.errors import SkipjaxError


def token_names(encoding: Encoding) -> tuple[str, ...]:
    """Each token's text. A byte that is only part of a character is written as \\xNN."""
    if encoding.notation.tokenizer:
        return Encoder.defined_by(encoding.notation.tokenizer).spellings(len(encoding.names))
    if encoding.notation.unit == "bytes":
        return tuple(bytes([byte]).decode(errors="backslashreplace") for byte in range(256)) + encoding.names[256:]
    return encoding.names


def _tokenised(texts: list[str], encoding: Encoding) -> tuple[list[list[int]], list[str]]:
    notation = encoding.notation
    if notation.unit == "characters":
        number = {character: token for token, character in enumerate(encoding.names)}
        lost = [character for text in texts for character in text if character not in number]
        notes = (
            [f"Left out {counted(len(lost), 'character')} that training lacked, such as {lost[0]!r}."] if lost else []
        )
        return [[number[character] for character in text if character in number] for text in texts], notes
    if not notation.unit and not notation.tokenizer:
        raise SkipjaxError("this network was trained on the numbers of tokens, and knows no text; give rows of numbers")
    return Encoder.defined_by(notation.tokenizer).encode(texts), []


def _as_rows(prompts: Sequence[Any], encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """The end of each prompt, filled up to the network's context, and how long that end is."""
    (context,) = encoding.input_shape
    refuse_if_huge(len(prompts), 4 * context)
    rows, lengths = np.zeros((len(prompts), context), np.int32), np.zeros(len(prompts), np.int32)
    for row, prompt in enumerate(prompts):
        if not len(prompt):
            raise SkipjaxError(f"text {row + 1} has no token that the network knows; remove it")
        end = checked_tokens(as_array(prompt, "rows of tokens")[-context:], f"text {row + 1}", (1,))
        rows[row, : len(end)], lengths[row] = end, len(end)
    if rows.max() >= encoding.vocabulary:
        raise SkipjaxError(f"the inputs hold the token {rows.max()}; give ones below {encoding.vocabulary:,}")
    return rows, lengths


def read_prompts(inputs: Any, encoding: Encoding) -> Encoded:
    """A file has a text on each line that is not blank. From Python, a list has texts or rows of tokens."""
    if isinstance(inputs, Path):
        inputs = [line for line in "".join(pieces_of(inputs)).split("\n") if line.strip()]
    prompts = list(inputs)
    if not prompts or not hasattr(prompts[0], "__len__"):
        raise SkipjaxError(
            "there are no texts to continue; give a list of texts or of rows of tokens, or a line for each"
        )
    if not all(isinstance(prompt, str) for prompt in prompts):
        rows, lengths = _as_rows(prompts, encoding)
        return Encoded(rows, lengths=lengths)
    tokens, notes = _tokenised(prompts, encoding)
    rows, lengths = _as_rows(tokens, encoding)
    return Encoded(rows, {"text": prompts}, ("text",), lengths=lengths, notes=tuple(notes))
