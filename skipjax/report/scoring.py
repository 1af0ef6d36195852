"""What `skipjax score` prints."""

import dataclasses
import math
from collections import Counter
from typing import Any

from skipjax._common.shown_tables import Table
from skipjax._common.wording import number, with_interval
from skipjax.analysis import SKIP_COUNT, TRAINING_LOSS, TRAINING_SCORE, YARDSTICK, Entry, Scoreboard
from skipjax.measures import PREDICTING
from skipjax.report.rivals import RIVAL, RIVALS
from skipjax.report.scores import spoken
from skipjax.stats import ends

_SHOWN_OF_A_GROUP = 2
_HEADER = ("sees", "tau", "your lead", "at equal loss", "granulated", "CMI", "sign error")
LEGEND = (
    "A gap is a test score less the training score. A network that learns little has a small one, so only the test "
    "score says which network is better. Tau is Kendall's, over means of seeds: +1 is the right order, 0 a coin and -1 "
    "backwards. The lead is your measure's tau less the other's. At equal loss is Spearman's correlation with a gap "
    "once the training loss is held fixed. Brackets are 95% intervals. "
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


def _at_equal_loss(entry: Entry) -> str:
    found = entry.at_equal_loss
    return with_interval(found) if found and math.isfinite(found.value) else ""


def _row(name: str, entry: Entry) -> list[str]:
    given = entry.conditional
    conditional = (given.granulated_kendall, given.cmi, given.sign_error_mean) if given else (math.nan,) * 3
    tau = with_interval(entry.tau) if math.isfinite(entry.tau.value) else entry.tau.note
    lead = with_interval(entry.lead) if entry.lead else ""
    named = [RIVALS[name], RIVAL] if entry.sees == YARDSTICK else [name, entry.sees]
    return [*named, tau, lead, _at_equal_loss(entry), *(number(value, ".2f") for value in conditional)]


def tables(zoo: str, board: Scoreboard, everything: bool) -> list[Table]:
    """The first column's heading says which zoo and target a table is about."""
    return [
        Table(
            f"{zoo}-{target}",
            [f"{zoo}, {spoken(target)}", *_HEADER],
            [_row(name, entries[name]) for name in _shown(entries, board.measure, everything)],
            f"{board.networks} networks in {board.cells} configurations.",
        )
        for target, entries in board.by_target.items()
    ]


def _against_yardsticks(entries: dict[str, Entry]) -> str:
    """Of the yardsticks that see no held-out label, the better one decides."""
    for name, entry in entries.items():
        if name in (SKIP_COUNT, TRAINING_LOSS, TRAINING_SCORE) and entry.lead and math.isfinite(entry.lead.value):
            verdict = "beats" if entry.lead.low > 0 else "loses to" if entry.lead.high < 0 else "ties with"
            return f"{verdict} {RIVALS[name]}"
    return ""


def summary(boards: dict[str, Scoreboard]) -> Table:
    rows = []
    for zoo, board in boards.items():
        for target, entries in board.by_target.items():
            own, place = entries[board.measure], "{} of {}".format(*board.place(target))
            scored = [with_interval(own.tau), place, _against_yardsticks(entries), _at_equal_loss(own)]
            shown = scored if math.isfinite(own.tau.value) else [own.tau.note, "", "", ""]
            rows.append([f"{zoo}, {spoken(target)}", *shown])
    return Table(
        "summary", ["zoo and target", "tau", "place", "against the better simple rival", "at equal loss"], rows
    )


def _record(entry: Entry) -> dict[str, Any]:
    tau = entry.tau
    return {
        "n": tau.n,
        "kendall": tau.value,
        "kendall_low": tau.low,
        "kendall_high": tau.high,
        "note": tau.note,
        "lead": ends(entry.lead),
        "at_equal_loss": ends(entry.at_equal_loss),
    } | (dataclasses.asdict(entry.conditional) if entry.conditional else {})


def as_record(boards: dict[str, Scoreboard]) -> dict[str, Any]:
    """A measure's figures are for the loss gap, and hold those for each other target under its name."""

    def measures(board: Scoreboard) -> dict[str, Any]:
        found: dict[str, dict[str, Any]] = {}
        for target, entries in board.by_target.items():
            for name, entry in entries.items():
                own = found.setdefault(name, {"sees": entry.sees})
                own |= _record(entry) if target == "gap" else {target: _record(entry)}
        return found

    return {"zoos": {zoo: measures(board) for zoo, board in boards.items()}}
