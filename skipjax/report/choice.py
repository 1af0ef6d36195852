"""Which topology to use, in sentences, a table, a figure and JSON."""

import json
import math
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from skipjax._common.shown_tables import Table
from skipjax._common.strict_json import plain
from skipjax._common.wording import number, significant, some, with_interval
from skipjax.analysis import Standing, Verdict
from skipjax.plots import COLOURS, literal
from skipjax.report.page import Block, Command, Plot, Section
from skipjax.report.scores import format_of, spoken
from skipjax.stats import MOST_SEEDS, Estimate
from skipjax.store import WINNER, Cost, SearchRecord

_MOST_NAMED, _MOST_DRAWN = 6, 40


def _listed(standings: list[Standing]) -> str:
    return some((standing.name for standing in standings), _MOST_NAMED, "; ")


def _rates(standing: Standing) -> str:
    return " ".join(f"{key.removeprefix('training.')}={value}" for key, value in standing.rates.items())


def _scored(standing: Standing, metric: str) -> str:
    return number(standing.cell.metric(metric).value, format_of(metric))


def _gain(gain: Estimate, score: str) -> str:
    return with_interval(gain, f"+{format_of(score)}")


def _unchosen(verdict: Verdict) -> str:
    trained = [standing for standing in verdict.standings if standing.cell.runs]
    trained.sort(key=lambda standing: standing.cell.metric(verdict.metric).value)
    low, high = (f"{_scored(standing, verdict.metric)} for {standing.name}" for standing in (trained[0], trained[-1]))
    return (
        f"The {spoken(verdict.metric)} runs from {low} to {high}. These are test figures, so no topology is chosen: "
        "the lowest of them is partly luck. For a choice, set data.validation_size in the study."
    )


def _ties(verdict: Verdict) -> str:
    rivals = [standing for standing in verdict.standings[1:] if standing.tied]
    if not rivals:
        return "Every other topology is ruled out."
    if verdict.seeds == 1:
        return "One seed rules out nothing; run three or more."
    needs = sorted(standing.more_seeds for standing in rivals if standing.more_seeds)
    if not needs:
        more = f"Even {MOST_SEEDS:,} more seeds would not separate them"
    elif len(needs) == len(rivals):
        more = f"More seeds needed to separate them all: about {needs[-1]}"
    else:
        more = f"More seeds needed to separate {len(needs)} of them: about {needs[-1]}"
    return f"Tied with it, so possibly as good: {_listed(rivals)}. {more}."


def _chosen(verdict: Verdict) -> str:
    best, baseline = verdict.standings[0], verdict.baseline
    criterion = f"highest {spoken(verdict.metric)}" if verdict.prefers_highest else spoken(verdict.metric)
    at = f" at {_rates(best)}" if best.rates else ""
    found = [
        f"Best by {criterion}: {best.name}{at}, with {_scored(best, verdict.metric)}.",
        _ties(verdict),
    ]
    if baseline is None:
        found.append('For its gain over a baseline, add "residual" to the topologies, or set `baseline`.')
    elif baseline is best:
        found.append("That is the baseline, so nothing beat it.")
    elif verdict.gain and verdict.test_gain and verdict.gain.n:
        found.append(
            f"Its gain over the baseline, {baseline.name}, is {_gain(verdict.gain, verdict.score)}, and on test data "
            f"{_gain(verdict.test_gain, verdict.score)}. A gain is clear only if its 95% interval lies wholly above 0."
        )
    if failing := [one for one in verdict.standings if one.cell.diverged > best.cell.diverged]:
        found.append(f"Ruled out by diverging: {_listed(failing)}.")
    return " ".join(found)


