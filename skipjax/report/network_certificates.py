"""The tables and page of one fixed network's certificate, from what certificate.json holds."""

import math

from skipjax.report.certificates import Record, shown_bound
from skipjax.report.page import Section, render
from skipjax.report.tables import Table


def origin(result: Record) -> str:
    """Which examples did what."""
    if result["method"] == "compression":
        return f"{result['data']}. The bound is evaluated on the {result['examples']:,} training examples."
    return (
        f"{result['data']}. The run {result['run']} ({result['topology']}) was chosen {result['chosen']}. The bound is "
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
    if result["method"] == "compression":
        rows.append(("codeword, bits", f"{result['codeword_bits']:,}"))
        rows.append(("model, topology, scaling and data settings, bits", f"{result['description_bits']:,}"))
    rows.append((f"choice among {result['attempts']:,}, bits", f"{math.log2(result['attempts']):.1f}"))
    rows += [("delta", f"{result['delta']:g}"), ("bound", shown_bound(result))]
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


def network_page(result: Record) -> str:
    sections = [Section("The certificate", [origin(result), result["class_counts"], terms(result)])]
    if len(result.get("certificates", ())) > 1:
        sections.append(Section("Every topology", [comparison(result)]))
    return render(result["name"], result["statement"], sections, warnings(result))
