"""Verdicts on scores that are made up to reach each outcome."""

from types import SimpleNamespace

import pytest

from skipjax.analysis.cells import by_cell
from skipjax.analysis.choice import verdicts_in
from skipjax.analysis.examples import ExampleReader
from skipjax.analysis.failures import failure_of
from skipjax.analysis.lineups import lineups_in
from skipjax.report.verdict import finding
from skipjax.store.records import CellEntry, Configuration, Measured, RunResult
from skipjax.store.results import Run

BASELINE = [0.20, 0.22, 0.21, 0.23]
BETTER, WORSE, ALIKE = [0.10, 0.13, 0.11, 0.12], [0.30, 0.33, 0.31, 0.32], [0.21, 0.20, 0.22, 0.22]
GUESSING = [0.9, 0.89, 0.9, 0.91]
STORE = SimpleNamespace(example_scores=lambda *_: {}, costs=dict)


def runs_of(topology, scores, rate=None, loss=None):
    """None stands for a run that diverged. With a `rate`, the study varies that."""
    cell = CellEntry.model_construct(
        id=f"{topology}{rate}",
        label=topology,
        setup="",
        topology=topology,
        graph=None,
        skips=None,
        settings={"training.rate": rate} if rate else {},
        configuration=Configuration(data={}, model={}, training={"rate": rate or 0.01}, posterior=None),
        is_baseline=topology == "residual",
        classes=10,
        chance={"error": 0.9, "loss": 2.3},
    )

    def result(seed, error):
        if error is None:
            return RunResult.model_construct(seed=seed, status="diverged", metrics={})
        own = {"error": error, "loss": loss or 2.3 * error / 0.9}
        metrics = {f"{split}_{name}": own[name] for split in ("train", "validation", "test") for name in own}
        return RunResult.model_construct(seed=seed, status="ok", metrics=metrics)

    return [Run(f"{cell.id}-{seed}", cell, result(seed, error), Measured()) for seed, error in enumerate(scores)]


def judged(runs, search=None, prefers_highest=False):
    manifest = SimpleNamespace(seeds=[0, 1, 2, 3], search=search, score="error", prefers_highest=prefers_highest)
    manifest.varied = list(runs[0].cell.settings)
    study = SimpleNamespace(runs=runs, manifest=manifest, store=STORE)
    (verdict,) = verdicts_in(study, lineups_in(study, by_cell(runs, ExampleReader(STORE))))
    return verdict, finding(verdict, search)


@pytest.mark.parametrize(
    ("baseline", "winner", "prefers_highest", "standings", "words"),
    [
        (BASELINE, BETTER, False, {"winner": True, "residual": False}, "The search beat"),
        (BASELINE, WORSE, False, {"residual": True, "winner": False}, "Nothing beat"),
        (BASELINE, ALIKE, False, {"residual": True, "winner": True}, "Keep residual (rate=0.01): nothing clearly"),
        (BASELINE, WORSE, True, {"winner": True, "residual": False}, "Use winner"),
        (BASELINE, BETTER, True, {"residual": True, "winner": False}, "Nothing beat"),
        (BASELINE, [*BETTER[:3], None], False, {"residual": True, "winner": False}, "winner, 1 diverged of 4"),
        ([*BASELINE[:3], None], WORSE, False, {"winner": True, "residual": False}, "residual, 1 diverged of 4"),
        ([*BASELINE[:3], None], ALIKE, False, {"winner": True, "residual": False}, "it fails less often than the"),
        ([*BETTER[:3], None], GUESSING, False, {"residual": True, "winner": False}, "winner, 4 at chance of 4"),
    ],
    ids=[
        "wins",
        "loses",
        "ties",
        "wins by more",
        "loses by less",
        "diverges more",
        "diverges less",
        "says why",
        "only guesses",
    ],
)
def test_the_winner_replaces_the_baseline_only_if_it_is_clearly_better(
    baseline, winner, prefers_highest, standings, words
):
    search = SimpleNamespace(trials=[None] * 8, rivals={})
    verdict, said = judged(runs_of("residual", baseline) + runs_of("winner", winner), search, prefers_highest)
    assert [(standing.topology, standing.tied) for standing in verdict.standings] == list(standings.items())
    assert verdict.baseline.topology == "residual"
    assert words in said


def test_one_diverged_seed_does_not_lose_to_a_network_at_chance():
    verdict, said = judged(runs_of("residual", GUESSING) + runs_of("risky", [*BETTER[:3], None]))
    assert verdict.recommended.topology == "risky"
    assert verdict.recommended.scores["validation"].value == pytest.approx((0.34 + 0.9) / 4)
    assert "risky, 1 diverged of 4; residual, 4 at chance of 4" in said
    assert all(0 <= score.low < score.high <= 1 for score in verdict.recommended.scores.values())


def test_a_network_at_chance_is_never_best():
    verdict, said = judged(runs_of("residual", GUESSING) + runs_of("other", [0.89] * 4))
    assert verdict.recommended is None and not any(standing.tied for standing in verdict.standings)
    assert "Best" not in said and "none does better than guessing" in said


@pytest.mark.parametrize(
    ("error", "loss", "failure"),
    [(0.9, 2.3, "at chance"), (0.9, 8, "blew up"), (0.8, 500, "blew up"), (0.5, 3, None), (None, 1, "diverged")],
)
def test_a_run_that_blew_up_is_not_at_chance(error, loss, failure):
    assert failure_of(runs_of("a", [error], loss=loss)[0]) == failure


@pytest.mark.parametrize(
    ("scores", "advice"),
    [
        ([WORSE, BASELINE, BETTER], "Add 0.03 to"),
        ([BETTER, BASELINE, WORSE], "Add 0.0003 to"),
        ([WORSE, BETTER, WORSE], ""),
    ],
)
def test_a_grid_that_ends_at_the_best_rate_is_not_yet_fair(scores, advice):
    grids = {"residual": [WORSE, BASELINE, WORSE], "other": scores}
    rates = (0.001, 0.003, 0.01)
    runs = [
        run
        for name, grid in grids.items()
        for rate, own in zip(rates, grid, strict=True)
        for run in runs_of(name, own, rate)
    ]
    _, said = judged(runs)
    assert ("not yet fair: the best rate is at the end of those tried for other." in said) == bool(advice)
    assert advice in said and said.endswith("it clearly beats the rest.")
