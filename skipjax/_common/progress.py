"""The one kind of progress callback: it is called with the share of the work done, from 0 to 1."""

from collections.abc import Callable

OnProgress = Callable[[float], None]


def unwatched(share: float) -> None:
    """The callback for work that nobody watches."""


def between(on_progress: OnProgress, start: float, end: float) -> OnProgress:
    """The callback for the part of the work that takes it from the share `start` to the share `end`."""
    return lambda share: on_progress(start + share * (end - start))


def part(on_progress: OnProgress, index: int, parts: int) -> OnProgress:
    """The callback for one of so many equal parts of the work."""
    return between(on_progress, index / parts, (index + 1) / parts)
