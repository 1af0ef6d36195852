"""Any source with a length and an index, such as a data set of Hugging Face or of PyTorch."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skipjax._common.counting import evenly_spaced
from skipjax._common.tables import from_frame
from skipjax.data.array_files import Array
from skipjax.data.arrays import checked_inputs, checked_tokens, read_arrays
from skipjax.data.dataset import Split
from skipjax.data.images import resize
from skipjax.data.keys import AllKeys, IndexedKeys, TableKeys, refuse_other_keys
from skipjax.data.permutation import permuted
from skipjax.data.source import PART_WORDS, TEST, TRAIN, VALIDATION, Source, held_out_size, pooled
from skipjax.data.tabular import MAX_ROWS, read_tabular
from skipjax.data.text import read_tokens, with_vocabulary
from skipjax.data.token_files import HELD_OUT_TOKENS, MOST_TOKENS_IN_MEMORY, read_shards
from skipjax.data.tokenising import Encoder, Text, tokenised
from skipjax.errors import SkipjaxError, blaming

logger = logging.getLogger("skipjax")
MOST_BYTES_IN_MEMORY = 2**28
_HELD_OUT_EXAMPLES, _ITEMS_TRIED, _SPLIT_STREAM = 2048, 64, 5
_TARGETS, _TEXTS = ("label", "labels", "target", "y"), ("input_ids", "tokens", "text", "content")
PART_NAMES = {word: part for part, words in PART_WORDS.items() for word in words}


def is_indexed(given: Any) -> bool:
    """Whether it is such a source or a dict of them by part, and not arrays or a table."""
    if isinstance(given, Mapping):
        return "train" in given and is_indexed(given["train"])
    is_plain = isinstance(given, tuple) or hasattr(given, "__array__")
    if isinstance(given, list) and not (given and isinstance(given[0], str | tuple | Mapping)):
        return False
    return not is_plain and hasattr(given, "__len__") and hasattr(given, "__getitem__")


def _items(source: Any, rows: Iterable[int], origin: str) -> Iterable[Any]:
    for row in rows:
        with blaming(f"item {row} of {origin} cannot be read", "let it give an item for each index below its length"):
            item = source[int(row)]
        yield item


def _text_of(item: Any, origin: str) -> Text:
    if isinstance(item, Mapping):
        names = [name for name in _TEXTS if name in item] or list(item)[: len(item) == 1]
        if not names:
            raise SkipjaxError(
                f'the items of {origin} have {list(item)}; call the text "text", or its tokens "input_ids"'
            )
        is_padded = names[0] == "input_ids" and "attention_mask" in item
        item = np.compress(item["attention_mask"], item["input_ids"]) if is_padded else item[names[0]]
    return item if isinstance(item, str) else np.asarray([] if item is None else item)


def _columns(item: Mapping[str, Any], spec: AllKeys, origin: str) -> tuple[str, list[str]]:
    """The target's name, and those of the other columns that hold arrays."""
    target = spec.target[0] if spec.target else next((name for name in _TARGETS if name in item), None)
    if target not in item:
        raise SkipjaxError(f"{origin} has the columns {list(item)}; name one in data.target, or change data.task")
    return str(target), [name for name in item if name not in (target, *(spec.ignore or ())) and np.ndim(item[name])]


def _pair(item: Any, spec: AllKeys, origin: str) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(item, Mapping):
        target, inputs = _columns(item, spec, origin)
        if len(inputs) != 1:
            raise SkipjaxError(f"{origin} has the inputs {inputs}; keep one, and list the rest in data.ignore")
        item = item[inputs[0]], item[target]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise SkipjaxError(f"an item of {origin} is a {type(item).__name__}; give a pair (x, y), or a dict")
    x = np.asarray(item[0])
    # PyTorch has the channels first.
    x = np.moveaxis(x, 0, -1) if x.ndim == 3 and x.shape[0] in (1, 3) and x.shape[2] > 4 else x
    x = x if spec.tokens else checked_inputs(x[None], f"an input of {origin}")[0]
    return resize(x[None], spec.resize)[0] if spec.resize and x.ndim == 3 else x, np.asarray(item[1])


