"""What a sweep's page and the terminal say first: the answer to the question that the study asks."""

from dataclasses import dataclass, field
from functools import cached_property

from skipjax._common.shown_tables import Table
from skipjax._common.wording import with_interval
from skipjax.analysis import Findings, Verdict
from skipjax.report import choice, descent, figures, gains, pasting, ranking, scores, verdict
from skipjax.report.page import Block, Command, Lead, Plot
from skipjax.report.scores import spoken

_MOST_SETTINGS, _MOST_SCORES, _ROWS_IN_A_TERMINAL, _ROWS_IN_A_PICTURE = 6, 16, 4, 10


@dataclass(frozen=True)
class Opening:
    """The `headline` is the answer, and `details` qualify it. A terminal has the `table` in place of the picture.

    `chosen` is the verdict whose topology it recommends, if it does.
    """

    headline: str
    details: list[str] = field(default_factory=list)
    table: Table | None = None
    chosen: Verdict | None = None

    @cached_property
    def to_paste(self) -> list[pasting.Pasted]:
        return pasting.of(self.chosen) if self.chosen else []


def _choice(findings: Findings, best: Verdict) -> Opening:
    search, others = findings.manifest.search, [one for one in findings.verdicts if one.chosen and one is not best]
    details = [
        pasting.beaten_winner(best) if search else "",
        verdict.fairness(best, search),
        *map(verdict.under_its_setting, others[: _MOST_SETTINGS - 1]),
    ]
    table = choice.brief_table(best, _ROWS_IN_A_TERMINAL, search)
    return Opening(verdict.under_its_setting(best), list(filter(None, details)), table, best)


def gap_answer(findings: Findings) -> list[str]:
    rankings = findings.rankings
    spans = "; ".join(f"the {spoken(one.target)} {scores.span(findings, one.target)}" for one in rankings[:-1])
    meaning = (
        f"A gap is how much worse a network does on test examples than on its training examples. Here {spans}. "
        "A measure tries to predict it without the test labels, and scores +1 for the right order and 0 for a coin's."
    )
    return [*map(ranking.finding, rankings), meaning, ranking.gap_is_no_guide(findings)]


def _gap(findings: Findings) -> Opening:
    first = findings.rankings[0]
    table = ranking.brief_table(findings.rankings, _ROWS_IN_A_TERMINAL) if first.measures else None
    return Opening(ranking.best_measure(first), gap_answer(findings)[-2:], table)


def _scores(findings: Findings) -> Opening:
    """Of a study that chooses nothing."""
    if not findings.trained:
        return Opening("No run has finished without diverging, so there is nothing to rank.")
    score, (first, *others) = scores.headline(findings.manifest), findings.trained
    table = scores.held_out_scores(findings)[0] if len(others) < _MOST_SCORES else None
    if findings.verdicts:
        return Opening(verdict.finding(findings.verdicts[0], None), table=table)
    if others:
        return Opening(f"The {scores.spoken(score)} {scores.span(findings, score)}.", table=table)
    found, gap = with_interval(first.metric(score), scores.format_of(score)), with_interval(first.metric("gap"), ".3f")
    return Opening(f"{first.label} has {scores.spoken(score)} {found}.", [f"Its loss gap is {gap}."], table)


def opening_of(findings: Findings) -> Opening:
    if said := gains.answers(findings):
        return Opening(said[0], said[1:])
    if findings.descent:
        return Opening(descent.finding(findings.descent), table=_scores(findings).table)
    if findings.is_about_the_gap:
        return _gap(findings)
    return _choice(findings, findings.best_verdict) if findings.best_verdict else _scores(findings)


def _picture(findings: Findings, opening: Opening) -> Plot | None:
    """The figure that shows the headline, in a size for the first screen."""
    if opening.chosen:
        return choice.plot(opening.chosen, "verdict", _ROWS_IN_A_PICTURE)
    if findings.series:
        return gains.first_plot(findings)
    if findings.is_about_the_gap and findings.rankings[0].measures and not findings.descent:
        best = ranking.leading(findings.rankings[0], _ROWS_IN_A_PICTURE)
        return Plot("verdict", figures.ranking_figure(best), f"The best measures. {ranking.CAPTION}")
    return None


def lead(findings: Findings, opening: Opening) -> Lead:
    """The opening as a page has it."""
    chosen = opening.chosen.recommended if opening.chosen else None
    pasted: list[Block] = [block for one in opening.to_paste for block in (one.purpose, Command("\n".join(one.lines)))]
    graph = chosen.cell.entry.graph if chosen else None
    return Lead(opening.headline, [*pasted, *opening.details], _picture(findings, opening), graph)
