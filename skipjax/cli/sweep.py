"""skipjax sweep"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skipjax.cli import studies
from skipjax.cli.output import say

if TYPE_CHECKING:
    from skipjax.studies.study import Study


def _on_a_node(study: "Study", out: Path, command: str) -> None:
    from skipjax.studies.grid import Grid
    from skipjax.studies.session import Session

    studies.use_compilation_cache()
    session = Session(study, out, command)
    session.begin(Grid(study))
    session.complete(lambda _: None, processes=study.slurm.jobs)


def sweep(
    study: Annotated[Path | None, typer.Argument(help="A study's TOML file. Without one: the quick study.")] = None,
    out: studies.Out = None,
    data: studies.DataPath = None,
    slurm: studies.OnSlurm = False,
) -> None:
    """Train every topology over several seeds. Say which is best, and which measure predicts the generalisation gap."""
    from skipjax.studies.grid import Grid
    from skipjax.studies.session import Session
    from skipjax.studies.study import Study

    settings, command = studies.prepared(Study.from_toml(study) if study else Study.quick(), data, slurm)
    out = out or Path("runs") / (study.stem if study else "quick")
    with studies.showing_warnings():
        session = Session(settings, out, command)
        session.begin(Grid(settings))
        runs, missing = len(session.grid.runs), len(session.unfinished())
        for description, classes in dict.fromkeys((cell.data, cell.class_counts) for cell in session.manifest.cells):
            studies.say_data(description, classes)
        say(f"{runs} runs: {runs - missing} stored, {missing} to train")
        if slurm:
            studies.hand_to_slurm(_on_a_node, settings, out, command)
        else:
            studies.carry_out(session.complete, out)