def _stacked(arrays: Iterable[np.ndarray], origin: str, key: str = "resize") -> np.ndarray:
    arrays = list(arrays)
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise SkipjaxError(f"{origin} has the shapes {sorted(shapes)[:3]}; make them alike, or set data.{key}")
    return np.stack(arrays)


def _examples(source: Any, rows: Iterable[int], spec: AllKeys, origin: str) -> Split:
    """As the source gives them. Rows of tokens are their own targets."""
    if spec.task == "language":
        texts = (np.asarray(_text_of(item, origin)) for item in _items(source, rows, origin))
        tokens = _stacked(texts, origin, "context")
        return Split(tokens, tokens)
    x, y = zip(*(_pair(item, spec, origin) for item in _items(source, rows, origin)), strict=True)
    return Split(_stacked(x, origin), _stacked(y, origin))


@dataclass(frozen=True)
class _IndexedRows:
    """`place` gives each row's index in the source. Tokens or labels must lie below `limit`, once that is known."""

    source: Any
    place: Callable[[np.ndarray], np.ndarray]
    numbers: range
    spec: AllKeys
    origin: str
    limit: int | None = None

    @property
    def digest(self) -> str:
        """The sample that stands for these rows is in the data's digest too."""
        return f"{len(self.source)} {self.numbers} {self.spec.seed}"

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray) -> Split:
        x, y = _examples(self.source, self.place(self.numbers.start + rows), self.spec, self.origin)
        if self.spec.task == "language":
            tokens = checked_tokens(x, self.origin, (2,))
            self._refuse_beyond(tokens, "token", "set data.vocabulary")
            return Split(tokens[:, :-1], tokens[:, 1:])
        x = x if x.dtype == np.uint8 else x.astype(np.float32)
        if self.spec.task == "regression":
            return Split(x, y.reshape(len(y), -1).astype(np.float32))
        if self.spec.task == "custom":
            return Split(x, y.astype(np.float32 if y.dtype.kind == "f" else np.int32))
        if y.dtype.kind not in "biu" or y.ndim > 1 or y.min() < 0:
            raise SkipjaxError(f"{self.origin} is too large to read whole, so number its classes from 0")
        self._refuse_beyond(y, "label", "merge so rare a class into another, or raise data.test_size")
        return Split(x, y.astype(np.int32))

    def _refuse_beyond(self, values: np.ndarray, kind: str, fix: str) -> None:
        if self.limit and values.max() >= self.limit:
            raise SkipjaxError(f"{self.origin} has the {kind} {values.max()}, past the {self.limit:,} expected; {fix}")


