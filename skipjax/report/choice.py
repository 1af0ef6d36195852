"""Which topology to use, in a table, a figure and JSON."""

import json
import math
from typing import Any

from matplotlib.figure import Figure

from skipjax._common.shown_tables import Table
from skipjax._common.strict_json import plain
from skipjax._common.wording import significant, with_interval
from skipjax.analysis import Standing, Verdict
from skipjax.plots import COLOURS, literal, scale_to_most
from skipjax.report.figures import in_its_units
from skipjax.report.page import Block, Plot, Section
from skipjax.report.scores import format_of, spoken
from skipjax.report.verdict import failures_of, finding, in_brief, recommendation
from skipjax.stats import ends
from skipjax.store import WINNER, Cost, SearchRecord

_MOST_DRAWN = 40


def _status(standing: Standing, verdict: Verdict) -> str:
    # A search keeps its baseline in front even if the winner's mean is better.
    is_kept = any(other.topology == WINNER and other.tied for other in verdict.standings[1:])
    place = "tied" if standing is not verdict.standings[0] else "kept" if is_kept else "best"
    words = [
        place if standing.tied else "ruled out" if verdict.recommended else "",
        "baseline" if standing is verdict.baseline else "",
        failures_of(standing),
    ]
    return ", ".join(filter(None, words))


def _row(standing: Standing, verdict: Verdict, cost: Cost | None) -> dict[str, str]:
    entry, spec = standing.cell.entry, format_of(verdict.score)
    others = [
        f"{key.removeprefix('training.')}={value}" for key, value in standing.rates.items() if key != "training.rate"
    ]
    return {
        "topology": " ".join([standing.name, *others]),
        "rate": f"{entry.rate:g}" if entry.rate else "",
        "merge": entry.merge or "",
        "verdict": _status(standing, verdict),
        **{spoken(f"{split}_{verdict.score}"): with_interval(mean, spec) for split, mean in standing.scores.items()},
        "more seeds": str(standing.more_seeds or ""),
        "parameters": f"{cost.parameters:,}" if cost else "",
        "operations": significant(cost.operations) if cost and cost.operations else "",
        "ms a step": significant(1000 * cost.step_seconds, 2) if cost else "",
    }


def table(verdict: Verdict, costs: dict[str, Cost], name: str) -> Table:
    rows = [_row(standing, verdict, costs.get(standing.cell.entry.id)) for standing in verdict.standings]
    caption = (
        f"Means over {verdict.seeds} seeds, with 95% intervals. A failed run counts as chance. Ties compare the same "
        "seeds and examples, so they can be sharper than these intervals. More seeds: about how many would rule that "
        "topology out. Operations are for predicting one example; a step is of training one run by itself."
    )
    return Table(name, list(rows[0]), [list(row.values()) for row in rows], caption)


def _leading(verdict: Verdict, most: int) -> list[Standing]:
    """The first `most` topologies, the baseline and the recommended one."""
    named = (verdict.baseline, verdict.recommended)
    return [one for rank, one in enumerate(verdict.standings) if rank < most or any(one is other for other in named)]


def brief_table(verdict: Verdict, most: int, search: SearchRecord | None) -> Table:
    """The leading topologies, in the columns that fit a terminal."""
    rows = [_row(standing, verdict, None) for standing in _leading(verdict, most)]
    unshown = {"more seeds", "parameters", "operations", "ms a step"}
    unshown |= {name for name in ("rate", "merge") if len({row[name] for row in rows}) == 1}
    header = [name for name in rows[0] if name not in unshown]
    rest = len(verdict.standings) - len(rows)
    said = [in_brief(verdict, search), "Brackets hold 95% intervals.", f"The page has {rest} more." if rest else ""]
    caption = " ".join(filter(None, said))
    return Table("choice", header, [[row[name] for name in header] for row in rows], caption)


