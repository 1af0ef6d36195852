"""The sentences and sections on which measure predicts the gap, and which the test score."""

import math
from dataclasses import replace
from typing import NamedTuple

from skipjax._common.shown_tables import Table
from skipjax._common.wording import interval, number, p_value, with_interval
from skipjax.analysis import (
    OTHER_SEEDS,
    AtEqualLoss,
    Findings,
    TargetRanking,
    Trust,
    is_gap,
)
from skipjax.measures import PREDICTING, available
from skipjax.report.page import Section
from skipjax.report.rivals import RIVAL, RIVALS
from skipjax.report.scores import spoken
from skipjax.stats import Association, Estimate

CAPTION = "Right of the line is the right order, and left is backwards. Bars are 95% intervals."
EXPLANATION = (
    "A measure predicts a gap, or a test score, if it is larger wherever that is larger. Kendall tau scores this: +1 "
    "if it puts every pair of networks in the right order, 0 if it does no better than a coin, and -1 if it has them "
    "all backwards. No measure sees a held-out label.",
    "Simple rivals stand beside the measures, and a measure that does not beat them adds little. One takes more skips "
    "to mean a larger gap, and one a lower training loss. Retraining from other seeds predicts the gap in half of "
    "the seeds from the gap in the rest; if even that is near 0, the differences are mostly luck.",
)


class Row(NamedTuple):
    """A measure or a rival. Only the rival that retrains has no `association`."""

    name: str
    sees: str
    tau: Estimate
    association: Association | None


def rows_of(ranking: TargetRanking) -> list[Row]:
    """The measures, from the group that sees least, and then the rivals."""

    def row(name: str, sees: str, entry: Association) -> Row:
        return Row(name, sees, Estimate(entry.n, entry.kendall, entry.kendall_low, entry.kendall_high), entry)

    rows = [row(name, ranking.sees[name], entry) for name, entry in ranking.measures.items()]
    rows.sort(key=lambda row: PREDICTING.index(row.sees))
    rows += [row(RIVALS[name], RIVAL, entry) for name, entry in ranking.yardsticks.items()]
    if math.isfinite(ranking.halves.value):
        rows.append(Row(RIVALS[OTHER_SEEDS], RIVAL, ranking.halves, None))
    return rows


def leading(ranking: TargetRanking, most: int) -> TargetRanking:
    """With only its best measures."""
    return replace(ranking, measures=dict(list(ranking.measures.items())[:most]))


def ranking_table(ranking: TargetRanking, name: str) -> Table:
    def statistics(row: Row) -> list[str]:
        if (found := row.association) is None:
            return [""] * 5
        spearman, dcor = interval(found.spearman, found.spearman_low, found.spearman_high), number(found.dcor, ".2f")
        return [p_value(found.kendall_p), spearman, p_value(found.spearman_p), dcor, p_value(found.dcor_p)]

    rows = [[row.name, row.sees, with_interval(row.tau), *statistics(row), str(row.tau.n)] for row in rows_of(ranking)]
    caption = (
        f"Against the {spoken(ranking.target)}, over means of seeds. "
        f"Brackets are 95% intervals, from a bootstrap over {ranking.resampled}."
    )
    if ranking.undefined:
        caption += " Not ranked: " + "; ".join(f"{name} ({why})" for name, why in ranking.undefined.items()) + "."
    return Table(
        name,
        ["measure", "sees", "Kendall tau", "p of tau", "Spearman", "p of Spearman", "dCor", "p of dCor", "n"],
        rows,
        caption,
    )


def brief_table(rankings: list[TargetRanking], most: int) -> Table:
    """Kendall's tau alone, with each target, for the rivals and the `most` best measures of the first."""
    taus = [{row.name: with_interval(row.tau) for row in rows_of(ranking)} for ranking in rankings]
    rivals = (row.name for ranking in rankings for row in rows_of(ranking) if row.sees == RIVAL)
    names = dict.fromkeys([*list(rankings[0].measures)[:most], *rivals])
    rows = [[name, *(tau.get(name, "") for tau in taus)] for name in names]
    header = ["measure or rival", *(f"tau with {spoken(ranking.target)}" for ranking in rankings)]
    return Table("taus", header, rows, "Kendall tau, with its 95% interval. The page has every measure.")


