"""A search's last comparison, on scores made up to reach each of its outcomes."""

from types import SimpleNamespace

import pytest

from skipjax.analysis.cells import by_cell
from skipjax.analysis.choice import verdicts_in
from skipjax.report.choice import finding
from skipjax.store.records import CellEntry, Measured, RunResult
from skipjax.store.results import Run

BASELINE = [0.20, 0.22, 0.21, 0.23]
BETTER, WORSE, ALIKE = [0.10, 0.13, 0.11, 0.12], [0.30, 0.33, 0.31, 0.32], [0.21, 0.20, 0.22, 0.22]


def runs_of(topology, scores):
    """None stands for a run that diverged."""
    cell = CellEntry.model_construct(id=topology, label=topology, setup="", topology=topology, settings={})
    results = [
        RunResult.model_construct(
            seed=seed, status="diverged" if score is None else "ok", metrics={"test_error": score}
        )
        for seed, score in enumerate(scores)
    ]
    return [Run(f"{topology}-{result.seed}", cell, result, Measured()) for result in results]


@pytest.mark.parametrize(
    ("baseline", "winner", "prefers_highest", "standings", "words"),
    [
        (BASELINE, BETTER, False, {"winner": True, "residual": False}, "The search beat"),
        (BASELINE, WORSE, False, {"residual": True, "winner": False}, "Nothing beat"),
        (BASELINE, ALIKE, False, {"residual": True, "winner": True}, "Nothing beat"),
        (BASELINE, WORSE, True, {"winner": True, "residual": False}, "The search beat"),
        (BASELINE, BETTER, True, {"residual": True, "winner": False}, "Nothing beat"),
        (BASELINE, [*BETTER[:3], None], False, {"residual": True, "winner": False}, "diverged in 1 runs"),
        ([*BASELINE[:3], None], WORSE, False, {"winner": True, "residual": False}, "the baseline in 1"),
    ],
    ids=["wins", "loses", "ties", "wins by more", "loses by less", "diverges more", "diverges less"],
)
def test_the_winner_replaces_the_baseline_only_if_it_is_clearly_better(
    baseline, winner, prefers_highest, standings, words
):
    runs = runs_of("residual", baseline) + runs_of("winner", winner)
    search = SimpleNamespace(trials=[None] * 8)
    manifest = SimpleNamespace(seeds=[0, 1, 2, 3], search=search, score="error", prefers_highest=prefers_highest)
    (verdict,) = verdicts_in(SimpleNamespace(runs=runs, manifest=manifest), by_cell(runs))
    assert [(standing.topology, standing.tied) for standing in verdict.standings] == list(standings.items())
    assert verdict.baseline.topology == "residual"
    assert words in finding(verdict, search)
