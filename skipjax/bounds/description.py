"""The bits charged for a network's settings. Stored certificates depend on them, so nothing here may change."""

from typing import Any

_KIND_BITS, _WORD_BITS = 3, 5
_WORDS = frozenset(
    {"name", "width", "depth", "hidden", "batch_norm", "init", "args", "heads", "merge", "gates", "block", "topology"}
    | {"mean", "std", "resize", "train_size", "validation_size", "seed", "test_share"}
    | {"compact", "mlp", "cnn", "fcn", "vit", "he", "learnt", "scaled", "residual", "dense"}
)


def _count_bits(count: int) -> int:
    """Elias's gamma code of count + 1."""
    return 2 * (count + 1).bit_length() - 1


def description_bits(value: Any) -> int:
    """The length of a JSON value in a prefix-free code, so that 2^-length sums to at most 1 over all values.

    Three bits give its kind. A common word is one of 32, and other text is spelt out. A whole number is its sign and
    size, and a float is a whole number over a power of 2, so a coarse one is cheap. Text, lists and tables start with
    their length.
    """
    if value is None or isinstance(value, bool) or (isinstance(value, str) and value in _WORDS):
        rest = _WORD_BITS
    elif isinstance(value, int):
        rest = 1 + _count_bits(abs(value))
    elif isinstance(value, float):
        numerator, denominator = value.as_integer_ratio()
        rest = 1 + _count_bits(abs(numerator)) + _count_bits(denominator.bit_length() - 1)
    elif isinstance(value, str):
        length = len(value.encode(errors="surrogatepass"))
        rest = _count_bits(length) + 8 * length
    else:
        items = [*value, *value.values()] if isinstance(value, dict) else value
        rest = _count_bits(len(value)) + sum(map(description_bits, items))
    return _KIND_BITS + rest
