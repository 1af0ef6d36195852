"""The one exception that skipjax raises for input it cannot use."""

import difflib
from collections.abc import Iterable

__all__ = ["SkipjaxError"]


class SkipjaxError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"