def _streamed(sources: Mapping[str, Any], spec: AllKeys, origin: str, usual: int, encoder: Encoder | None) -> Source:
    """Held-out examples are the end of a text, or else a random draw. Only they and a sample of the rest are read."""
    if spec.label_noise or spec.test_share or spec.tokens or spec.pad is not None:
        raise SkipjaxError(f"{origin} is too large to read whole; remove data.label_noise, test_share, tokens and pad")

    def rows_of(source: Any) -> _IndexedRows:
        def place(numbers: np.ndarray) -> np.ndarray:
            return numbers if spec.task == "language" else permuted(numbers, len(source), [spec.seed, _SPLIT_STREAM])

        return _IndexedRows(source, place, range(len(source)), spec, origin)

    regions, left = {part: rows_of(source) for part, source in sources.items()}, range(len(sources[TRAIN]))
    usual = max(1, min(usual, len(left) // 10))
    sizes = {part: held_out_size(spec, part, usual) for part in (TEST, VALIDATION)}
    for part, size in sizes.items():
        if part not in regions and size:
            regions[part], left = dataclasses.replace(regions[TRAIN], numbers=left[-size:]), left[:-size]
    if len(left) < (spec.train_size or 1):
        raise SkipjaxError(f"{origin} has only {len(left):,} examples left to train on; lower the sizes of its parts")
    regions[TRAIN] = dataclasses.replace(regions[TRAIN], numbers=left[: spec.train_size])
    splits = {
        part: rows.take(evenly_spaced(len(rows), sizes.get(part) or sizes[TEST])) for part, rows in regions.items()
    }
    x, y, sizes = pooled(splits)
    notes = ("Only the held-out examples were read ahead, so copies among the training examples are not found.",)
    is_text, has_classes = spec.task == "language", spec.task in ("language", "classification")
    count = 1 + int(max(y.max(), x.max() if is_text else 0)) if has_classes else y[0].size
    vocabulary = is_text and (spec.vocabulary or (encoder and encoder.vocabulary))
    stream = dataclasses.replace(regions[TRAIN], limit=vocabulary or count)
    source = Source(x, y, sizes, origin, tuple(map(str, range(count))), is_stream=is_text, stream=stream, notes=notes)
    return (
        with_vocabulary(dataclasses.replace(source, vocabulary=count), spec.vocabulary, encoder) if is_text else source
    )


def _whole(sources: Mapping[str, Any], spec: AllKeys, origin: str) -> dict[str, dict[str, Array]]:
    splits = {part: _examples(source, range(len(source)), spec, origin) for part, source in sources.items()}
    roles = "x" if spec.task == "language" else "xy"
    return {part: {role: Array(getattr(own, role), origin) for role in roles} for part, own in splits.items()}


def _language(sources: Mapping[str, Any], tried: list[Any], spec: AllKeys, origin: str) -> Source:
    """Rows of tokens of one length stay rows, unless the study has a `context`. All else is joined into one text."""
    encoder, texts = Encoder.named(spec.tokenizer), [_text_of(item, origin) for item in tried]
    known = encoder if spec.tokenizer or isinstance(texts[0], str) else None
    if not isinstance(texts[0], str) and len({text.size for text in map(np.asarray, texts)}) == 1 and not spec.context:
        if sum(map(len, sources.values())) * len(texts[0]) > MOST_TOKENS_IN_MEMORY:
            return _streamed(sources, spec, origin, HELD_OUT_TOKENS // len(texts[0]), known)
        source = read_tokens(_whole(sources, spec, origin), spec, origin)
        return with_vocabulary(source, spec.vocabulary, known)

    def documents(source: Any) -> Callable[[], Iterable[Text]]:
        return lambda: (_text_of(item, origin) for item in _items(source, range(len(source)), origin))

    shards = {part: [tokenised(documents(source), encoder, True, origin)] for part, source in sources.items()}
    return read_shards(shards, spec, origin, known)


def _table(sources: Mapping[str, Any], spec: AllKeys, origin: str) -> Source:
    refuse_other_keys(spec, TableKeys, origin)
    if (count := sum(map(len, sources.values()))) > MAX_ROWS:
        raise SkipjaxError(f"{origin} is a table of {count:,} rows, past the limit of {MAX_ROWS:,}; give fewer")
    frames = {part: pd.DataFrame(_items(own, range(len(own)), origin)) for part, own in sources.items()}
    tables = {part: (f"the {part} part of {origin}", from_frame(frame)) for part, frame in frames.items()}
    return read_tabular(tables, spec, origin)


def read_indexed(sources: Mapping[str, Any], spec: AllKeys, origin: str) -> Source:
    """A source for each part. A small one is read whole, and is then checked and divided as arrays or a table are."""
    if not all(map(len, sources.values())):
        raise SkipjaxError(f"{origin} has a part without items; give it some, or leave it out")
    count = sum(map(len, sources.values()))
    places = evenly_spaced(len(sources[TRAIN]), _ITEMS_TRIED)
    tried = list(_items(sources[TRAIN], places, origin))
    if spec.task != "language" and isinstance(tried[0], Mapping):
        target, inputs = _columns(tried[0], spec, origin)
        if not inputs:
            return _table(sources, spec.model_copy(update={"target": spec.target or [target]}), origin)
        if unused := [name for name in tried[0] if name not in (target, *inputs, *(spec.ignore or ()))]:
            logger.warning(f"the columns {unused} of {origin} are not used; to confirm that, list them in data.ignore")
    refuse_other_keys(spec, IndexedKeys, origin)
    if spec.task == "language":
        return _language(sources, tried, spec, origin)
    if count * _pair(tried[0], spec, origin)[0].nbytes > MOST_BYTES_IN_MEMORY:
        return _streamed(sources, spec, origin, _HELD_OUT_EXAMPLES, None)
    return read_arrays(_whole(sources, spec, origin), spec, origin)
