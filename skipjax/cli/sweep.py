"""skipjax sweep"""

import itertools
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import humanize
import typer
from rich import filesize

from skipjax._common.progress import unwatched
from skipjax._common.wording import counted, some
from skipjax.cli import process, studies
from skipjax.cli.output import print_table, say
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.sweep import Requests, Study, Sweep

_MOST_FAULTS = 4


def _on_a_node(study: "Study", out: Path, command: str) -> None:
    from skipjax.sweep import Sweep, write_report

    process.use_compilation_cache()
    sweeping = Sweep(study, out, command)
    sweeping.begin()
    sweeping.complete(unwatched, processes=study.slurm.jobs)
    write_report(sweeping.session)


def _say_plan(sweeping: "Sweep", missing: int) -> None:
    cells = sweeping.session.manifest.cells
    for lines in dict.fromkeys((cell.data, *cell.reading, cell.class_counts) for cell in cells):
        studies.say_data(*lines)
    tuning = sweeping.plan.tuning
    if tuning.cells:
        keys = [key for key in ("rate", "merge") if any(key in one.cell.open_keys for one in tuning.cells)]
        left = f"at most {tuning.most_runs - tuning.spent:.4g} runs' worth of trials to train"
        say(
            f"Tuning the {' and '.join(keys)} of {counted(len(tuning.cells), 'network')} on validation data: "
            + (left if sweeping.trials else "done")
        )
    runs = sweeping.plan.runs if sweeping.trials else len(sweeping.session.grid.runs)
    say(
        f"Then {runs} runs to compare"
        if sweeping.trials
        else f"{runs} runs: {runs - missing} stored, {missing} to train"
    )


def _say_forecast(sweeping: "Sweep", missing: "Requests", out: Path) -> None:
    from skipjax.sweep import forecast

    labels = {cell.id: cell.label for cell in sweeping.session.manifest.cells}
    for job, runs in itertools.groupby(missing.values(), key=lambda request: request.job):
        say(f"{labels[job.id]}: seeds {', '.join(str(seed) for _, seed in runs)}", indent=2)
    found = forecast(missing, sweeping.plan.study.execution, sweeping.most_trials())
    free = shutil.disk_usage(
        next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    ).free
    say(f"Batches: {found.batches}, {found.at_once} at a time, on {found.device}")
    say(f"Memory: about {filesize.decimal(found.memory_bytes)}")
    say(f"Disk: about {filesize.decimal(found.disk_bytes)}, with {filesize.decimal(free)} free")
    work = "tune and train" if sweeping.trials else "train"
    say(f"Time: about {humanize.naturaldelta(max(1, found.seconds))} to {work}. Measures and the report come on top.")


def _say_signals(sweeping: "Sweep", missing: "Requests") -> None:
    from skipjax.analysis import in_study_terms
    from skipjax.diagnosis import fault_in
    from skipjax.report.diagnosis import start_table
    from skipjax.sweep import first_signals

    signals = first_signals(missing, sweeping.plan.study.execution)
    cells = [cell for cell in sweeping.session.manifest.cells if cell.id in signals]
    print_table(start_table({cell.label: signals[cell.id] for cell in cells}))
    if merges := dict.fromkeys(cell.merge for cell in cells if cell.merge and sweeping.trials):
        say(f"This is with the merge {' or '.join(merges)}, before any tuning.")
    faults = [(cell, in_study_terms(fault, cell)) for cell in cells if (fault := fault_in(*signals[cell.id]))]
    for cell, fault in faults[:_MOST_FAULTS]:
        say(f"{cell.label} may train badly: {fault}.")
    if faults[_MOST_FAULTS:]:
        say(f"So may {some(cell.label for cell, _ in faults[_MOST_FAULTS:])}.")


def _dry_run(sweeping: "Sweep", out: Path) -> None:
    missing = sweeping.inspect()
    _say_plan(sweeping, len(missing))
    if missing:
        _say_forecast(sweeping, missing, out)
        _say_signals(sweeping, missing)


def sweep(
    study: Annotated[Path | None, typer.Argument(help="A study's TOML file. Without one: the quick study.")] = None,
    out: studies.Out = None,
    data: studies.DataPath = None,
    slurm: studies.OnSlurm = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="List the runs to train, with memory, disk, time and the signal at the start."),
    ] = False,
) -> None:
    """Tune and train every topology over several seeds. Say which to use, and how sure that is."""
    from skipjax.sweep import Study, Sweep, write_report

    if dry_run and slurm:
        raise SkipjaxError("--dry-run times the machine that it runs on; leave out --slurm, and start it with srun")
    out = out or Path("runs") / (study.stem if study else "quick")
    settings, command = studies.prepared(Study.from_toml(study) if study else Study.quick(), data, slurm)
    with process.showing_warnings():
        if not dry_run:
            process.use_compilation_cache()
        sweeping = Sweep(settings, out, command)
        if dry_run:
            _dry_run(sweeping, out)
            return
        sweeping.begin()
        _say_plan(sweeping, len(sweeping.session.unfinished()))
        if slurm:
            studies.hand_to_slurm(_on_a_node, settings, out, command)
            return
        with process.resumable() as show:
            sweeping.complete(show)
            report = write_report(sweeping.session)
    studies.conclude(report, out)
