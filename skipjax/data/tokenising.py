"""Text made into a file of tokens, which is kept in the user's cache."""

import hashlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from skipjax._common.extras import library
from skipjax.data.archives import cache_folder
from skipjax.data.arrays import checked_tokens
from skipjax.data.notation import Notation
from skipjax.data.shards import Shard
from skipjax.errors import SkipjaxError, blaming

_CHARACTERS_AT_A_TIME, _TEXTS_AT_A_TIME = 2**16, 64
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
Text = str | np.ndarray


class Encoder:
    """A Hugging Face tokenizer. Without one, the tokens are UTF-8's bytes."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.vocabulary: int = tokenizer.get_vocab_size() if tokenizer else 256
        self.notation = Notation(tokenizer=tokenizer.to_str()) if tokenizer else Notation(unit="bytes")
        self.digest = hashlib.sha256((self.notation.tokenizer or "").encode()).digest()

    @classmethod
    def named(cls, name: str | None) -> Self:
        """By its model's name, or its file."""
        return cls(_tokenizer(name, "from_file" if name.endswith(".json") else "from_pretrained") if name else None)

    @classmethod
    def defined_by(cls, content: str | None) -> Self:
        """By what its file holds."""
        return cls(_tokenizer(content, "from_str") if content else None)

    def spellings(self, count: int) -> tuple[str, ...]:
        """The text of each of the first tokens."""
        return tuple(self._tokenizer.decode_batch([[token] for token in range(count)], skip_special_tokens=False))

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self._tokenizer is None:
            return [list(text.encode(errors="replace")) for text in texts]
        return [one.ids for one in self._tokenizer.encode_batch(texts, add_special_tokens=False)]

    @property
    def between_documents(self) -> list[int]:
        """The end-of-text token, or else a blank line."""
        ends = [self._tokenizer.token_to_id(name) for name in _ENDS] if self._tokenizer else []
        return [end for end in ends if end is not None][:1] or self.encode(["\n\n"])[0]


def _tokenizer(name: str, reader: str) -> Any:
    tokenizers = library("tokenizers", "hub", "data.tokenizer needs the library tokenizers; to get it")
    with blaming(
        f"cannot load the tokenizer {name[:80]!r}", "name a model on the Hugging Face Hub, or a tokenizer.json"
    ):
        tokenizer = getattr(tokenizers.Tokenizer, reader)(name)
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
