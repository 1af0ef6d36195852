"""Whether a run learnt anything, and the scores of one that did not."""

import math
from typing import Literal

from skipjax.objectives import NEAR_CHANCE
from skipjax.store import CellEntry, Run

Failure = Literal["diverged", "blew up", "at chance"]
# Training losses, as multiples of guessing's: one that no sound run has, and one that idle guessing does not.
_WILD, _WORSE_THAN_GUESSING = 10, 1.5


def _known_chances(cell: CellEntry) -> dict[str, float]:
    """Format 1 did not record them."""
    return {"error": 1 - 1 / cell.classes} if cell.chance is None else cell.chance


def chance_of(cell: CellEntry, score: str) -> float | None:
    """The score of ignoring the input. It is unknown for a metric of the user's own."""
    return ({"auc": 0.5, "balanced_error": 1 - 1 / cell.classes} | _known_chances(cell)).get(score)


def is_guessing(run: Run, split: str) -> bool:
    """Whether the run is no better on this split, by any score, than ignoring the input."""
    if run.cell.configuration.training.get("class_weights"):
        # Such a network is meant to make more plain mistakes than one that always names the commonest class.
        error = run.metric("validation_balanced_error")
        error = run.metric("test_balanced_error") if math.isnan(error) else error
        return error > (1 - NEAR_CHANCE) * (1 - 1 / run.cell.classes)
    levels = _known_chances(run.cell)
    return bool(levels) and all(
        run.metric(f"{split}_{name}") > (1 - NEAR_CHANCE) * level for name, level in levels.items()
    )


def failure_of(run: Run) -> Failure | None:
    """A run that blew up has finite numbers, but a training loss far above that of guessing."""
    if not run.ok:
        return "diverged"
    loss, guesses = run.metric("train_loss") / (chance_of(run.cell, "loss") or math.nan), is_guessing(run, "train")
    if loss > _WILD or (guesses and loss > _WORSE_THAN_GUESSING):
        return "blew up"
    return "at chance" if guesses else None
