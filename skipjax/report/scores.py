"""How a task's scores are named and printed."""

from skipjax._common.shown_tables import Table
from skipjax._common.wording import number, with_interval
from skipjax.analysis import Findings
from skipjax.store import Manifest, usual_score

ON_A_SAMPLE = "Curves are of a fixed sample of the examples, so their ends differ a little from the final scores."
_NAMES = {"rmse": "RMSE", "rho": "correlation", "auc": "AUC"}
_FORMATS = {"error": ".2%", "rmse": ".4g", "auc": ".4f"}


def spoken(name: str) -> str:
    """A column such as "test_rmse", in words."""
    return "loss gap" if name == "gap" else " ".join(_NAMES.get(word, word) for word in name.split("_"))


def under(setting: str, said: str) -> str:
    """What is said of one of a study's settings, if it has several."""
    return f"With {setting}: {said}" if setting else said


def format_of(name: str) -> str:
    """The format for a column such as "test_rmse"."""
    return next((_FORMATS[word] for word in name.split("_") if word in _FORMATS), ".3f")


def scores_of(manifest: Manifest) -> list[str]:
    """The loss, and the task's metric if it has one."""
    return ["loss", *filter(None, [manifest.metric])]


def headline(manifest: Manifest) -> str:
    """The one column that says how well the task is done."""
    return f"test_{usual_score(manifest.task, manifest.metric)}"


def span(findings: Findings, name: str) -> str:
    """The range of a column over the configurations, as the end of a sentence."""
    values = [cell.metric(name).value for cell in findings.trained]
    return f"runs from {number(min(values), format_of(name))} to {number(max(values), format_of(name))}"


def held_out_scores(findings: Findings) -> list[Table]:
    """Every score on the test split, and then on any validation split."""
    tables = {"scores": "test_", "validation-scores": "validation_"}
    columns = {
        table: [name for name in findings.study.table if name.startswith(start)] for table, start in tables.items()
    }
    return [_scores_table(findings, table, names) for table, names in columns.items() if names]


def _scores_table(findings: Findings, table: str, columns: list[str]) -> Table:
    rows = [
        [cell.label, *(with_interval(cell.metric(name), format_of(name)) for name in columns), str(len(cell.runs))]
        for cell in findings.trained
    ]
    chance = findings.trained[0].entry.chance if len({cell.entry.data for cell in findings.trained}) == 1 else None
    guess = ", ".join(f"{spoken(name)} {number(level, format_of(name))}" for name, level in (chance or {}).items())
    caption = "Means over seeds, with 95% intervals."
    if guess:
        caption += f" Ignoring the input would give {guess}."
    return Table(table, ["configuration", *map(spoken, columns), "seeds"], rows, caption)
