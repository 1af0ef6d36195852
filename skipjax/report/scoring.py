"""What `skipjax score` prints."""

import dataclasses
import math
from collections import Counter
from typing import Any

from skipjax._common.shown_tables import Table
from skipjax._common.wording import number, with_interval
from skipjax.analysis import GAP_NAMES, SKIP_COUNT, TRAINING_LOSS, YARDSTICK, Entry, Scoreboard
from skipjax.measures import PREDICTING
from skipjax.report.ranking import RIVAL, RIVALS

_SHOWN_OF_A_GROUP = 2
LEGEND = (
    "Tau is Kendall's, between a measure and the gap (test less training) over means of seeds: +1 is the right order, "
    "0 a coin and -1 backwards. The lead is your measure's tau less the other's. Brackets are 95% intervals. "
    "The last three columns compare networks that differ in one setting only: granulated is tau among those, CMI is "
    "the share of their order that the measure tells (1 is best), and sign error is how often it has them backwards."
)


def _shown(entries: dict[str, Entry], measure: str, everything: bool) -> list[str]:
    """The scored measure, and then group by group the best of the rest."""
    shown, taken = [], Counter[str]()
    for name, entry in entries.items():
        is_leading = taken[entry.sees] < _SHOWN_OF_A_GROUP or entry.sees == YARDSTICK
        if name != measure and (everything or (is_leading and math.isfinite(entry.tau.value))):
            shown.append(name)
            taken[entry.sees] += 1
    return [measure, *sorted(shown, key=lambda name: (*PREDICTING, YARDSTICK).index(entries[name].sees))]


def _row(name: str, entry: Entry) -> list[str]:
    given = entry.conditional
    conditional = (given.granulated_kendall, given.cmi, given.sign_error_mean) if given else (math.nan,) * 3
    tau = with_interval(entry.tau) if math.isfinite(entry.tau.value) else entry.tau.note
    lead = with_interval(entry.lead) if entry.lead else ""
    named = [RIVALS[name], RIVAL] if entry.sees == YARDSTICK else [name, entry.sees]
    return [*named, tau, lead, *(number(value, ".2f") for value in conditional)]


def tables(zoo: str, board: Scoreboard, everything: bool) -> list[Table]:
    """The first column's heading says which zoo and gap a table is about."""
    return [
        Table(
            f"{zoo}-{gap}",
            [f"{zoo}, {GAP_NAMES[gap]}", "sees", "tau", "your lead", "granulated", "CMI", "sign error"],
            [_row(name, entries[name]) for name in _shown(entries, board.measure, everything)],
            f"{board.networks} networks in {board.cells} configurations.",
        )
        for gap, entries in board.by_gap.items()
    ]


def _against_yardsticks(entries: dict[str, Entry]) -> str:
    """Of the yardsticks that see no held-out label, the better one decides."""
    for name, entry in entries.items():
        if name in (SKIP_COUNT, TRAINING_LOSS) and entry.lead and math.isfinite(entry.lead.value):
            verdict = "beats" if entry.lead.low > 0 else "loses to" if entry.lead.high < 0 else "ties with"
            return f"{verdict} {RIVALS[name]}"
    return ""


def summary(boards: dict[str, Scoreboard]) -> Table:
    rows = []
    for zoo, board in boards.items():
        for gap, entries in board.by_gap.items():
            own = entries[board.measure].tau
            place = "{} of {}".format(*board.place(gap))
            scored = [with_interval(own), place, _against_yardsticks(entries)]
            rows.append([f"{zoo}, {GAP_NAMES[gap]}", *(scored if math.isfinite(own.value) else [own.note, "", ""])])
    return Table("summary", ["zoo and gap", "tau", "place", "against the better simple rival"], rows)


def _record(entry: Entry) -> dict[str, Any]:
    tau, lead = entry.tau, entry.lead
    return {
        "n": tau.n,
        "kendall": tau.value,
        "kendall_low": tau.low,
        "kendall_high": tau.high,
        "note": tau.note,
        "lead": lead and {"value": lead.value, "low": lead.low, "high": lead.high},
    } | (dataclasses.asdict(entry.conditional) if entry.conditional else {})


def as_record(boards: dict[str, Scoreboard]) -> dict[str, Any]:
    """A measure's figures are for the loss gap, and hold those for the task's other gap under its name."""

    def measures(board: Scoreboard) -> dict[str, Any]:
        others = {gap: entries for gap, entries in board.by_gap.items() if gap != "gap"}
        return {
            name: {"sees": entry.sees} | _record(entry) | {gap: _record(found[name]) for gap, found in others.items()}
            for name, entry in board.by_gap["gap"].items()
        }

    return {"zoos": {zoo: measures(board) for zoo, board in boards.items()}}
