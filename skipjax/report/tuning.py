"""The section that shows how each network's rate and merge were found."""

from skipjax._common.shown_tables import Table
from skipjax._common.wording import number
from skipjax.report.page import Section
from skipjax.report.scores import format_of, spoken
from skipjax.store import Manifest


def section(manifest: Manifest) -> Section | None:
    def shown(value: float | None, score: str) -> str:
        return "" if value is None else number(value, format_of(score))

    rows = []
    for cell in manifest.cells:
        trials = sorted(cell.tuned.trials if cell.tuned else [], key=lambda one: (-one.steps, str(one.merge), one.rate))
        for trial in trials:
            is_used = trial.steps == trials[0].steps and (trial.rate, trial.merge) == (cell.rate, cell.merge)
            outcome = "used" if is_used else "diverged" if trial.loss is None else ""
            scores = [shown(trial.loss, "loss"), shown(trial.score, manifest.score)]
            rows.append([cell.label, trial.merge or "", f"{trial.rate:g}", f"{trial.steps:,}", *scores, outcome])
    if not rows:
        return None
    header = [
        "configuration",
        "merge",
        "rate",
        "steps",
        "validation loss",
        f"score: {spoken(manifest.score)}",
        "outcome",
    ]
    caption = (
        "Each trial has one seed, which the comparison does not use, and is scored on validation data. Short trials "
        "are judged by their loss, and full ones by the study's score."
    )
    return Section("Tuning", [Table("tuning", header, rows, caption)], folded=True)