def _searched(verdict: Verdict, search: SearchRecord) -> str:
    winner, baseline = sorted(verdict.standings, key=lambda standing: standing is verdict.baseline)
    outcome = "The search beat" if verdict.standings[0] is winner else "Nothing beat"
    failures = f" It diverged in {winner.cell.diverged} runs, and the baseline in {baseline.cell.diverged}."
    assert verdict.gain is not None
    return (
        f"{outcome} the baseline, {baseline.name}. The winner among {len(search.trials)} graphs has "
        f"{spoken(verdict.metric)} {_scored(winner, verdict.metric)} against {_scored(baseline, verdict.metric)} on "
        f"{verdict.seeds} fresh seeds, a gain of {_gain(verdict.gain, verdict.score)}."
    ) + (failures if winner.cell.diverged or baseline.cell.diverged else "")


def finding(verdict: Verdict, search: SearchRecord | None) -> str:
    said = _searched(verdict, search) if search else _chosen(verdict) if verdict.chosen else _unchosen(verdict)
    return f"With {verdict.setting}: {said}" if verdict.setting else said


def to_paste(verdict: Verdict) -> list[str]:
    """A search's winner as a study and as a model take it."""
    (winner,) = (standing.cell.entry for standing in verdict.standings if standing.topology == WINNER)
    assert winner.graph is not None and winner.edges is not None
    made = (
        f'Mask("{winner.edges}")'
        if "-" in winner.edges
        else f'Topology.parse("{winner.edges}", {winner.graph.states + 1})'
    )
    return [f'The winner, for a study: topologies = ["{winner.edges}"]', f"And for a model: skipjax.topology.{made}"]


def _status(standing: Standing, verdict: Verdict) -> str:
    words = ["best" if standing is verdict.standings[0] else "tied" if standing.tied else "ruled out"]
    words += ["baseline"] if standing is verdict.baseline else []
    return ", ".join([*words, *([f"{standing.cell.diverged} diverged"] if standing.cell.diverged else [])])


def _row(standing: Standing, verdict: Verdict, cost: Cost | None) -> dict[str, str]:
    metrics = [f"{split}_{verdict.score}" for split in ("validation", "test")]
    return {
        "topology": f"{standing.name} {_rates(standing)}".strip(),
        "verdict": _status(standing, verdict),
        **{spoken(metric): with_interval(standing.cell.metric(metric), format_of(metric)) for metric in metrics},
        "more seeds": str(standing.more_seeds or ""),
        "parameters": f"{cost.parameters:,}" if cost else "",
        "operations": significant(cost.operations) if cost and cost.operations else "",
        "ms a step": significant(1000 * cost.step_seconds, 2) if cost else "",
    }


def table(verdict: Verdict, costs: dict[str, Cost], name: str) -> Table:
    rows = [_row(standing, verdict, costs.get(standing.cell.entry.id)) for standing in verdict.standings]
    caption = (
        f"Means over {verdict.seeds} seeds, with 95% intervals. Ties compare the same seeds, so they can be sharper "
        "than these intervals. More seeds: about how many would rule that topology out. Operations are for predicting "
        "one example; a step is of training one run by itself."
    )
    return Table(name, list(rows[0]), [list(row.values()) for row in rows], caption)


def brief_table(verdict: Verdict, costs: dict[str, Cost], most: int) -> Table:
    """The first `most` topologies and the baseline, in the columns that fit a terminal."""
    shown = [one for rank, one in enumerate(verdict.standings) if rank < most or one is verdict.baseline]
    rows = [_row(standing, verdict, costs.get(standing.cell.entry.id)) for standing in shown]
    header = [name for name in rows[0] if name not in ("more seeds", "parameters", "operations")]
    caption = "Means over seeds, with 95% intervals."
    if verdict.setting:
        caption = f"With {verdict.setting}. {caption}"
    return Table("choice", header, [[row[name] for name in header] for row in rows], caption)


