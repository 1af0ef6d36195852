"""The sections on which measure predicts the gap."""

import math

from skipjax.analysis.claims import Claims
from skipjax.analysis.ranking import (
    GAP_NAMES,
    OTHER_SEEDS,
    SKIP_COUNT,
    TRAINING_LOSS,
    VALIDATION_SET,
    YARDSTICK,
    Ranking,
)
from skipjax.analysis.recovery import Recovery
from skipjax.analysis.trust import Trust
from skipjax.measures.needs import PREDICTING
from skipjax.report.page import Section, interval, number, with_interval
from skipjax.report.tables import Table
from skipjax.stats import Association


def grouped(ranking: Ranking) -> list[tuple[str, str, Association]]:
    """Each measure's name, group and figures, from the group that sees least, and then the yardsticks'."""
    measures = [(name, ranking.sees[name], entry) for name, entry in ranking.measures.items()]
    simple = [(name, YARDSTICK, entry) for name, entry in ranking.yardsticks.items()]
    return [*sorted(measures, key=lambda row: PREDICTING.index(row[1])), *simple]


def ranking_table(ranking: Ranking, name: str, brief: bool = False) -> Table:
    def cells(entry: Association, statistic: str) -> list[str]:
        value, low, high, p = (getattr(entry, statistic + part) for part in ("", "_low", "_high", "_p"))
        spec = ".2f" if statistic == "dcor" else "+.2f"
        plain = brief and statistic != "kendall"
        return [number(value, spec) if plain else interval(value, low, high, spec), number(p, ".2g")]

    rows = [
        [
            measure,
            sees,
            *(text for statistic in ("kendall", "spearman", "dcor") for text in cells(entry, statistic)),
            str(entry.n),
        ]
        for measure, sees, entry in grouped(ranking)
    ]
    if math.isfinite(ranking.halves.value):
        tau = interval(ranking.halves.value, ranking.halves.low, ranking.halves.high)
        rows.append([OTHER_SEEDS, YARDSTICK, tau, *[""] * 5, str(ranking.halves.n)])
    caption = (
        f"Against the {GAP_NAMES[ranking.gap]}, over means of seeds. "
        f"Brackets: 95% bootstrap intervals over {ranking.resampled}."
    )
    if ranking.undefined:
        caption += " Not ranked: " + "; ".join(f"{name} ({why})" for name, why in ranking.undefined.items()) + "."
    return Table(name, ["measure", "sees", "Kendall tau", "p", "Spearman", "p", "dCor", "p", "n"], rows, caption)


def ranking_finding(ranking: Ranking) -> str:
    """The result in a sentence, and the yardsticks in another."""
    scope = f"the {GAP_NAMES[ranking.gap]} of {len(ranking.means)} {ranking.unit}"
    if not ranking.measures:
        return f"No measure can be ranked against {scope}."
    name, best = next(iter(ranking.measures.items()))
    tau = f"Kendall tau {interval(best.kendall, best.kendall_low, best.kendall_high)}"
    if ranking.is_clear(name, +1):
        sentence = f"{name} ranks {scope} best, with {tau}."
    else:
        sentence = f"No measure clearly rises with {scope}; the best of {len(ranking.measures)} is {name}, with {tau}."
    name, worst = next(reversed(ranking.measures.items()))
    if ranking.is_clear(name, -1):
        sentence += f" {name} ranks it backwards, with {worst.kendall:+.2f}."
    said = {
        SKIP_COUNT: "counting skips",
        TRAINING_LOSS: "minus the training loss",
        VALIDATION_SET: "the validation set",
    }
    yardsticks = {f"{said[name]} gives": entry.kendall for name, entry in ranking.yardsticks.items()}
    yardsticks["half of the seeds predict the rest with"] = ranking.halves.value
    if known := [f"{what} {value:+.2f}" for what, value in yardsticks.items() if math.isfinite(value)]:
        sentence += f" For scale: {'; '.join(known)}."
    return sentence


def trust_section(trust: Trust) -> Section:
    text = (
        f"The best of many measures looks better than it is. So in each of {trust.splits} random splits, the best is "
        f"chosen on half of the {', half of the '.join(trust.halved)} and half of the seeds, and scored on the other "
        f"halves. This uses the {trust.cells} configurations in which every seed trained, and the {trust.candidates} "
        "measures that are defined in all their runs."
    )
    header, tables = ["measure", "held-out Kendall tau", "chosen in"], []
    for gap, found in trust.by_gap.items():
        yardsticks = found.yardsticks | {OTHER_SEEDS: found.seeds}
        rows = [
            ["whichever is chosen", with_interval(found.procedure), ""],
            *([name, with_interval(found.measures[name]), f"{share:.1%}"] for name, share in found.chosen.items()),
            *([f"{name} ({YARDSTICK})", with_interval(tau), ""] for name, tau in yardsticks.items() if tau.n),
        ]
        caption = f"Against the {GAP_NAMES[gap]}. Brackets hold the middle 95% of the splits."
        tables.append(Table(f"held-out-{GAP_NAMES[gap].lower().replace(' ', '-')}", header, rows, caption))
    return Section("Which measure to trust", [text, *tables])


def claims_sections(claims: Claims) -> list[Section]:
    gaps = [GAP_NAMES[gap] for gap in claims.gaps]
    tests = {f"tau of {claimed} less tau of {rival}": found for (claimed, rival), found in claims.differences.items()}
    rows = [
        [name, *(text for found in by_gap for text in (with_interval(found), number(found.p, ".2g")))]
        for name, by_gap in (tests | {"cross_term at equal pbc": claims.cross_term}).items()
    ]
    caption = (
        "Above 0 favours the papers. Both measures of a row are scored on the same bootstrap resamples. "
        "The last row is a partial Spearman correlation."
    )
    paired = Table("claims", ["test", *(text for name in gaps for text in (name, "p"))], rows, caption)
    text = (
        "A gap is partly a matter of how closely the training set was fitted, and so are many measures. "
        "These correlations are what is left once the training loss is held fixed."
    )
    partials = claims.at_equal_loss | {"training loss, by itself": claims.training_loss}
    rows = [[name, *map(with_interval, by_gap)] for name, by_gap in partials.items()]
    caption = "Partial Spearman correlations given the training loss, with 95% bootstrap intervals."
    return [
        Section("The papers' measures against their rivals", [paired]),
        Section("At equal training loss", [text, Table("at-equal-training-loss", ["measure", *gaps], rows, caption)]),
    ]


def recovery_section(recovery: dict[str, Recovery]) -> Section:
    text = (
        "If skips carry one hidden state into a later one, the layer that reads the later state may align with the "
        "layer that wrote the first. The AUC is how often R (flow, over chance) is higher for a pair of states that "
        "skips join than for one that they do not: 1 is always, and 0.5 is a coin."
    )
    header = ["states", "AUC", "above chance, joined", "not joined", "pairs joined", "not joined"]
    rows = [
        [
            name,
            with_interval(found.area, ".3f"),
            *(f"{side.value:+.1%}" for side in sides),
            *(str(side.n) for side in sides),
        ]
        for name, found in recovery.items()
        for sides in [(found.joined, found.apart)]
    ]
    caption = "Over single runs. Brackets: 95% bootstrap intervals over topologies, and over settings if they vary."
    return Section("Does R show the topology?", [text, Table("skip-recovery", header, rows, caption)])
