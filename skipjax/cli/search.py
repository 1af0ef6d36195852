"""skipjax search"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skipjax._common.progress import unwatched
from skipjax._common.wording import counted
from skipjax.cli import process, studies
from skipjax.cli.output import say

if TYPE_CHECKING:
    from skipjax.sweep import Study


def _on_a_node(study: "Study", out: Path, command: str) -> None:
    from skipjax.sweep import Search, write_report

    process.use_compilation_cache()
    searching = Search(study, out, command)
    searching.complete(unwatched, processes=study.slurm.jobs)
    write_report(searching.session)


def search(
    study: Annotated[Path, typer.Argument(help="A study's TOML file.")],
    out: studies.Out = None,
    data: studies.DataPath = None,
    budget: Annotated[int | None, typer.Option(help="In full training runs, in place of search.budget.")] = None,
    slurm: studies.OnSlurm = False,
) -> None:
    """Search for the best skip graph within a budget, and test it against simple wirings on fresh seeds."""
    from skipjax.data import describe_reading, describe_targets
    from skipjax.store import Store
    from skipjax.sweep import Search, SearchSpec, Study, write_report

    settings, command = studies.prepared(Study.from_toml(study), data, slurm)
    if budget is not None:
        spec = SearchSpec.from_dict(settings.search.model_dump() | {"budget": budget})
        settings = settings.model_copy(update={"search": spec})
    process.use_compilation_cache()
    out = out or Path("runs") / study.stem
    with process.showing_warnings():
        searching = Search(settings, out, command)
        plan = searching.plan
        studies.say_data(
            searching.data.description, *describe_reading(searching.data), describe_targets(searching.data)
        )
        if plan.rivals:
            say(f"The baseline is the best of {', '.join(cell.topology for cell in searching.rivals)}, each tuned")
        finals = "each tuned" if plan.rivals else f"in full, on {counted(len(plan.full_seeds), 'seed')}"
        say(
            f"{plan.trials} short trials of {plan.short_steps:,} steps; the best {plan.finalists}, {finals}; then the "
            f"winner and the baseline on {len(plan.fresh_seeds)} fresh seeds"
        )
        if slurm:
            # The jobs' logs would otherwise make the folder look like someone else's.
            Store.for_writing(out, searching.session.study.edition)
            studies.hand_to_slurm(_on_a_node, settings, out, command)
            return
        with process.resumable() as show:
            searching.complete(show)
            report = write_report(searching.session)
    studies.conclude(report, out)
