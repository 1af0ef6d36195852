"""How well R tells a study's topologies."""

import numpy as np
import pandas as pd

from skipjax.measures.recovery import area_under_curve, evidence_in, reach
from skipjax.report.cells import CellRuns
from skipjax.report.page import Section, Table, interval
from skipjax.stats.association import FEWEST, percentiles
from skipjax.stats.resampling import draw_counts
from skipjax.topology import Topology

_RESAMPLES = 1000
_MOST_PAIRS_APART = 10


def _pairs(cell: CellRuns) -> list[tuple[str, str, float, bool]]:
    """A row for each pair of hidden states in each run of a skip network."""
    graph, rows = cell.entry["graph"], []
    for stored in (run.measures.get("correlation", {}).get("flow") for run in cell.runs):
        # A residual network has a drawing too, but more layers than it shows.
        if graph and stored and len(stored["R"]) == graph["states"] + 1:
            evidence = evidence_in(np.array(stored["R"], float), np.array(stored["chance"], float))
            reached = reach(Topology(graph["skips"], len(stored["R"])))
            rows += [
                (cell.entry["topology"], f"z{k + 1} to z{m + 1}", evidence[k, m], reached[k, m])
                for k, m in np.argwhere(np.isfinite(evidence))
            ]
    return rows


def _row(name: str, pairs: pd.DataFrame) -> list[str]:
    scores, truth, groups = pairs.evidence.to_numpy(), pairs.reached.to_numpy(), pd.factorize(pairs.topology)[0]
    value = area_under_curve(scores, truth, np.ones((len(pairs), 1)))[0]
    draws = np.hstack([area_under_curve(scores, truth, counts) for counts in draw_counts(groups, _RESAMPLES, 0)])
    means = (f"{scores[side].mean():+.1%}" for side in (truth, ~truth))
    return [name, interval(value, *percentiles(draws), ".3f"), *means, str(truth.sum()), str((~truth).sum())]


def sections(cells: list[CellRuns]) -> list[Section]:
    """Nothing, unless skips join some pairs of states and not others."""
    rows = [row for cell in cells for row in _pairs(cell)]
    pairs = pd.DataFrame(rows, columns=["topology", "pair", "evidence", "reached"])
    if pairs.reached.nunique() < 2 or pairs.topology.nunique() < FEWEST:
        return []
    apart = (
        {str(name): part for name, part in pairs.groupby("pair")}
        if 1 < pairs.pair.nunique() <= _MOST_PAIRS_APART
        else {}
    )
    parts = {"all pairs": pairs} | {name: part for name, part in apart.items() if part.reached.nunique() == 2}
    text = (
        "If skips carry one hidden state into a later one, the layer that reads the later state may align with the "
        "layer that wrote the first. The AUC is how often R (flow, over chance) is higher for a pair of states that "
        "skips join than for one that they do not: 1 is always, and 0.5 is a coin."
    )
    header = ["states", "AUC", "above chance, joined", "not joined", "pairs joined", "not joined"]
    caption = "Over single runs. Brackets: 95% bootstrap intervals over topologies."
    table = Table("skip-recovery", header, [_row(name, part) for name, part in parts.items()], caption)
    return [Section("Does R show the topology?", [text, table])]
