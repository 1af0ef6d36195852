"""skipjax score"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skipjax.cli import process, studies
from skipjax.cli.output import print_json, print_table, say, warn
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.analysis import Scoreboard


def _show(measure: str, boards: dict[str, "Scoreboard"], everything: bool) -> None:
    from skipjax.report import scoring

    say(f"How well {measure} orders networks by their gap, and by their test score:")
    print_table(scoring.summary(boards))
    for table in (table for zoo, board in boards.items() for table in scoring.tables(zoo, board, everything)):
        print_table(table)
    say()
    say(scoring.LEGEND)
    if not everything:
        say("Of each group the best two are shown. Add --all for every measure, or --json for every figure.")


def score(
    measure: Annotated[str, typer.Argument(help="module:function, or the name of a built-in measure.")],
    zoo: Annotated[
        list[str] | None,
        typer.Option(help="topologies, settings, deep, convolutional or a sweep's folder. Default: the four."),
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(help="A rival beside the papers' measures, or fast for all but the slow ones. Default: all."),
    ] = None,
    study: Annotated[Path | None, typer.Option(help="The file of a folder's study, if that has code of yours.")] = None,
    data: studies.DataPath = None,
    everything: Annotated[bool, typer.Option("--all", help="Print a row for every measure.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a measure on zoos of trained networks: how well it ranks their gaps and their test scores."""
    from skipjax._common.user_code import loader
    from skipjax.analysis import refuse_as_predictor, scoreboard
    from skipjax.measures import resolve
    from skipjax.report.scoring import as_record
    from skipjax.sweep import ALL, BUILT_IN, Zoo

    names, load = list(dict.fromkeys(zoo or BUILT_IN)), loader(Path.cwd())
    if (study or data) and sum(name not in BUILT_IN for name in names) != 1:
        raise SkipjaxError("--study and --data belong to one sweep's folder; name exactly one with --zoo")
    refuse_as_predictor(resolve(measure, load))
    process.use_compilation_cache()
    boards = {}
    with process.showing_warnings():
        zoos = {name: Zoo.built_in(name) if name in BUILT_IN else Zoo.stored(Path(name), study, data) for name in names}
        # The user's own comes first, so that a fault in it shows before the slow ones are taken.
        own = {name: found.measurings([measure], load) for name, found in zoos.items()}
        rivals = {name: found.measurings(against or [ALL], load) for name, found in zoos.items()}
        for name, found in zoos.items():
            if found.untrained:
                warn(f"Training {found.untrained} networks of the zoo {name}, once, into {found.folder}")
            if name in BUILT_IN:
                with process.resumable() as show:
                    found.train(show)
            warn(f"Measuring the zoo {name}")
            with process.resumable() as show:
                boards[name] = scoreboard(found.measure([*own[name], *rivals[name]], show), measure)
    if as_json:
        print_json(as_record(boards))
    else:
        _show(measure, boards, everything)