def _figure(verdict: Verdict) -> Figure:
    shown = [standing for standing in verdict.standings if standing.cell.runs][:_MOST_DRAWN]
    figure = Figure(figsize=(5.6, 0.9 + 0.26 * len(shown)), layout="constrained")
    axes = figure.add_subplot(xlabel=spoken(verdict.metric), ylim=(len(shown) - 0.4, -0.6))
    for row, standing in enumerate(shown):
        values, colour = [run.metric(verdict.metric) for run in standing.cell.runs], COLOURS[0 if standing.tied else 7]
        axes.plot(values, [row] * len(values), "|", color=colour)
        axes.plot(standing.cell.metric(verdict.metric).value, row, "o", color=colour)
    if verdict.baseline:
        axes.axvline(verdict.baseline.cell.metric(verdict.metric).value, color=COLOURS[1], linewidth=0.8)
    if verdict.score in ("error", "balanced_error"):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_yticks(range(len(shown)), [literal(standing.name) for standing in shown], fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _trials(search: SearchRecord, verdict: Verdict) -> Table:
    score = verdict.score

    def value(found: float | None) -> float:
        return math.inf if found is None else -found if verdict.prefers_highest else found

    def shown(found: float | None) -> str:
        return "diverged" if found is None else format(found, format_of(score))

    ranked = sorted(enumerate(search.trials, 1), key=lambda entry: (value(entry[1].full), value(entry[1].short)))
    rows = [[one.topology, str(at), shown(one.short), shown(one.full) if one.finalist else ""] for at, one in ranked]
    caption = (
        f"Validation {spoken(score)} after {search.short_steps:,} steps, and for the finalists after "
        f"{search.full_steps:,}, as the mean of {search.full_seeds} seeds. The best of these figures are flattered by "
        f"selection. The search spent {search.spent:.4g} of its budget of {search.budget} full runs."
    )
    return Table("trials", ["skips", "trial", "short", "full"], rows, caption)


def blocks(verdicts: list[Verdict], costs: dict[str, Cost], search: SearchRecord | None) -> list[Block]:
    found: list[Block] = []
    caption = "Dots are means, and ticks single seeds. Blue: the best and those tied with it. The line: the baseline."
    for count, verdict in enumerate(verdicts, 1):
        name = "choice" if count == 1 else f"choice-{count}"
        # The page has opened with a lone verdict.
        found += [finding(verdict, search)] if len(verdicts) > 1 else []
        found += [Plot(name, _figure(verdict), caption), table(verdict, costs, name)]
        if search:
            trials = Section("Every trial", [_trials(search, verdict)], folded=True)
            found += [Command("\n".join(to_paste(verdict))), trials]
    return found


def _record(verdict: Verdict, costs: dict[str, Cost]) -> dict[str, Any]:
    def ends(estimate: Estimate | None) -> dict[str, float] | None:
        return {"value": estimate.value, "low": estimate.low, "high": estimate.high} if estimate else None

    def entry(standing: Standing) -> dict[str, Any]:
        cell, cost = standing.cell, costs.get(standing.cell.entry.id)
        scores = {split: ends(cell.metric(f"{split}_{verdict.score}")) for split in ("validation", "test")}
        facts = {"edges": cell.entry.edges or standing.topology, "rates": standing.rates, "diverged": cell.diverged}
        return facts | scores | {"more_seeds": standing.more_seeds, "cost": cost.model_dump() if cost else None}

    return {
        "best": verdict.standings[0].topology,
        "tied": [standing.topology for standing in verdict.standings if standing.tied],
        "baseline": verdict.baseline.topology if verdict.baseline else None,
        "metric": verdict.metric,
        "gain": ends(verdict.gain),
        "test_gain": ends(verdict.test_gain),
        "seeds": verdict.seeds,
        "setting": verdict.setting,
        "topologies": {standing.topology: entry(standing) for standing in verdict.standings},
    }


def as_json(verdicts: list[Verdict], costs: dict[str, Cost]) -> str:
    first, *others = (_record(verdict, costs) for verdict in verdicts)
    return json.dumps(plain(first | {"other_settings": others}), indent=1) + "\n"
