"""What a long command needs of its process: a cache of programs, warnings, progress and interruption."""

import contextlib
import functools
import logging
import os
import re
import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer
from rich import progress

from skipjax.cli.output import err, warn

_LOGGED_STEPS = 10
_INTERRUPTED = 130
_UNREADABLE_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def _mend_cache_or_show(folder: Path, show: Callable[..., None], message: Any, *rest: Any, **options: Any) -> None:
    """JAX warns of an entry that a kill cut short, but never replaces it. Once it is deleted, JAX writes it anew."""
    if unreadable := _UNREADABLE_ENTRY.match(str(message)):
        for entry in folder.glob(f"{unreadable[1]}-*"):
            entry.unlink(missing_ok=True)
    else:
        show(message, *rest, **options)


def use_compilation_cache() -> None:
    """Keep compiled programs in the user's cache, unless JAX has been told of a place already.

    It has no size limit, because JAX's eviction fails for good once a process is killed while writing an entry.
    """
    import jax
    import pooch

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = pooch.os_cache("skipjax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        warnings.showwarning = functools.partial(_mend_cache_or_show, folder, warnings.showwarning)


class _Warnings(logging.Handler):
    """Shows each warning once, although a study may read its data several times."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            warn(f"warning: {message}")


@contextlib.contextmanager
def showing_warnings() -> Iterator[None]:
    logger, handler = logging.getLogger("skipjax"), _Warnings()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """A bar with the time left. Where the output is a log, a line at each tenth."""
    columns = (
        *(progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()),
        *("elapsed,", progress.TimeRemainingColumn(), "left"),
    )
    with progress.Progress(
        *columns, console=err, transient=True, speed_estimate_period=300, disable=not err.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)

        def show(share: float) -> None:
            before = bar.tasks[0].completed
            if share < before:
                bar.reset(task)
            bar.update(task, completed=share)
            left = bar.tasks[0].time_remaining
            if bar.disable and int(share * _LOGGED_STEPS) > int(before * _LOGGED_STEPS):
                warn(f"{share:.0%} done" + (f", about {left:.0f} s left" if left else ""))

        yield show


@contextlib.contextmanager
def resumable() -> Iterator[Callable[[float], None]]:
    """Work under a progress bar. A polite kill saves the batches in progress, as Ctrl-C does."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress_bar() as show:
            yield show
    except KeyboardInterrupt:
        warn("Interrupted. Run the same command again to resume.")
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, earlier)


def command_as_typed() -> str:
    return shlex.join(["skipjax", *sys.argv[1:]])
