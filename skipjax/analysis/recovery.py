"""How well R tells a study's topologies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from skipjax.analysis.cells import CellRuns
from skipjax.measures import area_under_curve, evidence_in, reach
from skipjax.stats import FEWEST, Estimate, Units
from skipjax.topology import Topology

_RESAMPLES = 1000
_MOST_PAIRS_APART = 10


@dataclass(frozen=True)
class Recovery:
    """The area under the ROC curve. `joined` and `apart` are R's mean excess over chance for each kind of pair."""

    area: Estimate
    joined: Estimate
    apart: Estimate


def _pairs(cells: list[CellRuns], pairing: str) -> pd.DataFrame:
    """A row for each pair of hidden states in each run of a skip network."""
    rows = []
    for cell in cells:
        graph = cell.entry.graph
        for stored in (run.measured.correlation.get(pairing) for run in cell.runs):
            # A residual network has a drawing too, but more layers than it shows.
            if graph and stored and len(stored.R) == graph.states + 1:
                evidence = evidence_in(np.array(stored.R, float), np.array(stored.chance, float))
                reached = reach(Topology(tuple(graph.skips), len(stored.R)))
                rows += [
                    (cell.entry.topology, cell.entry.setup, f"z{k + 1} to z{m + 1}", evidence[k, m], reached[k, m])
                    for k, m in np.argwhere(np.isfinite(evidence))
                ]
    return pd.DataFrame(rows, columns=["topology", "setup", "pair", "evidence", "reached"])


def _recovery(pairs: pd.DataFrame) -> Recovery:
    scores, truth = pairs.evidence.to_numpy(), pairs.reached.to_numpy()
    units = Units.of(pd.factorize(pairs.topology)[0], pd.factorize(pairs.setup)[0])
    value = area_under_curve(scores, truth, np.ones((len(pairs), 1)))[0]
    draws = np.hstack([area_under_curve(scores, truth, counts) for counts in units.counts(_RESAMPLES, 0)])
    sides = (Estimate(side.sum(), scores[side].mean()) for side in (truth, ~truth))
    return Recovery(Estimate(len(pairs), value, *units.interval(value, draws, (0, 1))), *sides)


def _can_tell(pairs: pd.DataFrame) -> bool:
    return pairs.reached.nunique() == 2 and pairs.topology.nunique() >= FEWEST


def recovery_in(cells: list[CellRuns]) -> dict[str, Recovery]:
    """Over all pairs of states, and for each if they are few. Empty unless skips join some pairs and not others."""
    pairs = _pairs(cells, "flow")
    if not _can_tell(pairs):
        return {}
    few = 1 < pairs.pair.nunique() <= _MOST_PAIRS_APART
    parts = {"all pairs": pairs} | ({str(name): part for name, part in pairs.groupby("pair")} if few else {})
    parts["all pairs, with the inputs pairing"] = _pairs(cells, "inputs")
    return {name: _recovery(part) for name, part in parts.items() if _can_tell(part)}
