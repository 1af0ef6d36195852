"""The section that splits each loss gap into overconfidence and the rest."""

from skipjax._common.shown_tables import Table
from skipjax._common.wording import number, with_interval
from skipjax.analysis import PARTS, Calibration, Comparison
from skipjax.report import figures
from skipjax.report.page import Block, Plot, Section


def finding(found: Comparison) -> str:
    left = (
        "Correcting each network's confidence, which changes none of its predictions, leaves "
        f"{with_interval(found.left, '.0%')} of the spread between the loss gaps."
    )
    if found.left.high < 0.5:
        return (
            f"Mostly because some networks are more overconfident than others. {left} So a smaller loss gap is by "
            "itself no reason to prefer a network."
        )
    if found.left.high < 1:
        return f"Partly because some networks are more overconfident than others. {left}"
    return f"Overconfidence does not clearly explain it. {left}"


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
    blocks: list[Block] = [text]
    if found := calibration.comparison:
        blocks.insert(0, finding(found))
        caption = (
            f"Means over seeds. The loss gap follows the temperature with Kendall tau {with_interval(found.tau)}. Its "
            f"standard deviation is {found.spread:.2g} as trained, and {found.calibrated_spread:.2g} once calibrated."
        )
        blocks.append(Plot("overconfidence", figures.calibration_figure(calibration.means), caption))
    table = Table("overconfidence", header, rows, "Means over seeds.")
    blocks.append(Section("The numbers", [table], folded=True) if found else table)
    return Section("Why the gaps differ" if found else "How much of the gap is overconfidence", blocks)
