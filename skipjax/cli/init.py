"""`skipjax init`: commented studies to start from."""

from importlib import resources
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from skipjax._common.shown_tables import Table
from skipjax.cli.output import print_table, say, say_next
from skipjax.errors import SkipjaxError, suggest


class Template(NamedTuple):
    """What a template is for, the command that runs it, and the files that go with its study."""

    purpose: str
    command: str = "sweep"
    others: tuple[str, ...] = ()


TEMPLATES = {
    "choose": Template("choose among a few ways to place skip connections"),
    "search": Template("search for good skips within a budget", "search"),
    "model": Template("compare skips in your own Flax model", others=("my_model.py",)),
    "table": Template("predict a column of your own CSV file"),
    "text": Template("compare designs of a small language model"),
    "predict": Template("find the measure that predicts generalisation"),
    "decorrelate": Template("test a penalty on weight correlation"),
    "certify": Template("train a small network with a bound on its error", "certify"),
    "cluster": Template("run a large sweep on Slurm"),
}


def init(
    job: Annotated[str | None, typer.Argument(help=f"{', '.join(TEMPLATES)}. Without one: all of them.")] = None,
    out: Annotated[Path, typer.Option(help="The folder to write in.")] = Path("studies"),
) -> None:
    """Write a commented study to start from. A file that exists is kept."""
    if job is not None and job not in TEMPLATES:
        raise SkipjaxError(f"there is no job {job!r}; {suggest(job, list(TEMPLATES))}")
    names, rows = [job] if job else list(TEMPLATES), []
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        for file in (f"{name}.toml", *TEMPLATES[name].others):
            is_kept = (out / file).exists()
            if not is_kept:
                (out / file).write_bytes(resources.files("skipjax").joinpath("templates", file).read_bytes())
            rows.append([str(out / file), "kept as it was" if is_kept else "written", TEMPLATES[name].purpose])
    print_table(Table("studies", ["file", "", "what it is for"], rows))
    say()
    say_next(
        "Edit it, and then run" if job else "Edit one, and then run, for example",
        TEMPLATES[names[0]].command,
        rows[0][0],
    )
