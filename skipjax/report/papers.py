"""The section that tests the two papers' claims."""

from skipjax._common.shown_tables import Table
from skipjax._common.wording import p_value, with_interval
from skipjax.analysis import Claims, Findings, Recovery, normalised
from skipjax.report import figures
from skipjax.report.page import Block, Plot, Section
from skipjax.report.scores import spoken


def _claims_table(claims: Claims) -> Table:
    tests = {f"tau of {claimed} less tau of {rival}": found for (claimed, rival), found in claims.differences.items()}
    rows = [
        [name, *(text for found in by_gap for text in (with_interval(found), p_value(found.p)))]
        for name, by_gap in (tests | {"cross_term at equal pbc": claims.cross_term}).items()
    ]
    caption = (
        "An interval wholly above 0 supports the papers, and one wholly below contradicts them. Both measures of a row "
        "are scored on the same bootstrap resamples. The last row is a partial correlation."
    )
    return Table(
        "claims",
        ["test", *(text for gap in claims.gaps for text in (spoken(gap), f"p of the {spoken(gap)}"))],
        rows,
        caption,
    )


def _recovery(recovery: dict[str, Recovery]) -> Section:
    text = (
        "The skip paper says that R shows where the skips are. If skips carry one value into a later one, the layer "
        "that reads the later value may align with the layer that wrote the first. The AUC is how often that "
        "alignment (R with the flow pairing, over chance) is higher for two values that skips join than for two that "
        "they do not."
    )
    header = ["values", "AUC", "above chance, joined", "above chance, apart", "pairs joined", "pairs apart"]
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
    caption = "Over single runs. Brackets are 95% intervals, over topologies, and over settings if they vary."
    return Section("Does R show the topology?", [text, Table("skip-recovery", header, rows, caption)], folded=True)


def sections(findings: Findings) -> list[Section]:
    """Nothing, unless the study compares networks as the papers do."""
    blocks: list[Block] = []
    if findings.claims and findings.ranking:
        text = (
            "The skip paper claims that pbgc_total orders networks by their gap better than simpler measures do. "
            "Where all networks have the same number of layers, pbgc orders them alike and stands for it. "
            "The weight-correlation paper claims the same of pbc against pb."
        )
        figure = figures.normalised_figure(normalised(findings.ranking.means), findings.labels)
        caption = "Means over seeds, each scaled to run from 0 to 1. A perfect measure would rise with the black line."
        drawn = Section("The papers' own kind of figure", [Plot("normalised", figure, caption)], folded=True)
        blocks += [text, _claims_table(findings.claims), drawn]
    if findings.recovery:
        blocks.append(_recovery(findings.recovery))
    return [Section("The papers' claims", blocks)] if blocks else []
