"""skipjax sweep"""

import itertools
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import humanize
import typer
from rich import filesize

from skipjax._common.progress import unwatched
from skipjax.cli import studies
from skipjax.cli.output import say
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.sweep import Requests, Session, Study


def _on_a_node(study: "Study", out: Path, command: str) -> None:
    from skipjax.sweep import Grid, Session, write_report

    studies.use_compilation_cache()
    session = Session(study, out, command)
    session.begin(Grid(session.study))
    session.complete(unwatched, processes=study.slurm.jobs)
    write_report(session)


def _say_data(session: "Session") -> None:
    for lines in dict.fromkeys((cell.data, *cell.reading, cell.class_counts) for cell in session.manifest.cells):
        studies.say_data(*lines)


def _counts(session: "Session", missing: int) -> str:
    runs = len(session.grid.runs)
    return f"{runs} runs: {runs - missing} stored, {missing} to train"


def _say_forecast(session: "Session", missing: "Requests", out: Path) -> None:
    from skipjax.sweep import forecast

    labels = {cell.id: cell.label for cell in session.manifest.cells}
    for job, runs in itertools.groupby(missing.values(), key=lambda request: request.job):
        say(f"{labels[job.id]}: seeds {', '.join(str(seed) for _, seed in runs)}", indent=2)
    found = forecast(missing, session.grid.study.execution)
    free = shutil.disk_usage(
        next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    ).free
    say(f"Batches: {found.batches}, {found.at_once} at a time, on {found.device}")
    say(f"Memory: about {filesize.decimal(found.memory_bytes)}")
    say(f"Disk: about {filesize.decimal(found.disk_bytes)}, with {filesize.decimal(free)} free")
    say(f"Time: about {humanize.naturaldelta(max(1, found.seconds))} to train. Measures and the report come on top.")


def _dry_run(study: "Study", out: Path, command: str) -> None:
    from skipjax.sweep import Grid, Session

    session = Session(study, out, command)
    missing = session.inspect(Grid(session.study))
    _say_data(session)
    say(_counts(session, len(missing)))
    if missing:
        _say_forecast(session, missing, out)


def _begin(study: "Study", out: Path, command: str) -> "Session":
    from skipjax.sweep import Grid, Session

    studies.use_compilation_cache()
    session = Session(study, out, command)
    session.begin(Grid(session.study))
    _say_data(session)
    say(_counts(session, len(session.unfinished())))
    return session


def sweep(
    study: Annotated[Path | None, typer.Argument(help="A study's TOML file. Without one: the quick study.")] = None,
    out: studies.Out = None,
    data: studies.DataPath = None,
    slurm: studies.OnSlurm = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs to train, with memory, disk and time, and write nothing.")
    ] = False,
) -> None:
    """Train every topology over several seeds. Say which is best, and which measure predicts the generalisation gap."""
    from skipjax.sweep import Study, write_report

    if dry_run and slurm:
        raise SkipjaxError("--dry-run times the machine that it runs on; leave out --slurm, and start it with srun")
    out = out or Path("runs") / (study.stem if study else "quick")
    settings, command = studies.prepared(Study.from_toml(study) if study else Study.quick(), data, slurm)
    with studies.showing_warnings():
        if dry_run:
            _dry_run(settings, out, command)
            return
        session = _begin(settings, out, command)
        if slurm:
            studies.hand_to_slurm(_on_a_node, settings, out, command)
            return
        with studies.resumable() as show:
            session.complete(show)
            report = write_report(session)
    studies.conclude(report, out)
