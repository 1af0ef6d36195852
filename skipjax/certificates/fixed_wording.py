"""The words and tables of one fixed network's certificate, from what certificate.json holds."""

import math

from skipjax.certificates.stochastic_wording import Record, shown_bound
from skipjax.report.tables import Table


def statements(result: Record) -> list[str]:
    return [result["statement"]]


def tightness(result: Record) -> str:
    seen = f"{result['errors'] / result['examples']:.2%}"
    if result["method"] == "compression":
        return (
            f"The network errs on {seen} of its training examples, and the rest pays for its size. On the test "
            f"examples, which are no part of the bound, it errs on {result['test_error']:.2%}."
        )
    return f"The network errs on {seen} of the test examples, and the rest allows for their luck and for the choice."


def origin(result: Record) -> str:
    """Which examples did what."""
    if result["method"] == "compression":
        return f"The data is {result['data']}. The bound is evaluated on the training examples."
    return (
        f"The data is {result['data']}. The run {result['run']} was chosen {result['chosen']}. The bound is "
        "evaluated on the test examples, which no run was trained on, and pays for a choice among all stored runs."
    )


def warnings(result: Record) -> list[str]:
    if result["method"] != "compression" or not result["vacuous"]:
        return []
    if result["errors"] > result["examples"] * (1 - 1 / result["classes"]) * 0.9:
        return ["The network learnt nothing. Lower compression.pressure, or use a shallower network or more skips."]
    return ["The codeword is too long for so few examples. Raise compression.pressure, or use a smaller network."]


def terms(result: Record) -> Table:
    errors, examples = result["errors"], result["examples"]
    rows = [("errors and near-ties", f"{errors:,} ({errors / examples:.2%})"), ("examples", f"{examples:,}")]
    if result["set_aside"]:
        rows.append(("related examples that do not count", f"{result['set_aside']:,}"))
    if result["method"] == "compression":
        rows.append(("codeword, bits", f"{result['codeword_bits']:,}"))
        rows.append(("model, topology, scaling and data settings, bits", f"{result['description_bits']:,}"))
    if result["design_bits"]:
        rows.append(("the network's design on this data set, bits", f"{result['design_bits']:,}"))
    rows.append((f"choice among {result['attempts']:,}, bits", f"{math.log2(result['attempts']):.1f}"))
    rows.append(("delta", f"{result['delta']:g}"))
    rows.append((f"bound, with probability {1 - result['delta']:.10g}", shown_bound(result)))
    if result["method"] == "compression":
        rows.append(("test error, no part of the bound", f"{result['test_error']:.2%}"))
    return Table("certificate-terms", ("term", "value"), rows)


def comparison(result: Record) -> Table:
    rows = [
        [
            *(row["topology"], shown_bound(row), f"{row['errors'] / row['examples']:.2%}"),
            *(f"{row['bits']:,.0f}", f"{row['test_error']:.2%}", row["folder"]),
        ]
        for row in result["certificates"]
    ]
    header = ("topology", "bound", "training error", "bits", "test error", "folder")
    return Table("certificates", header, rows, "These bounds all hold together.")
