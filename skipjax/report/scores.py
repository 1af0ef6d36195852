"""How a task's scores are named and printed."""

from skipjax.analysis.findings import Findings
from skipjax.report.page import number, with_interval
from skipjax.report.tables import Table

_NAMES = {"rmse": "RMSE", "rho": "correlation"}
_FORMATS = {"error": ".2%", "rmse": ".4g"}
_MOST_IN_THE_TERMINAL = 16


def spoken(name: str) -> str:
    """A column such as "test_rmse", in words."""
    return " ".join(_NAMES.get(word, word) for word in name.split("_"))


def format_of(name: str) -> str:
    """The format for a column such as "test_rmse"."""
    return next((_FORMATS[word] for word in name.split("_") if word in _FORMATS), ".3f")


def headline(findings: Findings) -> tuple[str, str, list[float]]:
    """The one score that says how well the task is done: its name, its format, and each trained cell's mean."""
    task = findings.manifest.task
    if task == "classification":
        return "test accuracy", ".1%", [1 - cell.metric("test_error").value for cell in findings.trained]
    column = "test_rmse" if task == "regression" else "test_loss"
    name = spoken(column) + " (nats a token)" * (task == "language")
    return name, format_of(column), [cell.metric(column).value for cell in findings.trained]


def held_out_scores(findings: Findings) -> Table:
    """Every score on the test and validation splits."""
    columns = [name for name in findings.study.table if name.startswith(("test_", "validation_"))]
    rows = [
        [cell.label, *(with_interval(cell.metric(name), format_of(name)) for name in columns), str(len(cell.runs))]
        for cell in findings.trained
    ]
    chance = findings.trained[0].entry.chance if len({cell.entry.data for cell in findings.trained}) == 1 else None
    guess = ", ".join(f"{spoken(name)} {number(level, format_of(name))}" for name, level in (chance or {}).items())
    caption = "Means over seeds, with 95% t intervals." + f" Ignoring the input gives, in training, {guess}." * bool(
        guess
    )
    return Table("scores", ["configuration", *map(spoken, columns), "seeds"], rows, caption)


def brief_scores(findings: Findings) -> list[Table]:
    return [held_out_scores(findings)] if 0 < len(findings.trained) <= _MOST_IN_THE_TERMINAL else []
