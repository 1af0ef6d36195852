"""`skipjax rank`: which column of a table predicts the gap."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skipjax._common.shown_tables import Table
from skipjax._common.wording import interval, number, p_value
from skipjax.cli.output import print_json, print_table, say, warn

if TYPE_CHECKING:
    from skipjax.stats import Ranking


def _finding(ranking: "Ranking") -> str:
    from skipjax.stats import is_clear

    clear = [name for name, found in ranking.measures.items() if is_clear(found, +1, len(ranking.measures))]
    name = (clear or list(ranking.measures))[0]
    best = ranking.measures[name]
    if not math.isfinite(best.kendall):
        return f"No column can be ranked against {ranking.gap}."
    tau = f"Kendall tau {interval(best.kendall, best.kendall_low, best.kendall_high)}"
    if clear:
        found = f"{name} rises most surely with {ranking.gap}, with {tau}."
    else:
        found = f"No column clearly rises with {ranking.gap}; the best is {name}, with {tau}."
        if best.kendall_low > 0:
            found += f" Among {len(ranking.measures)} columns, one may do that well by luck."
    return f"{found} Tau is +1 for the same order, 0 for a coin's and -1 for the reverse."


def _associations(ranking: "Ranking", average: bool) -> Table:
    rows = [
        [
            *(name, interval(one.kendall, one.kendall_low, one.kendall_high), p_value(one.kendall_p)),
            *(number(one.spearman, "+.2f"), number(one.dcor, ".2f"), str(one.n), str(one.dropped)),
        ]
        for name, one in ranking.measures.items()
    ]
    units = ", ".join([ranking.group or "row", *ranking.settings])
    diverged = f" ({ranking.diverged} diverged)" if ranking.diverged else ""
    caption = (
        f"{ranking.rows} rows{diverged}; 95% intervals, {'means by' if average else 'resampled by'} {units}. "
        "p: the chance of such a tau by luck. Spearman: the correlation of ranks. dCor: from 0 to 1, for a relation of "
        "any shape. n: the rows used; dropped: those without a value."
    )
    return Table("ranking", ["measure", "Kendall tau", "p", "Spearman", "dCor", "n", "dropped"], rows, caption)


def _conditional(ranking: "Ranking") -> Table:
    rows = []
    for name in ranking.measures:
        given = ranking.conditional[name]
        numbers = (given.granulated_kendall, given.cmi, given.sign_error_mean, given.sign_error_max)
        rows.append([name, *(number(value, ".2f") for value in numbers), str(given.environments)])
    caption = (
        "Among rows that differ in one hyperparameter. Granulated Kendall: tau there. CMI: the share of their order "
        "that the measure tells. Sign error: how often it has them backwards, over so many environments, or pairs of "
        "settings."
    )
    header = ["measure", "granulated Kendall", "CMI", "mean sign error", "worst", "environments"]
    return Table("conditional", header, rows, caption)


def _show(ranking: "Ranking", average: bool) -> None:
    say(_finding(ranking))
    print_table(_associations(ranking, average))
    if ranking.conditional:
        print_table(_conditional(ranking))
    for name, score in ranking.measures.items():
        if score.note:
            say(f"{name}: {score.note}")
    for name, reason in ranking.skipped.items():
        say(f"{name}: not ranked ({reason})")
    if ranking.note:
        warn(f"warning: the intervals may be too narrow: {ranking.note}")
    other_option = "" if ranking.conditional else ", or --hyper to hold settings fixed"
    say(f"Add --json for every interval and p-value{other_option}.")


def rank(
    table: Annotated[
        Path, typer.Argument(help="CSV, Excel or Parquet file with one row per network and one column per measure.")
    ],
    gap: Annotated[str, typer.Option(help="The column to predict.")] = "gap",
    measure: Annotated[list[str] | None, typer.Option(help="Rank only these columns: names or patterns.")] = None,
    hyper: Annotated[
        list[str] | None,
        typer.Option(help="Hyperparameter columns, such as 'hp.*'. Adds granulated Kendall, CMI and sign error."),
    ] = None,
    group: Annotated[str | None, typer.Option(help="Rows that share this column are resampled together.")] = None,
    average: Annotated[bool, typer.Option("--average", help="Correlate the groups' means, not the rows.")] = False,
    decimal: Annotated[str | None, typer.Option(help="point or comma, where the table leaves it open.")] = None,
    test_size: Annotated[
        int | None, typer.Option(help="Test examples behind a gap of error rates; discounts pairs within its noise.")
    ] = None,
    resamples: Annotated[int, typer.Option(help="Bootstrap resamples, and shuffles for dCor's p-value.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the resampling.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Rank the measures in your own table by how well they predict its gap."""
    from skipjax.stats import rank_table

    ranking = rank_table(
        table,
        gap,
        measures=measure or (),
        hyperparameters=hyper or (),
        group=group,
        average=average,
        decimal=decimal,
        test_size=test_size,
        seed=seed,
        resamples=resamples,
    )
    if not as_json:
        _show(ranking, average)
        return
    record = asdict(ranking)
    for name, scores in record.pop("conditional").items():
        record["measures"][name] |= scores
    print_json(record)
