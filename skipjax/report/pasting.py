"""A recommended topology as lines to copy."""

import json
from typing import NamedTuple

from skipjax.analysis import Verdict
from skipjax.store import WINNER, CellEntry


class Pasted(NamedTuple):
    purpose: str
    lines: list[str]


def _for_a_model(entry: CellEntry, spelling: str) -> list[Pasted]:
    """Nothing for a design, or for a network whose merge is not the user's to choose."""
    if entry.graph is None or entry.merge is None:
        return []
    is_mask = not set(spelling) - set("01-")
    made = f'Mask("{spelling}")' if is_mask else f"Topology.parse({json.dumps(spelling)}, {entry.graph.states + 1})"
    learnt = ", learnt=True" if entry.configuration.model.get("gates") == "learnt" else ""
    lines = [
        "from skipjax.models import SkipGraph",
        f"from skipjax.topology import {'Mask' if is_mask else 'Topology'}",
        f'wiring = SkipGraph({made}, merge="{entry.merge}"{learnt})',
    ]
    return [Pasted("In a model of your own:", lines)]


def beaten_winner(verdict: Verdict) -> str:
    """What a search found, if that is not what it recommends."""
    (winner,) = (standing for standing in verdict.standings if standing.topology == WINNER)
    return "" if winner is verdict.recommended else f"The search's own winner has the skips {winner.cell.entry.edges}"


def of(verdict: Verdict) -> list[Pasted]:
    """For a study first. Nothing if no topology is recommended, or if it is an object that was given from Python."""
    if verdict.recommended is None:
        return []
    entry = verdict.recommended.cell.entry
    is_a_name = entry.graph is not None and entry.topology in ("none", "residual", "dense")
    spelling = entry.topology if is_a_name else entry.spelling
    if spelling.startswith("<"):
        return []
    line = f"topologies = [{json.dumps(spelling, ensure_ascii=False)}]"
    return [Pasted("In a study, in place of its topologies:", [line]), *_for_a_model(entry, spelling)]
