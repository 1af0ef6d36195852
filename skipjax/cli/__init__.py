"""The command line: arguments, progress and messages."""

import importlib.util
import sys

import typer

from skipjax.cli.output import warn
from skipjax.errors import SkipjaxError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _skipjax() -> None:
    """Skip connections, weight correlation and generalisation."""


for _name in ("sweep", "report", "status", "measure", "rank", "certify"):
    if importlib.util.find_spec(f"skipjax.cli.{_name}"):
        app.command()(getattr(importlib.import_module(f"skipjax.cli.{_name}"), _name))


def main() -> None:
    """Run the command line, turning bad input into one line and exit status 1."""
    try:
        app()
    except (SkipjaxError, OSError) as error:
        warn(f"error: {error}")
        sys.exit(1)