def gap_is_no_guide(findings: Findings) -> str:
    """What the gap itself says of the test score here."""
    (gap, test), tau = findings.rankings[-2:], findings.gap_against_test
    here = f"Here the true {spoken(gap.target)} orders the {spoken(test.target)} with Kendall tau "
    return (
        "Choose a network by its score on validation data, and never by a predicted gap: one that learns little has a "
        f"small gap.{f' {here}{with_interval(tau)}.' if math.isfinite(tau.value) else ''}"
    )


def best_measure(ranking: TargetRanking) -> str:
    scope = f"the {len(ranking.means)} {ranking.unit} by their {spoken(ranking.target)}"
    if not ranking.measures:
        return f"No measure varies enough to order {scope}."
    right = [name for name in ranking.measures if ranking.is_clear(name, 1)]
    best = (right or list(ranking.measures))[0]
    entry = ranking.measures[best]
    tau = f"Kendall tau {interval(entry.kendall, entry.kendall_low, entry.kendall_high)}"
    if right:
        meaning = f" ({available()[best].summary})" if best in available() else ""
        return f"The measure that best orders {scope} is {best}{meaning}, with {tau}."
    luck = " Among so many, one may do that well by luck." if entry.kendall_low > 0 else ""
    return f"No measure clearly orders {scope}; the best of {len(ranking.measures)} is {best}, with {tau}.{luck}"


def finding(ranking: TargetRanking) -> str:
    """The best measure, every one that is clearly right or backwards, and how the rivals do."""
    right, backwards = ([name for name in ranking.measures if ranking.is_clear(name, sign)] for sign in (1, -1))
    said = [best_measure(ranking)]
    if right[1:]:
        said.append(f"Also clearly right: {', '.join(right[1:])}.")
    if backwards:
        target = "gap" if is_gap(ranking.target) else spoken(ranking.target)
        said.append(f"Clearly backwards, so larger where the {target} is smaller: {', '.join(reversed(backwards))}.")
    if rivals := [f"{row.name} {row.tau.value:+.2f}" for row in rows_of(ranking) if row.sees == RIVAL]:
        said.append(f"Simple rivals score: {', '.join(rivals)}.")
    return " ".join(said)


def trust_section(trust: Trust) -> Section:
    text = (
        f"The best of many measures looks better than it is. So in each of {trust.splits} random splits, the best is "
        f"chosen on half of the {', half of the '.join(trust.halved)} and half of the seeds, and scored on the other "
        f"halves. This uses the {trust.cells} configurations in which every seed trained, and the {trust.candidates} "
        "measures that are defined in all their runs."
    )
    header, tables = ["measure", "held-out Kendall tau", "chosen in"], []
    for target, found in trust.by_target.items():
        rivals = found.yardsticks | {OTHER_SEEDS: found.seeds}
        rows = [
            ["whichever is chosen", with_interval(found.procedure), ""],
            *([name, with_interval(found.measures[name]), f"{share:.1%}"] for name, share in found.chosen.items()),
            *([RIVALS[name], with_interval(tau), RIVAL] for name, tau in rivals.items() if tau.n),
        ]
        caption = f"Against the {spoken(target)}. Brackets hold the middle 95% of the splits."
        tables.append(Table(f"held-out-{spoken(target).lower().replace(' ', '-')}", header, rows, caption))
    return Section("Would the best measure stay the best?", [text, *tables], folded=True)


def equal_loss_section(found: AtEqualLoss) -> Section:
    text = (
        "A gap is partly a matter of how closely the training examples were fitted, and so are many measures. "
        "These correlations are what is left once the training loss is held fixed."
    )
    partials = found.measures | {"training loss, by itself": found.training_loss}
    rows = [[name, *map(with_interval, by_gap)] for name, by_gap in partials.items()]
    caption = "Partial Spearman correlations given the training loss, with 95% intervals."
    table = Table("at-equal-training-loss", ["measure", *(spoken(gap) for gap in found.gaps)], rows, caption)
    return Section("Do the measures only follow the training loss?", [text, table], folded=True)