def _figure(verdict: Verdict, most: int) -> Figure:
    shown = [standing for standing in _leading(verdict, most) if standing.cell.runs]
    figure = Figure(figsize=(5.6, 1.3 + 0.26 * len(shown)), layout="constrained")
    axes = figure.add_subplot(xlabel=spoken(verdict.metric), ylim=(len(shown) - 0.4, -0.6))
    for row, standing in enumerate(shown):
        values, colour = [run.metric(verdict.metric) for run in standing.cell.runs], COLOURS[0 if standing.tied else 7]
        axes.plot(values, [row] * len(values), "|", color=colour)
        axes.plot(standing.scores[verdict.split].value, row, "o", color=colour)
    if verdict.baseline:
        axes.axvline(verdict.baseline.scores[verdict.split].value, color=COLOURS[1], linewidth=0.8)
    in_its_units(axes.xaxis, verdict.score)
    scale_to_most(axes, "x", [run.metric(verdict.metric) for standing in shown for run in standing.cell.runs])
    axes.set_yticks(range(len(shown)), [literal(standing.name) for standing in shown], fontsize=9)
    for name, standing in zip(axes.get_yticklabels(), shown, strict=True):
        name.set_fontweight("bold" if standing is verdict.recommended else "normal")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot(verdict: Verdict, name: str, most: int = _MOST_DRAWN) -> Plot:
    caption = "Dots are means, and ticks single seeds. Blue: the best and those tied with it. The line: the baseline."
    if len(verdict.standings) > most:
        caption += f" These are the leaders of {len(verdict.standings)}."
    return Plot(name, _figure(verdict, most), caption)


def _trials(search: SearchRecord, verdict: Verdict) -> Table:
    score = verdict.score

    def value(found: float | None) -> float:
        return math.inf if found is None else -found if verdict.prefers_highest else found

    def shown(found: float | None) -> str:
        return "diverged" if found is None else format(found, format_of(score))

    ranked = sorted(enumerate(search.trials, 1), key=lambda entry: (value(entry[1].full), value(entry[1].short)))
    has_full = any(trial.full is not None for trial in search.trials)
    rows = [
        [one.topology, str(at), shown(one.short), shown(one.full) if one.finalist and has_full else ""]
        for at, one in ranked
    ]
    rows += [[name, "simple", "", shown(found) if has_full else ""] for name, found in search.rivals.items()]
    how = "each at its best rate and merge" if search.rivals else f"as the mean of {search.full_seeds} seeds"
    caption = (
        f"Validation {spoken(score)} after {search.short_steps:,} steps, and for the finalists after "
        f"{search.full_steps:,}, {how}. The best of these figures are flattered by "
        f"selection. The search spent {search.spent:.4g} of its budget of {search.budget} full runs."
    )
    return Table("trials", ["skips", "trial", "short", "full"], rows, caption)


def blocks(verdicts: list[Verdict], costs: dict[str, Cost], search: SearchRecord | None) -> list[Block]:
    found: list[Block] = []
    for count, verdict in enumerate(verdicts, 1):
        name = "choice" if count == 1 else f"choice-{count}"
        drawn = Section("Every topology, drawn", [plot(verdict, name)], folded=True)
        found += [finding(verdict, search), table(verdict, costs, name), drawn]
        if search:
            found.append(Section("Every trial", [_trials(search, verdict)], folded=True))
    return found


def _record(verdict: Verdict, costs: dict[str, Cost]) -> dict[str, Any]:
    def entry(standing: Standing) -> dict[str, Any]:
        cell, cost = standing.cell, costs.get(standing.cell.entry.id)
        scores = {split: ends(standing.scores.get(split)) for split in ("validation", "test")}
        facts = {"edges": cell.entry.spelling, "rates": standing.rates, "diverged": cell.diverged}
        facts |= {"rate": cell.entry.rate, "merge": cell.entry.merge, "untried_rates": standing.untried_rates}
        facts |= {"failures": standing.failures.total()}
        return facts | scores | {"more_seeds": standing.more_seeds, "cost": cost.model_dump() if cost else None}

    return {
        "recommendation": recommendation(verdict),
        "recommended": verdict.recommended.topology if verdict.recommended else None,
        "shortfall": verdict.shortfall,
        "fair": not any(standing.untried_rates for standing in verdict.standings),
        "helps": verdict.helps,
        "best": verdict.standings[0].topology if verdict.recommended else None,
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
