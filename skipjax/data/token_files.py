"""Examples from files of tokens. Small files are read whole, and from large ones each batch is read as it is needed."""

import dataclasses
import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skipjax._common.wording import counted
from skipjax.data.array_files import Array
from skipjax.data.dataset import Split
from skipjax.data.keys import TokenFileKeys, TokenKeys
from skipjax.data.overlaps import PASSAGE
from skipjax.data.repeats import fingerprints
from skipjax.data.shards import Shard, contents_of, over_pieces, remembered
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source, held_out_size, pooled
from skipjax.data.text import USUAL_CONTEXT, read_tokens, with_vocabulary
from skipjax.data.tokenising import Encoder
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
MOST_TOKENS_IN_MEMORY, HELD_OUT_TOKENS = 2**21, 2**17
_HELD_OUT_SHARE, _ROWS_FROM_ONE_MAP, _FILTER_BITS = 0.01, 64, 24
_MOSTLY_REPEATED = 0.9


@dataclass(frozen=True)
class TokenRows:
    """Those of the shards' consecutive rows whose `numbers` are given. No row spans two shards."""

    shards: Sequence[Shard]
    context: int
    numbers: range
    digest: str = ""

    @classmethod
    def of(cls, shards: Sequence[Shard], context: int) -> "TokenRows":
        return cls(shards, context, range(sum((shard.count - 1) // context for shard in shards)))

    def __len__(self) -> int:
        return len(self.numbers)

    def part(self, rows: slice) -> "TokenRows":
        return dataclasses.replace(self, numbers=self.numbers[rows])

    def _firsts(self) -> np.ndarray:
        """The number of each shard's first row."""
        return np.cumsum([0, *((shard.count - 1) // self.context for shard in self.shards[:-1])])

    def take(self, rows: np.ndarray) -> Split:
        numbers, firsts = self.numbers.start + rows, self._firsts()
        homes, tokens = np.searchsorted(firsts, numbers, "right") - 1, np.empty((len(rows), self.context + 1), np.int32)
        for home in np.unique(homes):
            places = np.flatnonzero(homes == home)
            for some in np.array_split(places, -(-len(places) // _ROWS_FROM_ONE_MAP)):
                starts = (numbers[some] - firsts[home]) * self.context
                tokens[some] = self.shards[home].mapped()[starts[:, None] + np.arange(self.context + 1)]
        return Split(tokens[:, :-1], tokens[:, 1:])

    def spans(self) -> list[Shard]:
        """The parts of the shards that these rows cover."""
        found = []
        for shard, first in zip(self.shards, self._firsts().tolist(), strict=True):
            ends = (
                min(shard.count, max(0, end - first) * self.context) for end in (self.numbers.start, self.numbers.stop)
            )
            start, stop = ends
            found.append(Shard(shard.file, shard.dtype, shard.offset + start * shard.dtype.itemsize, stop - start))
        return [span for span in found if span.count]


def _spread(rows: TokenRows, count: int) -> np.ndarray:
    """So many rows' numbers, in runs that are long enough to hold a passage, evenly spaced."""
    run = -(-4 * PASSAGE // rows.context)
    starts = np.linspace(0, max(0, len(rows) - run), -(-count // run)).astype(np.int64)
    chosen = np.unique(starts[:, None] + np.arange(run))
    return chosen[:count] if count < len(rows) else np.arange(len(rows))


def _digests(passages: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(passages).view(np.uint64)
    return words @ (fingerprints(np.arange(words.shape[1])) | np.uint64(1))


def _repeated(held: np.ndarray, training: TokenRows) -> np.ndarray:
    """Which held-out rows share a passage with the training text. Only every 64th passage of that is looked up."""
    is_shared = np.zeros(held.size, bool)
    for span in training.spans() if held.size >= PASSAGE else ():
        windows = sliding_window_view(held.ravel().astype(span.dtype), PASSAGE)
        own = np.concatenate([_digests(some) for some in np.array_split(windows, 1 + len(windows) // 2**14)])
        question = f"{span.offset} {span.count} {hashlib.sha256(own.data).hexdigest()}"
        for start in remembered(span, question, lambda span=span, own=own: _shared(span, own)):  # type: ignore[misc]
            is_shared[start : start + PASSAGE] = True
    return is_shared.reshape(held.shape).mean(axis=1) > 0.25


def _shared(span: Shard, passages: np.ndarray) -> list[int]:
    """The places of those of the digests that the shard has too."""
    shift, is_possible = np.uint64(64 - _FILTER_BITS), np.zeros(2**_FILTER_BITS, bool)
    is_possible[passages >> shift] = True

    def candidates(tokens: np.ndarray) -> np.ndarray:
        found = _digests(tokens[: len(tokens) // PASSAGE * PASSAGE].reshape(-1, PASSAGE))
        return np.unique(found[is_possible[found >> shift]])

    return np.flatnonzero(np.isin(passages, np.concatenate(over_pieces(span, candidates)))).tolist()


def _regions(shards: Mapping[str, Sequence[Shard]], spec: TokenFileKeys, origin: str) -> dict[str, TokenRows]:
    """Each part's rows. A part without files of its own is the end of the training text."""
    context = spec.context or USUAL_CONTEXT
    regions = {part: TokenRows.of(own, context) for part, own in shards.items()}
    if spec.test_share and TEST in regions:
        raise SkipjaxError(f"{origin} has a test set of its own; remove data.test_share")
    for part, share in ((TEST, spec.test_share), (VALIDATION, None)):
        train, wanted = regions[TRAIN], held_out_size(spec, part, max(1, HELD_OUT_TOKENS // context))
        if part not in regions and wanted:
            size = round(share * len(train)) if share else max(wanted, int(_HELD_OUT_SHARE * len(train)))
            regions |= {
                TRAIN: train.part(slice(max(0, len(train) - size))),
                part: train.part(slice(-size or None, None)),
            }
    if len(regions[TRAIN]) < (spec.train_size or 1) or not all(regions.values()):
        raise SkipjaxError(f"{origin} has too few rows of {context} tokens; lower data.context or the sizes")
    return regions | {TRAIN: regions[TRAIN].part(slice(spec.train_size))}


def _streamed(shards: Mapping[str, Sequence[Shard]], spec: TokenFileKeys, origin: str) -> Source:
    regions, contents = _regions(shards, spec, origin), contents_of(shards[TRAIN])
    train, usual = regions[TRAIN], max(1, HELD_OUT_TOKENS // regions[TRAIN].context)
    sizes = {part: held_out_size(spec, TEST if part == TRAIN else part, usual) or usual for part in regions}
    splits = {part: rows.take(_spread(rows, sizes[part])) for part, rows in regions.items()}
    held, notes = [part for part in splits if part != TRAIN], []
    if spec.repeats != "independent":
        repeated = _repeated(np.concatenate([splits[part].x for part in held]), train)
        parts = dict(zip(held, np.split(repeated, np.cumsum([len(splits[part].x) for part in held[:-1]])), strict=True))
        if any(own.mean() > _MOSTLY_REPEATED for own in parts.values()):
            notes = ["The training text repeats nearly all of the held-out text, which flatters the scores."]
            logger.warning(f"in {origin}, the held-out text is also trained on; give other text in data.test_path")
        elif repeated.any():
            splits |= {part: splits[part].take(~own) for part, own in parts.items()}
            notes = [f"Left out {counted(int(repeated.sum()), 'held-out row')} that the training text repeats."]
    x, y, sizes = pooled(splits)
    stream = dataclasses.replace(train, digest=f"{contents.digest} {train.context} {train.numbers}")
    vocabulary = max(contents.vocabulary, 1 + int(x.max()), 1 + int(y.max()))
    return Source(x, y, sizes, origin, (), vocabulary, is_stream=True, stream=stream, notes=tuple(notes))


def read_shards(
    shards: Mapping[str, Sequence[Shard]], spec: TokenFileKeys, origin: str, encoder: Encoder | None = None
) -> Source:
    """Each part's shards, as one text. `encoder` made the tokens, if that is known."""
    if sum(shard.count for own in shards.values() for shard in own) > MOST_TOKENS_IN_MEMORY:
        source = _streamed(shards, spec, origin)
    else:
        tokens = {part: np.concatenate([shard.mapped() for shard in own]) for part, own in shards.items()}
        parts = {part: {"x": Array(own, shards[part][0].file.name)} for part, own in tokens.items()}
        source = read_tokens(parts, TokenKeys(context=spec.context, test_share=spec.test_share), origin)
    return with_vocabulary(source, spec.vocabulary, encoder)
