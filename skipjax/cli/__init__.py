"""The command line: arguments, progress and messages. Each command imports what it needs only when it runs."""

import os
import sys
from typing import Annotated

import typer

from skipjax import __version__
from skipjax.cli import (
    certify,
    diagnose,
    diff,
    estimate,
    init,
    measure,
    predict,
    rank,
    report,
    score,
    search,
    status,
    sweep,
)
from skipjax.cli.output import say, warn
from skipjax.errors import SkipjaxError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    *(init.init, sweep.sweep, search.search, report.report, status.status),
    *(predict.predict, estimate.estimate, predict.export),
    *(diagnose.diagnose, measure.measure, diff.diff, score.score, rank.rank, certify.certify, certify.verify),
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _skipjax(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Find which skip connections suit a network, and how well it will generalise.

    To try it, run `skipjax sweep`. To start a study of your own, run `skipjax init`.
    """
    if version:
        say(f"skipjax {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command line, turning bad input into one line and exit status 1."""
    # JAX would claim three quarters of a GPU at once, and a second process on it would fail.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        app()
    except (SkipjaxError, OSError) as error:
        warn(f"error: {error}")
        sys.exit(1)
    except MemoryError as error:
        warn(f"error: out of memory ({error}); use smaller inputs, or a machine with more memory")
        sys.exit(1)
