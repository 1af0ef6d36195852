"""The section on training with the decorrelation penalty."""

from skipjax._common.shown_tables import Table
from skipjax._common.wording import with_interval
from skipjax.analysis import Change, Descent
from skipjax.report.page import Section
from skipjax.report.scores import format_of, spoken

_MOST_IN_A_SENTENCE = 3


def _difference(change: Change) -> str:
    return with_interval(change.difference, f"+{format_of(change.quantity)}")


def section(descent: Descent) -> Section:
    header = ["configuration", "when", "quantity", "without", "with", "difference", "pairs"]
    rows = [
        [
            *(change.label, change.when, spoken(change.quantity)),
            *(with_interval(side, format_of(change.quantity)) for side in (change.without, change.penalised)),
            *(_difference(change), str(change.difference.n)),
        ]
        for change in descent.changes
    ]
    caption = (
        "Each run with the penalty is paired with one without. A pair shares its initial weights and data order. "
        "Figures are means over seeds, with 95% intervals. 'Matched' is when each run first reached the lowest "
        "training loss that both did."
    )
    blocks: list[str | Table] = [Table("descent", header, rows, caption)]
    if descent.strengths:
        chooser = spoken(f"validation_{descent.score}")
        rows = [
            [
                one.label,
                with_interval(one.validation, format_of(descent.score)),
                str(one.diverged),
                "chosen" if one.chosen else "",
            ]
            for one in descent.strengths
        ]
        why = f"The penalty compared above is the one with the lowest {chooser}, of those that diverged least."
        blocks.append(Table("strengths", ["configuration", chooser, "diverged", ""], rows, why))
    else:
        blocks.append("The study has no validation split, so every strength is shown and none is chosen.")
    return Section("Weight-correlation descent", blocks)


def finding(descent: Descent) -> str:
    """The change in the test score, for the first few comparisons."""
    score = f"test_{descent.score}"
    changes = [f"{_difference(c)} with {c.label}" for c in descent.changes if (c.when, c.quantity) == ("end", score)]
    more = ", and more in the report's table" if len(changes) > _MOST_IN_A_SENTENCE else ""
    return (
        f"Weight-correlation descent, a penalty that pushes a layer's units apart, changes {spoken(score)} by "
        f"{'; '.join(changes[:_MOST_IN_A_SENTENCE])}{more}. It clearly helps only if an interval lies wholly below 0."
    )
