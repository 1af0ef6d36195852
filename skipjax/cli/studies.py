"""What the commands that run or show a study share."""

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
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import progress

from skipjax.cli.output import err, print_answers, print_table, say, say_next, say_verbatim, warn

if TYPE_CHECKING:
    from skipjax.report.contents import Report
    from skipjax.sweep import Study

Out = Annotated[Path | None, typer.Option(help="The output folder. Default: runs/NAME.")]
DataPath = Annotated[Path | None, typer.Option(help="Where the data lies on this machine, in place of data.path.")]
OnSlurm = Annotated[bool, typer.Option("--slurm", help="Submit the study as a Slurm job array, and return.")]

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


def say_data(description: str, *details: str) -> None:
    say(f"Data: {description}")
    for line in details:
        say(line)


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


def conclude(report: "Report", out: Path, folder: Path | None = None) -> None:
    """Print the answer, the figures behind it, and what to do next. `folder` has the runs, if `out` does not."""
    for warning in report.warnings:
        warn(f"warning: {warning}")
    opening = report.opening
    say()
    say(opening.headline)
    for pasted in opening.to_paste[:1]:
        say_verbatim(f"  {pasted.lines[0]}")
    for paragraph in opening.details:
        say(paragraph)
    if opening.table:
        print_table(opening.table)
    print_answers(report.answers)
    say()
    say(f"Wrote results.csv and {out / 'report.html'}, which has the figures and defines every term.")
    for purpose, (name, *rest) in report.next_commands.items():
        say_verbatim(f"  {shlex.join(['skipjax', name, str(folder or out), *rest])}  # {purpose.lower()}")


def command_as_typed() -> str:
    return shlex.join(["skipjax", *sys.argv[1:]])


def prepared(study: "Study", data: Path | None, slurm: bool) -> tuple["Study", str]:
    """Get this process ready to run a study. Returns the study with its data at `data`, and the command as typed."""
    import jax

    from skipjax.studies import with_data_at
    from skipjax.sweep import require_slurm

    if slurm:
        require_slurm()
        # A login node's GPU, if it has one, is everybody's. The jobs would inherit an environment variable.
        jax.config.update("jax_platforms", "cpu")
    return with_data_at(study, data) if data else study, command_as_typed()


def hand_to_slurm(work: Callable[["Study", Path, str], None], study: "Study", out: Path, command: str) -> None:
    from skipjax.sweep import submit

    jobs = submit(functools.partial(work, study, out.absolute(), command), study.slurm, out.absolute())
    say(f"Submitted {len(jobs)} jobs as {jobs[0].partition('_')[0]}.")
    say_next("To follow them", "status", out)
