"""The one exception that skipjax raises for input it cannot use."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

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


@contextlib.contextmanager
def blaming(what: str, fix: str) -> Iterator[None]:
    """Turn any error of the user's code, which can raise anything, into one that says `what` failed."""
    try:
        yield
    except SkipjaxError:
        raise
    except Exception as error:
        raise SkipjaxError(f"{what} ({first_line(error)}); {fix}") from error
