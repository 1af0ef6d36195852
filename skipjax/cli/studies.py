"""What the commands that run or show a study share."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skipjax.cli.output import print_answers, print_table, say, say_next, say_verbatim, warn
from skipjax.cli.process import command_as_typed

if TYPE_CHECKING:
    from skipjax.report.contents import Report
    from skipjax.sweep import Study

Out = Annotated[Path | None, typer.Option(help="The output folder. Default: runs/NAME.")]
DataPath = Annotated[Path | None, typer.Option(help="Where the data lies on this machine, in place of data.path.")]
OnSlurm = Annotated[bool, typer.Option("--slurm", help="Submit the study as a Slurm job array, and return.")]


def say_data(description: str, *details: str) -> None:
    say(f"Data: {description}")
    for line in details:
        say(line)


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
