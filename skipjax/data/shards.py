"""Files of tokens, read in place by memory map: bare .bin files, modded-nanogpt's shards and npy files."""

import contextlib
import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skipjax._common.devices import cores
from skipjax.data.archives import cache_folder
from skipjax.data.array_files import mapped_npy
from skipjax.data.keys import MAX_VOCABULARY
from skipjax.errors import SkipjaxError

# A shard opens with 256 numbers of 32 bits: this one, its version and its count of tokens.
_MAGIC, _HEADER_BYTES = 20240520, 1024
_TOKENS_AT_A_TIME, _TOKENS_TRIED = 2**23, 4096
_MOST_READERS = 8


@dataclass(frozen=True)
class Shard:
    """So many tokens, from `offset` bytes into a file."""

    file: Path
    dtype: np.dtype
    offset: int
    count: int

    def mapped(self) -> np.ndarray:
        """Drop it soon: what is read through a map counts as the process's memory for as long as the map lives."""
        return np.memmap(self.file, self.dtype, "r", self.offset, self.count)


def _refuse_misread(file: Path) -> None:
    """A bare file does not say what it holds, and the two likely mistakes are easy to see."""
    start = np.fromfile(file, np.uint8, 4 * _TOKENS_TRIED)
    if len(start) < 64:
        return
    if ((start >= 9) & (start != 0x7F)).all() and (start == ord(" ")).mean() > 0.05:
        raise SkipjaxError(f'{file} holds text, and not tokens; set data.unit = "characters", or data.tokenizer')
    words = start[: len(start) // 8 * 8].view("<u2").astype(int)
    if words[1::2].max() * 2**16 < MAX_VOCABULARY and words[::2].max() > 4 * words[1::2].max() + 1:
        raise SkipjaxError(
            f"every second 16-bit token of {file} is near 0, as if its tokens were wider; set data.token_bits to 16, "
            "32 or 64"
        )


def shard_at(file: Path, bits: int | None) -> Shard:
    """`bits` is the width of a bare file's tokens, which is 16 unless the study says otherwise."""
    if file.suffix.lower() == ".npy":
        array = mapped_npy(file)
        if array.ndim != 1 or array.dtype.kind not in "iu" or not array.size:
            raise SkipjaxError(f"{file} is {array.dtype} of shape {array.shape}; give whole numbers shaped (tokens,)")
        return Shard(file, array.dtype, array.offset, len(array))
    size, header = file.stat().st_size, np.fromfile(file, "<i4", 3).tolist()
    if len(header) == 3 and header[0] == _MAGIC:
        if header[1] != 1 or size != _HEADER_BYTES + 2 * header[2] or not header[2]:
            raise SkipjaxError(
                f"the header of {file} gives version {header[1]} and {header[2]:,} tokens, and it has {size:,} bytes; "
                "get a whole copy of a shard of version 1"
            )
        return Shard(file, np.dtype("<u2"), _HEADER_BYTES, header[2])
    if not bits:
        _refuse_misread(file)
    dtype = np.dtype(f"<u{(bits or 16) // 8}")
    if not size or size % dtype.itemsize:
        raise SkipjaxError(f"{file} has {size:,} bytes, and so no whole {bits or 16}-bit tokens; get a good copy")
    return Shard(file, dtype, 0, size // dtype.itemsize)


def over_pieces(shard: Shard, function: Callable[[np.ndarray], Any]) -> list[Any]:
    """The function's value for each piece of the shard in turn."""

    def of_piece(first: int) -> Any:
        return function(shard.mapped()[first : first + _TOKENS_AT_A_TIME])

    with ThreadPoolExecutor(min(cores(), _MOST_READERS)) as pool:
        return list(pool.map(of_piece, range(0, shard.count, _TOKENS_AT_A_TIME)))


def remembered(shard: Shard, question: str, answer: Callable[[], Any]) -> Any:
    """What takes a pass over a large file is kept in the user's cache until that file changes."""
    if shard.count <= _TOKENS_AT_A_TIME:
        return answer()
    status = shard.file.stat()
    key = shard.file.resolve(), shard.dtype.str, status.st_size, status.st_mtime_ns, status.st_ctime_ns, question
    kept = cache_folder("tokens") / f"{hashlib.sha256(str(key).encode()).hexdigest()[:32]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    found = answer()
    with contextlib.suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(found))
    return found


class Contents(NamedTuple):
    """Of some shards: a digest of every token, and 1 more than the largest."""

    digest: str
    vocabulary: int


def contents_of(shards: Sequence[Shard]) -> Contents:
    def of_piece(tokens: np.ndarray) -> list[int]:
        return [int(tokens.min()) if tokens.dtype.kind == "i" else 0, int(tokens.max()), zlib.crc32(tokens.data)]

    def of_shard(shard: Shard) -> list[list[int]]:
        pieces = remembered(shard, "contents", lambda: over_pieces(shard, of_piece))
        if wrong := [end for low, high, _ in pieces for end in (low, high) if not 0 <= end < MAX_VOCABULARY]:
            raise SkipjaxError(
                f"{shard.file} holds the token {wrong[0]}; number the tokens from 0 to below {MAX_VOCABULARY:,}"
            )
        return pieces

    pieces = [piece for shard in shards for piece in of_shard(shard)]
    return Contents(hashlib.sha256(str(pieces).encode()).hexdigest(), 1 + max(high for _, high, _ in pieces))
