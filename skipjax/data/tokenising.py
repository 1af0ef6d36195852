"""Text made into a file of tokens, which is kept in the user's cache."""

import hashlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from skipjax.data.archives import cache_folder
from skipjax.data.arrays import checked_tokens
from skipjax.data.shards import Shard
from skipjax.errors import SkipjaxError, blaming

_CHARACTERS_AT_A_TIME, _TEXTS_AT_A_TIME = 2**16, 64
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
Text = str | np.ndarray


class Encoder:
    """A Hugging Face tokenizer, by its model's name or its file. Without one, the tokens are UTF-8's bytes."""

    def __init__(self, name: str | None) -> None:
        self._tokenizer = _tokenizer(name) if name else None
        self.vocabulary: int = self._tokenizer.get_vocab_size() if self._tokenizer else 256
        self.digest = hashlib.sha256(self._tokenizer.to_str().encode() if self._tokenizer else b"").digest()

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self._tokenizer is None:
            return [list(text.encode(errors="replace")) for text in texts]
        return [one.ids for one in self._tokenizer.encode_batch(texts, add_special_tokens=False)]

    @property
    def between_documents(self) -> list[int]:
        """The end-of-text token, or else a blank line."""
        ends = [self._tokenizer.token_to_id(name) for name in _ENDS] if self._tokenizer else []
        return [end for end in ends if end is not None][:1] or self.encode(["\n\n"])[0]


def _tokenizer(name: str) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise SkipjaxError("data.tokenizer needs the library tokenizers; install skipjax with its hub extra") from None
    with blaming(f"cannot load the tokenizer {name!r}", "name a model on the Hugging Face Hub, or a tokenizer.json"):
        tokenizer = Tokenizer.from_file(name) if name.endswith(".json") else Tokenizer.from_pretrained(name)
    with blaming("the library tokenizers is too new", "install skipjax with its hub extra"):
        # Its file may ask for every text to be cut or filled up to one length.
        tokenizer.no_truncation()
        tokenizer.no_padding()
    return tokenizer


def pieces_of(file: Path) -> Iterator[str]:
    """A text file, cut where a line ends."""
    try:
        with file.open(encoding="utf-8-sig") as text:
            while piece := text.read(_CHARACTERS_AT_A_TIME) + text.readline(_CHARACTERS_AT_A_TIME):
                if "\0" in piece:
                    raise UnicodeError
                yield piece
    except UnicodeError:
        raise SkipjaxError(f"{file} is not UTF-8 text; save it as UTF-8") from None


def tokenised(texts: Callable[[], Iterable[Text]], encoder: Encoder, are_documents: bool, origin: str) -> Shard:
    """The texts one after another, of which any may be tokens already. They are read twice if the cache lacks them."""
    digest = hashlib.sha256(encoder.digest + bytes([are_documents]))
    for text in texts():
        content = text.encode(errors="replace") if isinstance(text, str) else text.astype("<i8").tobytes()
        digest.update(f"{type(text).__name__} {len(content)} ".encode() + content)
    file, dtype = cache_folder("tokens") / f"{digest.hexdigest()[:32]}.bin", np.dtype("<u4")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        end, waiting = encoder.between_documents if are_documents else [], filter(len, texts())
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            with Path(folder, file.name).open("wb") as out:
                while some := list(itertools.islice(waiting, _TEXTS_AT_A_TIME)):
                    encoded = iter(encoder.encode([text for text in some if isinstance(text, str)]))
                    for text in some:
                        tokens = next(encoded) + end if isinstance(text, str) else checked_tokens(text, origin, (1,))
                        out.write(np.asarray(tokens, dtype).data)
            Path(folder, file.name).replace(file)
    if not file.stat().st_size:
        raise SkipjaxError(f"{origin} holds no text; give some")
    return Shard(file, dtype, 0, file.stat().st_size // dtype.itemsize)
