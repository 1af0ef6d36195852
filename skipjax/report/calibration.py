"""The section that splits each loss gap into overconfidence and the rest."""

from skipjax.analysis.calibration import PARTS, Calibration
from skipjax.report import figures
from skipjax.report.page import Plot, Section, number, with_interval
from skipjax.report.tables import Table


def finding(calibration: Calibration) -> str:
    """Empty if there are too few configurations to compare."""
    if not (found := calibration.comparison):
        return ""
    return (
        f"The loss gaps have a standard deviation of {found.spread:.2g}. With each network's logits divided by its own "
        f"temperature, it is {found.calibrated_spread:.2g}, or {with_interval(found.left, '.0%')} of that."
    )


def section(calibration: Calibration, labels: dict[str, str]) -> Section:
    """`labels` names each cell."""
    fitted = (
        "It is fitted on the validation examples."
        if calibration.validated
        else "This study has no validation examples, so each half of the test examples is scored at the temperature "
        "of the other half."
    )
    text = (
        "A network can have a large loss gap merely by being too sure of itself. Its temperature is the number by "
        f"which to divide its logits for the lowest loss on new examples; that changes no prediction. {fitted} The "
        "calibrated gap is the loss gap after this division, and overconfidence is the part of the gap that it "
        "removes. These use held-out labels, so they explain a gap and are not ranked as predictors."
    )
    rows = [
        [labels[str(cell)], *(number(row[name], ".3f") for name in ("gap", *PARTS))]
        for cell, row in calibration.means.sort_values("gap").iterrows()
    ]
    header = ["configuration", "loss gap", "temperature", "overconfidence", "calibrated gap"]
    blocks: list[str | Table | Plot] = [text]
    if found := calibration.comparison:
        caption = f"Means over seeds. The gap follows the temperature with Kendall tau {with_interval(found.tau)}."
        blocks += [finding(calibration), Plot("overconfidence", figures.calibration_figure(calibration.means), caption)]
    return Section("Overconfidence", [*blocks, Table("overconfidence", header, rows, "Means over seeds.")])
